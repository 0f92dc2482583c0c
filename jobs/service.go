// Package jobs turns the ticks of pages into runs, and keeps their ledger.
//
// A tick makes at most one run, and each tick of a scheduled page is accounted
// for: it has a run, or lies in a missed range. A run that started is not
// started again unless its page has retries.
//
// The singleton's scheduler decides in memory (line.go), and commits each round
// of decisions in one statement behind the term's fence (claim.go). Actions
// start after that commit. They belong to the process, not to the term: when
// the role moves they go on, and their results are guarded by the run's own row
// (result.go). Any member declares lost the runs of a process that is gone.
//
// While the database is away nothing starts and nothing is interrupted. Results
// wait in memory, and the ticks of that time are caught up afterwards.
//
// Not guaranteed: an app may go on with a request whose run was lost or timed
// out, and the next tick can overlap that.
package jobs

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// runsChannel says that a run, or maintenance, was changed by someone other
// than the scheduler.
const runsChannel = "soloist_runs"

// DefaultMaxRuns is how many runs are under way at once, unless configured.
const DefaultMaxRuns = 256

// Config is what a Service needs. MaxRuns is optional.
type Config struct {
	Pool     *pgxpool.Pool
	Member   *lock.Member
	Listener *postgres.Listener
	// Do carries out an action; see action.Performer.
	Do      func(context.Context, pages.Action, action.Run) (output string, err error)
	MaxRuns int
	Log     *slog.Logger
}

// Service is one process's part in running pages.
type Service struct {
	Config
	clock  clock
	runner *runner

	wake       loop.Signal // the scheduler's
	pageEdits  *postgres.Subscription
	runEdits   *postgres.Subscription
	memberGone loop.Signal
	// leading keeps the scheduler of a new term behind that of the last.
	leading sync.Mutex
}

// New subscribes to the listener, and starts nothing.
func New(config Config) *Service {
	config.MaxRuns = cmp.Or(config.MaxRuns, DefaultMaxRuns)
	s := &Service{Config: config, wake: loop.NewSignal(), memberGone: loop.NewSignal()}
	s.runner = newRunner(s)
	s.pageEdits = config.Listener.Subscribe(pages.Channel, s.wake)
	s.runEdits = config.Listener.Subscribe(runsChannel, s.wake)
	config.Listener.Subscribe(runsChannel, s.runner.check)
	config.Listener.Subscribe(lock.GoneChannel, s.memberGone)
	return s
}

// Run does what every member does, singleton or not, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { loop.Run(ctx, s.Log, "save results", s.runner.unsavedResults, s.runner.save) })
	loops.Go(func() { loop.Run(ctx, s.Log, "check this member's runs", s.runner.check, s.runner.reconcile) })
	loops.Go(func() { loop.Run(ctx, s.Log, "prepare to lead", nil, s.rehearse) })
	loop.Run(ctx, s.Log, "look for lost runs", s.memberGone, s.sweep)
	loops.Wait()
}

// Lead schedules pages until ctx ends. It is a lock.Duty.
func (s *Service) Lead(ctx context.Context, term *lock.Term) {
	s.leading.Lock()
	defer s.leading.Unlock()
	s.runner.reportTo(term)
	defer s.runner.reportTo(nil)
	scheduler := &scheduler{Service: s, term: term}
	scheduler.forget()
	loop.Run(ctx, s.Log.With("term", term.Number), "schedule pages", s.wake, scheduler.step)
}

// Drain waits for the runs under way and their results. When ctx ends it
// cancels them, and waits a few seconds more. Call it after the member has
// retired, and while Run goes on.
func (s *Service) Drain(ctx context.Context) {
	s.leading.Lock()
	defer s.leading.Unlock()
	s.runner.drain(ctx)
}
