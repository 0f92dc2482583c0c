package tasks

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type node struct {
	*Service
	t    *testing.T
	stop func()
}

func start(t *testing.T, pool *pgxpool.Pool, id string, kinds ...Kind) node {
	log := pgtest.Log(t).With("member", id)
	listener := postgres.NewListener(pool, log)
	member, err := lock.New(pool, lock.Config{ID: id, Lease: 6 * time.Second, Log: log})
	pgtest.Must(t, err)
	s, err := New(Config{Pool: pool, Member: member, Listener: listener, Keep: time.Hour, Log: log})
	pgtest.Must(t, err)
	s.Register(kinds...)
	pgtest.Background(t, listener.Run)
	leave := pgtest.Background(t, func(ctx context.Context) { member.Run(ctx, s.Lead) })
	finish := pgtest.Background(t, s.Run)
	n := node{s, t, func() { member.Retire(); s.CutOff(); finish(); leave() }}
	t.Cleanup(n.stop)
	pgtest.Await(t, id+" to stand", func() bool {
		return pgtest.Value[bool](t, pool, `
			SELECT bool_or(leads) AND bool_or(standing AND incarnation = $1) IS TRUE FROM soloist.present_members HAVING count(*) > 0
			UNION ALL SELECT false LIMIT 1`, member.Incarnation())
	})
	return n
}

func (n node) request(kind string) int64 {
	n.t.Helper()
	task, err := n.Start(n.t.Context(), kind)
	pgtest.Must(n.t, err)
	return task.ID
}

func (n node) await(id int64, state State) (task Record) {
	n.t.Helper()
	pgtest.Await(n.t, fmt.Sprint("task ", id, " to be ", state), func() bool {
		task, _ = n.Get(n.t.Context(), id)
		return task.State == state
	})
	return task
}

// gated ends one task for each value sent on the channel.
func gated(place Place) (Kind, chan error) {
	gate := make(chan error, 10)
	return Kind{Name: "gated", Place: place, Work: func(ctx context.Context, task *Task) error {
		task.Report(Progress{Done: 1, Total: 2, Note: "half"})
		select {
		case err := <-gate:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}}, gate
}

func TestATaskOutlivesAHandoverAndTheNextWaitsForIt(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	kind, gate := gated(OnSingleton)
	a, b := start(t, pool, "a", kind), start(t, pool, "b", kind)
	first := b.request("gated")
	pgtest.Await(t, "its progress", func() bool { return b.await(first, Running).Progress.Note == "half" })
	pgtest.Must(t, lock.Cluster{Pool: pool}.Handover(t.Context(), "b"))

	second := a.request("gated")
	pgtest.Await(t, "River to fetch the second", func() bool {
		return pgtest.Value[bool](t, pool, "SELECT state = 'running' FROM soloist.river_job WHERE id = $1", second)
	})
	if third := b.request("gated"); second == first || third != second {
		t.Fatalf("three requests gave tasks %d, %d and %d", first, second, third)
	}
	gate <- nil
	one := a.await(first, Succeeded)
	gate <- errors.New("no luck")
	two := a.await(second, Failed)
	if *one.Member != "a" || *two.Member != "b" || two.Reason != "no luck" || two.StartedAt.Before(*one.FinishedAt) {
		t.Errorf("the tasks are %+v and %+v", one, two)
	}
}

func TestAnAdministratorsRequestRunsWhereItWasAskedAndMovesOnAStop(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	kind, gate := gated(WhereAsked)
	a, b := start(t, pool, "a", kind), start(t, pool, "Member.B", kind)
	id := b.request("gated")
	if task := a.await(id, Running); *task.Member != "Member.B" {
		t.Errorf("it runs on %s", *task.Member)
	}
	b.stop()
	gate <- nil
	if task := a.await(*a.await(id, Lost).RedoneAs, Succeeded); *task.Member != "a" {
		t.Errorf("it was redone on %s", *task.Member)
	}
}

func TestTheTaskOfAProcessThatIsGoneIsRedoneAndItsOwnCommitsAreRefused(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	pgtest.Exec(t, pool, "CREATE TABLE results (task bigint)")
	thaw, refused := make(chan struct{}), make(chan error, 2)
	a := start(t, pool, "a", Kind{Name: "save", Work: func(ctx context.Context, task *Task) error {
		<-thaw
		ctx = context.WithoutCancel(ctx)
		err := task.Tx(ctx, func(tx pgx.Tx) error { _, err := tx.Exec(ctx, "INSERT INTO results VALUES ($1)", task.ID); return err })
		refused <- err
		return err
	}})
	id := a.request("save")
	a.await(id, Running)
	pgtest.Must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return a.redo(t.Context(), tx, id, args{kind: "save"}, "frozen") }))
	close(thaw)
	redone := a.await(*a.await(id, Lost).RedoneAs, Succeeded)
	if err := errors.Join(<-refused, <-refused); !errors.Is(err, ErrTakenAway) || pgtest.Value[int64](t, pool, "SELECT sum(task) FROM results") != redone.ID {
		t.Errorf("the two commits gave %v", err)
	}

	// What a process leaves behind when it is killed.
	dead := pgtest.Value[int64](t, pool, `
		INSERT INTO soloist.river_job (kind, queue, args, state, attempt, attempted_at, attempted_by, metadata, max_attempts)
		VALUES ('save', 'singleton', '{"scope": "", "asked": ""}', 'running', 1, now(), '{12345/1}', '{"begun": 1}', 1) RETURNING id`)
	a.memberGone.Send()
	a.await(*a.await(dead, Lost).RedoneAs, Succeeded)
}

func TestTimersSurviveAHandover(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	done := func(context.Context, *Task) error { return nil }
	kinds := []Kind{
		{Name: "hourly", Every: time.Hour, Work: done}, {Name: "then", Every: time.Hour, After: "hourly", Work: done},
		{Name: "held", Every: time.Hour, After: "unused", Work: done}, {Name: "own", Every: time.Hour, Place: OnEachMember, Work: done},
		{Name: "start", AtTermStart: true, Work: done},
	}
	awaitAll := func(want string) {
		t.Helper()
		pgtest.Await(t, want, func() bool {
			return want == pgtest.Value[string](t, pool, `
				SELECT coalesce(string_agg(concat(kind, '@', metadata->>'member', CASE WHEN state <> 'completed' THEN '?' END), ' '
				                ORDER BY kind, metadata->>'member'), '') FROM soloist.river_job`)
		})
	}
	a, _ := start(t, pool, "a", kinds...), start(t, pool, "b", kinds...)
	awaitAll("hourly@a own@a own@b start@a then@a")
	a.stop()
	awaitAll("hourly@a own@a own@b start@a start@b then@a")
}
