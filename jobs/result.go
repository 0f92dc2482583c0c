package jobs

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

const (
	firstRetry, slowestRetry = time.Second, 10 * time.Minute
	// The waits after the app refused a connection.
	firstRefusedPause, slowestRefusedPause = 250 * time.Millisecond, 5 * time.Second
	refusedReason                          = "not started: the app refused the connection"

	// giveWay is how long a result may wait while a burst of ticks is being started.
	giveWay      = 200 * time.Millisecond
	maxSaveRows  = 5000
	maxSaveBytes = 8 << 20
	// firstSaveTimeout is short, since the connection may be dead, and until a
	// result is saved other members skip ticks behind its run.
	firstSaveTimeout = 2 * time.Second
)

// result is what came of one start of a run.
type result struct {
	claimKey
	page    string
	attempt int
	state   State // Queued when the action never started
	reason  string
	output  string
	endedAt time.Time
	pause   time.Duration // before an action that never started is tried again

	term  int64 // in which a lost run had started, for the log
	final bool  // it was saved, and ended the run
}

// retryAt spreads the retries of runs that failed together.
func (r *result) retryAt() time.Time {
	if r.state == Queued {
		return r.endedAt.Add(r.pause)
	}
	wait := loop.Backoff(r.attempt, firstRetry, slowestRetry)
	return r.endedAt.Add(wait + rand.N(wait/5))
}

// saveResults is guarded by each run's claim, not by a term, so a former
// singleton can use it, and a repeat does no harm. It ends a run, or queues it
// again if it never started or has retries left. A late result replaces lost,
// and calls off a retry that has not begun.
const saveResults = `
	UPDATE soloist.runs r
	SET (state, finished_at, retry_at, reason) = (
	        SELECT CASE WHEN again THEN 'queued' WHEN g.state = 'queued' THEN 'canceled' ELSE g.state END,
	               CASE WHEN NOT again THEN greatest(g.ended_at, r.started_at) END,
	               CASE WHEN again THEN g.retry_at END,
	               CASE WHEN again AND g.state <> 'queued' THEN format('attempt %s: %s', g.attempt, g.reason) ELSE g.reason END
	        FROM (SELECT CASE WHEN g.state IN ('succeeded', 'canceled') OR r.canceled_by IS NOT NULL THEN false
	                          ELSE EXISTS (SELECT FROM soloist.pages p
	                                       WHERE p.id = r.page AND (p.status = 'normal' OR r.cause = 'trigger')
	                                         AND (g.state = 'queued' OR g.attempt <= p.retries)) END AS again
	              OFFSET 0) decided),
	    attempt = g.attempt - (g.state = 'queued')::integer,
	    started_at = CASE WHEN g.state <> 'queued' OR g.attempt > 1 THEN r.started_at END,
	    output = CASE WHEN g.state = 'queued' THEN r.output ELSE g.output END
	FROM unnest($1::bigint[], $2::integer[], $3::integer[], $4::text[]::soloist.run_state[], $5::text[], $6::text[],
	            $7::timestamptz[], $8::timestamptz[]) g (id, claim, attempt, state, reason, output, ended_at, retry_at)
	WHERE r.id = ANY (ARRAY[g.id])
	  AND (r.claim = g.claim AND (r.state = 'running' OR r.state IN ('lost', 'queued') AND g.state <> 'lost')) IS TRUE
	RETURNING r.id, r.claim, r.state <> 'queued'`

// writeResults sets final on each result. With notify it tells the singleton.
func writeResults(ctx context.Context, pool *pgxpool.Pool, results []*result, notify bool) error {
	var (
		n                     = len(results)
		id, claim, attempt    = make([]int64, n), make([]int32, n), make([]int32, n)
		state, reason, output = make([]string, n), make([]string, n), make([]string, n)
		endedAt, retryAt      = make([]time.Time, n), make([]time.Time, n)
		final                 = make(map[claimKey]bool, n)
	)
	for i, r := range results {
		id[i], claim[i], attempt[i], state[i] = r.id, r.claim, int32(r.attempt), string(r.state)
		reason[i], output[i], endedAt[i], retryAt[i] = postgres.Text(r.reason), postgres.Text(r.output), r.endedAt, r.retryAt()
	}
	batch := postgres.IndexPlan.Batch()
	batch.Queue(saveResults, id, claim, attempt, state, reason, output, endedAt, retryAt).Query(func(rows pgx.Rows) error {
		var (
			key   claimKey
			ended bool
		)
		_, err := pgx.ForEachRow(rows, []any{&key.id, &key.claim, &ended}, func() error {
			final[key] = ended
			return nil
		})
		return err
	})
	queueTurns(batch, results)
	if notify {
		batch.Queue("NOTIFY " + runsChannel)
	}
	err := pool.SendBatch(ctx, batch).Close()
	for _, r := range results {
		r.final = final[r.claimKey]
	}
	return err
}

// finish queues a result for saving.
func (r *runner) finish(outcome *result) {
	r.mu.Lock()
	r.unsaved = append(r.unsaved, outcome)
	r.mu.Unlock()
	r.unsavedResults.Send()
}

// save writes the results that have gathered while the last write was under way.
func (r *runner) save(ctx context.Context) (time.Duration, error) {
	r.mu.Lock()
	if r.inBurst.Load() && len(r.unsaved) > 0 {
		if left := giveWay - r.clock.now().Sub(r.unsaved[0].endedAt); left > 0 {
			r.mu.Unlock()
			return min(left, giveWay), nil
		}
	}
	n, size, term := 0, 0, r.term
	for ; n < len(r.unsaved) && n < maxSaveRows && size < maxSaveBytes; n++ {
		size += len(r.unsaved[n].output)
	}
	results := slices.Clone(r.unsaved[:n])
	r.mu.Unlock()
	if n == 0 {
		return time.Hour, nil
	}
	r.saveTries++
	ctx, cancel := context.WithTimeout(ctx, loop.Backoff(r.saveTries, firstSaveTimeout, postgres.Timeout))
	defer cancel()
	if err := writeResults(ctx, r.Pool, results, term == nil || !term.Trusted()); err != nil {
		return 0, err
	}
	r.saveTries = 0
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsaved = slices.Delete(r.unsaved, 0, n)
	for _, saved := range results {
		delete(r.active, saved.claimKey)
		if r.observer != nil && saved.final && saved.state != Queued {
			r.observer.Ended(saved.state)
		}
	}
	if r.term != nil {
		r.saved = append(r.saved, results...)
		r.wake.Send()
	}
	return 0, nil
}

// reportTo keeps saved results for the scheduler of a term, or with nil, for none.
func (r *runner) reportTo(term *lock.Term) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.term, r.saved = term, nil
}

func (r *runner) takeSaved() []*result {
	r.mu.Lock()
	defer r.mu.Unlock()
	saved := r.saved
	r.saved = nil
	return saved
}
