package pages

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/pgtest"
)

func mirror(t *testing.T, s Store, write ...Mirrored) (left []string) {
	t.Helper()
	pgtest.Must(t, pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) (err error) {
		left, err = Mirror(t.Context(), tx, "wiki", write, nil)
		return err
	}))
	return left
}

var mirrored = Mirrored{ID: "m", Name: "M", Cron: "0 0 0 * * ?", TimeZone: "UTC", Status: Normal, Action: Action{SQL: "SELECT 1"}}

func TestOnlyItsOwnerDecidesAMirroredPage(t *testing.T) {
	t.Parallel()
	var (
		refusal error
		told    []Status
	)
	s := Store{Pool: pgtest.Pool(t), Owners: map[string]func(context.Context, Page, Status) error{
		"wiki": func(_ context.Context, _ Page, status Status) error { told = append(told, status); return refusal },
	}}
	detached := Store{Pool: s.Pool}
	mirror(t, s, mirrored)
	fails := func(kind error, _ Page, err error) {
		t.Helper()
		if !errors.Is(err, kind) {
			t.Errorf("got %v, want %v", err, kind)
		}
	}
	for _, change := range []func(*Definition){
		func(d *Definition) { d.Cron = "0 0 1 * * ?" }, func(d *Definition) { d.Status = Paused }, func(d *Definition) { d.Action.SQL = "SELECT 2" },
	} {
		d := sqlPages("m")[0]
		change(&d)
		page, _, err := s.Put(t.Context(), Edit{}, d)
		fails(fault.Conflict, page, err)
	}
	fails(fault.Conflict, Page{}, s.Delete(t.Context(), Edit{}, "m"))
	page, err := detached.SetStatus(t.Context(), Edit{}, "m", Paused)
	fails(fault.Conflict, page, err)
	page, err = s.SetStatus(t.Context(), Edit{IfMatch: `"9"`}, "m", Paused)
	fails(fault.Stale, page, err)
	refusal = errors.New("the wiki is down")
	page, err = s.SetStatus(t.Context(), Edit{}, "m", Unscheduled)
	fails(fault.Conflict, page, err)
	equal(t, stored(t, s), "m:normal:1")

	refusal = nil
	_, err = s.SetStatus(t.Context(), Edit{IfMatch: `"1"`}, "m", Paused)
	pgtest.Must(t, err)
	equal(t, told, []Status{Unscheduled, Paused})
	outdated := mirrored
	outdated.Revision = 1
	equal(t, mirror(t, s, outdated), []string{"m"})

	applied(t, s, sqlPages("m"), ApplyOptions{Set: "set"})
	equal(t, applied(t, s, sqlPages("other"), ApplyOptions{Set: "set", Prune: true}), "other created")
	equal(t, stored(t, s), "m:paused:3 other:normal:1")
	pgtest.Must(t, detached.Delete(t.Context(), Edit{}, "m"))
}

func TestAHoldStopsTheScheduleAndReplaysNothing(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	page := mirrored
	mirror(t, s, page)
	pgtest.Exec(t, s.Pool, "INSERT INTO soloist.runs (page, scheduled_at, state, cause) VALUES ('m', now(), 'queued', 'tick')")
	page.Revision, page.Hold = 1, "something else runs it"
	mirror(t, s, page)
	equal(t, pgtest.Value[string](t, s.Pool, "SELECT state || ': ' || reason FROM soloist.runs"), "canceled: the page was held by wiki")
	equal(t, pgtest.Value[bool](t, s.Pool, "SELECT next_at IS NULL FROM soloist.schedules"), true)

	page.Revision, page.Hold = 2, ""
	mirror(t, s, page)
	equal(t, pgtest.Value[bool](t, s.Pool, "SELECT next_at >= updated_at FROM soloist.schedules, soloist.pages"), true)
}
