package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const (
	// doubtFor is far longer than a statement that was cut off can take to commit.
	doubtFor  = time.Hour
	drainPoll = 5 * time.Millisecond
	// lastWords is how long canceled runs have to end and save their results.
	lastWords = 4 * time.Second
)

// claimKey names one start of one run.
type claimKey struct {
	id    int64
	claim int32
}

// execution is an action under way in this process, or ended and not yet saved.
type execution struct {
	cancel  context.CancelCauseFunc
	endedAt atomic.Pointer[time.Time]
}

// interruption is why we stopped an action, and what its run becomes.
type interruption struct {
	state  State
	reason string
}

func (i interruption) Error() string { return i.reason }

// Observer counts what this process does. Its methods must be quick.
type Observer interface {
	// Started is told how long after its tick a run's first attempt began. It
	// hears of no trigger and no catch-up.
	Started(late time.Duration)
	// Ended is told what came of a run's last attempt, once that is saved.
	Ended(State)
}

// Observe sets the observer. Call it before Run.
func (s *Service) Observe(o Observer) { s.runner.observer = o }

// runner holds this process's executions. It outlives terms.
type runner struct {
	*Service
	observer       Observer // may be nil
	unsavedResults loop.Signal
	check          loop.Signal
	crew           crew
	// claiming is held from before runs are marked running until they are in
	// active, so that reconcile never takes one of them for an orphan.
	claiming sync.Mutex
	busy     busy
	inBurst  atomic.Bool // the scheduler has more ticks to start right now
	// doubted are the runs of claims that failed, and may have committed all the
	// same. Guarded by claiming.
	doubted  map[tickKey]time.Time
	refusals rate.Sometimes
	// saveTries counts those of save since one worked.
	saveTries int

	mu      sync.Mutex
	active  map[claimKey]*execution
	unsaved []*result
	saved   []*result
	term    *lock.Term // whose scheduler takes saved
}

func newRunner(s *Service) *runner {
	return &runner{
		Service: s, unsavedResults: loop.NewSignal(), check: loop.NewSignal(), crew: make(crew),
		active: map[claimKey]*execution{}, doubted: map[tickKey]time.Time{}, refusals: rate.Sometimes{Interval: time.Minute},
	}
}

func (r *runner) find(key claimKey) *execution {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.active[key]
}

func (r *runner) snapshot() map[claimKey]*execution {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.active)
}

// start carries out a run that has just been marked running.
func (r *runner) start(term *lock.Term, page *pages.Page, run *openRun) *execution {
	ctx, cancel := context.WithCancelCause(context.Background())
	e := &execution{cancel: cancel}
	outcome := &result{claimKey: claimKey{run.id, run.claim}, page: page.ID, attempt: run.attempt}
	class := classOf(page)
	r.busy[class].Add(1)
	r.mu.Lock()
	r.active[outcome.claimKey] = e
	r.mu.Unlock()

	scheduledAt, cause := run.scheduledAt, run.cause
	r.crew.start(func() { // drain waits for it, by way of active
		defer cancel(nil)
		if term.Trusted() {
			if r.observer != nil && cause == Tick && outcome.attempt == 1 {
				r.observer.Started(r.clock.now().Sub(scheduledAt))
			}
			r.perform(ctx, page, outcome, action.Run{
				ID: outcome.id, Page: page.ID, ScheduledAt: scheduledAt, Member: r.Member.ID(), Term: term.Number,
				Attempt: outcome.attempt, IdempotencyKey: idempotencyKey(page.ID, scheduledAt, cause, outcome.id), Triggered: cause == Trigger,
			})
		} else {
			outcome.state, outcome.reason = Queued, "not started: the term ended first"
		}
		outcome.endedAt = r.clock.now()
		e.endedAt.Store(&outcome.endedAt)
		r.finish(outcome)
		r.busy[class].Add(-1)
		r.wake.Send()
	})
	return e
}

// idempotencyKey of a tick leaves out the run's id, so that it is the same when
// a failover to a lagging replica makes the tick run again.
func idempotencyKey(page string, scheduledAt time.Time, cause Cause, id int64) string {
	if cause != Trigger {
		id = 0
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", scheduledAt.UnixMicro(), id, page))
	return hex.EncodeToString(sum[:16])
}

func (r *runner) perform(ctx context.Context, page *pages.Page, outcome *result, run action.Run) {
	if timeout := page.Timeout.Duration(); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, interruption{Failed, "timed out after " + string(page.Timeout)})
		defer cancel()
	}
	var (
		err     error
		stopped interruption
	)
	switch outcome.output, err = r.Do(ctx, page.Action, run); {
	case err == nil:
		outcome.state = Succeeded
		r.Log.LogAttrs(ctx, slog.LevelDebug, "a run succeeded", slog.String("page", page.ID), slog.Int64("run", run.ID), slog.Int64("term", run.Term))
		return
	case errors.Is(err, action.ErrNotStarted):
		outcome.state, outcome.reason = Queued, refusedReason
		outcome.pause = loop.Backoff(int(outcome.claim), firstRefusedPause, slowestRefusedPause)
		r.refusals.Do(func() {
			r.Log.Warn("the app refuses connections; its runs wait", "page", page.ID, "run", run.ID, "term", run.Term, "error", err)
		})
		return
	case errors.As(context.Cause(ctx), &stopped):
		outcome.state, outcome.reason = stopped.state, stopped.reason
	default:
		outcome.state, outcome.reason = Failed, err.Error()
	}
	r.Log.Warn("a run did not succeed", "page", page.ID, "run", run.ID, "term", run.Term, "attempt", run.Attempt,
		"state", outcome.state, "reason", outcome.reason)
}

// tickKey names a run whose id we may not know.
type tickKey struct {
	page        string
	scheduledAt int64 // microseconds
}

// doubt notes the runs of a claim that failed. The caller holds claiming.
func (r *runner) doubt(decisions []decision) {
	for _, d := range decisions {
		if d.state == Running && d.run.execution == nil {
			r.doubted[tickKey{d.line.id, d.run.scheduledAt.UnixMicro()}] = time.Now()
		}
	}
	r.check.Send()
}

// reconcile compares our executions with the ledger. It stops those that were
// canceled or declared lost, and settles runs that are ours and have none.
func (r *runner) reconcile(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, poll)
	defer cancel()
	type row struct {
		ID          int64
		Claim       int32
		Page        string
		ScheduledAt time.Time
		Attempt     int
		CanceledBy  *string
	}
	r.claiming.Lock()
	defer r.claiming.Unlock()
	ours := r.snapshot()
	rows, err := postgres.All[row](ctx, r.Pool, `
		SELECT id, claim, page, scheduled_at, attempt, canceled_by FROM soloist.runs
		WHERE state = 'running' AND incarnation = $1`, r.Member.Incarnation())
	if err != nil {
		return 0, err
	}
	for _, row := range rows {
		key := claimKey{row.ID, row.Claim}
		if e := ours[key]; e == nil {
			orphan := &result{claimKey: key, page: row.Page, attempt: row.Attempt, endedAt: r.clock.now(), state: Lost, reason: "the database lost its result"}
			if _, doubted := r.doubted[tickKey{row.Page, row.ScheduledAt.UnixMicro()}]; doubted {
				orphan.state, orphan.reason = Queued, "not started: the database's reply was lost"
			}
			r.finish(orphan)
		} else if row.CanceledBy != nil {
			e.cancel(interruption{Canceled, "canceled by " + *row.CanceledBy})
		}
		delete(ours, key)
	}
	for _, e := range ours {
		e.cancel(interruption{Lost, "another member declared it lost"})
	}
	maps.DeleteFunc(r.doubted, func(_ tickKey, since time.Time) bool { return time.Since(since) > doubtFor })
	return poll, nil
}

func (r *runner) drain(ctx context.Context) {
	r.claiming.Lock()
	inDoubt := len(r.doubted) > 0
	r.claiming.Unlock()
	if inDoubt {
		_, _ = r.reconcile(ctx) // what it cannot hand back is declared lost
	}
	if r.awaitIdle(ctx) {
		return
	}
	for _, e := range r.snapshot() {
		e.cancel(interruption{Canceled, "the member stopped, and the run did not end within --drain"})
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	if !r.awaitIdle(ctx) {
		r.Log.Error("stopping with results unsaved; their runs will show as lost", "runs", len(r.snapshot()))
	}
}

func (r *runner) awaitIdle(ctx context.Context) bool {
	for {
		r.mu.Lock()
		idle := len(r.active) == 0 && len(r.unsaved) == 0
		r.mu.Unlock()
		if idle || !loop.Sleep(ctx, drainPoll, nil) {
			return idle
		}
	}
}
