package integration

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

func TestAMemberWithTheSchedulerOffNeverRunsAPage(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	off := c.start("off", "--scheduler=false", "--priority", "9")
	c.awaitSingleton(off)
	off.awaitWarning("nothing will run")
	off.putPage("tick", everySecond, "/")
	waiting := must(off.Trigger(t.Context(), "tick", ""))(t)
	// It still does the singleton's other work.
	off.succeed("", "tasks", "start", "prune", "--wait")
	if task := must(off.Tasks(t.Context(), tasks.Filter{Kind: "prune"}))(t).Items[0]; *task.Member != "off" {
		t.Errorf("the task ran on %s", *task.Member)
	}
	c.awaitRun(waiting.ID, jobs.Queued)

	on := c.start("on")
	c.awaitRun(waiting.ID, jobs.Succeeded)
	c.app.awaitTick(t, "tick")
	if page := must(off.Page(t.Context(), "tick"))(t); page.PreviousFireAt == nil || !page.NextFireAt.After(*page.PreviousFireAt) {
		t.Errorf("the other member knows of the page %+v", page)
	}
	on.stop(syscall.SIGTERM)
	c.awaitSingleton(off)
	off.awaitWarning("nothing will run")
	for _, call := range c.app.callsOf("tick") {
		if call.member != "on" {
			t.Errorf("%s ran a page", call.member)
		}
	}
}

func TestAMemberWhoseAppStopsGivesUpTheRoleAndLosesNoTick(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a, _, _ := c.startThree()
	a.putPage("tick", everySecond, "/")
	c.awaitRun(c.app.awaitCall(t, "tick", "to begin", anyCall).run, jobs.Succeeded)
	a.app.drain(t)
	a.awaitRole(lock.Unready)
	c.checkEveryTick("tick")
}

func TestAMemberStandsWhileItsReadyURLAnswersOrWhenStandalone(t *testing.T) {
	t.Parallel()
	var status atomic.Int32
	status.Store(http.StatusServiceUnavailable)
	ready := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))
	defer ready.Close()
	alone := newCluster(t).start("alone", "--app-ready-url", ready.URL, "--standalone")
	alone.awaitRole(lock.Singleton)
	alone.app.stop()
	alone.putPage("tick", everySecond, "/")
	alone.awaitWarning("refuses connections")

	a := newCluster(t).start("a", "--app-ready-url", ready.URL)
	a.awaitWarning("no member stands")
	a.putPage("p", never, "/")
	waiting := must(a.Trigger(t.Context(), "p", ""))(t)
	status.Store(http.StatusNoContent)
	a.cluster.awaitRun(waiting.ID, jobs.Succeeded)
}

func TestOfTwoWorkersWithOneIDOneLeads(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := c.start("twin")
	c.awaitSingleton(first)
	second := c.start("twin")
	second.awaitRole(lock.Standby)
	second.awaitWarning(`share the member id "twin"`)
	second.putPage("tick", everySecond, "/")
	c.app.awaitTick(t, "tick")
	first.stop(syscall.SIGTERM)
	c.checkEveryTick("tick")
}

func TestAnEditThroughAStandbyOrSQLTakesEffect(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	_, b, third := c.startThree()
	b.putPage("p", never, "/")
	pgtest.Exec(t, c.db, "UPDATE soloist.pages SET cron = $1", everySecond)
	c.app.awaitTick(t, "p")

	paused := must(third.SetStatus(t.Context(), "p", api.Pause))(t)
	if paused.Status != pages.Paused || paused.NextFireAt != nil {
		t.Errorf("the paused page is %+v", paused)
	}
	b.putPage("clock", everySecond, "/")
	c.app.awaitTick(t, "clock")
	c.app.awaitTick(t, "clock")
	resumed := must(b.SetStatus(t.Context(), "p", api.Resume))(t)
	c.app.awaitTick(t, "p")
	for _, run := range c.history("p") {
		// The edit is stamped a moment before it commits.
		if run.ScheduledAt.After(paused.UpdatedAt.Add(time.Second/2)) && run.ScheduledAt.Before(resumed.UpdatedAt) {
			t.Errorf("%s lies in the pause", run.ScheduledAt)
		}
	}

	b.putPage("long", never, "/hold")
	long := must(b.Trigger(t.Context(), "long", ""))(t)
	c.app.awaitCall(t, "long", "to begin", anyCall)
	must(third.CancelRun(t.Context(), long.ID))(t)
	c.awaitRun(long.ID, jobs.Canceled)
}
