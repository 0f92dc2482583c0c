package integration

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/lock"
)

const token = "the-token-of-the-tests"

// cluster is one test's database and the workers on it.
type cluster struct {
	t       testing.TB
	url     string
	db      *pgxpool.Pool
	flags   []string // of every member
	app     *app
	members []*member
}

// member is one worker, which may be stopped and started again.
type member struct {
	*api.Client
	cluster *cluster
	id      string
	flags   []string
	app     *appServer
	prepare func(*exec.Cmd) // optional; changes how the process is run
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

// newCluster has a new database on the shared server, and no member yet.
func newCluster(t testing.TB, flags ...string) *cluster {
	return newClusterOn(t, pgtest.Shared(t).Database(t), flags...)
}

func newClusterOn(t testing.TB, url string, flags ...string) *cluster {
	return &cluster{t: t, url: url, db: pgtest.Open(t, url), flags: flags, app: &app{}}
}

// start adds a member, with an app beside it, and waits until it serves.
func (c *cluster) start(id string, flags ...string) *member {
	c.t.Helper()
	m := &member{cluster: c, id: id, flags: flags, app: c.app.serve(c.t)}
	c.members = append(c.members, m)
	m.start()
	return m
}

// startThree starts a, b and c, and waits until a leads and the others stand.
func (c *cluster) startThree() (a, b, third *member) {
	c.t.Helper()
	a = c.start("a")
	c.awaitSingleton(a)
	b, third = c.start("b"), c.start("c")
	b.awaitRole(lock.Standby)
	third.awaitRole(lock.Standby)
	return a, b, third
}

func (c *cluster) status() lock.Status {
	status, _ := lock.Cluster{Pool: c.db}.Status(c.t.Context()) // empty during an outage
	return status
}

// singleton waits until there is one.
func (c *cluster) singleton() (leader *member) {
	c.t.Helper()
	pgtest.Await(c.t, "a singleton", func() bool {
		i := slices.IndexFunc(c.members, func(m *member) bool { return m.role() == lock.Singleton })
		if i >= 0 {
			leader = c.members[i]
		}
		return i >= 0
	})
	return leader
}

func (c *cluster) awaitSingleton(m *member) {
	c.t.Helper()
	m.awaitRole(lock.Singleton)
}

// other returns a running member that is not m.
func (c *cluster) other(m *member) *member {
	return c.members[slices.IndexFunc(c.members, func(o *member) bool { return o != m && o.running() })]
}

var servingLine = regexp.MustCompile(`msg=serving .*address=(\S+)`)

// start runs the member's process, on a new port.
func (m *member) start() {
	t := m.cluster.t
	t.Helper()
	m.cmd = workerCommand(slices.Concat([]string{
		"serve", "--database-url", m.cluster.url, "--token", token, "--listen", "127.0.0.1:0", "--member-id", m.id, "--app-url", m.app.url(),
	}, m.cluster.flags, m.flags)...)
	if m.prepare != nil {
		m.prepare(m.cmd)
	}
	m.logFile = filepath.Join(t.TempDir(), "log")
	log, err := os.Create(m.logFile)
	pgtest.Must(t, err)
	defer log.Close()
	m.cmd.Stdout, m.cmd.Stderr = log, log
	pgtest.Must(t, child.Start(m.cmd, syscall.SIGKILL))

	cmd, exited, logFile := m.cmd, make(chan struct{}), m.logFile
	m.exited = exited
	go func() { _ = cmd.Wait(); close(exited) }()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
		if text, _ := os.ReadFile(logFile); t.Failed() {
			t.Logf("log of %s, pid %d:\n%s", m.id, cmd.Process.Pid, text[max(0, len(text)-8000):])
		}
	})
	pgtest.Await(t, m.id+" to serve", func() bool {
		found := servingLine.FindStringSubmatch(m.log())
		if found != nil {
			m.Client = &api.Client{URL: "http://" + found[1], Token: token, Actor: "the test"}
		} else if !m.running() {
			t.Fatalf("%s did not start: %s", m.id, m.log())
		}
		return found != nil
	})
}

func (m *member) log() string {
	text, _ := os.ReadFile(m.logFile)
	return string(text)
}

func (m *member) running() bool {
	select {
	case <-m.exited:
		return false
	default:
		return true
	}
}

func (m *member) signal(signal syscall.Signal) {
	m.cluster.t.Helper()
	pgtest.Must(m.cluster.t, m.cmd.Process.Signal(signal))
}

// freeze waits until every thread has stopped, which may be well after the signal was sent.
func (m *member) freeze() {
	m.cluster.t.Helper()
	m.signal(syscall.SIGSTOP)
	pgtest.Await(m.cluster.t, m.id+" to freeze", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", m.cmd.Process.Pid))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !bytes.Contains(stat, []byte(") T "))
		})
	})
}

// stop signals the process and waits for its end.
func (m *member) stop(signal syscall.Signal) {
	m.cluster.t.Helper()
	m.signal(signal)
	m.awaitExit()
}

func (m *member) awaitExit() {
	m.cluster.t.Helper()
	pgtest.Await(m.cluster.t, m.id+" to exit", func() bool { return !m.running() })
}

// role is empty when the cluster does not list this process.
func (m *member) role() lock.Role {
	for _, status := range m.cluster.status().Members {
		if int(status.PID) == m.cmd.Process.Pid {
			return status.Role
		}
	}
	return ""
}

func (m *member) awaitRole(role lock.Role) {
	m.cluster.t.Helper()
	pgtest.Await(m.cluster.t, m.id+" to be "+string(role), func() bool { return m.role() == role })
}

// awaitWarning waits until the status warns of something.
func (m *member) awaitWarning(text string) {
	t := m.cluster.t
	t.Helper()
	pgtest.Await(t, "a warning of "+text, func() bool {
		status, _ := m.Cluster(t.Context())
		return strings.Contains(strings.Join(status.Warnings, "\n"), text)
	})
}

// workerCommand takes none of the developer's own settings.
func workerCommand(arguments ...string) *exec.Cmd {
	touchSources()
	cmd := exec.Command(workerBinary, arguments...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SOLOIST_") && !strings.HasPrefix(v, "SOLOIST_POSTGRES_BIN=")
	})
	return cmd
}

// outcome is what a command printed, and its exit status.
type outcome struct {
	stdout, stderr string
	status         int
}

func runCommand(t testing.TB, cmd *exec.Cmd, stdin string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		pgtest.Must(t, err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// cli runs a command against this member.
func (m *member) cli(stdin string, arguments ...string) outcome {
	m.cluster.t.Helper()
	return runCommand(m.cluster.t, workerCommand(append(arguments, "--url", m.URL, "--token", m.Token)...), stdin)
}

// must takes a call's two results, as in must(m.Run(ctx, id))(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		pgtest.Must(t, err)
		return value
	}
}

// onceFree listens on a port that we may just have closed. A process that another
// test is forking keeps the socket open until its exec.
func onceFree[T any](t testing.TB, listen func() (T, error)) (server T) {
	t.Helper()
	var err error
	pgtest.Await(t, "the port to be free", func() bool {
		server, err = listen()
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	pgtest.Must(t, err)
	return server
}
