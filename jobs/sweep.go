package jobs

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// A page whose next tick is further off than this is kept out of surveys.
const shelveBeyond, shelveBatch = 10 * time.Minute, 20_000

// sweep ends the runs that nobody else will, and shelves schedules. Every member
// sweeps, so that it happens with no singleton too.
func (s *Service) sweep(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	// A lost run ends when its process was last seen, so no later tick is skipped behind it.
	rows, _ := s.Pool.Query(ctx, `
		WITH shelved AS (
		    UPDATE soloist.schedules SET not_before = next_at WHERE ctid = ANY (ARRAY(
		        SELECT ctid FROM soloist.schedules WHERE not_before < now() AND (next_at < now() + $3::interval) IS NOT TRUE
		        ORDER BY not_before LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED))
		), stale AS (
		    UPDATE soloist.runs SET state = 'canceled', finished_at = now(), retry_at = NULL,
		           reason = CASE WHEN cause = 'trigger' AND scheduled_at < now() - $1::interval
		                         THEN 'the trigger waited an hour without a chance to start' ELSE 'the page is no longer scheduled' END
		    WHERE id = ANY (ARRAY(
		        SELECT id FROM soloist.runs r
		        WHERE state = 'queued'
		          AND (cause = 'trigger' AND attempt = 0 AND scheduled_at < now() - $1::interval
		               OR (SELECT status = 'normal' OR cause = 'trigger' FROM soloist.pages WHERE id = r.page) IS NOT TRUE)
		        FOR UPDATE SKIP LOCKED))
		    RETURNING pg_notify($2, '')
		)
		SELECT r.id, r.claim, r.page, r.attempt, coalesce(r.term, 0),
		       'member ' || r.member || ' died, froze or was cut off during the run', coalesce(m.seen_at, now())
		FROM soloist.runs r LEFT JOIN soloist.members m USING (incarnation)
		WHERE r.state = 'running' AND (m.incarnation IS NULL OR m.gone_at IS NOT NULL)`, triggerWait, runsChannel, shelveBeyond, shelveBatch)
	lost, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*result, error) {
		r := &result{state: Lost}
		return r, row.Scan(&r.id, &r.claim, &r.page, &r.attempt, &r.term, &r.reason, &r.endedAt)
	})
	if err != nil || len(lost) == 0 {
		return poll, err
	}
	if err := writeResults(ctx, s.Pool, lost, true); err != nil {
		return 0, err
	}
	for _, r := range lost {
		if r.final {
			s.Log.Warn("a run is lost", "page", r.page, "run", r.id, "term", r.term, "reason", r.reason)
		}
	}
	return poll, nil
}
