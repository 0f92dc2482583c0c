package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/loop"
)

// restartAfter is long enough to see the cluster go on without a member.
const restartAfter = 2 * time.Second

// demoMember is a real worker process, with a small app beside it.
type demoMember struct {
	id, address, app string
	settings         []string // beyond the demo's
}

func (d *demo) newMember(id string, port int) (*demoMember, error) {
	socket, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		socket, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	m := &demoMember{id: id, address: socket.Addr().String()}
	m.app, err = d.serve(http.HandlerFunc(m.serveApp))
	return m, err
}

// serveApp shows each call that the example pages make.
func (m *demoMember) serveApp(w http.ResponseWriter, r *http.Request) {
	status := http.StatusOK
	if r.URL.Path == "/flaky" && r.Header.Get("Soloist-Attempt") == "1" {
		status = http.StatusServiceUnavailable
	}
	fmt.Println(printable(fmt.Sprintf("%s  app of %s  %s %-16s %d  %s, run %s, term %s", time.Now().Format("15:04:05.000"), m.id,
		r.Method, r.URL.Path, status, r.Header.Get("Soloist-Page"), r.Header.Get("Soloist-Run"), r.Header.Get("Soloist-Term"))))
	takes, _ := time.ParseDuration(r.URL.Query().Get("takes"))
	loop.Sleep(r.Context(), takes, nil)
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "%s, from the app of %s\n", http.StatusText(status), m.id)
}

// supervise starts the worker again whenever it exits, as Kubernetes would.
func (m *demoMember) supervise(ctx context.Context, settings []string) {
	self, _ := os.Executable() // an empty path fails below
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SOLOIST_") })
	for again := false; ctx.Err() == nil; again = true {
		cmd := exec.CommandContext(ctx, self, "serve", "--member-id", m.id, "--listen", m.address, "--app-url", m.app, "--drain", "1s")
		cmd.Env = slices.Concat(inherited, settings, m.settings)
		cmd.Stderr = os.Stderr
		cmd.Cancel = func() error {
			return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Process.Signal(syscall.SIGCONT))
		}
		cmd.WaitDelay = 10 * time.Second
		err := child.Start(cmd, syscall.SIGKILL)
		if err == nil {
			if again {
				fmt.Printf("%s is back, with pid %d\n", m.id, cmd.Process.Pid)
			}
			err = cmd.Wait()
		}
		if ctx.Err() == nil {
			fmt.Printf("%s has ended (%v); it comes back in %s\n", m.id, cmp.Or(err, errors.New("cleanly")), restartAfter)
		}
		loop.Sleep(ctx, restartAfter, nil)
	}
}
