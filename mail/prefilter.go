package mail

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

const (
	// A batch of events is sized to make about matchesPerBatch pending rows.
	firstBatch      = 16
	largestBatch    = 1024
	matchesPerBatch = 20_000
)

// prefilterEvents turns up to $2 events of owner $1 into pending rows of owner $3.
//
// It starts from the event and looks up the watches that can match, so users
// with no match cost nothing. Each match is a vote, odd for an exclusion, and a
// user's highest vote decides: author, then depth of place, then naming the
// wiki, with a target last.
const prefilterEvents = `
	WITH batch AS (
	    UPDATE soloist.events SET prefiltered = true
	    WHERE number = ANY (ARRAY(SELECT number FROM soloist.events WHERE NOT prefiltered AND owner BETWEEN $1 AND $1
	                              ORDER BY owner, number LIMIT $2 FOR UPDATE SKIP LOCKED))
	    RETURNING *, string_to_array(page, '.') AS parts
	), matches AS (
	    SELECT e.number, e.type, e.date, e.received_at, kept.user_id
	    FROM batch e, LATERAL (
	        SELECT user_id FROM (
	            SELECT w.user_id,
	                   w.exclude::integer + 2 * CASE WHEN w.author <> '' THEN 1000000
	                                                 ELSE 1 + 2 * length(w.space || w.page) + (w.wiki <> '')::integer END AS vote
	            FROM (SELECT array_to_string(e.parts[:n], '.'), '' FROM generate_series(1, cardinality(e.parts) - 1) n
	                  UNION ALL VALUES ('', ''), ('', nullif(e.page, ''))) place (space, page),
	                 (VALUES (e.wiki, ''), ('', ''), (e.wiki, nullif(e.author, '')), ('', nullif(e.author, ''))) origin (wiki, author),
	                 LATERAL (SELECT * FROM soloist.watches
	                          WHERE (author, wiki, space, page) = (origin.author, origin.wiki, place.space, place.page) OFFSET 0) w
	            UNION ALL SELECT unnest(e.targets), 0
	            UNION ALL SELECT unnest(e.audience), NULL
	        ) votes
	        WHERE user_id <> e.author
	        GROUP BY user_id
	        HAVING max(vote) % 2 = 0 AND (e.everyone OR bool_or(vote IS NULL))
	    ) kept
	    ORDER BY kept.user_id -- the order in which PutUsers locks them too
	), added AS (
	    INSERT INTO soloist.pending (user_id, event, owner, date, digest_at)
	    SELECT u.id, m.number, $3, m.date, soloist.next_digest(u."interval", u.time_zone, m.received_at)
	    FROM matches m, LATERAL (SELECT * FROM soloist.users WHERE id = m.user_id FOR KEY SHARE) u
	    WHERE u."interval" <> 'never' AND (u.types IS NULL OR m.type = ANY (u.types)) AND (u.since IS NULL OR u.since <= m.date)
	    RETURNING 1
	)
	SELECT (SELECT count(*) FROM batch), (SELECT count(*) FROM added)`

// batchStep does one batch of some work, and says how much that was. It is
// repeated until it says 0.
type batchStep func(context.Context, postgres.DB) (int64, error)

// take does one batch.
func (step batchStep) take(ctx context.Context, tx pgx.Tx) (int64, error) {
	if _, err := tx.Exec(ctx, string(postgres.OrderPlan)); err != nil {
		return 0, err
	}
	return step(ctx, tx)
}

// prefilter returns the step for the events of one owner, whose pending mail
// goes to heir.
func prefilter(owner, heir string) batchStep {
	size := int64(firstBatch)
	return func(ctx context.Context, db postgres.DB) (events int64, err error) {
		var matches int64
		err = db.QueryRow(ctx, prefilterEvents, owner, size, heir).Scan(&events, &matches)
		size = max(1, min(4*size, largestBatch, events*matchesPerBatch/max(matches, 1)))
		return events, err
	}
}

// admitPublished moves what the app published into events, with no owner.
func admitPublished(ctx context.Context, db postgres.DB) (moved int64, err error) {
	err = db.QueryRow(ctx, `
		WITH given AS (
		    DELETE FROM soloist.published
		    WHERE number = ANY (ARRAY(SELECT number FROM soloist.published ORDER BY number LIMIT $2 FOR UPDATE SKIP LOCKED))
		    RETURNING *
		), added AS (`+insertEvents+`)
		SELECT count(*) FROM given`, nobody, largestBatch).Scan(&moved)
	return moved, err
}
