package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
)

// bloat leaves as many dead rows as the history has, as if VACUUM had not come
// since: runs that were under way, and earlier versions of each schedule.
func (c *cluster) bloat() {
	pgtest.Exec(c.t, c.db, `
		BEGIN;
		INSERT INTO soloist.runs (page, scheduled_at, started_at, state, cause, attempt, claim, member, term)
		SELECT page, scheduled_at - interval '1 year', started_at, 'running', cause, 1, 1, member, term FROM soloist.runs WHERE finished_at IS NOT NULL;
		DELETE FROM soloist.runs WHERE state = 'running';
		COMMIT;`+strings.Repeat("UPDATE soloist.schedules SET next_at = next_at;", 3)+"ANALYZE")
}

// logHeaviest logs the statements that read most in one call.
func logHeaviest(b *testing.B, admin postgres.DB) {
	type statement struct {
		Query        string
		Calls        int
		Blocks, Took float64
	}
	for _, s := range must(postgres.All[statement](b.Context(), admin, `
		SELECT left(regexp_replace(query, '\s+', ' ', 'g'), 150) AS query, calls,
		       (shared_blks_hit + shared_blks_read)::float8 / calls AS blocks, mean_exec_time AS took
		FROM pg_stat_statements ORDER BY blocks DESC LIMIT 12`))(b) {
		b.Logf("%7.0f blocks %6.1f ms %4d calls  %s", s.Blocks, s.Took, s.Calls, s.Query)
	}
}

// BenchmarkPlans has one member do the same work while its tables go through
// each state that misleads the planner, with autovacuum off. Its stored plans are
// made on tables that are all but empty. -v shows the statements that read most.
func BenchmarkPlans(b *testing.B) {
	const due, bursts = 1000, 3
	server := pgtest.Own(b, "shared_preload_libraries=pg_stat_statements", "autovacuum=off")
	admin := pgtest.Open(b, server.URL("postgres"))
	pgtest.Exec(b, admin, "CREATE EXTENSION pg_stat_statements")
	c, s := newClusterOn(b, server.Database(b)), newStarts(3*time.Second, bursts*due)
	a := c.start("a", "--app-url", s.serve(b))
	a.putPage("first", never, "/")
	a.succeed("", "pages", "trigger", "first", "--wait")
	pgtest.Exec(b, c.db, "VACUUM ANALYZE")
	a.succeed("", "pages", "trigger", "first", "--wait")
	cookie := a.cookie(token)
	backup := must(pgx.Connect(b.Context(), c.url))(b)
	defer postgres.Close(backup)

	for _, state := range []struct {
		subject string
		reach   func()
	}{
		{"freshly filled", func() { c.fill(scaleSizes[0].pages, scaleSizes[0].runs); c.awaitShelved() }},
		{ours, func() { pgtest.Exec(b, c.db, "VACUUM ANALYZE") }},
		{"bloated, under an old snapshot", func() { pgtest.Exec(b, backup, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"); c.bloat() }},
		{"bloated", func() { pgtest.Exec(b, backup, "COMMIT") }},
	} {
		state.reach()
		pgtest.Exec(b, admin, "CHECKPOINT")
		pgtest.Exec(b, admin, "SELECT pg_stat_statements_reset()")

		var slowest time.Duration
		for _, view := range scaleViews {
			slowest = max(slowest, median(sample(3, func() time.Duration { return a.timeView(b, cookie, view) })))
		}
		for _, request := range scaleRequests {
			slowest = max(slowest, median(sample(3, func() time.Duration { return a.timeRoute(b, request) })))
		}
		recordTimes(b, "Plans: the slowest route or view", state.subject, slowest)

		a.succeed("", "tasks", "start", "prune", "--wait")
		s.reset()
		s.insertPages(b, c, due)
		recordTimes(b, "Plans: 1000 HTTP jobs, last call", state.subject, s.lastOfEach(b, due)...)
		pgtest.Exec(b, c.db, "DELETE FROM soloist.pages WHERE id LIKE 'Space.Tick%'")
		b.Log(state.subject)
		logHeaviest(b, admin)
	}
}
