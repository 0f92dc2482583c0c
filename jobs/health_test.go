package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages/cron"
)

func TestWhenAPageIsOverdue(t *testing.T) {
	t.Parallel()
	at := func(clock string) *time.Time {
		parsed, err := time.Parse(time.DateTime, "2030-01-02 "+clock)
		pgtest.Must(t, err)
		return &parsed
	}
	const nightly = "0 0 3 * * ?"
	for name, c := range map[string]struct {
		cron, now string
		e         evidence
		want      *time.Time
	}{
		"never succeeded, within the slack": {nightly, "03:01:00", evidence{}, nil},
		"never succeeded":                   {nightly, "03:01:01", evidence{}, at("03:00:00")},
		"succeeded since the tick":          {nightly, "23:00:00", evidence{Standing: Standing{LastSuccess: at("09:00:00")}}, nil},
		"succeeded before the tick":         {nightly, "23:00:00", evidence{Standing: Standing{LastSuccess: at("02:00:00")}}, at("03:00:00")},
		"running within its timeout":        {nightly, "04:30:00", evidence{RunningSince: at("03:00:00"), Timeout: 2 * time.Hour}, nil},
		"running past its timeout":          {nightly, "05:30:00", evidence{RunningSince: at("03:00:00"), Timeout: 2 * time.Hour}, at("03:00:00")},
		"running with no timeout":           {nightly, "23:00:00", evidence{RunningSince: at("03:00:00")}, nil},
		"hung with no timeout":              {everySecond, "02:01:00", evidence{RunningSince: at("01:00:01")}, at("01:00:01")},
		"running but failing": {nightly, "04:30:00",
			evidence{RunningSince: at("04:29:00"), Timeout: time.Hour, Standing: Standing{FailingSince: at("03:00:01")}}, at("03:00:00")},
		"frequent, during a takeover": {everySecond, "01:00:05", evidence{}, nil},
		"frequent":                    {everySecond, "01:00:07", evidence{}, at("01:00:01")},
		"no tick left":                {"0 0 0 1 1 ? 2020", "23:00:00", evidence{}, nil},
	} {
		schedule, err := cron.Parse(c.cron, "UTC")
		pgtest.Must(t, err)
		c.e.UpdatedAt, c.e.Now = *at("01:00:00"), *at(c.now)
		if got := c.e.overdue(schedule); fmt.Sprint(got) != fmt.Sprint(c.want) {
			t.Errorf("%s: overdue since %v, not %v", name, got, c.want)
		}
	}
}

// begin writes a running run of each page, for a tick so long ago, and returns results yet to be saved.
func (r *rig) begin(state State, ago time.Duration, ids ...string) []*result {
	rows, _ := r.Pool.Query(r.t.Context(), `
		INSERT INTO soloist.runs (page, scheduled_at, started_at, state, cause, attempt, claim)
		SELECT unnest($1::text[]), now() - $2::interval, now(), 'running', 'tick', 1, 1 RETURNING id, page, now()`, ids, ago)
	results, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*result, error) {
		outcome := &result{claimKey: claimKey{claim: 1}, attempt: 1, state: state, reason: fmt.Sprint(state, " ", ago, " ago")}
		return outcome, row.Scan(&outcome.id, &outcome.page, &outcome.endedAt)
	})
	pgtest.Must(r.t, err)
	return results
}

func (r *rig) end(state State, ago time.Duration, ids ...string) {
	r.t.Helper()
	pgtest.Must(r.t, writeResults(r.t.Context(), r.Pool, r.begin(state, ago, ids...), false))
}

// expectNotices tells what is untold, and returns the texts.
func (r *rig) expectNotices(want ...string) (texts string) {
	r.t.Helper()
	var got []string
	pgtest.Must(r.t, pgx.BeginFunc(r.t.Context(), r.Pool, func(tx pgx.Tx) error {
		_, err := tell(r.t.Context(), tx, func(_ context.Context, _ pgx.Tx, subject, text string) error {
			got, texts = append(got, strings.TrimPrefix(subject, "Soloist: ")), texts+text
			return nil
		})
		return err
	}))
	if !slices.Equal(got, want) {
		r.t.Errorf("the notices are %q, not %q", got, want)
	}
	return texts
}

func (r *rig) troubled(limit int) (ids []string, more bool) {
	r.t.Helper()
	list, more, err := r.Troubled(r.t.Context(), limit)
	pgtest.Must(r.t, err)
	for _, s := range list {
		ids = append(ids, s.Page)
	}
	return ids, more
}

func (r *rig) manyPages(n int) []string {
	return pgtest.Value[[]string](r.t, r.Pool, `
		WITH added AS (INSERT INTO soloist.pages (id, cron, action) SELECT 'p' || n, $2, '{"sql": "x"}' FROM generate_series(1, $1) n RETURNING id)
		SELECT array_agg(id) FROM added`, n, never)
}

func TestEachTurnIsToldOnceAndOnlyTurnsAreWritten(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	const failing, recovered, versions = `page "p" is failing`, `page "p" has recovered`, "SELECT coalesce(string_agg(xmin || ' ' || xmax, ','), '') FROM soloist.troubles"
	r.put("p", never)
	r.put("retried", never, "retries: 1")
	r.end(Succeeded, 0, "p")
	r.end(Canceled, 0, "p")
	r.end(Failed, 0, "retried", "deleted")
	r.end(Failed, time.Hour, "p") // late, and older than the success
	if rows := pgtest.Value[string](t, r.Pool, versions); rows != "" {
		t.Fatal("a row was written with no turn")
	}

	r.end(Failed, 0, "p")
	refused := errors.New("the commit never came")
	if err := pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
		_, err := tell(t.Context(), tx, func(context.Context, pgx.Tx, string, string) error { return refused })
		return err
	}); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	r.expectNotices(failing)
	before := pgtest.Value[string](t, r.Pool, versions)
	lost := r.begin(Lost, 0, "p")
	pgtest.Must(t, writeResults(t.Context(), r.Pool, lost, false))
	r.end(Succeeded, 2*time.Hour, "p")
	if r.expectNotices(); pgtest.Value[string](t, r.Pool, versions) != before {
		t.Error("a page that went on failing was written again")
	}
	list, _, err := r.Troubled(t.Context(), 10)
	if err != nil || len(list) != 1 || list[0].FailedRun != lost[0].id || list[0].Reason != "lost 0s ago" ||
		!list[0].FailingSince.Before(lost[0].endedAt) || list[0].LastSuccess == nil {
		t.Errorf("in trouble: %+v, %v", list, err)
	}

	lost[0].state = Succeeded // its member thaws
	pgtest.Must(t, writeResults(t.Context(), r.Pool, lost, false))
	r.expectNotices(recovered)
	r.expectNotices()

	r.end(Failed, 0, "p")
	r.end(Succeeded, 0, "p")
	r.expectNotices(failing, recovered)
}

func TestManyPagesTurningMakeOneNotice(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	ids := r.manyPages(200)
	r.end(Failed, 0, ids...)
	if text := r.expectNotices("200 pages are failing"); !strings.Contains(text, "And 150 more") {
		t.Errorf("the notice is:\n%s", text)
	}
	if listed, more := r.troubled(20); len(listed) != 20 || !more {
		t.Errorf("%d are listed, and more is %v", len(listed), more)
	}
	r.end(Succeeded, 0, ids...)
	r.expectNotices("200 pages have recovered")
}

func TestEveryWayOfBeingOverdueIsFound(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	overdue := []string{"canceled", "hung", "missed", "never-taken-up", "queued"}
	for _, id := range append(overdue, "fine", "made-good", "paused", "working") {
		r.put(id, "0 0 * * * ?")
	}
	r.end(Failed, time.Hour, "paused")
	r.exec(`
		UPDATE soloist.pages SET status = 'paused' WHERE id = 'paused';
		ALTER TABLE soloist.pages DISABLE TRIGGER USER;
		UPDATE soloist.pages SET updated_at = now() - interval '1 day';
		UPDATE soloist.schedules SET next_at = now() + CASE page WHEN 'never-taken-up' THEN interval '-1 day' ELSE '1 hour' END;
		INSERT INTO soloist.runs (page, state, cause, scheduled_at, started_at, finished_at)
		SELECT page, state::soloist.run_state, 'tick', at, at, CASE WHEN state NOT IN ('queued', 'running') THEN at END
		FROM (VALUES ('canceled', 'canceled', 180), ('hung', 'running', 180), ('missed', 'missed', 180), ('queued', 'queued', 180),
		             ('fine', 'succeeded', 0), ('made-good', 'missed', 180), ('made-good', 'succeeded', 0), ('working', 'running', 30))
		     given (page, state, minutes), LATERAL (SELECT now() - minutes * interval '1 minute' AS at) moment`)
	_, err := review(t.Context(), r.Pool, time.Unix(0, 0))
	pgtest.Must(t, err)
	if got, more := r.troubled(10); !slices.Equal(got, overdue) || more {
		t.Errorf("in trouble are %v, not %v", got, overdue)
	}
	r.end(Succeeded, 0, overdue...)
	if got, _ := r.troubled(10); got != nil {
		t.Errorf("after a success, in trouble are %v", got)
	}
	r.expectNotices(`page "paused" is failing`)
}

// BenchmarkHealth has 100,000 pages and 1,000,000 runs. 100 pages are failing.
func BenchmarkHealth(b *testing.B) {
	r := newRig(b, pgtest.Pool(b))
	ids := r.manyPages(100_000)
	r.exec(`
		UPDATE soloist.schedules SET next_at = '2199-01-01';
		INSERT INTO soloist.runs (page, scheduled_at, finished_at, state, cause)
		SELECT 'p' || 1 + n % 100000, now() - n * interval '1s', now() - n * interval '1s', 'succeeded', 'tick' FROM generate_series(1, 1000000) n`)
	r.end(Failed, 0, ids[:100]...)
	r.exec("VACUUM ANALYZE")
	b.Run("list 20 in trouble", func(b *testing.B) {
		for b.Loop() {
			r.troubled(20)
		}
	})
	b.Run("100 standings", func(b *testing.B) {
		for b.Loop() {
			_, err := r.Standings(b.Context(), ids[50:150]...)
			pgtest.Must(b, err)
		}
	})
	b.Run("the pages of a scrape", func(b *testing.B) {
		for b.Loop() {
			_, counting := r.Count(b.Context())
			_, sampling := r.Sample(b.Context(), 500)
			pgtest.Must(b, errors.Join(counting, sampling))
		}
	})
	b.Run("save 10,000 successes", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			results := r.begin(Succeeded, 0, ids[100:10_100]...)
			b.StartTimer()
			pgtest.Must(b, writeResults(b.Context(), r.Pool, results, false))
		}
	})
	b.Run("of which looking for turns", func(b *testing.B) {
		results := r.begin(Succeeded, 0, ids[100:10_100]...)
		for b.Loop() {
			batch := &pgx.Batch{}
			batch.Queue(string(postgres.IndexPlan))
			queueTurns(batch, results)
			pgtest.Must(b, r.Pool.SendBatch(b.Context(), batch).Close())
		}
	})
}
