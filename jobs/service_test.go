package jobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/migrations"
	"github.com/soloist/soloist/pages"
)

const (
	everySecond = "* * * * * ?"
	never       = "0 0 0 1 1 ? 2199"
)

type doFunc = func(context.Context, pages.Action, action.Run) (string, error)

func succeed(context.Context, pages.Action, action.Run) (string, error) { return "ok", nil }

func block(ctx context.Context, _ pages.Action, _ action.Run) (string, error) {
	<-ctx.Done()
	return "so far", ctx.Err()
}

// rig is a database, on which a member may be started in this process.
type rig struct {
	t testing.TB
	Ledger
	store pages.Store
	deaf  bool // its member gets no notifications
}

func newRig(t testing.TB, pool *pgxpool.Pool) *rig {
	return &rig{t: t, Ledger: Ledger{pool}, store: pages.Store{Pool: pool}}
}

func (r *rig) start(slots int, do doFunc) *Service {
	log := pgtest.Log(r.t)
	listener := postgres.NewListener(r.Pool, log)
	member, err := lock.New(r.Pool, lock.Config{ID: "a", Scheduler: true, Lease: 10 * time.Second, Log: log})
	pgtest.Must(r.t, err)
	s := New(Config{Pool: r.Pool, Member: member, Listener: listener, Do: do, MaxRuns: slots, Log: log})
	if !r.deaf {
		pgtest.Background(r.t, listener.Run)
	}
	pgtest.Background(r.t, s.Run)
	pgtest.Background(r.t, func(ctx context.Context) {
		member.Run(ctx, s.Lead)
		s.Drain(ctx)
	})
	return s
}

// put applies a page. more is further lines of YAML.
func (r *rig) put(id, cron string, more ...string) pages.Page {
	r.t.Helper()
	parsed, err := pages.Parse(fmt.Appendf(nil, "id: %s\ncron: '%s'\naction: {sql: x}\n%s", id, cron, strings.Join(more, "\n")))
	pgtest.Must(r.t, err)
	page, _, err := r.store.Put(r.t.Context(), pages.Edit{By: "ann"}, parsed[0])
	pgtest.Must(r.t, err)
	return page
}

func (r *rig) trigger(page pages.Page) Run {
	r.t.Helper()
	run, err := r.Trigger(r.t.Context(), page, "ann", "")
	pgtest.Must(r.t, err)
	return run
}

func (r *rig) exec(sql string, args ...any) { r.t.Helper(); pgtest.Exec(r.t, r.Pool, sql, args...) }

// runs are oldest first.
func (r *rig) runs(page string, state State) []Run {
	r.t.Helper()
	list, err := r.List(r.t.Context(), Filter{Page: page, State: state, Request: paging.Request{Limit: paging.MaxLimit}})
	pgtest.Must(r.t, err)
	slices.Reverse(list.Items)
	return list.Items
}

func (r *rig) await(page string, state State, n int) (runs []Run) {
	r.t.Helper()
	pgtest.Await(r.t, fmt.Sprint(n, " ", state, " runs of ", page), func() bool {
		runs = r.runs(page, state)
		return len(runs) >= n
	})
	return runs
}

func TestRetriesShareARunAndAKeyAndBackOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	attempts := make(chan action.Run, 10)
	var refused atomic.Bool
	r.start(0, func(_ context.Context, _ pages.Action, run action.Run) (string, error) {
		if !refused.Swap(true) {
			return "", action.ErrNotStarted
		}
		attempts <- run
		return fmt.Sprint("output ", run.Attempt), errors.New("no luck")
	})
	r.trigger(r.put("p", never, "retries: 2"))
	run := r.await("p", Failed, 1)[0]
	if run.Attempt != 3 || len(attempts) != 3 || run.Output != "output 3" || run.Reason != "no luck" || run.FinishedAt.Sub(*run.StartedAt) < 3*firstRetry {
		t.Fatalf("after %d attempts the run is %+v", len(attempts), run)
	}
	if first, second := <-attempts, <-attempts; first.IdempotencyKey != second.IdempotencyKey || first.Attempt != 1 {
		t.Errorf("the attempts were %+v and %+v", first, second)
	}
}

func TestARunEndsOnTimeoutOrCancelAndIsNotRetriedAfterACancel(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.start(0, block)
	r.trigger(r.put("slow", never, "timeout: 50ms"))
	if run := r.await("slow", Failed, 1)[0]; run.Reason != "timed out after 50ms" || run.Output != "so far" {
		t.Errorf("the run is %+v", run)
	}

	page := r.put("p", never, "retries: 5")
	running, queued := r.trigger(page), r.trigger(page)
	r.await("p", Running, 1)
	for _, id := range []int64{queued.ID, running.ID, running.ID} {
		_, err := r.Cancel(t.Context(), id, "bob")
		pgtest.Must(t, err)
	}
	for i, run := range r.await("p", Canceled, 2) {
		if run.Reason != "canceled by bob" || run.Attempt != 1-i {
			t.Errorf("the run is %+v", run)
		}
	}
	if _, err := r.Cancel(t.Context(), r.runs("slow", "")[0].ID, "bob"); !errors.Is(err, fault.Conflict) {
		t.Errorf("canceling a failed run: %v", err)
	}
}

func TestRunsBeyondTheSlotsWaitInTheQueue(t *testing.T) {
	t.Parallel()
	// These are SQL pages, which have a bound of their own too.
	for slots, want := range map[int]int{3: 3, 30: maxSQLRuns} {
		r := newRig(t, pgtest.Pool(t))
		for i := range 40 {
			r.trigger(r.put(fmt.Sprint("p", i), never))
		}
		gate := make(chan struct{})
		r.start(slots, func(context.Context, pages.Action, action.Run) (string, error) { <-gate; return "", nil })
		r.await("", Running, want)
		if running, queued := r.runs("", Running), r.runs("", Queued); len(running) != want || len(queued) != 40-want || queued[0].Member != nil {
			t.Errorf("%d run and %d wait", len(running), len(queued))
		}
		close(gate)
		r.await("", Succeeded, 40)
	}
}

func TestPausingCancelsWhatIsQueuedAndLeavesWhatRuns(t *testing.T) {
	t.Parallel()
	for edit, want := range map[string]string{
		"UPDATE soloist.pages SET status = 'paused'": "paused", "UPDATE soloist.pages SET status = 'none'": "unscheduled", "DELETE FROM soloist.pages": "deleted",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, pgtest.Pool(t))
			r.start(0, block)
			r.put("p", everySecond, "overlap: wait")
			r.await("p", Queued, 1)
			r.exec(edit)
			canceled := r.runs("p", Canceled)
			if len(canceled) == 0 || canceled[0].Reason != "the page was "+want+" by SQL as soloist" || len(r.runs("p", Queued)) > 0 || len(r.runs("p", Running)) != 1 {
				t.Errorf("the runs are %+v", r.runs("p", ""))
			}
		})
	}
}

func TestAChangeOfScheduleReplaysNothingAndAccountsForWhatWasDue(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.put("p", "0 0 * * * ?", "missed: all")
	r.put("quiet", never)
	r.exec("UPDATE soloist.schedules SET next_at = now() - interval '3 hours'")
	r.exec("UPDATE soloist.pages SET status = 'paused'")
	resumed := r.put("p", everySecond, "missed: all", "status: normal")
	r.start(0, succeed)

	missed := r.await("p", Missed, 1)[0]
	if missed.MissedUntil.Sub(missed.ScheduledAt) != 2*time.Hour || len(r.runs("quiet", "")) > 0 {
		t.Errorf("the missed range is %+v", missed)
	}
	if first := r.await("p", Succeeded, 1)[0]; first.ScheduledAt.Before(resumed.UpdatedAt) {
		t.Errorf("%s was replayed", first.ScheduledAt)
	}
}

func TestABrokenOrLockedPageStopsNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	for _, id := range []string{"broken", "fine", "locked"} {
		r.put(id, everySecond)
	}
	r.exec("UPDATE soloist.pages SET action = '{}' WHERE id = 'broken'")
	r.start(0, succeed)
	editor, err := postgres.Session(t.Context(), r.Pool, "psql", 0)
	pgtest.Must(t, err)
	defer postgres.Close(editor)
	r.await("locked", Succeeded, 1)
	pgtest.Exec(t, editor, "BEGIN; UPDATE soloist.pages SET name = 'being edited' WHERE id = 'locked'")

	// More edits of it than the pool has connections.
	for range 2 * r.Pool.Config().MaxConns {
		pgtest.Background(t, func(ctx context.Context) {
			for ctx.Err() == nil {
				_, _ = r.store.SetStatus(ctx, pages.Edit{}, "locked", pages.Normal)
				loop.Sleep(ctx, 100*time.Millisecond, nil)
			}
		})
	}
	held := len(r.runs("locked", ""))
	r.await("fine", Succeeded, len(r.runs("fine", ""))+3)
	if waiting := pgtest.Value[int](t, editor, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"); waiting > 1 {
		t.Errorf("%d edits hold a connection while they wait", waiting)
	}
	warnings, err := r.Warnings(t.Context())
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], `"broken"`) || len(r.runs("broken", "")) > 0 || len(r.runs("locked", "")) != held {
		t.Fatalf("%v, %v; the runs are %+v", warnings, err, r.runs("", ""))
	}

	pgtest.Exec(t, editor, "COMMIT")
	r.put("broken", everySecond)
	r.await("broken", Succeeded, 3)
	runs := r.await("locked", "", held+3)
	if span := runs[len(runs)-1].ScheduledAt.Sub(runs[0].ScheduledAt); span != time.Duration(len(runs)-1)*time.Second {
		t.Errorf("%d runs span %s", len(runs), span)
	}
}

func TestNoRunStartsFromAStalePageEvenWithNoNotifications(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.deaf = true
	r.put("p", everySecond)
	r.start(0, succeed)
	r.await("p", Succeeded, 1)
	edited := r.put("p", everySecond, "name: edited")
	committed := time.Now()
	r.trigger(r.put("new", never))
	r.await("new", Succeeded, 1)
	for _, run := range r.await("p", Succeeded, len(r.runs("p", ""))+1) {
		if run.ScheduledAt.After(committed) && *run.Revision != edited.Revision {
			t.Errorf("tick %s ran at revision %d", run.ScheduledAt, *run.Revision)
		}
	}
}

func TestAShelvedPageRunsWhenItsTimeComesOrItIsEdited(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.deaf = true
	r.put("due", everySecond)
	r.put("edited", never)
	r.exec("UPDATE soloist.schedules SET next_at = now() + interval '1 hour'")
	s := r.start(0, succeed)
	pgtest.Await(t, "both to be shelved", func() bool {
		s.memberGone.Send()
		return pgtest.Value[bool](t, r.Pool, "SELECT bool_and(not_before = next_at) FROM soloist.schedules")
	})
	r.exec("UPDATE soloist.schedules SET next_at = next_at - interval '1 hour', not_before = not_before - interval '1 hour' WHERE page = 'due'")
	r.put("edited", everySecond)
	r.await("due", Succeeded, 1)
	r.await("edited", Succeeded, 1)
}

func TestNothingStartsInMaintenance(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.start(0, succeed)
	page := r.put("p", everySecond, "missed: skip")
	r.await("p", Succeeded, 1)
	// With no notification, so that only the statement's own check can stop it.
	r.exec("UPDATE soloist.maintenance SET paused = true, changed_at = clock_timestamp()")
	paused := time.Now()
	time.Sleep(1200 * time.Millisecond) // a tick, which must not run
	r.trigger(page)
	time.Sleep(1200 * time.Millisecond)
	resumed := time.Now()
	pgtest.Must(t, r.SetPaused(t.Context(), false, "ann"))

	if missed := r.await("p", Missed, 1)[0]; !strings.Contains(missed.Reason, "the cluster was paused") {
		t.Errorf("the missed range is %+v", missed)
	}
	pgtest.Await(t, "the trigger", func() bool {
		return slices.ContainsFunc(r.runs("p", Succeeded), func(run Run) bool { return run.Cause == Trigger })
	})
	for _, run := range r.runs("p", Succeeded) {
		if run.StartedAt.After(paused) && run.StartedAt.Before(resumed) {
			t.Errorf("run %d started in the pause", run.ID)
		}
	}
}

func TestATriggerHonoursItsKeyAndExpires(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	page := r.put("p", never, "status: paused")
	first, err := r.Trigger(t.Context(), page, "ann", "key")
	pgtest.Must(t, err)
	if again, err := r.Trigger(t.Context(), page, "ann", "key"); err != nil || again.ID != first.ID {
		t.Errorf("a repeat gives run %d, %v", again.ID, err)
	}
	r.exec("UPDATE soloist.runs SET scheduled_at = now() - interval '61 minutes'")
	fresh := r.trigger(page)
	r.start(0, succeed)
	if r.await("p", Succeeded, 1)[0].ID != fresh.ID || !strings.Contains(r.await("p", Canceled, 1)[0].Reason, "an hour") {
		t.Errorf("the runs are %+v", r.runs("p", ""))
	}
}

// As after a claim that committed while its reply was lost, and after a
// failover that lost a result.
func TestARunOfOursWithNoExecutionIsHandedBackOnlyIfItNeverStarted(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	s := r.start(0, succeed)
	<-s.Member.Joined()
	r.put("unstarted", never)
	r.put("forgotten", never)
	s.runner.claiming.Lock()
	r.exec(`INSERT INTO soloist.runs (page, scheduled_at, started_at, state, cause, attempt, claim, member, incarnation)
	        SELECT id, $2, now(), 'running', 'tick', 1, 1, 'a', $1 FROM soloist.pages`, s.Member.Incarnation(), epoch)
	s.runner.doubt([]decision{{line: &line{id: "unstarted"}, run: &openRun{scheduledAt: epoch}, state: Running}})
	s.runner.claiming.Unlock()
	r.await("forgotten", Lost, 1)
	if run := r.await("unstarted", Succeeded, 1)[0]; run.Attempt != 1 {
		t.Errorf("the run is %+v", run)
	}
}

func TestALateResultReplacesLostUnlessARetryHasBegun(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.put("p", never)
	for _, c := range []struct {
		state        State
		claim        int
		result, want State
	}{
		{Lost, 1, Succeeded, Succeeded}, {Queued, 1, Succeeded, Succeeded}, {Running, 2, Succeeded, Running}, {Running, 2, Queued, Running},
		{Canceled, 1, Succeeded, Canceled}, {Succeeded, 1, Lost, Succeeded}, {Queued, 1, Lost, Queued}, {Lost, 1, Queued, Queued},
	} {
		id := pgtest.Value[int64](t, r.Pool, `
			INSERT INTO soloist.runs (page, scheduled_at, started_at, finished_at, state, cause, attempt, claim)
			VALUES ('p', now(), now(), CASE WHEN NOT $3 THEN now() END, $1, 'tick', $2, $2) RETURNING id`, string(c.state), c.claim, c.state.Open())
		pgtest.Must(t, writeResults(t.Context(), r.Pool, []*result{{claimKey: claimKey{id, 1}, attempt: 1, state: c.result, endedAt: time.Now()}}, false))
		if run, err := r.Get(t.Context(), id); err != nil || run.State != c.want {
			t.Errorf("%+v: got %s, %v", c, run.State, err)
		}
	}
}

func TestPruneKeepsEachPagesLastSuccessAndFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.put("p", never)
	r.exec(`INSERT INTO soloist.runs (page, scheduled_at, finished_at, state, cause)
	        SELECT page, at, at, (ARRAY['succeeded', 'failed', 'skipped'])[n % 3 + 1]::soloist.run_state, 'tick'
	        FROM unnest(ARRAY['p', 'deleted']) page, generate_series(1, 30) n, LATERAL (SELECT now() - n * interval '1 day' - interval '1 hour' AS at) t`)
	r.exec(`INSERT INTO soloist.runs (page, scheduled_at, state, cause) VALUES ('p', '2001-01-01', 'running', 'tick')`)
	prune := runPruner(r.Pool)
	for deleted := int64(7); deleted == 7; {
		var err error
		deleted, err = prune(t.Context(), 24*time.Hour, 7)
		pgtest.Must(t, err)
	}
	left := pgtest.Value[string](t, r.Pool, `
		SELECT string_agg(concat_ws(' ', page, state, extract(day FROM now() - finished_at)), ', ' ORDER BY scheduled_at) FROM soloist.runs`)
	if left != "p running, p succeeded 3, p failed 1" {
		t.Errorf("left: %s", left)
	}
}

func TestListsPageThroughEveryFilter(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.exec(`INSERT INTO soloist.runs (page, scheduled_at, finished_at, state, cause, trigger_key)
	        SELECT page, now() + n / 2 * interval '1s', CASE WHEN state <> 'queued' THEN now() END, state::soloist.run_state, 'trigger', state || n
	        FROM generate_series(1, 5) n, unnest(ARRAY['a', 'b']) page, unnest(ARRAY['queued', 'failed', 'lost']) state`)
	for f, want := range map[Filter]int{{}: 30, {Page: "a"}: 15, {State: Failed}: 10, {Page: "b", State: Queued}: 5, {Page: "b", State: Failed}: 5, {State: Missed}: 0} {
		seen := map[int64]bool{}
		for f.Limit = 2; ; {
			list, err := r.List(t.Context(), f)
			pgtest.Must(t, err)
			for _, run := range list.Items {
				if seen[run.ID] || f.Page != "" && run.Page != f.Page || f.State != "" && run.State != f.State {
					t.Errorf("%+v gives %+v", f, run)
				}
				seen[run.ID] = true
			}
			if list.Next == nil {
				break
			}
			f.Cursor = *list.Next
		}
		if len(seen) != want {
			t.Errorf("%+v gives %d runs", f, len(seen))
		}
	}
}

func TestAListCutsNoCharacterInHalfInASQLASCIIDatabase(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	name := "ascii" + strings.ToLower(rand.Text())
	pgtest.Exec(t, pgtest.Open(t, server.URL("postgres")), "CREATE DATABASE "+name+" ENCODING 'SQL_ASCII' TEMPLATE template0")
	r := newRig(t, pgtest.Open(t, server.URL(name)))
	pgtest.Must(t, migrations.Up(t.Context(), r.Pool))
	r.put("é😀", never)
	output := "x" + strings.Repeat("é", 600)
	r.exec("INSERT INTO soloist.runs (page, scheduled_at, state, cause, output) VALUES ('é😀', now(), 'running', 'tick', $1)", output)
	if got := r.runs("é😀", "")[0].Output; len(got) < 990 || !strings.HasPrefix(output, got) {
		t.Errorf("got %q", got)
	}
}
