package mail

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Addressed is an event whose app has itself decided who gets it. Watches and
// types play no part, so it reaches nobody else.
type Addressed struct {
	ID     string    `json:"id"`
	Type   string    `json:"type"`
	Wiki   string    `json:"wiki"`
	Page   string    `json:"page"`
	Title  string    `json:"title"`
	URL    string    `json:"url"`
	Author string    `json:"author"`
	Date   time.Time `json:"date"`
	// Owner is the member that should send it, or empty for the singleton.
	Owner string `json:"owner"`
	// To has user ids.
	To []string `json:"to"`
}

// AddAddressed makes the events pending for their users, if tx commits. It sets
// the users' addresses, by id, and makes the missing ones live users with no
// watches. An event may come again for more users; the caller sees to it that no
// user is named twice for one.
func AddAddressed(ctx context.Context, tx pgx.Tx, addresses map[string]string, events []Addressed) error {
	batch := &pgx.Batch{}
	batch.Queue(`
		INSERT INTO soloist.users (id, email, "interval", time_zone)
		SELECT key, value, 'live', 'UTC' FROM jsonb_each_text($1)
		WHERE value IS DISTINCT FROM (SELECT email FROM soloist.users WHERE id = key) ORDER BY key
		ON CONFLICT (id) DO UPDATE SET email = excluded.email`, addresses)
	if len(events) > 0 {
		// Touching a known event keeps it from being pruned under its new users.
		batch.Queue(`
			WITH given AS (
			    SELECT * FROM jsonb_to_recordset($1) AS e(id text, type text, wiki text, page text, title text, url text, author text,
			                                              date timestamptz, owner text, "to" text[])
			), stored AS (
			    INSERT INTO soloist.events (id, type, wiki, page, title, summary, url, author, date, everyone, audience, targets,
			                                owner, received_at, prefiltered)
			    SELECT id, type, wiki, page, title, '', url, author, date, false, '{}', '{}', owner, now(), true FROM given ORDER BY id
			    ON CONFLICT (id) DO UPDATE SET received_at = now()
			    RETURNING id, number
			)
			INSERT INTO soloist.pending (user_id, event, owner, date, digest_at)
			SELECT u.id, number, owner, date, soloist.next_digest(u."interval", u.time_zone, now())
			FROM given JOIN stored USING (id), LATERAL (SELECT * FROM soloist.users WHERE id = ANY ("to") OFFSET 0) u
			WHERE u."interval" <> 'never'`, events)
		batch.Queue(wakeAll)
	}
	return tx.SendBatch(ctx, batch).Close()
}

// Unsent is a subquery of the (event_id, user_id) that are pending, or in a mail
// that the relay has not accepted. One statement sees each on one side or the other.
const Unsent = `(
	SELECT e.id AS event_id, user_id
	FROM (SELECT user_id, event FROM soloist.pending
	      UNION ALL SELECT user_id, unnest(events) FROM soloist.mails WHERE state IN ('pending', 'sending', 'failed')) waiting,
	     LATERAL (SELECT id FROM soloist.events WHERE number = event OFFSET 0) e)`
