package lock_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/lock"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// candidate is a running member that remembers its last term.
type candidate struct {
	*lock.Member
	t    *testing.T
	pool *pgxpool.Pool
	term atomic.Pointer[lock.Term]
	stop func()
}

func join(t *testing.T, pool *pgxpool.Pool, config lock.Config) *candidate {
	t.Helper()
	config.Log = pgtest.Log(t).With("member", config.ID)
	member, err := lock.New(pool, config)
	pgtest.Must(t, err)
	c := &candidate{Member: member, t: t, pool: pool}
	c.stop = pgtest.Background(t, func(ctx context.Context) {
		member.Run(ctx, func(_ context.Context, term *lock.Term) { c.term.Store(term) })
	})
	return c
}

func status(t *testing.T, pool *pgxpool.Pool) lock.Status {
	t.Helper()
	status, err := lock.Cluster{Pool: pool}.Status(t.Context())
	pgtest.Must(t, err)
	return status
}

func (c *candidate) await(role lock.Role) *candidate {
	c.t.Helper()
	pgtest.Await(c.t, c.ID()+" to be "+string(role), func() bool {
		for _, m := range status(c.t, c.pool).Members {
			if m.Incarnation == c.Incarnation() {
				return m.Role == role && (role != lock.Singleton || c.term.Load() != nil && c.term.Load().Trusted())
			}
		}
		return false
	})
	return c
}

// checkTerms compares the log, oldest first, as "member: reason".
func checkTerms(t *testing.T, pool *pgxpool.Pool, want ...string) {
	t.Helper()
	list, err := lock.Cluster{Pool: pool}.Terms(t.Context(), paging.Request{})
	pgtest.Must(t, err)
	var got []string
	for _, term := range list.Items {
		got = append([]string{term.Member + ": " + term.Reason}, got...)
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("the terms are %q, want %q", got, want)
	}
}

// patient is a lease that no load on the test machine outlasts.
const patient = 6 * time.Second

func TestTheBestStandingMemberLeads(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	off := join(t, pool, lock.Config{ID: "off", Priority: 9, Lease: patient}).await(lock.Singleton)
	low := join(t, pool, lock.Config{ID: "low", Scheduler: true, Lease: patient}).await(lock.Singleton)
	join(t, pool, lock.Config{ID: "never", Scheduler: true, Priority: -1, Lease: patient}).await(lock.Unready)
	high := join(t, pool, lock.Config{ID: "high", Scheduler: true, Priority: 1, Lease: patient}).await(lock.Singleton)
	high.stop()
	low.await(lock.Singleton).stop()
	off.await(lock.Singleton)
	checkTerms(t, pool,
		"off: yielded to low, which has the scheduler on", "low: yielded to high, which has a higher priority",
		"high: the member is stopping", "low: the member is stopping", "off: ")
}

func TestAHandoverHoldsAgainstPriorityUntilThatMemberLeaves(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	cluster := lock.Cluster{Pool: pool}
	high := join(t, pool, lock.Config{ID: "high", Scheduler: true, Priority: 5, Lease: patient}).await(lock.Singleton)
	if err := cluster.Handover(t.Context(), ""); !errors.Is(err, fault.Conflict) {
		t.Errorf("with no other member: %v", err)
	}
	join(t, pool, lock.Config{ID: "first in line", Scheduler: true, Priority: 1, Lease: patient}).await(lock.Standby)
	low := join(t, pool, lock.Config{ID: "low", Scheduler: true, Lease: patient}).await(lock.Standby)
	join(t, pool, lock.Config{ID: "off", Lease: patient}).await(lock.Standby)
	for to, want := range map[string]error{"off": fault.Conflict, "nobody": fault.NotFound} {
		if err := cluster.Handover(t.Context(), to); !errors.Is(err, want) {
			t.Errorf("to %s: %v", to, err)
		}
	}

	pgtest.Must(t, cluster.Handover(t.Context(), ""))
	pgtest.Must(t, cluster.Handover(t.Context(), "low"))
	pgtest.Must(t, cluster.Handover(t.Context(), "low"))
	low.await(lock.Singleton).stop()
	high.await(lock.Singleton)
	checkTerms(t, pool, "high: handed over to first in line", "first in line: handed over to low", "low: the member is stopping", "high: ")
}

func TestAMemberStandsOnlyWhileItsAppIsReady(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	var up atomic.Bool
	high := join(t, pool, lock.Config{ID: "high", Priority: 1, Lease: patient, Ready: func(context.Context) error {
		if up.Load() {
			return nil
		}
		return errors.New("starting")
	}}).await(lock.Unready)
	low := join(t, pool, lock.Config{ID: "low", Lease: patient}).await(lock.Singleton)
	up.Store(true)
	high.await(lock.Singleton)
	up.Store(false)
	high.await(lock.Unready)
	low.await(lock.Singleton)
	checkTerms(t, pool, "low: yielded to high, which has a higher priority", "high: its app is not ready: starting", "low: ")
}

func TestPruneKeepsTheNumbersGoingUp(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	for range 2 {
		join(t, pool, lock.Config{ID: "a", Lease: patient}).await(lock.Singleton).stop()
	}
	pruned, err := lock.Cluster{Pool: pool}.Prune(t.Context(), 0)
	pgtest.Must(t, err)
	if next := join(t, pool, lock.Config{ID: "a", Lease: patient}).await(lock.Singleton).term.Load().Number; pruned != 1 || next != 3 {
		t.Errorf("%d pruned, and the next term is %d", pruned, next)
	}
}
