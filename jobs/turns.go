package jobs

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// turnsChannel says that a page has started failing, or has recovered.
const turnsChannel = "soloist_turns"

// A page that fails again before its recovery was told keeps told, so whoever
// heard that it fails hears no more.
const (
	markFailing = `
		INSERT INTO soloist.troubles AS t (page, failed_at, run, reason)
		SELECT p.id, last.finished_at, last.id, last.reason
		FROM (SELECT id FROM soloist.pages p
		      WHERE id = ANY ($1) AND (SELECT failed_at IS NOT NULL AND recovered_at IS NULL FROM soloist.troubles WHERE page = p.id) IS NOT TRUE
		      ORDER BY id) p,
		     soloist.last_run(p.id, 'succeeded', 'failed', 'lost') last
		WHERE last.state <> 'succeeded'
		ON CONFLICT (page) DO UPDATE SET failed_at = excluded.failed_at, run = excluded.run, reason = excluded.reason, recovered_at = NULL
		WHERE t.failed_at IS NULL OR t.recovered_at IS NOT NULL
		RETURNING pg_notify($2, '')`
	markRecovered = `
		UPDATE soloist.troubles t SET recovered_at = now()
		WHERE EXISTS (SELECT FROM soloist.troubles WHERE recovered_at IS NULL)
		  AND page = ANY ($1) AND (recovered_at IS NULL) IS TRUE
		  AND (SELECT state FROM soloist.last_run(t.page, 'succeeded', 'failed', 'lost')) = 'succeeded'
		RETURNING pg_notify($2, '')`
)

// queueTurns follows the saving of results, in the same transaction. It judges
// by the ledger, so a result that was refused or repeated turns nothing.
func queueTurns(batch *pgx.Batch, results []*result) {
	var succeeded, failed []string
	for _, r := range results {
		switch r.state {
		case Succeeded:
			succeeded = append(succeeded, r.page)
		case Failed, Lost:
			failed = append(failed, r.page)
		}
	}
	if failed != nil {
		batch.Queue(markFailing, failed, turnsChannel)
	}
	if succeeded != nil {
		batch.Queue(markRecovered, succeeded, turnsChannel)
	}
}

// turn is a page that has started failing, has recovered, or both.
type turn struct {
	Page        string
	FailedAt    time.Time
	Run         int64
	Reason      string
	RecoveredAt *time.Time
	Told        bool // of the failure, earlier
}

// takeTurns returns what is yet to be told. It counts as told if tx commits.
func takeTurns(ctx context.Context, tx pgx.Tx) ([]turn, error) {
	return postgres.All[turn](ctx, tx, `
		WITH recovered AS (
		    DELETE FROM soloist.troubles WHERE recovered_at IS NOT NULL
		    RETURNING page, failed_at, run, reason, recovered_at, told
		), failing AS (
		    UPDATE soloist.troubles SET told = true WHERE recovered_at IS NULL AND failed_at IS NOT NULL AND NOT told
		    RETURNING page, failed_at, run, reason, recovered_at, false
		)
		SELECT page, failed_at, run, soloist.clip(reason, 300) AS reason, recovered_at, told
		FROM (TABLE recovered UNION ALL TABLE failing) turns WHERE failed_at IS NOT NULL ORDER BY failed_at, page`)
}

// review marks the pages with a tick that was missed or canceled since the
// given time and not made good, so that Troubled finds them. It is apart from
// the statement that records those ticks, which also starts runs. It returns
// the time for the next call, early enough for commits that were under way.
func review(ctx context.Context, db postgres.DB, since time.Time) (next time.Time, err error) {
	err = db.QueryRow(ctx, `
		WITH marked AS (
		    INSERT INTO soloist.troubles (page)
		    SELECT page FROM (SELECT page, max(coalesce(missed_until, scheduled_at)) AS tick FROM soloist.runs
		                      WHERE state IN ('missed', 'canceled') AND cause <> 'trigger' AND finished_at > $1 GROUP BY page) gap
		    WHERE tick > (SELECT updated_at FROM soloist.pages WHERE id = gap.page)
		      AND NOT EXISTS (SELECT FROM soloist.last_run(gap.page, 'succeeded') WHERE finished_at > tick)
		    ORDER BY page
		    ON CONFLICT DO NOTHING
		), deleted AS (
		    DELETE FROM soloist.troubles t WHERE NOT EXISTS (SELECT FROM soloist.pages WHERE id = t.page)
		)
		SELECT now() - $2::interval`, since, postgres.Timeout).Scan(&next)
	return next, err
}
