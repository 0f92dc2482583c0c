package mail

import (
	"context"
	"time"

	"github.com/soloist/soloist/internal/postgres"
)

// Backlog is the mail of the whole cluster that has not gone out.
type Backlog struct {
	Events         int // not prefiltered yet
	Notifications  int // of one event to one user, not in a mail yet
	Unsent, Failed int // mails
	// Delay is how long ago the oldest of all these, less the failed, should have moved on.
	Delay time.Duration
}

// Backlog counts what is waiting.
func (s *Service) Backlog(ctx context.Context) (Backlog, error) {
	return postgres.One[Backlog](ctx, s.Pool, nil, `
		SELECT events.n AS events, pending.n AS notifications, unsent.n AS unsent,
		       (SELECT count(*) FROM soloist.mails WHERE state = 'failed') AS failed,
		       now() - least(events.due, pending.due, unsent.due, now()) AS delay
		FROM (SELECT count(*), min(received_at) FROM (SELECT received_at FROM soloist.events WHERE NOT prefiltered
		                                              UNION ALL SELECT received_at FROM soloist.published) waiting) events (n, due),
		     (SELECT count(*), min(coalesce(digest_at, date + $1::interval)) FROM soloist.pending) pending (n, due),
		     (SELECT count(*), min(created_at) FROM soloist.mails WHERE state IN ('pending', 'sending')) unsent (n, due)`, s.Grace)
}

// Warnings says why mail is not going out.
func (s *Service) Warnings(ctx context.Context) ([]string, error) {
	return postgres.Column[string](ctx, s.Pool, `
		WITH present AS (
		    SELECT id, has_relay, problem FROM soloist.members LEFT JOIN soloist.mailers USING (incarnation) WHERE gone_at IS NULL
		), unsent AS (
		    SELECT FROM soloist.mails WHERE state IN ('pending', 'sending') ORDER BY state LIMIT 1
		)
		SELECT 'mail is waiting, and no member has an SMTP relay; set --smtp-url and --mail-from'
		WHERE NOT EXISTS (SELECT FROM present WHERE has_relay IS NOT FALSE)
		  AND (EXISTS (TABLE unsent) OR (SELECT true FROM soloist.pending ORDER BY user_id LIMIT 1))
		UNION ALL
		SELECT DISTINCT format('mail is waiting, since %s cannot use its SMTP relay: %s', id, problem) FROM present, unsent WHERE problem <> ''
		UNION ALL
		SELECT format('mail of the absent member %s waits for it until %s', owner, date_trunc('second', given_up_at))
		FROM `+absentOwners+`
		UNION ALL
		SELECT 'mail has failed in the last day; see worker mails list --state failed'
		WHERE (SELECT max(finished_at) FROM (SELECT finished_at FROM soloist.mails WHERE state = 'failed' ORDER BY -id LIMIT 1000) latest)
		      > now() - interval '1 day'`, s.timing(nobody))
}
