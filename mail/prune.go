package mail

import (
	"context"
	"fmt"
	"time"
)

// PruneMails is a jobs.Pruner for mail that was sent or has failed.
func (s *Service) PruneMails(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	return s.prune(ctx, "mails", "finished_at < now() - $1::interval", keep, limit)
}

// PruneEvents is a jobs.Pruner for the events that no unsent mail needs. An
// event stays for a day at least, so that a repeated request is known as one.
func (s *Service) PruneEvents(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	return s.prune(ctx, "events", `prefiltered AND received_at < now() - $1::interval AND NOT EXISTS (
		SELECT FROM (SELECT event FROM soloist.pending
		             UNION SELECT unnest(events) FROM soloist.mails WHERE state IN ('pending', 'sending', 'failed')) needed
		WHERE event = number)`, max(keep, 24*time.Hour), limit)
}

func (s *Service) prune(ctx context.Context, table, old string, keep time.Duration, limit int) (int64, error) {
	deleted, err := s.Pool.Exec(ctx, fmt.Sprintf(`
		DELETE FROM soloist.%[1]s
		WHERE ctid = ANY (ARRAY(SELECT ctid FROM soloist.%[1]s t WHERE %s LIMIT $2 FOR UPDATE OF t SKIP LOCKED))`, table, old), keep, limit)
	return deleted.RowsAffected(), err
}
