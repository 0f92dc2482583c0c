package mail

import (
	"context"
	"fmt"

	"github.com/soloist/soloist/internal/postgres"
)

const (
	// maxEvents is the most in one mail. The rest make another.
	maxEvents     = 500
	usersPerBatch = 500
)

// composeMails moves pending rows into one mail of kind $1 and owner $2 for
// each user with a row that is due. Its blanks are which rows are due, and
// which go along. Whoever holds the user's lock takes the rows of every owner.
var composeMails = fmt.Sprintf(`
	WITH due AS (
	    SELECT id FROM soloist.users
	    WHERE id = ANY (ARRAY(SELECT user_id FROM soloist.pending WHERE %%s LIMIT %d))
	    FOR NO KEY UPDATE SKIP LOCKED
	), taken AS (
	    DELETE FROM soloist.pending
	    WHERE ctid = ANY (ARRAY(SELECT chosen.ctid FROM due, LATERAL (
	        SELECT ctid FROM soloist.pending WHERE user_id = due.id AND %%s ORDER BY event LIMIT %d) chosen))
	    RETURNING user_id, event
	)
	INSERT INTO soloist.mails (kind, owner, user_id, recipient, events)
	SELECT $1, $2, user_id, (SELECT email FROM soloist.users WHERE id = user_id), array_agg(event)
	FROM taken GROUP BY user_id`, usersPerBatch, maxEvents)

// IS NULL would tempt the planner to search all the live rows for each user.
var (
	composeLiveMails   = fmt.Sprintf(composeMails, "digest_at IS NULL AND owner = $2 AND date <= now() - $3::interval ORDER BY date", "num_nulls(digest_at) = 1")
	composeDigestMails = fmt.Sprintf(composeMails, "digest_at <= now() ORDER BY digest_at", "num_nulls(digest_at) = 0")
)

// composeLive returns the step for the live mail of one owner.
func (s *Service) composeLive(owner string) batchStep {
	return func(ctx context.Context, db postgres.DB) (int64, error) {
		made, err := db.Exec(ctx, composeLiveMails, LiveMail, owner, s.Grace)
		return made.RowsAffected(), err
	}
}

func composeDigests(ctx context.Context, db postgres.DB) (int64, error) {
	made, err := db.Exec(ctx, composeDigestMails, Digest, nobody)
	return made.RowsAffected(), err
}

// Two expressions for the moment at which @owner has work, or NULL.
const (
	eventsDue = `(SELECT now() FROM soloist.events WHERE NOT prefiltered AND owner BETWEEN @owner AND @owner ORDER BY owner, number LIMIT 1)`
	liveDue   = `(SELECT date + @grace::interval FROM soloist.pending WHERE digest_at IS NULL AND owner = @owner ORDER BY date LIMIT 1)`
)

// until turns an expression for a moment into one for the time left: 0 when it
// has passed, and at most a poll.
func until(moment string) string {
	return fmt.Sprintf("greatest(now(), least(%s, now() + interval '%d seconds')) - now()", moment, int(poll.Seconds()))
}
