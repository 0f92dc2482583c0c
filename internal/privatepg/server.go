// Package privatepg runs a throwaway PostgreSQL for `worker dev` and the tests.
//
// A server listens on one loopback port and on no Unix socket, and admits only
// those who know its random password. It is a child of this process and, on
// Linux, ends with it even after SIGKILL; the next Start then removes the
// folder it left. When this process is root, the server runs as "nobody".
//
// The binaries come from $SOLOIST_POSTGRES_BIN, or else from an installed
// PostgreSQL. Where there is none they are downloaded from Maven Central, once,
// into the user's cache folder.
//
// Nothing restarts a server that exits, and no data outlives Close.
package privatepg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/soloist/soloist/internal/child"
)

const (
	host      = "127.0.0.1"
	superuser = "postgres"

	// These ports lie below the range that kernels hand out, so that no passing
	// connection takes the port of a server that is stopped for a while.
	firstPort, lastPort = 20000, 32000
	portAttempts        = 20

	startTimeout = 2 * time.Minute
	stopTimeout  = 30 * time.Second
	pollInterval = 5 * time.Millisecond
)

var errPortTaken = errors.New("another process has the port")

// Server is one private PostgreSQL. Its methods are safe for concurrent use.
type Server struct {
	folder   *folder
	bin      string
	settings []string
	password string
	port     int

	mu      sync.Mutex
	process *os.Process   // nil while stopped
	exited  chan struct{} // closed once process is gone
	closed  bool
}

// Start creates a UTF8 cluster in a new temporary folder and returns when it
// accepts connections. Each setting is a name=value, such as "fsync=off". The
// context bounds only the start; the caller must Close the server.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	bin, err := findBinaries(ctx)
	if err != nil {
		return nil, fmt.Errorf("start a private PostgreSQL: %w", err)
	}
	s, err := start(ctx, bin, randomPort, settings)
	if err != nil {
		return nil, fmt.Errorf("start a private PostgreSQL: %w", err)
	}
	return s, nil
}

func randomPort() int {
	return firstPort + mathrand.IntN(lastPort-firstPort)
}

func start(ctx context.Context, bin binaries, pickPort func() int, settings []string) (_ *Server, err error) {
	removeAbandonedFolders()
	f, err := newFolder()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.remove())
		}
	}()

	s := &Server{folder: f, bin: bin.dir, settings: settings, password: rand.Text()}
	if bin.cached && f.owner != nil {
		// Another user cannot reach into root's cache.
		if err := os.CopyFS(f.path("postgresql"), os.DirFS(filepath.Dir(bin.dir))); err != nil {
			return nil, err
		}
		s.bin = f.path("postgresql/bin")
	}
	if err := s.initdb(ctx); err != nil {
		return nil, err
	}
	if err := s.launchOnFreePort(ctx, pickPort); err != nil {
		return nil, err
	}
	return s, nil
}

// launchOnFreePort tries ports, since only the server's own bind can tell that
// one is free: a port that we probed first could be gone by then.
func (s *Server) launchOnFreePort(ctx context.Context, pickPort func() int) (err error) {
	for range portAttempts {
		s.port = pickPort()
		if err = s.launch(ctx); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

// URL returns the superuser's connection string for a database. A new server
// has the database "postgres".
func (s *Server) URL(database string) string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(superuser, s.password),
		Host:     net.JoinHostPort(host, strconv.Itoa(s.port)),
		Path:     "/" + database,
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Stop ends all sessions and shuts down cleanly, keeping the data. Like Crash,
// it does nothing to a server that is already down.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.halt(syscall.SIGINT)
}

// Crash shuts down without a checkpoint, so that Resume goes through recovery.
func (s *Server) Crash() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.halt(syscall.SIGQUIT)
}

// Resume starts the server again after Stop or Crash, with the same port,
// settings and data, and returns when it accepts connections.
func (s *Server) Resume(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.process != nil {
		return errors.New("resume the private PostgreSQL: it is running or closed")
	}
	if err := s.launch(ctx); err != nil {
		return fmt.Errorf("resume the private PostgreSQL: %w", err)
	}
	return nil
}

// Close stops the server and removes its data. Further calls do nothing.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	// A checkpoint would be wasted on data that is about to go.
	return errors.Join(s.halt(syscall.SIGQUIT), s.folder.remove())
}

func (s *Server) initdb(ctx context.Context) error {
	passwordFile := s.folder.path("password")
	if err := os.WriteFile(passwordFile, []byte(s.password), 0o600); err != nil {
		return err
	}
	if err := s.folder.handOver(); err != nil {
		return err
	}
	err := s.runTool(ctx, "initdb", "--username", superuser, "--pwfile", passwordFile,
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	if err != nil {
		return err
	}
	return os.Remove(passwordFile)
}

// runTool runs one of PostgreSQL's programs on the data folder, to its end.
func (s *Server) runTool(ctx context.Context, program string, args ...string) error {
	cmd, err := s.spawn(program, args...)
	if err != nil {
		return err
	}
	// It has children of its own, in its process group.
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })()
	err = cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%s: %w: %s", program, err, s.folder.logSince(0))
	}
	return nil
}

// launch leaves no process behind when it fails.
func (s *Server) launch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()

	args := []string{"-c", "max_connections=500"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	// The last value wins, so no setting can open the server to others.
	args = append(args, "-h", host, "-p", strconv.Itoa(s.port), "-k", "")
	logStart := s.folder.logSize()
	cmd, err := s.spawn("postgres", args...)
	if err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the log says more than the status
		close(exited)
	}()
	s.process, s.exited = cmd.Process, exited

	for !s.ready() {
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), s.halt(syscall.SIGQUIT))
		case <-exited:
			s.process = nil
			log := s.folder.logSince(logStart)
			if strings.Contains(log, "could not create any TCP/IP sockets") {
				return fmt.Errorf("%w: %s", errPortTaken, log)
			}
			return fmt.Errorf("postgres exited: %s", log)
		}
	}
	return nil
}

// ready reads the server's own report. A connection attempt could be answered
// by whoever won the port instead.
func (s *Server) ready() bool {
	const pidLine, statusLine = 0, 7
	report, _ := os.ReadFile(s.folder.path("data/postmaster.pid")) // absent at first
	lines := strings.Split(string(report), "\n")
	return len(lines) > statusLine &&
		lines[pidLine] == strconv.Itoa(s.process.Pid) &&
		strings.TrimSpace(lines[statusLine]) == "ready"
}

// halt asks for a shutdown, and asks less politely each time it is ignored.
func (s *Server) halt(request syscall.Signal) (err error) {
	if s.process == nil {
		return nil
	}
	defer func() { s.process = nil }()
	for _, signal := range []syscall.Signal{request, syscall.SIGQUIT, syscall.SIGKILL} {
		_ = s.process.Signal(signal) // fails only if it has exited
		select {
		case <-s.exited:
			return err
		case <-time.After(stopTimeout):
			err = fmt.Errorf("stop the private PostgreSQL: process %d took more than %s", s.process.Pid, stopTimeout)
		}
	}
	return err
}

func (s *Server) spawn(program string, args ...string) (*exec.Cmd, error) {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", s.folder.path("data")}, args...)...)
	cmd.Dir = s.folder.dir
	cmd.Env = append(os.Environ(), "LC_ALL=C", "TZ=UTC")
	cmd.Stdout, cmd.Stderr = s.folder.log, s.folder.log
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.folder.owner}
	// After SIGQUIT, unlike SIGKILL, PostgreSQL ends its backends and frees its
	// shared memory.
	err := child.Start(cmd, syscall.SIGQUIT)
	if errors.Is(err, os.ErrPermission) && s.folder.owner != nil {
		err = fmt.Errorf("%w (the user %s must be able to reach both it and %s: see $%s and $TMPDIR)",
			err, unprivilegedUser, s.folder.dir, binVariable)
	}
	return cmd, err
}
