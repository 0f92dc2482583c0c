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

// holdSnapshot keeps every row that dies from now on, as a long backup does.
func (c *cluster) holdSnapshot() {
	conn := must(pgx.Connect(c.t.Context(), c.url))(c.t)
	c.t.Cleanup(func() { postgres.Close(conn) })
	pgtest.Exec(c.t, conn, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
}

// BenchmarkPlans does the same work on large tables in each state that misleads
// the planner. The member starts on empty tables, so its stored plans were made
// for those. Autovacuum is off. With -v it logs the statements that read most.
func BenchmarkPlans(b *testing.B) {
	const due, bursts = 1000, 5
	server := pgtest.Own(b, "shared_preload_libraries=pg_stat_statements", "autovacuum=off")
	admin := pgtest.Open(b, server.URL("postgres"))
	pgtest.Exec(b, admin, "CREATE EXTENSION pg_stat_statements")
	large := scaleSizes[0]
	for _, state := range []struct {
		subject     string
		pages, runs int
		then        func(*cluster)
	}{
		{ours, large.pages, large.runs, func(c *cluster) { pgtest.Exec(c.t, c.db, "VACUUM ANALYZE") }},
		{"analyzed when empty, 1,000 rows", 1000, 1000, func(*cluster) {}},
		{"analyzed when empty, then filled", large.pages, large.runs, func(*cluster) {}},
		{"bloated", large.pages, large.runs, (*cluster).bloat},
		{"bloated under an old snapshot", large.pages, large.runs, func(c *cluster) { c.holdSnapshot(); c.bloat() }},
	} {
		b.Run(state.subject, func(b *testing.B) {
			s := newStarts(3*time.Second, bursts*due)
			c := newClusterOn(b, server.Database(b))
			pgtest.Exec(b, c.db, "VACUUM ANALYZE")
			a := c.start("a", "--app-url", s.serve(b))
			c.awaitSingleton(a)
			c.fill(state.pages, state.runs)
			c.awaitShelved()
			state.then(c)
			pgtest.Exec(b, admin, "SELECT pg_stat_statements_reset()")

			var slowest time.Duration
			cookie := a.cookie(token)
			for _, view := range scaleViews {
				slowest = max(slowest, median(sample(5, func() time.Duration { return a.timeView(b, cookie, view) })))
			}
			for _, request := range scaleRequests {
				slowest = max(slowest, median(sample(5, func() time.Duration { return a.timeRoute(b, request) })))
			}
			recordTimes(b, "Plans: the slowest route or view", state.subject, slowest)

			a.succeed("", "tasks", "start", "prune")
			s.insertPages(b, c, due)
			recordTimes(b, "Plans: 1000 HTTP jobs, last call", state.subject, s.lastOfEach(b, due)...)

			type statement struct {
				Query        string
				Calls        int
				Blocks, Took float64
			}
			for _, s := range must(postgres.All[statement](b.Context(), admin, `
				SELECT left(regexp_replace(query, '\s+', ' ', 'g'), 150) AS query, calls,
				       (shared_blks_hit + shared_blks_read)::float8 / calls AS blocks, mean_exec_time AS took
				FROM pg_stat_statements ORDER BY blocks DESC LIMIT 25`))(b) {
				b.Logf("%7.0f blocks %6.1f ms %4d calls  %s", s.Blocks, s.Took, s.Calls, s.Query)
			}
		})
	}
}
