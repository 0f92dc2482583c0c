package integration

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
)

// checkEveryTick pauses an every-second page, and checks that each second has
// one entry in its history, and that the app saw each at most once.
func (c *cluster) checkEveryTick(page string) []jobs.Run {
	t := c.t
	t.Helper()
	c.app.awaitTick(t, page)
	must(c.singleton().SetStatus(t.Context(), page, api.Pause))(t)
	var history []jobs.Run
	pgtest.Await(t, "the last runs to end", func() bool {
		history = c.history(page)
		return !slices.ContainsFunc(history, func(r jobs.Run) bool { return r.State.Open() })
	})
	seen, byID := map[int64]int{}, map[int64]jobs.Run{}
	for _, call := range c.app.callsOf(page) {
		seen[call.tick.Unix()]++
	}
	for i, run := range history {
		byID[run.ID] = run
		if want := history[0].ScheduledAt.Add(time.Duration(i) * time.Second); !run.ScheduledAt.Equal(want) {
			t.Fatalf("entry %d is for %s, not %s", i, run.ScheduledAt, want)
		}
		calls := seen[run.ScheduledAt.Unix()]
		delete(seen, run.ScheduledAt.Unix())
		switch {
		case run.State == jobs.Succeeded && calls == 1, run.State == jobs.Lost && calls <= 1:
		case run.State == jobs.Skipped && calls == 0:
			if behind := byID[*run.Behind]; behind.StartedAt.After(run.ScheduledAt) || behind.FinishedAt.Before(run.ScheduledAt) {
				t.Errorf("tick %s was skipped behind a run from %s to %s", run.ScheduledAt, behind.StartedAt, behind.FinishedAt)
			}
		case i >= len(history)-2 && calls == 0 && (run.State == jobs.Canceled || run.State == jobs.Missed): // by our pause
		default:
			t.Errorf("tick %s is %s (%s), and the app saw it %d times", run.ScheduledAt, run.State, run.Reason, calls)
		}
	}
	if len(seen) > 0 {
		t.Errorf("the app saw ticks that are not in the history: %v", seen)
	}
	return history
}

func TestEachTickRunsOnceThroughFaultsOfTheSingleton(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"SIGTERM": syscall.SIGTERM, "SIGKILL": syscall.SIGKILL, "SIGSTOP": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, "--lease", "1500ms")
			a, _, _ := c.startThree()
			a.putPage("tick", everySecond, "/")

			// Just before a tick, while its run is being written, and while its call is under way.
			for _, offset := range []time.Duration{-3 * time.Millisecond, time.Millisecond, 2500 * time.Microsecond} {
				c.app.awaitTick(t, "tick")
				victim, term := c.singleton(), c.status().Term
				time.Sleep(time.Until(time.Now().Add(10 * time.Millisecond).Truncate(time.Second).Add(time.Second + offset)))
				victim.signal(signal)
				c.app.awaitCall(t, "tick", "in the next term", func(c call) bool { return c.term > term })

				if signal == syscall.SIGSTOP {
					victim.signal(syscall.SIGCONT)
				} else {
					victim.awaitExit()
					victim.start()
				}
				victim.awaitRole(lock.Standby)
			}

			// A former singleton, thawed or not, started nothing once its term was over.
			terms := must(c.singleton().Terms(t.Context(), paging.Request{}))(t).Items
			for _, run := range c.checkEveryTick("tick") {
				for _, later := range terms {
					if run.StartedAt != nil && *run.Term < later.Number && run.StartedAt.After(later.BeganAt) {
						t.Errorf("run %d started in term %d, after term %d began", run.ID, *run.Term, later.Number)
					}
				}
			}
			if first := terms[len(terms)-1]; signal == syscall.SIGTERM && first.Reason != "the member is stopping" || first.Reason == "" {
				t.Errorf("the first term ended because %q", first.Reason)
			}
		})
	}
}

func TestEachNewTermGoesByThePagesAsTheyAreStored(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b, _ := c.startThree()
	a.putPage("first", everySecond, "/")
	a.putPage("second", everySecond, "/", "status: paused")
	c.app.awaitTick(t, "first")

	must(a.Handover(t.Context(), "b"))(t)
	c.app.awaitCall(t, "first", "on b", func(c call) bool { return c.member == "b" })
	must(a.SetStatus(t.Context(), "first", api.Unschedule))(t)
	resumed := must(a.SetStatus(t.Context(), "second", api.Resume))(t)

	// a has forgotten that it once ran the first, and not the second.
	term := must(b.Handover(t.Context(), "a"))(t).Term
	c.app.awaitTick(t, "second")
	c.app.awaitTick(t, "second")
	first, second := c.app.callsOf("first"), c.app.callsOf("second")
	if first[len(first)-1].term >= term || second[0].tick.Before(resumed.UpdatedAt) || second[len(second)-1].member != "a" {
		t.Errorf("the calls are %+v and %+v", first, second)
	}
}

func TestALongRunOutlivesAHandover(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b, third := c.startThree()
	a.putPage("long", everySecond, "/hold")
	first := c.app.awaitCall(t, "long", "to begin", anyCall)

	if status := must(b.Handover(t.Context(), "c"))(t); *status.Singleton != "c" {
		t.Fatalf("the singleton is %s", *status.Singleton)
	}
	// Longer than it takes to declare a dead member's run lost.
	pgtest.Await(t, "the new singleton to skip ticks behind the run", func() bool {
		return len(slices.DeleteFunc(c.history("long"), func(r jobs.Run) bool {
			return r.State != jobs.Skipped || *r.Member != "c" || *r.Behind != first.run
		})) >= 7
	})
	if calls := c.app.callsOf("long"); len(calls) != 1 {
		t.Fatalf("%d copies started", len(calls))
	}

	c.app.release()
	if run := c.awaitRun(first.run, jobs.Succeeded); *run.Member != "a" || run.Output != "done" {
		t.Errorf("the run ended as %+v", run)
	}
	c.app.awaitCall(t, "long", "on the new singleton", func(call call) bool { return call.member == third.id })
	c.checkEveryTick("long")
}

func TestAStoppingMemberResignsFirstAndDrainsSecond(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.start("a")
	c.awaitSingleton(a)
	b := c.start("b", "--drain", "200ms")
	a.putPage("long", never, "/hold", "overlap: allow")
	drained := must(b.Trigger(t.Context(), "long", ""))(t)
	c.app.awaitCall(t, "long", "to begin", anyCall)

	a.signal(syscall.SIGTERM)
	c.awaitSingleton(b)
	cut := must(b.Trigger(t.Context(), "long", ""))(t)
	c.app.awaitCall(t, "long", "on b", func(call call) bool { return call.member == "b" })
	b.stop(syscall.SIGTERM)
	if run := c.awaitRun(cut.ID, jobs.Canceled); !strings.Contains(run.Reason, "--drain") {
		t.Errorf("the run that was cut off says %q", run.Reason)
	}

	if !a.running() {
		t.Fatal("a did not wait for its run")
	}
	c.app.release()
	a.awaitExit()
	c.awaitRun(drained.ID, jobs.Succeeded)
	if code := a.cmd.ProcessState.ExitCode(); code != 0 || len(c.status().Members) != 0 {
		t.Errorf("a exited with %d, leaving %+v", code, c.status().Members)
	}
}

func TestADeadMembersRunIsLostAndRetriedOnlyIfItsPageAsks(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, b, _ := c.startThree()
	a.putPage("once", everySecond, "/hold")
	a.putPage("retried", never, "/hold", "retries: 1")
	retried := must(a.Trigger(t.Context(), "retried", ""))(t)
	once := c.app.awaitCall(t, "once", "to begin", anyCall)
	c.app.awaitCall(t, "retried", "to begin", anyCall)

	a.stop(syscall.SIGKILL)
	killed := time.Now()
	c.app.release()
	if run := c.awaitRun(once.run, jobs.Lost); !strings.Contains(run.Reason, "member a") {
		t.Errorf("the lost run says %q", run.Reason)
	}
	if run := c.awaitRun(retried.ID, jobs.Succeeded); run.Attempt != 2 || len(c.app.callsOf("retried")) != 2 {
		t.Errorf("the retried run is %+v", run)
	}
	// The first tick after the death waited for the verdict, and was not skipped.
	for _, run := range c.checkEveryTick("once") {
		if run.ScheduledAt.After(killed) && run.Behind != nil && *run.Behind == once.run {
			t.Errorf("tick %s was skipped behind a dead run", run.ScheduledAt)
		}
	}
	if members := must(b.Cluster(t.Context()))(t).Members; len(members) != 2 {
		t.Errorf("the members are %+v", members)
	}
}

func TestAThawedMemberStopsARunThatWasDeclaredLost(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--lease", "1500ms")
	a, _, _ := c.startThree()
	a.putPage("long", never, "/hold")
	run := must(a.Trigger(t.Context(), "long", ""))(t)
	c.app.awaitCall(t, "long", "to begin", anyCall)

	a.freeze()
	c.awaitRun(run.ID, jobs.Lost)
	a.signal(syscall.SIGCONT)
	pgtest.Await(t, "a to stop the run", func() bool { return strings.Contains(a.log(), "declared it lost") })
	a.awaitRole(lock.Standby)
	c.awaitRun(run.ID, jobs.Lost)
}
