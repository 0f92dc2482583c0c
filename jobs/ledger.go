package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages"
)

// maxTriggers is how many triggers of one page may wait at once.
const maxTriggers = 1000

const (
	runFacts = `id, page, cause::text, scheduled_at, missed_until, started_at, finished_at, retry_at, state::text, reason, behind,
		member, term, revision, attempt, triggered_by, canceled_by`
	runColumns   = runFacts + ", output"
	briefColumns = runFacts + ", soloist.clip(output, 1000) AS output"
)

// Ledger reads and steers runs. It works the same on every member.
type Ledger struct{ Pool *pgxpool.Pool }

// Get reads one run.
func (l Ledger) Get(ctx context.Context, id int64) (Run, error) {
	return postgres.One[Run](ctx, l.Pool, fault.New(fault.NotFound, "there is no run %d", id),
		"SELECT "+runColumns+" FROM soloist.runs WHERE id = $1", id)
}

// Filter narrows a list of runs.
type Filter struct {
	Page  string `query:"page"`
	State State  `query:"state" enum:"queued,running,succeeded,failed,canceled,lost,skipped,missed"`
	paging.Request
}

// List reads runs, newest first: by scheduled time for one page, else by id.
func (l Ledger) List(ctx context.Context, f Filter) (paging.List[Run], error) {
	type position struct {
		At time.Time
		ID int64
	}
	start := position{time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), math.MaxInt64}
	return paging.Fetch(f.Request, start, func(r Run) position { return position{r.ScheduledAt, r.ID} }, func(after position, limit int) ([]Run, error) {
		// Each form is written so that only one index fits it: a rare state or
		// page is never looked for by walking the whole history.
		const (
			byID   = " ORDER BY id DESC LIMIT @limit"
			byTick = " AND scheduled_at <= @at AND (scheduled_at, id) < (@at, @id) ORDER BY scheduled_at DESC, id DESC LIMIT @limit"
		)
		var where string
		plan := postgres.OrderPlan
		switch {
		case f.Page == "" && f.State == "":
			where = "id < @id" + byID
		case f.Page == "":
			where = "state >= @state AND (state, id) < (@state, @id) ORDER BY r.state DESC, id DESC LIMIT @limit"
		case f.State == "":
			where = "page = @page" + byTick
		case f.State.Open():
			where, plan = "state = @state AND (page = @page) IS TRUE"+byTick, postgres.IndexPlan
		default:
			where = "page = @page AND state = @state AND finished_at IS NOT NULL" + byTick
		}
		return postgres.AllUnder[Run](ctx, l.Pool, plan, "SELECT "+briefColumns+" FROM soloist.runs r WHERE "+where,
			pgx.NamedArgs{"page": f.Page, "state": string(f.State), "at": after.At, "id": after.ID, "limit": limit})
	})
}

// Trigger queues a run of a page now, whatever its status. A key that was used
// before for that page gives the run that it made then.
func (l Ledger) Trigger(ctx context.Context, page pages.Page, by, key string) (Run, error) {
	if page.Error != "" {
		return Run{}, fault.New(fault.Conflict, "%s is invalid: %s", pages.Subject(page.ID), page.Error)
	}
	if page.Hold != "" {
		return Run{}, fault.New(fault.Conflict, "%s is held: %s", pages.Subject(page.ID), page.Hold)
	}
	key = cmp.Or(key, rand.Text())
	run, err := postgres.One[Run](ctx, l.Pool, pgx.ErrNoRows, `
		WITH queued AS (
		    INSERT INTO soloist.runs (page, scheduled_at, state, cause, trigger_key, triggered_by)
		    SELECT $1::text, clock_timestamp(), 'queued', 'trigger', $2, $3
		    WHERE (SELECT count(*) FROM soloist.runs WHERE state = 'queued' AND (page = $1 AND cause = 'trigger') IS TRUE) < $4
		    ON CONFLICT DO NOTHING
		    RETURNING *, pg_notify($5, '')
		)
		SELECT `+runColumns+" FROM queued", page.ID, key, by, maxTriggers, runsChannel)
	if !errors.Is(err, pgx.ErrNoRows) {
		return run, err
	}
	full := fault.New(fault.Conflict, "%d triggers of %s are waiting already", maxTriggers, pages.Subject(page.ID))
	// The row lock is a write, so this waits for a synchronous replica as the first request had to.
	return postgres.One[Run](ctx, l.Pool, full,
		"SELECT "+runColumns+" FROM soloist.runs WHERE page = $1 AND trigger_key = $2 AND trigger_key <> '' FOR KEY SHARE", page.ID, key)
}

// Cancel ends a queued run, or asks the member that has a running one to stop it.
func (l Ledger) Cancel(ctx context.Context, id int64, by string) (Run, error) {
	run, err := postgres.One[Run](ctx, l.Pool, pgx.ErrNoRows, `
		WITH canceled AS (
		    UPDATE soloist.runs
		    SET canceled_by = $2, retry_at = NULL,
		        state = CASE state WHEN 'queued' THEN 'canceled' ELSE state END,
		        reason = CASE state WHEN 'queued' THEN 'canceled by ' || $2 ELSE reason END,
		        finished_at = CASE state WHEN 'queued' THEN now() END
		    WHERE id = $1 AND finished_at IS NULL
		    RETURNING *, pg_notify($3, '')
		)
		SELECT `+runColumns+" FROM canceled", id, by, runsChannel)
	if !errors.Is(err, pgx.ErrNoRows) {
		return run, err
	}
	if run, err = l.Get(ctx, id); err == nil && run.State != Canceled {
		err = fault.New(fault.Conflict, "run %d has ended already: %s", id, run.State)
	}
	return run, err
}

// ScheduledPage is a page with its place in time.
type ScheduledPage struct {
	pages.Page
	NextFireAt     *time.Time `json:"next_fire_at" doc:"Null unless the page is scheduled."`
	PreviousFireAt *time.Time `json:"previous_fire_at" doc:"The last tick that started a run."`
	LastRun        *RunBrief  `json:"last_run" doc:"The last run that started, by tick or trigger."`
}

// RunBrief is enough of a run for a list of pages.
type RunBrief struct {
	ID          int64     `json:"id"`
	State       State     `json:"state"`
	ScheduledAt time.Time `json:"scheduled_at"`
}

// Describe adds fire times to pages.
func (l Ledger) Describe(ctx context.Context, list ...pages.Page) ([]ScheduledPage, error) {
	described := make([]ScheduledPage, len(list))
	ids := make([]string, len(list))
	for i, page := range list {
		described[i].Page, ids[i] = page, page.ID
	}
	batch := postgres.IndexPlan.Batch()
	batch.Queue(`
		SELECT now(), last.id, last.state::text, last.scheduled_at,
		       CASE WHEN last.cause <> 'trigger' THEN last.scheduled_at
		            ELSE (SELECT scheduled_at FROM soloist.runs
		                  WHERE page = p.id AND attempt > 0 AND cause <> 'trigger' ORDER BY scheduled_at DESC LIMIT 1) END
		FROM unnest($1::text[]) WITH ORDINALITY p (id, n)
		LEFT JOIN LATERAL (SELECT * FROM soloist.runs WHERE page = p.id AND attempt > 0 ORDER BY scheduled_at DESC LIMIT 1) last ON true
		ORDER BY n`, ids,
	).Query(func(rows pgx.Rows) error {
		for i := 0; rows.Next(); i++ {
			var (
				d           = &described[i]
				now         time.Time
				id          *int64
				state       *State
				scheduledAt *time.Time
			)
			if err := rows.Scan(&now, &id, &state, &scheduledAt, &d.PreviousFireAt); err != nil {
				return err
			}
			if id != nil {
				d.LastRun = &RunBrief{*id, *state, *scheduledAt}
			}
			if d.Schedule != nil && d.Status == pages.Normal {
				if next, ok := d.Schedule.Next(now); ok {
					d.NextFireAt = &next
				}
			}
		}
		return rows.Err()
	})
	return described, l.Pool.SendBatch(ctx, batch).Close()
}
