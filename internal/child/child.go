// Package child starts processes that do not outlive this one.
//
// On Linux the kernel signals the child when this process ends for any reason,
// SIGKILL included, and may do so again as each of our threads ends. Only the
// child gets that signal, not its descendants, and not if it is a set-user-ID
// program. Other systems have no such mechanism: there a child survives a parent
// that had no chance to stop it.
//
// Everywhere the child leads a process group of its own, so Ctrl-C on a
// terminal reaches only the parent, which can then stop things in order.
package child

import (
	"os/exec"
	"syscall"
)

// Start is cmd.Start for a child that gets onParentDeath when this process
// ends. It keeps what cmd.SysProcAttr already holds, such as a Credential. The
// caller waits for cmd as usual.
func Start(cmd *exec.Cmd, onParentDeath syscall.Signal) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	return start(cmd, onParentDeath)
}
