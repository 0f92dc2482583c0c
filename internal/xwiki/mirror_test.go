package xwiki

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/pages"
)

func TestEditsOfPagesAndWikisArrive(t *testing.T) {
	t.Parallel()
	for name, triggers := range map[string]bool{"by polling": false, "by triggers": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFarm(t, pgtest.Pool(t))
			install := func() {}
			if triggers {
				f.config.Poll, install = noPolling, f.install
			}
			install()
			a, b := xwikitest.Job("xwiki:Jobs.A", nightly+" ", "Normal"), xwikitest.Job("my-sub:It's; \"B\".B", hourly, "Complete")
			f.Save(a, xwikitest.Job("xwiki:"+jobTemplate, nightly, "Normal"), xwikitest.Page{Reference: "xwiki:Main.WebHome", Version: "1.1"})
			f.join("a")
			f.awaitPages("xwiki:Jobs.A 0 0 2 * * ? normal Europe/Paris")

			f.Save(a.With("cron", "0 0 0 1 JAN/3 ?").With("status", "Paused"))
			const edited = "xwiki:Jobs.A 0 0 0 1 JAN ? paused Europe/Paris"
			f.awaitPages(edited)

			f.CreateWiki("my-sub")
			install()
			f.Save(b)
			f.awaitPages(`my-sub:It's; "B".B 0 0 * * * ? none Europe/Paris`, edited)

			f.Delete(xwikitest.Descriptor("my-sub"))
			f.awaitPages(edited)

			// What the wiki decides is put back.
			pgtest.Exec(t, f.Pool, `UPDATE soloist.pages SET status = 'normal', action = '7'`)
			f.awaitPages(edited)
			equal(t, f.page(a.Reference).Error, "")

			f.Delete(a)
			f.awaitPages()
			equal(t, f.warnings(), "")
		})
	}
}

func TestAPageIsItsFirstJobObject(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	f.Save(xwikitest.Job("xwiki:Jobs.Two", nightly, "Normal"), xwikitest.Job("xwiki:Jobs.Bad", "every day", "Normal"), xwikitest.Job("xwiki:Jobs.Blank", " ", "None"))
	f.In("xwiki", func(batch *pgx.Batch) {
		batch.Queue("INSERT INTO xwikidoc VALUES (1, 'Jobs.Two', 1, '9.1', ''), (2, 'Jobs.Bare', 0, '1.1', '')")
		batch.Queue("INSERT INTO xwikiobjects VALUES (1, 1, 'Jobs.Two', $1), (2, 0, 'Jobs.Bare', $1), (3, 0, 'Jobs.Orphan', $1)", jobClass)
		batch.Queue("INSERT INTO xwikistrings VALUES (1, 'cron', $1), (2, 'cron', NULL), (2, 'status', 'Paused')", hourly)
	})
	f.join("a")
	f.awaitPages("xwiki:Jobs.Bad every day normal Europe/Paris", "xwiki:Jobs.Bare  paused Europe/Paris", "xwiki:Jobs.Two 0 0 2 * * ? normal Europe/Paris")
	if bad := f.page("xwiki:Jobs.Bad"); !strings.HasPrefix(bad.Error, "cron: ") {
		t.Errorf("its error is %q", bad.Error)
	}
	h, err := f.config.Tables.head(t.Context(), "xwiki:Jobs.Two")
	pgtest.Must(t, err)
	equal(t, h, head{"1.1", "Normal"})
}

func TestATickDoesNotOutrunAPauseInTheWiki(t *testing.T) {
	t.Parallel()
	x := xwikitest.Start(t)
	f := newFarm(t, pgtest.Pool(t))
	f.config.Bridge = x.Client()
	page := xwikitest.Job("xwiki:Jobs.A", nightly, "Paused").With("script", "services.get('test').record('ran')")
	f.Save(page)
	x.Cache(page)
	job := &pages.XWikiAction{Page: page.Reference}
	_, err := f.config.Do(t.Context(), job, action.Run{Page: page.Reference, IdempotencyKey: "tick"})
	equal(t, errors.Is(err, action.ErrNotStarted), true)
	equal(t, x.Records(), []string{})

	_, err = f.config.Do(t.Context(), job, action.Run{Page: page.Reference, IdempotencyKey: "trigger", Triggered: true})
	pgtest.Must(t, err)
	equal(t, x.Records(), []string{"ran"})
}

func TestAFailedReadRemovesNoPage(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	f.CreateWiki("sub")
	main := xwikitest.Job("xwiki:Jobs.A", nightly, "Normal")
	f.Save(main)
	f.Save(xwikitest.Job("sub:Jobs.B", nightly, "Normal"))
	f.join("a")
	const sub = "sub:Jobs.B 0 0 2 * * ? normal Europe/Paris"
	f.awaitPages(sub, "xwiki:Jobs.A 0 0 2 * * ? normal Europe/Paris")

	// An upgrade locks one wiki, and the other is mirrored meanwhile.
	upgrade, err := pgx.Connect(t.Context(), f.Pool.Config().ConnString())
	pgtest.Must(t, err)
	pgtest.Exec(t, upgrade, "BEGIN; LOCK sub.xwikistrings")
	f.awaitWarning("cannot read wiki sub, so its pages stay as they were: canceling statement due to lock timeout")
	f.Save(main.With("cron", hourly))
	both := []string{sub, "xwiki:Jobs.A 0 0 * * * ? normal Europe/Paris"}
	f.awaitPages(both...)
	pgtest.Must(t, upgrade.Close(t.Context()))

	for _, c := range []struct{ spoil, mend, warning string }{
		{"ALTER SCHEMA sub RENAME TO away", "ALTER SCHEMA away RENAME TO sub", "cannot read wiki sub"},
		{"REVOKE SELECT ON xwikidoc FROM CURRENT_USER", "GRANT SELECT ON xwikidoc TO CURRENT_USER", "permission denied"},
		{"ALTER TABLE xwikiobjects RENAME TO away", "ALTER TABLE away RENAME TO xwikiobjects", "cannot list the wikis"},
	} {
		f.await(f.warnings, strings.EqualFold, "")
		pgtest.Exec(t, f.Pool, c.spoil)
		f.awaitWarning(c.warning)
		pgtest.Exec(t, f.Pool, c.mend)
	}
	f.awaitPages(both...)
	equal(t, pgtest.Value[int](t, f.Pool, "SELECT count(*) FROM soloist.revisions WHERE content IS NULL"), 0)
}

func TestOurSettingsOutlastEditsAndAChangeOfZone(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	own := xwikitest.Job("xwiki:Jobs.Own", nightly, "Normal")
	f.Save(own, xwikitest.Job("xwiki:Jobs.Plain", nightly, "Normal"))
	_, stop := f.join("a")
	f.awaitPages("xwiki:Jobs.Own 0 0 2 * * ? normal Europe/Paris", "xwiki:Jobs.Plain 0 0 2 * * ? normal Europe/Paris")
	d := f.page(own.Reference).Definition
	equal(t, d.Timeout, pages.NoTimeout)
	d.TimeZone, d.Overlap, d.Timeout, d.Retries = "America/Lima", pages.OverlapWait, "5m", 2
	_, _, err := f.store.Put(t.Context(), pages.Edit{}, d)
	pgtest.Must(t, err)

	stop()
	f.Save(own.With("cron", hourly))
	f.config.TimeZone = "Asia/Seoul"
	f.join("a")
	f.awaitPages("xwiki:Jobs.Own 0 0 * * * ? normal America/Lima", "xwiki:Jobs.Plain 0 0 2 * * ? normal Asia/Seoul")
	d.Cron = hourly
	equal(t, f.page(own.Reference).Definition, d)
}

func TestAnImportIsAdoptedAndAnotherPageIsNot(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	preview := job{Page: "Jobs.Imported", Cron: hourly}.definition("xwiki")
	preview.TimeZone = "UTC"
	other := pages.Definition{ID: "xwiki:Jobs.Taken", Cron: hourly, Action: pages.Action{SQL: "SELECT 1"}}
	_, err := f.store.Apply(t.Context(), "ann", []pages.Definition{preview, other}, pages.ApplyOptions{})
	pgtest.Must(t, err)
	f.Save(xwikitest.Job(preview.ID, nightly, "Normal"), xwikitest.Job(other.ID, nightly, "Paused"))
	f.join("a")
	f.awaitWarning(`page "xwiki:Jobs.Taken" is not mirrored`)
	f.awaitPages("xwiki:Jobs.Imported 0 0 2 * * ? normal Europe/Paris", "xwiki:Jobs.Taken 0 0 * * * ? normal UTC")
}

func TestEveryMemberFollowsTheListOfWikis(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	f.Prefix, f.config.Tables.Prefix = "Farm_", "Farm_"
	f.CreateWiki("xwiki")
	f.Save(xwikitest.Descriptor("classTemplate"), xwikitest.Descriptor("public"))
	adapter, _ := f.join("a")
	equal(t, adapter.WikiIDs(), []string{"xwiki"})

	var told atomic.Value
	told.Store("")
	pgtest.Background(t, func(ctx context.Context) {
		adapter.FollowWikis(ctx, func(context.Context) error { told.Store(strings.Join(adapter.WikiIDs(), " ")); return nil })
	})
	f.CreateWiki("my-sub")
	f.await(func() string { return told.Load().(string) }, strings.EqualFold, "xwiki my-sub")
	equal(t, f.config.Tables.Table("my-sub", "xwikidoc"), `"Farm_my_sub"."xwikidoc"`)
}
