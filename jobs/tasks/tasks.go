// Package tasks carries Soloist's built-in work on River.
//
// One River client lives as long as the process and serves this member's queue.
// Another is made for each term and serves the singleton's.
//
// A task on the singleton's queue begins only behind the current term's fence.
// Once begun it runs to its end, also when the role moves. Tasks of one kind
// never run beside each other: the second waits. A request joins a task that has
// not begun, and otherwise makes a new one, so none is lost and none piles up.
// When a process is gone, its tasks are recorded as lost and made again within
// seconds. Work must therefore be safe to repeat.
//
// A frozen process may wake and go on with a task that was made again. Task.Tx
// keeps it from committing anything.
package tasks

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/migrations"
)

const (
	singletonQueue  = "singleton"
	workersPerQueue = 32 // above the number of kinds, with one of each waiting
	// lastWords is how long canceled tasks have to end.
	lastWords = 3 * time.Second
	// rescueAfter leaves stuck tasks to our sweep, which knows who is alive.
	rescueAfter = 7 * 24 * time.Hour
)

// Place says where the tasks of a kind run.
type Place int

const (
	// OnSingleton runs every task on the singleton.
	OnSingleton Place = iota
	// WhereAsked is the same, but for an administrator's request, which runs on
	// the member that got it.
	WhereAsked
	// OnEachMember gives each member its own tasks and timer, with no singleton involved.
	OnEachMember
)

// Kind is one sort of task. Every member registers every kind.
type Kind struct {
	Name     string
	Work     func(context.Context, *Task) error
	Place    Place
	Timeout  time.Duration // of one attempt
	Attempts int

	// Every, if set, requests a task when none has run to its end for that long,
	// in success or final failure. The time is stored, so it survives a handover.
	Every time.Duration
	// After, if set, holds that timer until a task of the named kind has ended once.
	After string
	// AtTermStart requests a task when a term begins or, for OnEachMember, when
	// the process does.
	AtTermStart bool
}

// Config is what a Service needs.
type Config struct {
	Pool     *pgxpool.Pool
	Member   *lock.Member
	Listener *postgres.Listener
	Keep     time.Duration // how long finished tasks are kept
	Log      *slog.Logger
}

// Service requests and runs tasks.
type Service struct {
	Config
	kinds    []Kind
	inserter *river.Client[pgx.Tx]
	clock    riverClock

	memberGone loop.Signal
	// Sent when a task ends here, for this member's timers and the singleton's.
	ownTimers, termTimers loop.Signal

	// cutOff ends when the process can wait no longer for tasks under way.
	cutOff context.Context
	cut    context.CancelFunc

	mu     sync.Mutex
	active map[int64]bool // the jobs that this process has fetched
}

// New subscribes to the listener, and starts nothing.
func New(config Config) (*Service, error) {
	s := &Service{
		Config: config, memberGone: loop.NewSignal(), ownTimers: loop.NewSignal(), termTimers: loop.NewSignal(),
		active: map[int64]bool{},
	}
	s.cutOff, s.cut = context.WithCancel(context.Background())
	config.Listener.Subscribe(lock.GoneChannel, s.memberGone)
	var err error
	s.inserter, err = river.NewClient(riverpgxv5.New(config.Pool), s.riverConfig())
	return s, err
}

// Register adds kinds. Call it before Run.
func (s *Service) Register(kinds ...Kind) { s.kinds = append(s.kinds, kinds...) }

// Kinds names the kinds that were registered.
func (s *Service) Kinds() (names []string) {
	for _, k := range s.kinds {
		names = append(names, k.Name)
	}
	return names
}

// Run serves this member's queue until ctx ends, and then waits for its tasks.
func (s *Service) Run(ctx context.Context) {
	// Our tasks would be taken for lost before the cluster knows of us.
	select {
	case <-s.Member.Joined():
	case <-ctx.Done():
		return
	}
	var loops sync.WaitGroup
	loops.Go(func() { loop.Run(ctx, s.Log, "look for lost tasks", s.memberGone, s.sweeper()) })
	s.serve(ctx, nil)
	loops.Wait()
}

// Lead serves the singleton's queue until ctx ends, and then waits for its
// tasks. It is a lock.Duty.
func (s *Service) Lead(ctx context.Context, term *lock.Term) { s.serve(ctx, term) }

// CutOff cancels the tasks under way, for a process that must stop. They are
// made again for another member.
func (s *Service) CutOff() { s.cut() }

func memberQueue(id string) string { return fmt.Sprintf("member-%.12x", sha256.Sum256([]byte(id))) }

func (s *Service) riverConfig() *river.Config {
	return &river.Config{
		Schema: migrations.Schema,
		// Our loops report an outage, and our worker a failure, once each.
		Logger:        slog.New(slog.DiscardHandler),
		FetchCooldown: time.Millisecond,
		Test:          river.TestConfig{Time: &s.clock}, // River has no other way to take a clock
	}
}

// serve runs one River client, and the timers that feed it.
func (s *Service) serve(ctx context.Context, term *lock.Term) {
	config := s.riverConfig()
	queue, number, wake := memberQueue(s.Member.ID()), int64(0), s.ownTimers
	config.FetchPollInterval = 10 * time.Second
	if term != nil {
		queue, number, wake = singletonQueue, term.Number, s.termTimers
		config.FetchPollInterval = 2 * time.Second // a task that the last singleton put back sends no notification
		config.LeaderElectionDisabled = true
	}
	config.ID = fmt.Sprintf("%d/%d", s.Member.Incarnation(), number) // the sweep reads it
	config.Queues = map[string]river.QueueConfig{queue: {MaxWorkers: workersPerQueue}}
	config.JobTimeout, config.RescueStuckJobsAfter = -1, rescueAfter
	config.CompletedJobRetentionPeriod, config.CancelledJobRetentionPeriod, config.DiscardedJobRetentionPeriod = s.Keep, s.Keep, s.Keep
	config.FetchOnlyKnownKinds = true
	config.Workers = river.NewWorkers()
	for _, kind := range s.kinds {
		river.AddWorkerArgs(config.Workers, args{kind: kind.Name}, &worker{service: s, kind: kind, term: term, serving: ctx})
	}

	loop.Run(ctx, s.Log, "serve tasks", nil, func(ctx context.Context) (time.Duration, error) {
		if err := s.clock.set(ctx, s.Pool); err != nil {
			return 0, err
		}
		client, err := river.NewClient(riverpgxv5.New(s.Pool), config)
		if err != nil {
			return 0, err
		}
		// River cancels its jobs with Start's context, which so must outlast ctx.
		working, abandon := loop.Linger(s.cutOff, lastWords)
		defer abandon()
		giveUp := context.AfterFunc(ctx, abandon)
		if err := client.Start(working); err != nil {
			giveUp()
			return 0, err
		}
		giveUp()
		loop.Run(ctx, s.Log, "request periodic tasks", wake, s.timers(term))
		_ = client.Stop(working) // fails only when we were cut off; the sweep takes over
		return 0, nil
	})
}
