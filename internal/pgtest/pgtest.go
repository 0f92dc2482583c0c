// Package pgtest gives each test a database of its own on a real PostgreSQL.
// Tests connect as an ordinary role that owns the database, as users would.
package pgtest

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/privatepg"
	"github.com/soloist/soloist/migrations"
)

const (
	role = "soloist"
	// Patience bounds every wait for a condition. It is long, since no test
	// judges speed.
	Patience = 60 * time.Second
)

// Server is a private PostgreSQL with a migrated template.
type Server struct {
	*privatepg.Server
	databases atomic.Int64
}

var (
	shared      *Server
	startShared = sync.OnceValue(func() (err error) {
		shared, err = start("fsync=off", "max_connections=1000")
		return err
	})
)

// Main runs a package's tests, and then stops the server that they shared.
func Main(m *testing.M, cleanups ...func()) {
	code := m.Run()
	for _, cleanup := range cleanups {
		cleanup()
	}
	if shared != nil {
		_ = shared.Close()
	}
	os.Exit(code)
}

// Shared is the server of this test binary, which must call Main.
func Shared(t testing.TB) *Server {
	t.Helper()
	Must(t, startShared())
	return shared
}

// Own starts a server for one test, to stop and crash, or to measure with fsync on.
func Own(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := start(settings...)
	Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func start(settings ...string) (*Server, error) {
	ctx := context.Background()
	server, err := privatepg.Start(ctx, settings...)
	if err != nil {
		return nil, err
	}
	s := &Server{Server: server}
	if err := s.admin("CREATE ROLE "+role+" LOGIN PASSWORD '"+s.password()+"'", "CREATE DATABASE migrated OWNER "+role); err != nil {
		return s, err
	}
	pool, err := postgres.Open(ctx, s.roleURL("migrated"))
	if err != nil {
		return s, err
	}
	defer pool.Close()
	return s, migrations.Up(ctx, pool)
}

func (s *Server) password() string {
	u, _ := url.Parse(s.URL("postgres"))
	password, _ := u.User.Password()
	return password
}

func (s *Server) roleURL(database string) string {
	u, _ := url.Parse(s.URL(database))
	u.User = url.UserPassword(role, s.password())
	return u.String()
}

func (s *Server) admin(statements ...string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return err
	}
	defer postgres.Close(conn)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Database returns the URL of a new database with our schema.
func (s *Server) Database(t testing.TB) string { return s.create(t, "migrated") }

// EmptyDatabase returns the URL of a new database with nothing in it.
func (s *Server) EmptyDatabase(t testing.TB) string { return s.create(t, "template0") }

func (s *Server) create(t testing.TB, template string) string {
	t.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	Must(t, s.admin(fmt.Sprintf("CREATE DATABASE %s OWNER %s TEMPLATE %s", name, role, template)))
	return s.roleURL(name)
}

// Pool opens a new database with our schema on the shared server.
func Pool(t testing.TB) *pgxpool.Pool {
	t.Helper()
	return Open(t, Shared(t).Database(t))
}

// Open opens a pool that closes with the test.
func Open(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := postgres.Open(t.Context(), url)
	Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// Exec runs a statement that must work.
func Exec(t testing.TB, db postgres.DB, sql string, args ...any) {
	t.Helper()
	_, err := db.Exec(t.Context(), sql, args...)
	Must(t, err)
}

// Value reads the one value of a query that must work.
func Value[T any](t testing.TB, db postgres.DB, sql string, args ...any) (value T) {
	t.Helper()
	Must(t, db.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await waits until the condition holds, or ends the test.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Background runs a service until stop is called or the test ends.
func Background(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// Log writes to a test's output. A benchmark's is dropped.
func Log(t testing.TB) *slog.Logger {
	if _, benchmark := t.(*testing.B); benchmark {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}
