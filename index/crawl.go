package index

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/jobs/tasks"
)

// index crawls and judges. What a repository does wrong makes it partial; only
// the database can make it fail.
func (s *Service) index(ctx context.Context, task *tasks.Task) error {
	s.awaitFiles(ctx)
	err := s.exclusively(ctx, task.Tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE soloist.index_scopes SET index_started_at = clock_timestamp() WHERE scope = $1", s.Scope)
		return err
	})
	if err == nil {
		err = task.Tx(ctx, func(tx pgx.Tx) error { return s.enrolRepositories(ctx, tx) })
	}
	if err != nil {
		return err
	}
	crawl := &crawl{Service: s, task: task, progress: map[string]tasks.Progress{}, down: map[string]error{}}
	if err := crawl.listAll(ctx); err != nil {
		return err
	}
	judged, err := s.judge(ctx, task, crawl)
	if err != nil {
		return err
	}
	trouble := crawl.problems.list()
	return s.exclusively(ctx, task.Tx, func(tx pgx.Tx) error {
		if err := s.saveRulings(ctx, tx, judged); err != nil {
			return err
		}
		// A scan that went wrong is tried again after each index, and not only a day later.
		var scanWanted bool
		err := tx.QueryRow(ctx, `
			WITH expired AS (
			    DELETE FROM soloist.index_answers WHERE scope = $1 AND $3 AND fetched_at < now() - $4::interval
			)
			UPDATE soloist.index_scopes SET indexed_at = clock_timestamp(), crawl_problems = $2 WHERE scope = $1
			RETURNING scanned_at IS NULL OR scan_failure <> '' OR scan_problems <> '{}'`,
			s.Scope, trouble, len(trouble)+len(judged.problems) == 0, 2*describedFor).Scan(&scanWanted)
		if err != nil {
			return err
		}
		task.Report(judged.report(trouble))
		return s.followUp(ctx, tx, scanWanted)
	})
}

// enrolRepositories forgets a repository that we do not have only once the
// process that crawled it has gone, since flags differ during a rollout.
func (s *Service) enrolRepositories(ctx context.Context, tx pgx.Tx) error {
	for _, r := range s.config.Repositories {
		// What another address said under this id may not be true of this one.
		_, err := tx.Exec(ctx, `
			WITH moved AS (
			    UPDATE soloist.index_answers SET fetched_at = 'epoch'
			    WHERE scope = $1 AND repository = $2
			      AND (SELECT address <> $4 FROM soloist.index_repositories WHERE scope = $1 AND id = $2)
			)
			INSERT INTO soloist.index_repositories (scope, id, type, address, crawled_by) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (scope, id) DO UPDATE SET type = $3, address = $4, crawled_by = $5`,
			s.Scope, r.ID, r.Type, r.String(), s.config.Tasks.Member.Incarnation())
		if err != nil {
			return err
		}
	}
	_, err := tx.Exec(ctx, `
		WITH dropped AS (
		    DELETE FROM soloist.index_repositories
		    WHERE scope = $1 AND crawled_by <> $2
		      AND NOT EXISTS (SELECT FROM soloist.members WHERE incarnation = crawled_by AND gone_at IS NULL)
		    RETURNING id
		)
		DELETE FROM soloist.index_entries WHERE scope = $1 AND repository IN (TABLE dropped)`, s.Scope, s.config.Tasks.Member.Incarnation())
	return err
}

// A crawl is one reading of every listing.
type crawl struct {
	*Service
	task     *tasks.Task
	began    time.Time
	problems problems

	mu       sync.Mutex
	progress map[string]tasks.Progress
	down     map[string]error // repositories that listed nothing
}

func (c *crawl) listAll(ctx context.Context) error {
	c.began = time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for _, r := range c.config.Repositories {
		if r.Type == repository.XWiki {
			group.Go(func() error { return c.list(ctx, r) })
		}
	}
	return group.Wait()
}

func (c *crawl) list(ctx context.Context, r *repository.Repository) error {
	listing, err := r.List(ctx, func(seen, total int) { c.report(r.ID, seen, total) })
	if err != nil {
		c.problems.add(err)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.down[r.ID] = err
		return ctx.Err()
	}
	c.problems.add(listing.Problems...)
	// Entries whose ids differ only in white space would collide.
	slices.SortFunc(listing.Extensions, func(a, b extension.Extension) int { return a.Compare(b.Ref) })
	listed := slices.CompactFunc(listing.Extensions, func(a, b extension.Extension) bool { return a.ID == b.ID })
	ids := make([]string, 0, len(listed))
	for batch := range slices.Chunk(listed, batchRows) {
		for _, e := range batch {
			ids = append(ids, e.ID)
		}
		rows := searchables(batch)
		if err := c.task.Tx(ctx, func(tx pgx.Tx) error { return c.saveListed(ctx, tx, r.ID, rows) }); err != nil {
			return err
		}
	}
	if len(listing.Problems) > 0 {
		return nil // what it did not list may still be there
	}
	return c.task.Tx(ctx, func(tx pgx.Tx) error {
		// PostgreSQL 14 hashes = ANY, but not <> ALL.
		_, err := tx.Exec(ctx, `
			WITH unlisted AS (
			    DELETE FROM soloist.index_entries WHERE scope = $1 AND repository = $2 AND (id = ANY ($3::text[])) IS FALSE
			)
			UPDATE soloist.index_repositories SET listed_at = now(), extensions = cardinality($3) WHERE scope = $1 AND id = $2`,
			c.Scope, r.ID, ids)
		return err
	})
}

// saveListed writes only what changed.
func (c *crawl) saveListed(ctx context.Context, tx pgx.Tx, repository string, rows []searchable) error {
	return writeRows(ctx, tx, rows, `
		WITH listed AS (
		    SELECT data->>'id' AS id, data->>'version' AS version, words, data FROM jsonb_to_recordset($1) r (words text[], data jsonb)
		), superseded AS (
		    DELETE FROM soloist.index_entries
		    WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM soloist.index_entries e
		                                    WHERE (scope, e.id, repository) = ($2, listed.id, $3) AND e.version <> listed.version) FROM listed))
		)
		INSERT INTO soloist.index_entries AS e (scope, id, version, repository, words, data)
		SELECT $2, id, version, $3, array_to_tsvector(words), data FROM listed
		ON CONFLICT (scope, id, version, repository) DO UPDATE SET words = excluded.words, data = excluded.data WHERE e.data <> excluded.data`,
		c.Scope, repository)
}

func (c *crawl) report(repository string, seen, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress[repository] = tasks.Progress{Done: int64(seen), Total: int64(max(seen, total))}
	var sum tasks.Progress
	for _, p := range c.progress {
		sum.Done, sum.Total = sum.Done+p.Done, sum.Total+p.Total
	}
	sum.Note = fmt.Sprintf("listing: %d of %d", sum.Done, sum.Total)
	c.task.Report(sum)
}
