package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
)

// fill makes nightly pages with a history in which one run in a thousand failed.
func (c *cluster) fill(pageCount, runCount int) {
	pgtest.Exec(c.t, c.db, `
		INSERT INTO soloist.pages (id, name, cron, action, status)
		SELECT 'Space.Page' || n, 'Report number ' || n, '0 0 0 1 1 ? 2199', '{"http": {"url": "/"}}', CASE WHEN n = 999 THEN 'paused' ELSE 'normal' END
		FROM generate_series(1, $1) n`, pageCount)
	// Half of the history is one page's.
	pgtest.Exec(c.t, c.db, `
		INSERT INTO soloist.runs (page, scheduled_at, started_at, finished_at, state, cause, attempt, claim, member, term, output)
		SELECT 'Space.Page' || CASE WHEN n % 2 = 0 THEN 1 ELSE 1 + n / 2 % $1 END, at, at, at + interval '20ms',
		       (CASE WHEN n % 1000 = 500 THEN 'failed' ELSE 'succeeded' END)::soloist.run_state, 'tick', 1, 1, 'a', 1, 'done'
		FROM generate_series(1, $2) n, LATERAL (SELECT now() - ($2 - n + 60) * interval '1s' AS at) t`, pageCount, runCount)
}

// awaitShelved waits until the members have found that no page is due soon.
func (c *cluster) awaitShelved() {
	pgtest.Await(c.t, "the pages to be scheduled", func() bool {
		return pgtest.Value[bool](c.t, c.db, "SELECT NOT EXISTS (SELECT FROM soloist.schedules WHERE not_before < now())")
	})
}

// scaleRequests are timed on a small and on a large database.
var scaleRequests = []string{
	"GET /cluster", "GET /cluster/terms", "GET /tasks",
	"GET /pages", "GET /pages?status=paused", "GET /pages?q=number+777", "GET /pages?q=absent", "GET /pages/Space.Page1", "GET /pages/Space.Page1/revisions",
	"GET /runs", "GET /runs?state=failed&limit=1", "GET /runs?state=lost", "GET /runs?state=running", "GET /runs?page=Space.Page1",
	"GET /runs?page=Space.Page1&state=lost", "GET /runs?page=Space.Page7&limit=1", "GET /runs/500",
	"GET /pages/Space.Page1/why?at=03:00", "POST /pages/Space.Page2/trigger", "POST /pages/Space.Page3/pause",
}

// scaleViews are those of the admin page, timed likewise.
var scaleViews = []string{
	"/", "/terms", "/pages", "/pages?status=paused", "/pages?q=number+777", "/troubled", "/page?id=Space.Page1", "/page?id=Space.Page1&at=03:00",
	"/edit?id=Space.Page1", "/revisions?id=Space.Page1", "/runs", "/runs?state=failed", "/runs?page=Space.Page1", "/run?id=500", "/tasks",
}

var scaleSizes = []struct {
	subject     string
	pages, runs int
}{{ours, 100_000, 1_000_000}, {"with 1,000 pages and runs", 1000, 1000}}

// startFilled starts a member on a database of that size, and lets it settle.
func startFilled(b *testing.B, server *pgtest.Server, pageCount, runCount int) *member {
	c := newClusterOn(b, server.Database(b))
	c.fill(pageCount, runCount)
	a := c.start("a")
	c.awaitShelved()
	pgtest.Exec(b, c.db, "VACUUM ANALYZE")
	return a
}

// BenchmarkViews asks the two sizes in turn, so that other load on the machine
// falls on both alike.
func BenchmarkViews(b *testing.B) {
	const samples = 41
	server := pgtest.Own(b)
	var members []*member
	for _, size := range scaleSizes {
		members = append(members, startFilled(b, server, size.pages, size.runs))
	}
	cookie := members[0].cookie(token)
	for _, view := range scaleViews {
		times := make([][]time.Duration, len(members))
		for range samples {
			for i, m := range members {
				times[i] = append(times[i], m.timeView(b, cookie, view))
			}
		}
		for i, size := range scaleSizes {
			recordTimes(b, "At scale: admin page "+view, size.subject, times[i]...)
		}
	}
}

func BenchmarkScale(b *testing.B) {
	server := pgtest.Own(b)
	for _, size := range scaleSizes {
		b.Run(fmt.Sprint(size.pages), func(b *testing.B) {
			a := startFilled(b, server, size.pages, size.runs)
			a.timeRoutes(b, "At scale: ", size.subject, scaleRequests...)
			for _, command := range []string{"status", "runs list", "pages show Space.Page1", "pages trigger Space.Page4 --wait", "pages list", "pages export"} {
				recordTimes(b, "At scale: worker "+command, size.subject, sample(3, func() time.Duration {
					began := time.Now()
					a.succeed("", strings.Fields(command)...)
					return time.Since(began)
				})...)
			}
			exported := a.succeed("", "pages", "export")
			for _, apply := range [][2]string{{"unchanged", exported}, {"all changed", strings.ReplaceAll(exported, "retries: 0", "retries: 1")}} {
				began := time.Now()
				a.succeed(apply[1], "pages", "apply")
				recordTimes(b, "At scale: worker pages apply, "+apply[0], size.subject, time.Since(began))
			}
		})
	}
}
