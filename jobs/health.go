package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages"
	"github.com/soloist/soloist/pages/cron"
)

const (
	// leastSlack is how long a tick has to start and succeed, however often its
	// page is due. It outlasts a takeover at the default lease.
	leastSlack = 5 * time.Second
	// leastPatience is how long a run with no timeout may take before its page is overdue.
	leastPatience = time.Hour
)

// Standing is how a page is doing.
type Standing struct {
	Page         string       `json:"page"`
	Status       pages.Status `json:"status"`
	LastSuccess  *time.Time   `json:"last_success"`
	FailingSince *time.Time   `json:"failing_since" doc:"Set while the latest run to end has failed or was lost, with no retry left."`
	FailedRun    int64        `json:"failed_run,omitempty" doc:"The latest such run."`
	Reason       string       `json:"reason,omitempty" doc:"Why that run did not succeed."`
	OverdueSince *time.Time   `json:"overdue_since" doc:"The first tick after the last success or edit, once it should have succeeded."`
}

// Troubled reports whether someone should look at the page. Whoever paused one has.
func (s Standing) Troubled() bool {
	return s.OverdueSince != nil || s.FailingSince != nil && s.Status != pages.Paused
}

// evidence is what the database knows of a page's standing.
type evidence struct {
	Standing
	Now, UpdatedAt time.Time
	Cron, TimeZone string
	Scheduled      bool
	Timeout        time.Duration
	RunningSince   *time.Time
}

// overdue is the first tick since the page's last success or edit, if that
// should have succeeded by now.
func (e evidence) overdue(schedule *cron.Schedule) *time.Time {
	since := e.UpdatedAt
	if e.LastSuccess != nil && e.LastSuccess.After(since) {
		since = *e.LastSuccess
	}
	due, ok := schedule.Next(since)
	if !ok {
		return nil
	}
	period := lateLimit
	if next, ok := schedule.Next(due); ok {
		period = next.Sub(due)
	}
	deadline := due
	// A run under way excuses no page that is failing, or each attempt would silence the alarm.
	if e.RunningSince != nil && e.FailingSince == nil {
		if end := e.RunningSince.Add(cmp.Or(e.Timeout, max(period, leastPatience))); end.After(deadline) {
			deadline = end
		}
	}
	if e.Now.Sub(deadline) <= min(max(period, leastSlack), lateLimit) {
		return nil
	}
	return new(due.UTC())
}

const evidenceQuery = `
	WITH running AS MATERIALIZED (
	    SELECT jsonb_object_agg(page, started_at ORDER BY started_at) AS since FROM soloist.runs WHERE state = 'running'
	)
	SELECT p.id AS page, p.status, now() AS now, p.updated_at, p.cron, p.time_zone, p.timeout,
	       p.status = 'normal' AND p.hold = '' AS scheduled,
	       (SELECT (since ->> p.id)::timestamptz FROM running) AS running_since,
	       (SELECT finished_at FROM soloist.last_run(p.id, 'succeeded')) AS last_success,
	       t.failed_at AS failing_since, coalesce(t.run, 0) AS failed_run, coalesce(t.reason, '') AS reason
	FROM soloist.pages p
	LEFT JOIN LATERAL (
	    SELECT t.failed_at, coalesce(last.id, t.run) AS run, coalesce(last.reason, t.reason) AS reason
	    FROM soloist.troubles t LEFT JOIN LATERAL soloist.last_run(t.page, 'failed', 'lost') last ON last.finished_at >= t.failed_at
	    WHERE t.page = p.id AND t.failed_at IS NOT NULL AND (t.recovered_at IS NULL) IS TRUE OFFSET 0) t ON true
	WHERE p.id = ANY ($1) ORDER BY p.id`

// Standings reads those of the given pages that exist, in the order of their ids.
func (l Ledger) Standings(ctx context.Context, ids ...string) (list []Standing, err error) {
	all, err := postgres.AllUnder[evidence](ctx, l.Pool, postgres.IndexPlan, evidenceQuery, ids)
	for _, e := range all {
		if schedule, err := cron.Parse(e.Cron, e.TimeZone); err == nil && e.Scheduled {
			e.OverdueSince = e.overdue(schedule)
		}
		list = append(list, e.Standing)
	}
	return list, err
}

// suspectsQuery finds pages without reading their cron. A tick that did not
// succeed has failed, was missed or canceled (see review), has a run that is
// still open, or was never taken up.
const suspectsQuery = `
	(SELECT page FROM soloist.troubles t
	 WHERE recovered_at IS NULL
	   AND (SELECT status = 'normal' OR status = 'none' AND failed_at IS NOT NULL FROM soloist.pages WHERE id = t.page)
	 ORDER BY failed_at, page LIMIT $1)
	UNION (SELECT page FROM soloist.runs WHERE state = 'running' AND scheduled_at < now() - $2::interval ORDER BY started_at LIMIT $1)
	UNION (SELECT DISTINCT page FROM soloist.runs WHERE state = 'queued' AND scheduled_at < now() - $2::interval LIMIT $1)
	UNION (SELECT page FROM soloist.schedules WHERE not_before < now() AND (next_at < now() - $2::interval AND NOT invalid) IS TRUE
	       ORDER BY not_before LIMIT $1)`

// Troubled lists up to limit pages that are failing or overdue, the longest
// first, and says whether it found more.
func (l Ledger) Troubled(ctx context.Context, limit int) (list []Standing, more bool, err error) {
	suspects, err := postgres.Column[string](ctx, l.Pool, suspectsQuery, limit+1, leastSlack)
	if err != nil || len(suspects) == 0 {
		return nil, false, err
	}
	list, err = l.Standings(ctx, suspects...)
	list = slices.DeleteFunc(list, func(s Standing) bool { return !s.Troubled() })
	slices.SortStableFunc(list, func(a, b Standing) int {
		return cmp.Or(a.OverdueSince, a.FailingSince).Compare(*cmp.Or(b.OverdueSince, b.FailingSince))
	})
	return list[:min(len(list), limit)], len(list) > limit, err
}
