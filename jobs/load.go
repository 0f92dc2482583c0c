package jobs

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages"
	"github.com/soloist/soloist/pages/cron"
)

const (
	// horizon is how far ahead pages are held in memory. Those that run every
	// minute stay there.
	horizon = 90 * time.Second
	// loadBatch is small, so that loading many pages delays no tick by much.
	loadBatch  = 500
	lapseBatch = 5000
)

// nullable scans NULL as the zero time.
func nullable(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

// survey finds the pages that are due within the horizon, and forgets the
// others. On a term's first call it returns the oldest tick that is to be
// judged against runs that have ended.
func (s *scheduler) survey(ctx context.Context) (oldest time.Time, err error) {
	var (
		id       string
		revision int64
		nextAt   time.Time
		lapses   bool
	)
	first := s.surveyAt.IsZero()
	queued := make(map[string]bool, len(s.wanted))
	for _, id := range s.wanted {
		queued[id] = true
	}
	batch, sent := &pgx.Batch{}, time.Now()
	batch.Queue("SELECT clock_timestamp(), EXISTS (SELECT FROM soloist.lapses)").QueryRow(func(row pgx.Row) error {
		var stamp time.Time
		err := row.Scan(&stamp, &lapses)
		if err == nil {
			s.clock.observe(sent, stamp)
		}
		return err
	})
	batch.Queue(`
		SELECT page, revision, next_at FROM soloist.schedules
		WHERE not_before < now() + $1::interval AND next_at < now() + $1::interval AND NOT invalid ORDER BY next_at`, horizon,
	).Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, []any{&id, &revision, &nextAt}, func() error {
			l := s.lines[id]
			if !queued[id] && (l == nil || l.page == nil || l.page.Revision != revision || !l.watermark.Equal(nextAt)) {
				s.wanted = append(s.wanted, id)
			}
			oldest = earliest(oldest, nextAt)
			return nil
		})
		return err
	})
	if err := s.Pool.SendBatch(ctx, batch).Close(); err != nil {
		return oldest, err
	}
	s.surveyAt = time.Now().Add(poll)

	now := s.clock.now()
	for id, l := range s.lines {
		if len(l.runs) == 0 && (l.watermark.IsZero() || l.watermark.After(now.Add(horizon))) && !queued[id] {
			l.page = nil // in case it is still in line for a slot
			s.agenda.set(l, time.Time{})
			delete(s.lines, id)
		}
	}
	if lapses {
		err = s.recordLapses(ctx)
	}
	if limit := now.Add(-lateLimit); !first {
		oldest = time.Time{}
	} else if !oldest.IsZero() && oldest.Before(limit) {
		oldest = limit
	}
	return oldest, err
}

const selectOpenRuns = `
	SELECT id, page, finished_at, state = 'running', cause::text, scheduled_at, retry_at, started_at, attempt, claim,
	       (SELECT seen_at FROM soloist.members m WHERE m.incarnation = r.incarnation AND m.incarnation <> $3)
	FROM (SELECT * FROM soloist.runs WHERE state IN ('queued', 'running')
	      UNION ALL SELECT * FROM soloist.runs WHERE id = ANY ($1) AND (finished_at IS NULL) IS FALSE
	      UNION ALL SELECT * FROM soloist.runs WHERE finished_at > $2 AND attempt > 0) r
	ORDER BY id`

// loadRuns reads maintenance and every open run afresh, with the spans of those
// that we knew as under way, or that ended after endedAfter, if it is set.
func (s *scheduler) loadRuns(ctx context.Context, endedAfter time.Time) error {
	var underWay []int64
	for _, l := range s.lines {
		for _, run := range l.runs {
			if run.attempt > 0 {
				underWay = append(underWay, run.id)
			}
		}
		if len(l.runs) > 0 {
			l.runs = nil
			s.touch(l)
		}
	}
	batch := postgres.IndexPlan.Batch()
	batch.Queue(maintenanceQuery).QueryRow(func(row pgx.Row) error { return s.maintenance.scan(row) })
	batch.Queue(selectOpenRuns, underWay, zeronull.Timestamptz(endedAfter), s.Member.Incarnation()).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var (
				run        openRun
				page       string
				finishedAt time.Time
			)
			err := rows.Scan(&run.id, &page, nullable(&finishedAt), &run.running, &run.cause, &run.scheduledAt,
				nullable(&run.retryAt), nullable(&run.startedAt), &run.attempt, &run.claim, nullable(&run.seenAt))
			if err != nil {
				return err
			}
			l := s.line(page)
			if !finishedAt.IsZero() {
				l.ended(span{run.id, run.startedAt, finishedAt})
				continue
			}
			run.execution = s.runner.find(claimKey{run.id, run.claim})
			if l.runs = append(l.runs, &run); len(l.runs) == 1 && l.page == nil {
				s.wanted = append(s.wanted, page)
			}
			s.touch(l)
		}
		return rows.Err()
	})
	s.runsStale = false
	return s.Pool.SendBatch(ctx, batch).Close()
}

const selectPages = `
	SELECT s.next_at, s.invalid, ` + pages.Columns + `
	FROM soloist.pages p JOIN soloist.schedules s ON s.page = ANY (ARRAY[p.id]) WHERE p.id = ANY ($1)`

// loadPages reads the first of the wanted pages, each with its watermark.
func (s *scheduler) loadPages(ctx context.Context) error {
	ids := s.wanted[:min(len(s.wanted), loadBatch)]
	if s.wanted = s.wanted[len(ids):]; len(ids) == 0 {
		return nil
	}
	for _, id := range ids {
		if l := s.lines[id]; l != nil {
			l.page, l.watermark = nil, time.Time{} // and so it stays, if it was deleted
		}
	}
	var invalid []*pages.Page
	batch := postgres.IndexPlan.Batch()
	batch.Queue(selectPages, ids).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var (
				row       pages.Row
				watermark time.Time
				marked    bool
			)
			if err := rows.Scan(append([]any{nullable(&watermark), &marked}, row.Fields()...)...); err != nil {
				return err
			}
			page := row.Page()
			l := s.line(page.ID)
			l.page, l.watermark, l.next = &page, watermark, time.Time{}
			if page.Schedule != nil && !watermark.IsZero() {
				l.advance(watermark.Add(-1))
			}
			if marked != (page.Error != "") {
				invalid = append(invalid, &page)
			}
			s.touch(l)
		}
		return rows.Err()
	})
	if err := s.Pool.SendBatch(ctx, batch).Close(); err != nil {
		return err
	}
	return s.markInvalid(ctx, invalid)
}

// markInvalid records which pages cannot run, so that the status can say so
// without reading every page.
func (s *scheduler) markInvalid(ctx context.Context, changed []*pages.Page) error {
	batch := &pgx.Batch{}
	for _, page := range changed {
		if page.Error != "" {
			s.Log.Warn("a page is invalid and will not run", "page", page.ID, "error", page.Error)
		}
		batch.Queue(`
			UPDATE soloist.schedules SET invalid = $3
			WHERE page = (SELECT page FROM soloist.schedules WHERE page = $1 AND revision = $2 FOR UPDATE SKIP LOCKED)`,
			page.ID, page.Revision, page.Error != "")
	}
	if batch.Len() == 0 {
		return nil
	}
	return s.Pool.SendBatch(ctx, batch).Close()
}

// recordLapses accounts for ticks that were still due when their page changed.
func (s *scheduler) recordLapses(ctx context.Context) error {
	type lapse struct {
		Page, Cron, TimeZone string
		Since, Until         time.Time
	}
	return s.term.Tx(ctx, func(tx pgx.Tx) error {
		lapses, err := postgres.All[lapse](ctx, tx, `
			DELETE FROM soloist.lapses WHERE id IN (SELECT id FROM soloist.lapses LIMIT $1)
			RETURNING page, cron, time_zone, since, until`, lapseBatch)
		if err != nil {
			return err
		}
		batch := &pgx.Batch{}
		for _, l := range lapses {
			schedule, err := cron.Parse(l.Cron, l.TimeZone)
			if err != nil {
				continue // an invalid page has no ticks
			}
			if first, ok := schedule.Next(l.Since.Add(-1)); ok && first.Before(l.Until) {
				last, _ := schedule.Prev(l.Until)
				batch.Queue(`
					INSERT INTO soloist.runs (page, scheduled_at, missed_until, finished_at, state, cause, reason)
					VALUES ($1, $2, $3, now(), 'missed', 'tick', $4) ON CONFLICT DO NOTHING`,
					l.Page, first, last, missedReason(first, last, "the page was changed before a scheduler got to them"))
			}
		}
		return tx.SendBatch(ctx, batch).Close()
	})
}
