package integration

import (
	"context"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
)

const clockSkew = 5 * time.Minute

// harm is what the guarantees allow a fault to cost. Most may cost nothing.
type harm int

const (
	// breaksRuns may lose or fail the runs that are under way on its member.
	breaksRuns harm = 1 << iota
	// strandsClaims may lose a run that its member claimed and never began.
	strandsClaims
	// repeatsMail may repeat one mail for each SMTP connection that it hits.
	repeatsMail

	likeDeath = breaksRuns | strandsClaims | repeatsMail
)

// faultKind is one way to do damage. inject returns what undoes it, or nil if it
// had no effect, as when another fault got there first. A member that exited is
// started again after every other fault is undone.
type faultKind struct {
	name   string
	harm   harm
	on     string // what it is done to, if not to one member
	alone  bool   // it starts members, which needs the database
	inject injection
}

type injection func(s *stage, p *player, random *rand.Rand) (heal func())

func nothingToHeal() {}

const (
	onDatabase = "PostgreSQL"
	onRelay    = "the relay"
)

// poolConnections is the end of their application name in a startup message.
const poolConnections = "application_name\x00soloist\x00"

var (
	endLockBackend = faultKind{name: "lock's backend terminated", on: onDatabase, inject: terminate(`
		pid IN (SELECT backend FROM soloist.terms WHERE ended_at IS NULL) AND $1 >= 0`)}
	handover = faultKind{name: "handover", on: "the cluster", inject: func(_ *stage, p *player, _ *rand.Rand) func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*requestTimeout)
		defer cancel()
		if _, err := p.Handover(ctx, ""); err != nil {
			return nil
		}
		return nothingToHeal
	}}
	// setClock needs a worker that was built with skewableClock.
	setClock = faultKind{name: "clock moved", alone: true, inject: func(_ *stage, p *player, _ *rand.Rand) func() {
		p.skew = map[time.Duration]time.Duration{-clockSkew: 0, 0: clockSkew, clockSkew: -clockSkew}[p.skew]
		p.restart()
		return nothingToHeal
	}}
)

var faultKinds = []faultKind{
	{name: "SIGTERM", harm: strandsClaims, inject: signalWith(syscall.SIGTERM)},
	{name: "SIGKILL", harm: likeDeath, inject: signalWith(syscall.SIGKILL)},
	{name: "SIGSTOP", harm: likeDeath, inject: signalWith(syscall.SIGSTOP)},
	handover,
	{name: "rolling restart", on: "the cluster", alone: true, inject: func(s *stage, _ *player, _ *rand.Rand) func() {
		for _, p := range s.players {
			p.restart()
		}
		return nothingToHeal
	}},

	endLockBackend,
	{name: "backends terminated", on: onDatabase, inject: terminate("pid % (1 + $1) = 0")},
	{name: "PostgreSQL restarted", on: onDatabase, inject: func(s *stage, _ *player, _ *rand.Rand) func() {
		pgtest.Must(s.t, s.primary.Stop())
		return s.resumeDatabase
	}},
	{name: "PostgreSQL crashed", on: onDatabase, inject: func(s *stage, _ *player, _ *rand.Rand) func() {
		pgtest.Must(s.t, s.primary.Crash())
		return s.resumeDatabase
	}},
	{name: "PostgreSQL failed over", on: onDatabase, inject: func(s *stage, _ *player, _ *rand.Rand) func() {
		pgtest.Must(s.t, s.primary.Close())
		return s.failOver
	}},
	{name: "pool exhausted", inject: exhaustPool},

	{name: "traffic cut", harm: likeDeath, inject: disturb(trouble{cut: true})},
	{name: "requests swallowed", harm: likeDeath, inject: disturb(trouble{swallow: toServer})},
	{name: "replies swallowed", harm: likeDeath, inject: disturb(trouble{swallow: toClient})},
	{name: "traffic delayed", harm: likeDeath, inject: disturb(trouble{delay: 700 * time.Millisecond})},
	{name: "pool's traffic delayed", inject: disturb(trouble{delay: 700 * time.Millisecond, only: poolConnections})},

	{name: "app down", harm: breaksRuns, inject: func(s *stage, p *player, _ *rand.Rand) func() {
		p.app.stop()
		return func() { p.app = serveApp(s.t, p.app.address, s.apps) }
	}},
	{name: "relay down", harm: repeatsMail, on: onRelay, inject: func(s *stage, _ *player, _ *rand.Rand) func() {
		s.relay.stop()
		return func() { s.relay.start(s.t) }
	}},
	{name: "repository down", on: "the repository and OSV", inject: func(s *stage, _ *player, random *rand.Rand) func() {
		fault := standin.Fault{Failure: pick(random, standin.Hang, standin.ServerError, standin.CutShort, standin.HTML)}
		s.store.Inject(fault)
		s.osv.Inject(fault)
		return func() { s.store.Heal(); s.osv.Heal() }
	}},
}

func (p *player) restart() {
	p.stop(syscall.SIGTERM)
	p.enter()
}

func signalWith(signal syscall.Signal) injection {
	return func(_ *stage, p *player, _ *rand.Rand) func() {
		if p.leaving || p.cmd.Process.Signal(signal) != nil {
			return nil
		}
		p.leaving = signal != syscall.SIGSTOP
		return func() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
	}
}

// disturb takes the trouble's delay as the most.
func disturb(what trouble) injection {
	return func(_ *stage, p *player, random *rand.Rand) func() {
		if *p.network.trouble.Load() != (trouble{}) {
			return nil
		}
		drawn := what
		drawn.delay -= time.Duration(0.9 * random.Float64() * float64(what.delay))
		p.network.cause(drawn)
		return p.network.heal
	}
}

// terminate ends the members' backends that match a condition on a random $1, from 0 to 2.
func terminate(condition string) injection {
	return func(s *stage, _ *player, random *rand.Rand) func() {
		var ended int
		_ = s.db.QueryRow(s.t.Context(), `
			SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE usename = current_user AND pid <> pg_backend_pid() AND `+condition, random.IntN(3)).Scan(&ended)
		if ended == 0 {
			return nil
		}
		return nothingToHeal
	}
}

func (s *stage) resumeDatabase() { pgtest.Must(s.t, s.primary.Resume(s.t.Context())) }

// failOver promotes the replica. Its commits wait until it has a replica in turn.
func (s *stage) failOver() {
	s.primary = s.replica
	s.gateway.pointAt(s.primary.URL(""))
	for _, p := range s.players {
		p.network.pointAt(s.primary.URL(""))
	}
	s.primary.Promote(s.t)
	s.replicate()
}

// exhaustPool fills a member's pool with requests that wait for a locked table.
func exhaustPool(s *stage, p *player, _ *rand.Rand) func() {
	const poolSize = 8
	ctx, cancel := context.WithCancel(s.t.Context())
	blocker, err := s.db.Begin(ctx)
	if err != nil {
		cancel()
		return nil
	}
	var requests sync.WaitGroup
	heal := func() { _ = blocker.Rollback(ctx); cancel(); requests.Wait() }
	_, err = blocker.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '1s'; LOCK soloist.dismissals")
	client := p.client.Load()
	for range 2 * poolSize {
		requests.Go(func() { _, _ = client.Dismissals(ctx, paging.Request{}) })
	}
	for deadline := time.Now().Add(2 * requestTimeout); err == nil && time.Now().Before(deadline); loop.Sleep(ctx, 10*time.Millisecond, nil) {
		var waiting int
		err = blocker.QueryRow(ctx, "SELECT count(*) FROM pg_locks WHERE relation = 'soloist.dismissals'::regclass AND NOT granted").Scan(&waiting)
		if waiting >= poolSize {
			return heal
		}
	}
	heal()
	return nil
}
