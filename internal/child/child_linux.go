package child

import (
	"errors"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// start forks from a thread that it reserves for as long as the child lives.
// The kernel sends the signal when the forking *thread* ends, and Go ends a
// thread whenever some goroutine returns while locked to it.
func start(cmd *exec.Cmd, onParentDeath syscall.Signal) error {
	cmd.SysProcAttr.Pdeathsig = onParentDeath
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			started <- err
			return
		}
		pid := cmd.Process.Pid
		started <- nil
		awaitExit(pid)
	}()
	return <-started
}

// awaitExit leaves the exit status for cmd.Wait to collect.
func awaitExit(pid int) {
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
