package action

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/pages"
)

// killAfter is how long a command has between SIGTERM and SIGKILL, and how long
// its descendants may keep its output open after it has exited.
const killAfter = 2 * time.Second

// inherited is all that a command gets of the worker's environment.
var inherited = []string{"PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR"}

// forbidden are our own variables, and those by which a page could make a
// loader or an interpreter run code from outside the commands folder.
var forbidden = regexp.MustCompile(`^(SOLOIST_.*|LD_.*|DYLD_.*|BASH.*|PERL5?(OPT|LIB|DB)|PYTHON(PATH|HOME|STARTUP|WARNINGS|BREAKPOINT|USERBASE)|` +
	`RUBY(OPT|LIB)|NODE_(OPTIONS|PATH)|_?JAVA_(TOOL_)?OPTIONS|JDK_JAVA_OPTIONS|CLASSPATH|GCONV_PATH|GLIBC_TUNABLES|PATH|HOME|ENV|IFS|PS4|SHELLOPTS|ZDOTDIR)$`)

func (p *Performer) allowCommand(a *pages.CommandAction) error {
	if p.config.CommandsDir == "" {
		return fault.Fieldf("action.command", "this member runs no commands; start it with --commands-dir")
	}
	if program := a.Argv[0]; strings.Contains(program, "/") || !filepath.IsLocal(program) {
		return fault.Fieldf("action.command.argv", "%.80q must be the bare name of a program in the commands folder", program)
	}
	for _, name := range a.Env.Names() {
		if forbidden.MatchString(name) {
			return fault.Fieldf("action.command.env."+name, "may not be set by a page; set it in a script in the commands folder")
		}
	}
	return nil
}

func (p *Performer) execute(ctx context.Context, a *pages.CommandAction, run Run, out *capture) error {
	program, err := filepath.Abs(filepath.Join(p.config.CommandsDir, a.Argv[0]))
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, a.Argv[1:]...)
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	for name, value := range a.Env {
		if value, err = p.expand(value, out); err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	for _, f := range run.facts(verbatim) {
		cmd.Env = append(cmd.Env, f.variable+"="+f.value)
	}
	cmd.Dir = filepath.Dir(program)
	cmd.Stdout, cmd.Stderr = out, out
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = killAfter

	if err := p.reaper.start(); err != nil {
		return err
	}
	if err := child.Start(cmd, syscall.SIGKILL); err != nil {
		return fmt.Errorf("cannot start the command: %w", err)
	}
	group := cmd.Process.Pid
	p.reaper.watch(group)
	defer p.reaper.kill(group)
	if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil // it succeeded, and left something behind that is now killed
}
