package integration

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/lock"
)

func TestClocksThatAreAheadHoldUpNoTask(t *testing.T) {
	if !*campaignClocks {
		t.Skip("give -clocks")
	}
	t.Parallel()
	binary, x := skewableClock(t).build(t), newIndexed(t, patientLease)
	a := x.startWithBlog("a", "1")
	x.settle(a)
	a.stop(syscall.SIGTERM)
	a.prepare = func(cmd *exec.Cmd) { runAs(cmd, binary, clockSkew) }
	a.start()
	x.settle(a)
	b := x.start("b")
	b.awaitRole(lock.Standby)

	// The second scan waits behind the first, and a puts it back when its term ends.
	x.osv.Inject(standin.Fault{Failure: standin.Hang})
	for _, running := range []string{"metadata ? 'begun'", "NOT metadata ? 'begun'"} {
		must(a.StartTask(t.Context(), index.ScanTask))(t)
		x.awaitSome("river_job WHERE kind = 'scan' AND state = 'running' AND " + running)
	}
	must(b.Handover(t.Context(), "b"))(t)
	x.awaitSome("river_job WHERE metadata ? 'snoozes'")
	x.osv.Heal()
	x.settle(b)
}
