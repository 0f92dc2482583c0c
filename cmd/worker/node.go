package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const (
	// lastReplies is how long requests under way may take once the work has drained.
	lastReplies = 2 * time.Second
	// tasksAfter leaves the first moments of a term to the ticks that are due.
	tasksAfter = 50 * time.Millisecond
)

// node is the parts of one serving process, and the order in which they stop.
type node struct {
	flags    *serveCommand
	log      *slog.Logger
	pool     *pgxpool.Pool
	member   *lock.Member
	listener *postgres.Listener
	jobs     *jobs.Service
	tasks    *tasks.Service
	api      api.Config
	// foundWikis are those of an attached XWiki, the main one first.
	foundWikis func() []string

	// services run until the process is told to stop, and then finish their work.
	// cutOff ends when it can wait for them no longer.
	services []func(context.Context)
	cutOff   context.Context
	cut      context.CancelFunc
	// duties run for each term.
	duties  []lock.Duty
	leading sync.RWMutex // read-locked by each term until its duties have returned
	pruners []jobs.Pruner
}

func newNode(ctx context.Context, c *serveCommand, pool *pgxpool.Pool, performer *action.Performer, log *slog.Logger) (n *node, err error) {
	n = &node{flags: c, log: log, pool: pool, listener: postgres.NewListener(pool, log), foundWikis: func() []string { return nil }}
	n.cutOff, n.cut = context.WithCancel(context.Background())

	election := lock.Config{
		ID: c.MemberID, Version: version(), Scheduler: c.Scheduler, Priority: c.Priority, Lease: c.Lease, Log: log,
		Wake: n.listener.Subscribe(lock.RankChannel, loop.NewSignal()).Wake,
	}
	if !c.Standalone {
		election.Ready = lock.AppProbe(c.AppURL.url, c.AppReadyURL.url)
	}
	if n.member, err = lock.New(pool, election); err != nil {
		return nil, err
	}

	n.jobs = jobs.New(jobs.Config{Pool: pool, Member: n.member, Listener: n.listener, Do: performer.Do, MaxRuns: c.MaxRuns, Log: log})
	if c.Scheduler {
		n.duties = append(n.duties, n.jobs.Lead)
	}
	if n.tasks, err = tasks.New(tasks.Config{Pool: pool, Member: n.member, Listener: n.listener, Keep: c.Keep, Log: log}); err != nil {
		return nil, err
	}
	n.services = append(n.services, n.tasks.Run)
	n.duties = append(n.duties, func(ctx context.Context, term *lock.Term) {
		loop.Sleep(ctx, tasksAfter, nil)
		n.tasks.Lead(ctx, term)
	})
	n.api = api.Config{
		Pool: pool, Pages: pages.Store{Pool: pool, Allow: performer.Allow}, Tasks: n.tasks, Tokens: c.tokens(), Version: version(), Log: log,
	}

	if err := c.XWiki.wire(ctx, n); err != nil {
		return nil, err
	}
	if err := c.Mail.wire(n); err != nil {
		return nil, err
	}
	if err := c.Index.wire(n); err != nil {
		return nil, err
	}
	n.wireMonitoring()
	n.tasks.Register(jobs.PruneKind(pool, c.Keep, n.pruners...))
	return n, nil
}

// run serves until ctx ends. Then it resigns first and drains second, and
// stays alive to the other members until its work is saved.
func (n *node) run(ctx context.Context, server *front) error {
	living, leave := context.WithCancel(context.Background())
	var base, services sync.WaitGroup
	defer base.Wait()
	defer leave()
	base.Go(func() { n.listener.Run(living) })
	base.Go(func() { n.member.Run(living, n.lead) })
	base.Go(func() { n.jobs.Run(living) })
	working, finish := context.WithCancel(living)
	defer finish()
	for _, service := range n.services {
		services.Go(func() { service(working) })
	}

	handler := api.NewHandler(n.api)
	debug.FreeOSMemory() // an idle process would keep what migrating and building the routes used
	select {
	case <-n.member.Joined(): // so that our first status shows us
	case <-ctx.Done():
	}
	server.answer(handler)
	n.log.Info("serving", "address", server.socket.Addr().String(), "version", version())

	var err error
	select {
	case err = <-server.ended:
	case <-ctx.Done():
	}
	n.member.Retire()
	n.log.Info("stopping", "drain", n.flags.Drain.String())

	// A second signal ends the wait.
	impatient, ignore := signal.NotifyContext(living, os.Interrupt, syscall.SIGTERM)
	defer ignore()
	base.Go(func() {
		loop.Sleep(impatient, n.flags.Drain, nil)
		n.cut()
		n.tasks.CutOff()
	})
	// Winding down would compete with the takeover for the same database.
	loop.Sleep(n.cutOff, tasksAfter, nil)
	finish()
	n.jobs.Drain(n.cutOff)
	services.Wait()
	n.leading.Lock() // the duties too have work to finish
	defer n.leading.Unlock()

	closing, cancel := context.WithTimeout(living, lastReplies)
	defer cancel()
	_ = server.Shutdown(closing) // whoever is still there is cut off by the exit
	return err
}

func (n *node) lead(ctx context.Context, term *lock.Term) {
	n.leading.RLock()
	defer n.leading.RUnlock()
	var duties sync.WaitGroup
	for _, duty := range n.duties {
		duties.Go(func() { duty(ctx, term) })
	}
	duties.Wait()
}

// closeWithin does not wait for connections to a database that is away.
func closeWithin(pool *pgxpool.Pool, limit time.Duration) {
	closed := make(chan struct{})
	go func() { pool.Close(); close(closed) }()
	loop.Sleep(context.Background(), limit, closed)
}
