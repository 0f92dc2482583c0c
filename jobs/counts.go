package jobs

import (
	"context"
	"time"

	"github.com/soloist/soloist/internal/postgres"
)

// Lately is how far back Counts.Runs looks for runs that have ended.
const Lately = 15 * time.Minute

// Counts sums up pages and runs.
type Counts struct {
	Pages, Failing, Invalid int
	Paused                  bool
	// Runs has the open runs, and those that lately ended in anything but success.
	Runs map[State]int
}

// Count reads every page's row, which is quick enough for a scrape.
func (l Ledger) Count(ctx context.Context) (Counts, error) {
	return postgres.One[Counts](ctx, l.Pool, nil, `
		SELECT count(*) AS pages, count(*) FILTER (WHERE invalid) AS invalid, (SELECT paused FROM soloist.maintenance),
		       (SELECT count(*) FROM soloist.troubles t JOIN soloist.pages p ON p.id = t.page
		        WHERE failed_at IS NOT NULL AND recovered_at IS NULL AND status <> 'paused') AS failing,
		       (SELECT coalesce(jsonb_object_agg(state, n), '{}') FROM (
		            SELECT state, count(*) AS n FROM soloist.runs WHERE state IN ('queued', 'running') GROUP BY state
		            UNION ALL
		            SELECT state, count(*) FROM soloist.runs
		            WHERE state IN ('failed', 'canceled', 'lost', 'skipped', 'missed') AND finished_at > now() - $1::interval
		            GROUP BY state) counted) AS runs
		FROM soloist.schedules`, Lately)
}

// Sample lists up to limit pages: those in trouble, and then the first by id.
func (l Ledger) Sample(ctx context.Context, limit int) ([]Standing, error) {
	list, _, err := l.Troubled(ctx, limit)
	if err != nil {
		return nil, err
	}
	listed := make([]string, len(list))
	for i, s := range list {
		listed[i] = s.Page
	}
	ids, err := postgres.Column[string](ctx, l.Pool, "SELECT id FROM soloist.pages WHERE id <> ALL ($1) ORDER BY id LIMIT $2", listed, limit-len(list))
	if err != nil {
		return nil, err
	}
	rest, err := l.Standings(ctx, ids...)
	return append(list, rest...), err
}
