package action

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
)

// reaperName is the argv[0] under which this binary acts as the reaper.
const reaperName = "soloist-reaper"

// In init, so that it works in any binary that runs commands, tests included.
func init() {
	if len(os.Args) > 0 && os.Args[0] == reaperName {
		signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		reap(os.Stdin)
		os.Exit(0)
	}
}

// reap reads lines, N to watch process group N and -N to forget it, and kills
// the groups that it still watches when its input ends.
func reap(input io.Reader) {
	watched := map[int]bool{}
	for lines := bufio.NewScanner(input); lines.Scan(); {
		if group, _ := strconv.Atoi(lines.Text()); group > 1 {
			watched[group] = true
		} else {
			delete(watched, -group)
		}
	}
	for group := range watched {
		_ = syscall.Kill(-group, syscall.SIGKILL) // it may have ended by itself
	}
}

// reaper is a second process that kills our commands' process groups when we
// die. The kernel's own signal for that reaches a command, but not its children.
// It is started with the first command.
type reaper struct {
	mu      sync.Mutex
	cmd     *exec.Cmd
	pipe    io.WriteCloser
	watched map[int]bool
}

// start makes sure that the reaper runs.
func (r *reaper) start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cmd != nil && r.send(0) == nil {
		return nil
	}
	r.stop()
	self := "/proc/self/exe" // still ours when an upgrade has replaced the file
	if runtime.GOOS != "linux" {
		self, _ = os.Executable() // an empty path fails below
	}
	cmd := &exec.Cmd{Path: self, Args: []string{reaperName}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the process that ends commands with the worker: %w", err)
	}
	r.cmd, r.pipe = cmd, pipe
	for group := range r.watched {
		_ = r.send(group)
	}
	return nil
}

// send fails if the reaper has died. The next start then tells a new one everything.
func (r *reaper) send(group int) error {
	_, err := fmt.Fprintln(r.pipe, group)
	return err
}

func (r *reaper) watch(group int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watched == nil {
		r.watched = map[int]bool{}
	}
	r.watched[group] = true
	_ = r.send(group)
}

// kill ends whatever is left of a group.
func (r *reaper) kill(group int) {
	_ = syscall.Kill(-group, syscall.SIGKILL) // usually nothing is
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.watched, group)
	_ = r.send(-group)
}

func (r *reaper) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stop()
}

func (r *reaper) stop() {
	if r.cmd != nil {
		_ = r.pipe.Close()
		_ = r.cmd.Wait()
		r.cmd = nil
	}
}
