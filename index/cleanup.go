package index

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
)

const (
	// absencePoll is the longest wait while a member is absent. Otherwise only
	// the news that one is gone wakes the watcher, and a reconnect counts as such.
	absencePoll = 10 * time.Second
	untilWoken  = time.Hour
)

// absences says since when each inventory has had no member: 'infinity' while it
// has one, and '-infinity' once a successor has replaced it. A successor has the
// same member id, and started after the owner was last seen. An app does not
// report again just because its worker restarted, so successors keep its report.
const absences = `(
	SELECT i.id, CASE
	    WHEN owner.incarnation IS NOT NULL AND owner.gone_at IS NULL THEN 'infinity'
	    WHEN EXISTS (SELECT FROM soloist.inventories later JOIN soloist.members m USING (incarnation)
	                 WHERE (later.member, later.source) = (i.member, i.source) AND later.id <> i.id AND m.started_at >= seen.at) THEN '-infinity'
	    ELSE greatest(coalesce(owner.gone_at, i.published_at),
	                  (SELECT max(coalesce(m.gone_at, 'infinity')) FROM soloist.members m
	                   WHERE i.source = 'api' AND m.id = i.member AND m.started_at >= seen.at))
	    END AS since
	FROM soloist.inventories i LEFT JOIN soloist.members owner USING (incarnation),
	     coalesce(owner.seen_at, i.published_at) seen (at))`

// Lead requests a cleanup whenever an inventory is due to be given up. It is a lock.Duty.
func (s *Service) Lead(ctx context.Context, term *lock.Term) {
	if !s.config.PerMember {
		s.watchAbsences(ctx, term.Tx)
	}
}

func (s *Service) watchAbsences(ctx context.Context, transact transactor) {
	loop.Run(ctx, s.config.Log, "look for inventories of absent members", s.memberGone, func(ctx context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
		defer cancel()
		var left *time.Duration
		err := s.Pool.QueryRow(ctx, `
			SELECT min(greatest(since + $1::interval, now()) - now()) FROM `+absences+` a WHERE since < 'infinity'`,
			s.config.ReclaimAfter).Scan(&left)
		switch {
		case err != nil || left == nil:
			return untilWoken, err
		case *left > 0:
			return min(*left, absencePoll), nil
		}
		return absencePoll, transact(ctx, func(tx pgx.Tx) error { return s.config.Tasks.Request(ctx, tx, CleanupTask) })
	})
}

// cleanup goes by the published inventories, never by this member's own files:
// the singleton may be the one that lags.
func (s *Service) cleanup(ctx context.Context, task *tasks.Task) error {
	s.awaitFiles(ctx)
	return s.exclusively(ctx, task.Tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			DELETE FROM soloist.inventories WHERE id IN (SELECT id FROM `+absences+` a WHERE since <= now() - $1::interval)`, s.config.ReclaimAfter)
		if err == nil {
			err = s.addLocalEntries(ctx, tx) // of inventories that were published under another scope
		}
		if err != nil {
			return err
		}
		unheld := func(id string) string {
			return "(SELECT true FROM " + held + " held WHERE (held.id, held.version) = (e." + id + ", e.version) LIMIT 1) IS NULL"
		}
		deleted, err := tx.Exec(ctx, `
			WITH findings AS (
			    DELETE FROM soloist.findings e WHERE scope = $1 AND `+unheld("extension")+`
			)
			DELETE FROM soloist.index_entries e WHERE scope = $1 AND repository = '' AND `+unheld("id"), s.Scope)
		if err != nil {
			return err
		}
		removed := deleted.RowsAffected()
		task.Report(tasks.Progress{Done: removed, Total: removed, Note: "removed " + plural.Count(removed, "entry", "entries") + " that no member has"})
		return s.followUp(ctx, tx, removed > 0)
	})
}

// followUp requests the tasks that the inventories and our repositories now call
// for. Call it exclusively. All wait for the first index, which calls it as it ends.
func (s *Service) followUp(ctx context.Context, tx pgx.Tx, scanAnyway bool) error {
	var (
		indexed, indexing bool
		judged            string
		crawled           []string
	)
	err := tx.QueryRow(ctx, `
		SELECT indexed_at IS NOT NULL, coalesce(index_started_at > indexed_at, false), basis,
		       ARRAY(SELECT address FROM soloist.index_repositories WHERE scope = $1)
		FROM soloist.index_scopes WHERE scope = $1`, s.Scope).Scan(&indexed, &indexing, &judged, &crawled)
	if err != nil || !indexed {
		return err
	}
	now, err := s.basis(ctx, tx)
	switch {
	case err != nil || indexing:
	case slices.ContainsFunc(s.config.Repositories, func(r *repository.Repository) bool { return !slices.Contains(crawled, r.String()) }):
		err = s.config.Tasks.Request(ctx, tx, IndexTask)
	case now.digest() != judged:
		err = s.config.Tasks.Request(ctx, tx, JudgeTask)
	}
	if err != nil || s.config.OSV == nil {
		return err
	}
	fresh, err := tx.Exec(ctx, "UPDATE soloist.index_entries SET scan = 'requested' WHERE scope = $1 AND repository = '' AND scan = 'new'", s.Scope)
	if err != nil || fresh.RowsAffected() == 0 && !scanAnyway {
		return err
	}
	return s.config.Tasks.Request(ctx, tx, ScanTask)
}

// Prune drops the index of each member that has been away for longer than keep.
// It is a jobs.Pruner. It waits out the timers too, so that a member that comes
// back indexes and scans at once.
func (s *Service) Prune(ctx context.Context, keep time.Duration, _ int) (int64, error) {
	pruned, err := s.Pool.Exec(ctx, `
		DELETE FROM soloist.index_scopes
		WHERE scope <> '' AND coalesce(greatest(index_started_at, indexed_at, scanned_at), '-infinity') < now() - $1::interval
		  AND NOT EXISTS (SELECT FROM soloist.members WHERE id = scope AND coalesce(gone_at, now()) > now() - $1::interval)`,
		max(keep, s.config.IndexEvery, s.config.ScanEvery))
	return pruned.RowsAffected(), err
}
