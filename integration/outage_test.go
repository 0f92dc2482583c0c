package integration

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
)

func TestWorkResumesAfterPostgreSQLWasDownFor15Seconds(t *testing.T) {
	t.Parallel()
	server := pgtest.Own(t, "fsync=off")
	c := newClusterOn(t, server.Database(t))
	a, b, _ := c.startThree()
	a.putPage("tick", everySecond, "/")
	a.putPage("long", never, "/hold")
	long := must(b.Trigger(t.Context(), "long", ""))(t)
	c.app.awaitCall(t, "long", "to begin", anyCall)
	c.app.awaitTick(t, "tick")

	pgtest.Must(t, server.Stop())
	down := time.Now()
	c.app.release()
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable, "/api/v1/pages": http.StatusServiceUnavailable} {
		if status, body := b.http(http.MethodGet, path, token, ""); status != want {
			t.Errorf("%s answers %d in the outage: %s", path, status, body)
		}
	}
	time.Sleep(time.Until(down.Add(15 * time.Second)))
	pgtest.Must(t, server.Resume(t.Context()))
	c.db.Reset()

	if run := c.awaitRun(long.ID, jobs.Succeeded); run.Output != "done" || run.Attempt != 1 || run.FinishedAt.After(down.Add(14*time.Second)) {
		t.Errorf("the run that ended in the outage is %+v", run)
	}
	c.singleton()
	pgtest.Exec(t, c.db, `UPDATE soloist.pages SET action = '{"http": {"url": "/edited"}}' WHERE id = 'tick'`)
	c.app.awaitCall(t, "tick", "as edited", func(c call) bool { return c.path == "/edited" })
	for _, run := range c.checkEveryTick("tick") {
		if run.State == jobs.Lost {
			t.Errorf("run %d was declared lost", run.ID)
		}
	}
	calls := c.app.callsOf("tick")
	if !slices.IsSortedFunc(calls, func(a, b call) int { return a.tick.Compare(b.tick) }) {
		t.Errorf("the late ticks ran out of order: %+v", calls)
	}
	if lines := strings.Count(a.log(), "\n"); lines > 25 {
		t.Errorf("the outage left %d lines in the log", lines)
	}
}

func TestEditsArriveWhenTheListeningConnectionGoesSilent(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	p := newProxy(t, c.url)
	c.url = p.url
	a := c.start("a")
	a.putPage("tick", everySecond, "/")
	c.app.awaitTick(t, "tick")

	silenced := p.silence("soloist listen")
	a.putPage("tick", everySecond, "/edited")
	a.putPage("new", everySecond, "/")
	c.app.awaitCall(t, "tick", "as edited", func(c call) bool { return c.path == "/edited" })
	c.app.awaitTick(t, "new")
	pgtest.Await(t, "a new listening connection", func() bool { return len(p.each("soloist listen", func(*link) {})) > silenced })
	c.checkEveryTick("tick")
}

func TestAMemberThatIsCutOffLosesTheRoleAndComesBack(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "--lease", "1500ms")
	direct, p := c.url, newProxy(t, c.url)
	c.url = p.url
	a := c.start("a")
	c.awaitSingleton(a)
	c.url = direct
	c.start("b").awaitRole(lock.Standby)
	// The cut may hold up a result, and b could not know that its run has ended.
	a.putPage("tick", everySecond, "/", "overlap: allow")
	c.app.awaitTick(t, "tick")

	p.silence("")
	c.app.awaitCall(t, "tick", "on b", func(c call) bool { return c.member == "b" })
	a.awaitRole(lock.Standby)
	c.checkEveryTick("tick")
}

func TestAPageThatWasDownFor14DaysCatchesUpOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	pgtest.Exec(t, c.db, `INSERT INTO soloist.pages (id, cron, action) VALUES ('p', '*/5 * * * * ?', '{"http": {"url": "/"}}')`)
	since := pgtest.Value[time.Time](t, c.db, "UPDATE soloist.schedules SET next_at = date_trunc('minute', now()) - interval '14 days' RETURNING next_at")
	c.start("a")
	c.app.awaitTick(t, "p")

	history := c.history("p")
	missed, caughtUp := history[0], history[1]
	if missed.State != jobs.Missed || !missed.ScheduledAt.Equal(since) || caughtUp.Cause != jobs.CatchUp || caughtUp.State != jobs.Succeeded ||
		caughtUp.ScheduledAt.Sub(*missed.MissedUntil) != 5*time.Second {
		t.Fatalf("the history begins with %+v and %+v", missed, caughtUp)
	}
	// The rest are the ticks of the last minute, and those since.
	for i, run := range history[2:] {
		if run.Cause != jobs.Tick || run.State == jobs.Missed || run.ScheduledAt.Sub(history[i+1].ScheduledAt) != 5*time.Second {
			t.Errorf("then comes %+v", run)
		}
	}
}

func TestACommandAndItsChildrenDieWithTheWorker(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// The child holds a pipe open, which tells when it has died.
	pipe := filepath.Join(dir, "pipe")
	pgtest.Must(t, syscall.Mkfifo(pipe, 0o600))
	pgtest.Must(t, os.WriteFile(filepath.Join(dir, "nest"), []byte("#!/bin/sh\nsleep 0.2\nsleep 100 > pipe &\nwait\n"), 0o700))
	a := newCluster(t).start("a", "--commands-dir", dir)
	a.succeed("{id: p, cron: '"+never+"', action: {command: {argv: [nest]}}}", "pages", "apply")
	must(a.Trigger(t.Context(), "p", ""))(t)

	held := must(os.Open(pipe))(t)
	defer held.Close()
	a.stop(syscall.SIGKILL)
	_ = held.SetReadDeadline(time.Now().Add(pgtest.Patience))
	if _, err := held.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Error("the command's child lives on")
	}
}
