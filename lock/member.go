// Package lock elects one singleton among the processes that share a
// PostgreSQL database, and knows which of them are alive.
//
// Holding the role does not by itself exclude anyone: a frozen process can
// wake and act before it learns that its term is over. What is guaranteed is
// that a transaction made through a Term commits only while that term is
// current. Claim work in such a transaction.
//
// A member is in one of three states. Unready, it has no lock connection.
// Standing, it waits in PostgreSQL for an advisory lock, so the holder's stop
// or crash hands over in a round trip. Leading, it sends heartbeats on that
// connection, and the server drops it after a lease of silence. The member
// stops trusting its term earlier, by its own monotonic clock.
//
// Members rank by whether their scheduler is on, then by the last manual
// handover, then by priority. A member yields, or declines to begin a term,
// only while a better one stands.
//
// Each process also holds a liveness lock on a second connection. A free one
// does not prove death, since a restart of PostgreSQL frees them all: a process
// is declared gone when another, connected throughout, has seen its lock free
// for longer than its lease and, after an outage, than it can take to reconnect.
//
// When the database goes away the term ends, and every member reconnects and
// stands again.
package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/loop"
)

// Bounds of Config.
const (
	DefaultLease = 3 * time.Second
	MinLease     = 500 * time.Millisecond
	MaxLease     = time.Hour
	MaxIDBytes   = 255
)

// Channels that this package notifies.
const (
	// RankChannel says that the singleton may have to yield.
	RankChannel = "soloist_rank"
	// GoneChannel says that a process left or was declared gone.
	GoneChannel = "soloist_gone"
)

// Config describes this process to the cluster. Only ID is required.
type Config struct {
	ID        string
	Version   string
	Scheduler bool
	Priority  int32 // higher is preferred; negative never stands
	Lease     time.Duration
	// Ready says why this member cannot lead now. It is polled; see AppProbe.
	Ready func(context.Context) error
	// Wake, if sent at each notification on RankChannel, makes a handover
	// immediate. Without it one takes up to a third of the lease.
	Wake chan struct{}
	Log  *slog.Logger
}

// Member is this process's part in the election.
type Member struct {
	config      Config
	pool        *pgxpool.Pool
	incarnation int32

	retired context.Context
	retire  context.CancelCauseFunc
	joined  chan struct{} // closed once our row exists
	report  loop.Signal   // unready changed

	mu      sync.Mutex
	unready string
}

// Duty is the singleton's work. Its context ends with the term. The role moves
// on without waiting for it, so it may finish what it has started.
type Duty func(ctx context.Context, term *Term)

// New checks config and starts nothing. The schema must be in place; see
// package migrations.
func New(pool *pgxpool.Pool, config Config) (*Member, error) {
	config.Lease = cmp.Or(config.Lease, DefaultLease)
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.ID == "" || len(config.ID) > MaxIDBytes {
		return nil, fmt.Errorf("a member id has 1 to %d bytes", MaxIDBytes)
	}
	if config.Lease < MinLease || config.Lease > MaxLease {
		return nil, fmt.Errorf("the lease is %s; it must be from %s to %s", config.Lease, MinLease, MaxLease)
	}
	// Random, because a sequence can issue a number again after a failover.
	m := &Member{config: config, pool: pool, incarnation: 1 + rand.Int32N(math.MaxInt32), joined: make(chan struct{}), report: loop.NewSignal()}
	m.retired, m.retire = context.WithCancelCause(context.Background())
	switch {
	case config.Priority < 0:
		m.unready = "its priority is negative"
	case config.Ready != nil:
		m.unready = "its app has not answered yet"
	}
	return m, nil
}

// ID is the member id, which other processes may share.
func (m *Member) ID() string { return m.config.ID }

// Incarnation identifies this process.
func (m *Member) Incarnation() int32 { return m.incarnation }

// Joined is closed once the cluster knows of this process.
func (m *Member) Joined() <-chan struct{} { return m.joined }

var errStopping = errors.New("the member is stopping")

// Retire gives up the role for good. The process stays alive to the others
// until Run ends, so that it can finish its work.
func (m *Member) Retire() {
	m.retire(errStopping)
	m.setUnready(errStopping.Error())
}

// Run takes part until ctx ends, calling duty once for each term that this
// member wins. It returns when every duty has.
func (m *Member) Run(ctx context.Context, duty Duty) {
	defer context.AfterFunc(ctx, m.Retire)()
	present, leave := context.WithCancel(context.WithoutCancel(ctx))
	var presence, duties sync.WaitGroup
	presence.Go(func() { m.attend(present) })
	select {
	case <-m.joined:
		if m.config.Priority >= 0 {
			m.standWhileReady(m.retired, func(ctx context.Context, term *Term) {
				duties.Go(func() { duty(ctx, term) })
			})
		}
	case <-ctx.Done():
	}
	duties.Wait()
	<-ctx.Done()
	leave()
	presence.Wait()
}

// beat is the time between heartbeats.
func (m *Member) beat() time.Duration { return m.config.Lease / 3 }

func (m *Member) setUnready(reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unready != reason && m.unready != errStopping.Error() {
		m.unready = reason
		m.report.Send()
	}
}

func (m *Member) whyUnready() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unready
}
