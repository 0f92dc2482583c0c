package jobs

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// pruneBatch keeps each deletion short, in the application's database.
const pruneBatch = 5000

// Pruner deletes up to limit rows that are older than keep, and says how many.
type Pruner func(ctx context.Context, keep time.Duration, limit int) (int64, error)

// PruneKind is the task that trims history: runs, revisions, terms, pauses, and
// whatever more adds.
func PruneKind(pool *pgxpool.Pool, keep time.Duration, more ...Pruner) tasks.Kind {
	terms := func(ctx context.Context, keep time.Duration, _ int) (int64, error) {
		return lock.Cluster{Pool: pool}.Prune(ctx, keep)
	}
	return tasks.Kind{
		Name: "prune", Every: min(max(keep/2, time.Second), time.Hour), Timeout: time.Hour, Attempts: 3,
		Work: func(ctx context.Context, task *tasks.Task) error {
			var total int64
			for _, prune := range append([]Pruner{runPruner(pool), pages.Store{Pool: pool}.PruneRevisions, terms, Ledger{Pool: pool}.prunePauses}, more...) {
				for deleted := int64(pruneBatch); deleted >= pruneBatch; {
					var err error
					if deleted, err = prune(ctx, keep, pruneBatch); err != nil {
						return err
					}
					total += deleted
					task.Report(tasks.Progress{Done: total, Note: fmt.Sprintf("%d old rows deleted", total)})
				}
			}
			return nil
		},
	}
}

// runPruner spares the last success and the last failure of each page that
// exists. It remembers how far it got, so as not to pass them again in each batch.
func runPruner(pool *pgxpool.Pool) Pruner {
	reached := time.Unix(0, 0)
	return func(ctx context.Context, keep time.Duration, limit int) (deleted int64, err error) {
		err = pool.QueryRow(ctx, `
			WITH deleted AS (
			    DELETE FROM soloist.runs WHERE id = ANY (ARRAY(
			        SELECT id FROM soloist.runs r
			        WHERE finished_at >= $1 AND finished_at < now() - $2::interval
			          AND (state NOT IN ('succeeded', 'failed')
			               OR (SELECT true FROM soloist.pages WHERE id = r.page) IS NULL
			               OR scheduled_at < (SELECT scheduled_at FROM soloist.runs
			                                  WHERE page = r.page AND state = r.state AND finished_at IS NOT NULL
			                                  ORDER BY scheduled_at DESC LIMIT 1))
			        ORDER BY finished_at LIMIT $3))
			    RETURNING finished_at
			)
			SELECT count(*), coalesce(max(finished_at), $1) FROM deleted`, reached, keep, limit).Scan(&deleted, &reached)
		return deleted, err
	}
}
