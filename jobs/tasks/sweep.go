package tasks

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

const sweepInterval = 5 * time.Second

// sweeper returns the step that finds tasks which nobody is working on: those of
// a process that is gone, those asked of a member that is, and those that River
// fetched for us or failed to finish during an outage.
func (s *Service) sweeper() loop.Step {
	type job struct {
		ID                 int64
		Kind, Scope, Asked string
		Attempt            int
		Ours               bool
	}
	var idleSince map[job]time.Time
	return func(ctx context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
		defer cancel()
		before := idleSince
		idleSince = map[job]time.Time{}
		if err := s.clock.set(ctx, s.Pool); err != nil { // ours may have been moved
			return 0, err
		}
		jobs, err := postgres.All[job](ctx, s.Pool, `
			SELECT id, kind, args->>'scope' AS scope, args->>'asked' AS asked, attempt, (state = 'running' AND owner = $1::integer::text) AS ours
			FROM soloist.river_job, split_part(attempted_by[cardinality(attempted_by)], '/', 1) owner
			WHERE state IN ('available', 'running')
			  AND CASE WHEN state = 'running'
			           THEN NOT EXISTS (SELECT FROM soloist.members WHERE gone_at IS NULL AND incarnation::text = owner AND incarnation <> $1)
			           ELSE args->>'asked' <> '' AND NOT EXISTS (SELECT FROM soloist.members WHERE gone_at IS NULL AND id = args->>'asked') END`,
			s.Member.Incarnation())
		if err != nil {
			return 0, err
		}
		for _, j := range jobs {
			s.mu.Lock()
			active := s.active[j.ID]
			s.mu.Unlock()
			if _, unknown := s.kind(j.Kind); active || unknown != nil {
				continue
			}
			reason := "its member is gone"
			if j.Ours {
				// River may only be slow to start or to finish it.
				if idleSince[j] = time.Now(); !before[j].IsZero() {
					idleSince[j] = before[j]
				}
				if time.Since(idleSince[j]) < sweepInterval {
					continue
				}
				reason = "its member lost track of it while the database was away"
			}
			err := pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
				return s.redo(ctx, tx, j.ID, args{j.Kind, j.Scope, j.Asked}, reason)
			})
			if err != nil {
				return 0, err
			}
		}
		return sweepInterval, nil
	}
}

// redo records a task as lost and requests another. Putting the same job back
// would let its old worker complete the new attempt.
func (s *Service) redo(ctx context.Context, tx pgx.Tx, id int64, a args, reason string) error {
	kind, err := s.kind(a.kind)
	if err == nil {
		err = a.takeTurn(ctx, tx) // before the row, in the order that awaitTurn takes them
	}
	if err != nil {
		return err
	}
	discarded, err := tx.Exec(ctx, `
		UPDATE soloist.river_job
		SET state = 'discarded', finalized_at = now(), metadata = metadata || jsonb_build_object('lost', $2::text)
		WHERE id = $1 AND state IN ('available', 'running')`, id, reason)
	if err != nil || discarded.RowsAffected() == 0 {
		return err
	}
	s.Log.Warn("a task is lost", "kind", a.kind, "task", id, "reason", reason)
	// A member's own task is made again only while that member is there.
	if a.Scope == "" {
		a.Asked = ""
	} else {
		var present bool
		err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM soloist.members WHERE gone_at IS NULL AND id = $1)", a.Scope).Scan(&present)
		if err != nil || !present {
			return err
		}
	}
	next, err := s.request(ctx, tx, kind, a)
	if err == nil {
		_, err = tx.Exec(ctx, "UPDATE soloist.river_job SET metadata = metadata || jsonb_build_object('redone_as', $2::bigint) WHERE id = $1", id, next)
	}
	return err
}
