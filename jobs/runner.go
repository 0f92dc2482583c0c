package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const (
	checkInterval = 2 * time.Second
	drainPoll     = 5 * time.Millisecond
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
	// claiming is held from before runs are marked running until they are in
	// active, so that reconcile never takes one of them for an orphan.
	claiming sync.Mutex
	busy     atomic.Int64
	inBurst  atomic.Bool // the scheduler has more ticks to start right now
	inDoubt  atomic.Bool // a claim has failed, and may have committed all the same

	mu      sync.Mutex
	active  map[claimKey]*execution
	unsaved []*result
	saved   []*result
	term    *lock.Term // whose scheduler takes saved
}

func newRunner(s *Service) *runner {
	return &runner{Service: s, unsavedResults: loop.NewSignal(), check: loop.NewSignal(), active: map[claimKey]*execution{}}
}

func (r *runner) freeSlots() int { return r.MaxRuns - int(r.busy.Load()) }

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
	r.busy.Add(1)
	r.mu.Lock()
	r.active[outcome.claimKey] = e
	r.mu.Unlock()

	scheduledAt, cause := run.scheduledAt, run.cause
	go func() { // drain waits for it, by way of active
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
		if r.busy.Add(-1) == int64(r.MaxRuns-1) {
			r.wake.Send()
		}
	}()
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
		return
	case errors.Is(err, action.ErrNotStarted):
		outcome.state, outcome.reason, outcome.pause = Queued, "not started: "+err.Error(), refusedPause
		return
	case errors.As(context.Cause(ctx), &stopped):
		outcome.state, outcome.reason = stopped.state, stopped.reason
	default:
		outcome.state, outcome.reason = Failed, err.Error()
	}
	r.Log.Warn("a run did not succeed", "page", page.ID, "run", run.ID, "term", run.Term, "attempt", run.Attempt,
		"state", outcome.state, "reason", outcome.reason)
}

// doubt has reconcile look for runs that were marked running without our knowing.
func (r *runner) doubt() {
	r.inDoubt.Store(true)
	r.check.Send()
}

// reconcile compares our executions with the ledger. It stops those that were
// canceled or declared lost, and hands back runs that we never learned of.
func (r *runner) reconcile(ctx context.Context) (time.Duration, error) {
	// Doubt is never lifted: a claim that was cut off can commit at any later time.
	if !r.inDoubt.Load() && r.busy.Load() == 0 {
		return checkInterval, nil
	}
	ctx, cancel := context.WithTimeout(ctx, poll)
	defer cancel()
	type row struct {
		ID         int64
		Claim      int32
		Page       string
		Attempt    int
		CanceledBy *string
	}
	r.claiming.Lock()
	ours := r.snapshot()
	rows, err := postgres.All[row](ctx, r.Pool, `
		SELECT id, claim, page, attempt, canceled_by FROM soloist.runs WHERE state = 'running' AND incarnation = $1`, r.Member.Incarnation())
	r.claiming.Unlock()
	if err != nil {
		return 0, err
	}
	for _, row := range rows {
		key := claimKey{row.ID, row.Claim}
		if e := ours[key]; e == nil {
			r.finish(&result{claimKey: key, page: row.Page, attempt: row.Attempt, state: Queued,
				reason: "not started: the database's reply was lost", endedAt: r.clock.now()})
		} else if row.CanceledBy != nil {
			e.cancel(interruption{Canceled, "canceled by " + *row.CanceledBy})
		}
		delete(ours, key)
	}
	for _, e := range ours {
		e.cancel(interruption{Lost, "another member declared it lost"})
	}
	return checkInterval, nil
}

func (r *runner) drain(ctx context.Context) {
	if r.inDoubt.Load() {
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
