package mail

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/soloist/soloist/internal/postgres"
)

// batchesPerSearch is how many deletions share one reading of all that is unsent.
const batchesPerSearch = 50

// PruneMails is a jobs.Pruner for mail that was sent or has failed.
func (s *Service) PruneMails(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	return s.prune(ctx, "mails", "finished_at < now() - $1::interval ORDER BY finished_at LIMIT $2", keep, limit)
}

// PruneEvents is a jobs.Pruner for the events that no unsent mail needs, with
// limit for each deletion. An event stays for a day at least, so that a repeated
// request is known as one.
func (s *Service) PruneEvents(ctx context.Context, keep time.Duration, limit int) (total int64, err error) {
	keep = max(keep, 24*time.Hour)
	unneeded, err := postgres.Column[int64](ctx, s.Pool, `
		SELECT number FROM soloist.events WHERE prefiltered AND received_at < now() - $1::interval
		EXCEPT (SELECT event FROM soloist.pending
		        UNION ALL SELECT unnest(events) FROM soloist.mails WHERE state IN ('pending', 'sending', 'failed'))
		LIMIT $2`, keep, batchesPerSearch*limit)
	if err != nil {
		return 0, err
	}
	slices.Sort(unneeded)
	for numbers := range slices.Chunk(unneeded, limit) {
		// AddAddressed may have given one new users since.
		deleted, err := s.prune(ctx, "events", "received_at < now() - $1::interval AND number = ANY ($2)", keep, numbers)
		if total += deleted; err != nil {
			return total, err
		}
	}
	return total, nil
}

func (s *Service) prune(ctx context.Context, table, old string, arguments ...any) (deleted int64, err error) {
	batch := postgres.OrderPlan.Batch()
	batch.Queue(fmt.Sprintf(`
		DELETE FROM soloist.%[1]s WHERE ctid = ANY (ARRAY(SELECT ctid FROM soloist.%[1]s WHERE %s FOR UPDATE SKIP LOCKED))`, table, old), arguments...,
	).Exec(func(tag pgconn.CommandTag) error {
		deleted = tag.RowsAffected()
		return nil
	})
	err = s.Pool.SendBatch(ctx, batch).Close()
	return deleted, err
}
