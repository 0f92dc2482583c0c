package privatepg

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const ownerRole = "PRIVATEPG_TEST_OWNER"

func TestMain(m *testing.M) {
	run := func() error { return own(os.Args[1:]) }
	if os.Getenv(ownerRole) == "" {
		run = func() error { return runInOwnTempDir(m) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runInOwnTempDir lets tests see what they leave, and collects the empty log
// file that the library drops with each download.
func runInOwnTempDir(m *testing.M) error {
	dir, err := os.MkdirTemp("", "privatepg")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := errors.Join(os.Chmod(dir, 0o755), os.Setenv("TMPDIR", dir)); err != nil {
		return err
	}
	m.Run()
	return nil
}

// own is the life of a process that owns a server until its input ends. Given
// a repository and a cache, it behaves as if no PostgreSQL were installed.
func own(args []string) error {
	ctx := context.Background()
	find := findBinaries
	if len(args) == 2 {
		find = func(ctx context.Context) (binaries, error) { return download(ctx, args[0], args[1]) }
	}
	bin, err := find(ctx)
	if err != nil {
		return err
	}
	s, err := start(ctx, bin, randomPort, nil)
	if err != nil {
		return err
	}
	fmt.Println(s.URL("postgres"), s.folder.dir)
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, s.Close())
}

// startOwner runs own in a new process. The function waits for its server.
func startOwner(t *testing.T, args ...string) (*os.Process, func() (url, dir string)) {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), ownerRole+"=1"), t.Output()
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	return cmd.Process, func() (url, dir string) {
		line, err := bufio.NewReader(output).ReadString('\n')
		must(t, err)
		url, dir, _ = strings.Cut(strings.TrimSpace(line), " ")
		return url, dir
	}
}

func TestServerIsPrivateAndTakesSettings(t *testing.T) {
	t.Parallel()
	s := startServer(t, "work_mem=7MB", "listen_addresses=localhost")
	for setting, want := range map[string]string{
		"work_mem": "7MB", "server_encoding": "UTF8", "max_connections": "500",
		"listen_addresses": "127.0.0.1", "unix_socket_directories": "",
	} {
		if got := query(t, s.URL("postgres"), "SHOW "+setting); got != want {
			t.Errorf("%s is %q, want %q", setting, got, want)
		}
	}
	_, err := pgx.Connect(t.Context(), strings.Replace(s.URL("postgres"), s.password, "wrong", 1))
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "28P01" {
		t.Errorf("a wrong password gave %v, want a refusal", err)
	}
}

func TestDataSurvivesStopAndCrashButNotClose(t *testing.T) {
	t.Parallel()
	s := startServer(t, "fsync=off")
	url := s.URL("postgres")
	query(t, url, "CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE volatile AS SELECT 1")
	if s.Resume(t.Context()) == nil {
		t.Error("resumed a running server")
	}
	// Recovery empties unlogged tables, which tells a crash from a clean stop.
	for _, step := range []struct {
		halt func() error
		rows string
	}{{s.Stop, "1 1"}, {s.Crash, "1 0"}} {
		must(t, step.halt())
		must(t, step.halt())
		if _, err := pgx.Connect(t.Context(), url); err == nil {
			t.Fatal("connected to a server that is down")
		}
		must(t, s.Resume(t.Context()))
		if got := query(t, url, "SELECT (SELECT count(*) FROM kept) || ' ' || count(*) FROM volatile"); got != step.rows {
			t.Errorf("row counts are %s, want %s", got, step.rows)
		}
	}
	must(t, s.Close())
	if exists(s.folder.dir) || s.Resume(t.Context()) == nil {
		t.Error("the server survived Close")
	}
}

func TestTakenPortIsPassedOver(t *testing.T) {
	t.Parallel()
	rival, err := net.Listen("tcp", host+":0")
	must(t, err)
	defer rival.Close()
	bin, err := findBinaries(t.Context())
	must(t, err)
	picks := 0
	s, err := start(t.Context(), bin, func() int {
		if picks++; picks == 1 {
			return rival.Addr().(*net.TCPAddr).Port
		}
		return randomPort()
	}, nil)
	must(t, err)
	defer s.Close()
	if picks < 2 || query(t, s.URL("postgres"), "SELECT 1") != "1" {
		t.Errorf("no server after %d picks", picks)
	}
}

func TestServerEndsWithItsKilledOwnerAndItsFolderIsSwept(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a child that its parent died")
	}
	t.Parallel()
	owner, await := startOwner(t)
	url, dir := await()
	removeAbandonedFolders()
	if !exists(dir) {
		t.Fatal("swept the folder of a live server")
	}
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())

	must(t, owner.Kill())
	if _, err := conn.Exec(t.Context(), "SELECT pg_sleep(60)"); err == nil {
		t.Fatal("the server outlived its owner")
	}
	for ; exists(dir); removeAbandonedFolders() {
		time.Sleep(pollInterval)
	}
}

func TestFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	_, err := Start(t.Context(), "no_such_setting=1")
	wantError(t, err, `unrecognized configuration parameter "no_such_setting"`)

	cancelled, cancel := context.WithCancel(t.Context())
	bin, err := findBinaries(cancelled)
	must(t, err)
	cancel()
	_, err = start(cancelled, bin, randomPort, nil)
	wantError(t, err, "context canceled")

	t.Setenv(binVariable, t.TempDir())
	_, err = Start(t.Context())
	wantError(t, err, binVariable)

	if left, _ := filepath.Glob(filepath.Join(os.TempDir(), folderPattern)); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func startServer(t *testing.T, settings ...string) *Server {
	t.Helper()
	s, err := Start(t.Context(), settings...)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// query returns the first value that sql yields, if any.
func query(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	must(t, err)
	if len(results[0].Rows) == 0 {
		return ""
	}
	return string(results[0].Rows[0][0])
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}
