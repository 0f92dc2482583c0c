package jobs

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// Mark is enough of a run to draw it.
type Mark struct {
	RunBrief
	Took time.Duration // so far; 0 if it never started
}

// Recent reads the last runs of each page, oldest first.
func (l Ledger) Recent(ctx context.Context, count int, ids ...string) (map[string][]Mark, error) {
	marks := make(map[string][]Mark, len(ids))
	batch := postgres.IndexPlan.Batch()
	batch.Queue(`
		SELECT page, id, state::text, scheduled_at, coalesce(coalesce(finished_at, now()) - started_at, '0')
		FROM unnest($1::text[]) p (page),
		     LATERAL (SELECT id, state, scheduled_at, started_at, finished_at FROM soloist.runs
		              WHERE page = p.page ORDER BY scheduled_at DESC LIMIT $2) r
		ORDER BY scheduled_at`, ids, count,
	).Query(func(rows pgx.Rows) error {
		var (
			page string
			m    Mark
		)
		_, err := pgx.ForEachRow(rows, []any{&page, &m.ID, &m.State, &m.ScheduledAt, &m.Took}, func() error {
			marks[page] = append(marks[page], m)
			return nil
		})
		return err
	})
	return marks, l.Pool.SendBatch(ctx, batch).Close()
}
