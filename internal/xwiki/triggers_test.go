package xwiki

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
)

func TestATriggerTellsOfJobsAloneAndFailsNothing(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	f.install()
	conn, err := postgres.Session(t.Context(), f.Pool, "test", 0)
	pgtest.Must(t, err)
	defer postgres.Close(conn)
	pgtest.Exec(t, conn, "LISTEN "+channel)
	heard := func() (payloads string) {
		pgtest.Exec(t, f.Pool, "NOTIFY "+channel+", 'end'")
		for {
			n, err := conn.WaitForNotification(t.Context())
			if pgtest.Must(t, err); n.Payload == "end" {
				return payloads
			}
			payloads += n.Payload
		}
	}
	page := xwikitest.Job("xwiki:Jobs.A", nightly, "Normal")
	ordinary := xwikitest.Page{Reference: "xwiki:Main.WebHome", Version: "1.1", Class: "XWiki.XWikiComments"}
	exercise := func() {
		t.Helper()
		for _, change := range []func(){func() { f.Save(page) }, func() { f.Save(page.With("cron", hourly)) }, func() { f.Delete(page) }} {
			change()
			equal(t, heard(), "public")
		}
		f.Save(ordinary)
		f.Delete(ordinary)
		equal(t, heard(), "")
	}
	exercise()

	// What XWiki's upgrades do.
	pgtest.Exec(t, f.Pool, `ALTER TABLE xwikidoc ALTER xwd_fullname TYPE text, ADD xwd_new integer;
		ALTER TABLE xwikiobjects ALTER xwo_classname TYPE text, ALTER xwo_name TYPE varchar(1000)`)
	exercise()
	pgtest.Exec(t, f.Pool, "ALTER TABLE xwikiobjects DROP xwo_name, DROP xwo_classname; INSERT INTO xwikiobjects VALUES (1, 0)")
	pgtest.Exec(t, f.Pool, "UPDATE xwikidoc SET xwd_version = '2.1'")
	equal(t, heard(), "public")
	pgtest.Exec(t, f.Pool, "DROP SCHEMA soloist CASCADE; UPDATE xwikidoc SET xwd_version = '3.1'; DROP TABLE xwikidoc, xwikiobjects")
}

func TestInstallLeavesABusyWikiAsItWas(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	f.CreateWiki("busy")
	f.CreateWiki("gone")
	triggers := func() string {
		return pgtest.Value[string](t, f.Pool, "SELECT coalesce(string_agg(schema, ' ' ORDER BY schema), '') FROM ("+ourTriggers+") t")
	}
	save, err := pgx.Connect(t.Context(), f.Pool.Config().ConnString())
	pgtest.Must(t, err)
	pgtest.Exec(t, save, "BEGIN; DELETE FROM busy.xwikiobjects")
	if _, err := f.config.Tables.Install(t.Context()); err == nil || !strings.Contains(err.Error(), "schema busy is unchanged") {
		t.Errorf("got %v", err)
	}
	equal(t, triggers(), "gone gone public public")
	pgtest.Must(t, save.Close(t.Context()))
	f.install()
	equal(t, triggers(), "busy busy gone gone public public")

	f.Delete(xwikitest.Descriptor("gone"))
	removed, err := f.config.Tables.Uninstall(t.Context())
	pgtest.Must(t, err)
	equal(t, removed, []string{"busy", "gone", "public"})
	equal(t, triggers(), "")

	if _, err := (Tables{Pool: f.Pool, DB: "other"}).Install(t.Context()); !errors.Is(err, ErrNoTables) {
		t.Errorf("got %v", err)
	}
}
