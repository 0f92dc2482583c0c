package lock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

// A release with other keys would elect a second singleton during its rollout.
func TestTheLockKeysNeverChange(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	a := join(t, pool, lock.Config{ID: "a", Lease: patient}).await(lock.Singleton)
	const held = `
		SELECT string_agg(classid || ':' || CASE WHEN objid::bigint = $1 THEN 'me' ELSE objid::text END, ' ' ORDER BY classid, objid)
		FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	var got string
	pgtest.Must(t, a.term.Load().Batch(t.Context(), func(b *pgx.Batch) {
		b.Queue(held, a.Incarnation()).QueryRow(func(row pgx.Row) error { return row.Scan(&got) })
	}))
	if want := "1399811183:1 1399811183:2 1399811184:me 1399811185:me"; got != want {
		t.Errorf("the locks are %s", got)
	}
}

func TestAStaleTermCommitsNothingWhateverTheDefaults(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).Database(t)
	setup := pgtest.Open(t, url)
	database := setup.Config().ConnConfig.Database
	pgtest.Exec(t, setup, "CREATE TABLE claims (n int)")
	pgtest.Exec(t, setup, "ALTER DATABASE "+database+" SET default_transaction_isolation = 'repeatable read'")
	pgtest.Exec(t, setup, "ALTER DATABASE "+database+" SET statement_timeout = '900ms'")
	// A plain pool, as a user of the library would bring.
	pool, err := pgxpool.New(t.Context(), url)
	pgtest.Must(t, err)
	t.Cleanup(pool.Close)

	stale := join(t, pool, lock.Config{ID: "a", Lease: patient}).await(lock.Singleton).term.Load()
	b := join(t, pool, lock.Config{ID: "b", Lease: patient}).await(lock.Standby)
	// The takeover does not wait for this open transaction.
	err = stale.Tx(t.Context(), func(tx pgx.Tx) error {
		pgtest.Exec(t, tx, "INSERT INTO claims VALUES (1)")
		return lock.Cluster{Pool: setup}.Handover(t.Context(), "b")
	})
	if !errors.Is(err, lock.ErrTermOver) || stale.Trusted() {
		t.Errorf("the stale transaction got %v", err)
	}
	insert := func(b *pgx.Batch) { b.Queue("INSERT INTO claims VALUES (2)") }
	if err := stale.Batch(t.Context(), insert); !errors.Is(err, lock.ErrTermOver) {
		t.Errorf("the stale batch got %v", err)
	}
	pgtest.Must(t, b.await(lock.Singleton).term.Load().Batch(t.Context(), insert))
	if sum := pgtest.Value[int](t, pool, "SELECT sum(n) FROM claims"); sum != 2 {
		t.Errorf("the claims add up to %d", sum)
	}
}

// After a promotion, another server can issue the same number.
func TestATermIsMoreThanItsNumber(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	a := join(t, pool, lock.Config{ID: "a", Lease: patient}).await(lock.Singleton)
	term := a.term.Load()
	pgtest.Exec(t, pool, "UPDATE soloist.terms SET token = gen_random_uuid()")
	if err := term.Tx(t.Context(), func(pgx.Tx) error { return nil }); !errors.Is(err, lock.ErrTermOver) {
		t.Errorf("got %v", err)
	}
	pgtest.Await(t, "a new term", func() bool { return a.term.Load().Number == 2 })
}

func TestAStuckCommitOfTheLastTermIsEnded(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	a := join(t, pool, lock.Config{ID: "a", Lease: patient}).await(lock.Singleton)
	b := join(t, pool, lock.Config{ID: "b", Lease: patient}).await(lock.Standby)
	stuck := make(chan error, 1)
	go func() {
		stuck <- a.term.Load().Batch(context.Background(), func(b *pgx.Batch) { b.Queue("SELECT pg_sleep(100)") })
	}()
	pgtest.Await(t, "the fence to be held", func() bool {
		return pgtest.Value[bool](t, pool, "SELECT EXISTS (SELECT FROM soloist.held_locks WHERE class = 1399811183 AND key = 2)")
	})
	a.Retire()
	b.await(lock.Singleton)
	if err := <-stuck; err == nil {
		t.Error("it committed")
	}
}

func TestAStandbyEndsASilentHolderButNoStranger(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	// With no idle timeout, as a session is that froze between two messages.
	holder, err := postgres.Session(t.Context(), pool, "test", 0)
	pgtest.Must(t, err)
	defer postgres.Close(holder)
	pgtest.Exec(t, holder, "SELECT pg_advisory_lock(1399811183, 1)")
	a := join(t, pool, lock.Config{ID: "a", Scheduler: true}).await(lock.Standby)

	// Meanwhile: waiting in rounds lets VACUUM do its work.
	pgtest.Exec(t, pool, "CREATE TABLE dead AS SELECT generate_series(1, 10000)")
	pgtest.Exec(t, pool, "DELETE FROM dead")
	pgtest.Await(t, "VACUUM to remove the dead rows", func() bool {
		pgtest.Exec(t, pool, "VACUUM dead")
		return pgtest.Value[int](t, pool, "SELECT pg_relation_size('dead')") == 0
	})
	if got := status(t, pool); got.Singleton != nil || !strings.Contains(strings.Join(got.Warnings, ""), "is no member") {
		t.Fatalf("the status is %+v", got)
	}

	pgtest.Exec(t, holder, `
		INSERT INTO soloist.members (incarnation, id, host, pid, version, scheduler, priority, lease) VALUES (7, 'frozen', '', 0, '', true, 0, '500ms');
		SELECT pg_advisory_lock(1399811185, 7)`)
	a.await(lock.Singleton)
	pgtest.Await(t, "the frozen member to be gone", func() bool { return len(status(t, pool).Members) == 1 })
}

func TestTheElectionOutlivesACrashOfPostgreSQL(t *testing.T) {
	t.Parallel()
	server := pgtest.Own(t, "fsync=off")
	url := server.Database(t)
	pool := pgtest.Open(t, url)
	a := join(t, pool, lock.Config{ID: "a", Priority: 1, Lease: patient}).await(lock.Singleton)
	b := join(t, pool, lock.Config{ID: "b", Lease: patient}).await(lock.Standby)
	term := a.term.Load()

	pgtest.Must(t, server.Crash())
	pgtest.Await(t, "the term to end", func() bool { return !term.Trusted() })
	pgtest.Must(t, server.Resume(t.Context()))
	pool.Reset()
	a.await(lock.Singleton)
	b.await(lock.Standby)
	if reason := pgtest.Value[string](t, pool, "SELECT reason FROM soloist.terms WHERE number = 1"); reason != "PostgreSQL restarted or failed over" {
		t.Errorf("the term ended because %q", reason)
	}
	if n := len(status(t, pool).Members); n != 2 {
		t.Errorf("%d members are present", n)
	}
}

// One member can be back from an outage a whole attempt to connect before another.
func TestAMemberLastSeenBeforeWeConnectedIsGivenTimeToReconnect(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	pgtest.Exec(t, pool, `
		INSERT INTO soloist.members (incarnation, id, host, pid, version, scheduler, priority, lease) VALUES (7, 'slow', '', 0, '', true, 0, '500ms')`)
	join(t, pool, lock.Config{ID: "a"}).await(lock.Singleton)
	pgtest.Await(t, "the other to be gone", func() bool { return len(status(t, pool).Members) == 1 })
	if waited := pgtest.Value[time.Duration](t, pool, "SELECT gone_at - seen_at FROM soloist.members WHERE id = 'slow'"); waited < postgres.SlowestConnect(pool) {
		t.Errorf("it was declared gone after %s", waited)
	}
}

func TestNobodyLeadsOnAServerThatOnlyReads(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).Database(t)
	pool := pgtest.Open(t, url)
	pgtest.Exec(t, pool, "ALTER DATABASE "+pool.Config().ConnConfig.Database+" SET default_transaction_read_only = on")
	if _, err := postgres.Open(t.Context(), url); err == nil || !strings.Contains(err.Error(), "read only") {
		t.Errorf("got %v", err)
	}
}
