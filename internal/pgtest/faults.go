package pgtest

import (
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// Replica starts a hot standby of s, which ends with the test.
func (s *Server) Replica(t testing.TB) *Server {
	t.Helper()
	replica, err := s.Server.Replica(t.Context())
	Must(t, err)
	t.Cleanup(func() { _ = replica.Close() })
	return &Server{Server: replica}
}

// Admin runs statements as the superuser.
func (s *Server) Admin(t testing.TB, statements ...string) {
	t.Helper()
	Must(t, s.admin(statements...))
}

// Promote makes a replica a primary.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	s.Admin(t, "DO $$ BEGIN ASSERT pg_promote(); END $$")
}

// Stall freezes every process of the server for a while, as a stuck disk or a
// paused virtual machine would.
func (s *Server) Stall(t testing.TB, duration time.Duration) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), s.URL("postgres"))
	Must(t, err)
	defer postgres.Close(conn)
	processes := Value[[]int](t, conn, `
		SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::integer || array_agg(pid) FROM pg_stat_activity`)
	for _, pid := range processes {
		if syscall.Kill(pid, syscall.SIGSTOP) == nil { // a backend may have ended since
			defer syscall.Kill(pid, syscall.SIGCONT) //nolint:errcheck // it cannot end while frozen
		}
	}
	time.Sleep(duration)
}
