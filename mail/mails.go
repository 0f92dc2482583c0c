package mail

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
)

// Kind is what a mail is made of.
type Kind string

// The kinds.
const (
	LiveMail Kind = "live"
	Digest   Kind = "digest"
	Notice   Kind = "notice"
)

// State is where a mail stands.
type State string

// The states.
const (
	Pending State = "pending"
	Sending State = "sending"
	Sent    State = "sent"
	Failed  State = "failed"
)

// Mail is a mail as operators see it.
type Mail struct {
	ID         int64      `json:"id" doc:"0 while it gathers events: in its grace time, or until its digest is due."`
	Kind       Kind       `json:"kind" enum:"live,digest,notice"`
	State      State      `json:"state" enum:"pending,sending,sent,failed"`
	User       *string    `json:"user" doc:"Null for a notice."`
	Recipient  string     `json:"recipient"`
	Subject    string     `json:"subject,omitempty" doc:"Of a notice."`
	Events     int        `json:"events" doc:"How many it tells of."`
	Owner      *string    `json:"owner" doc:"The member that is to send it. Null: the singleton."`
	Member     *string    `json:"member" doc:"The member that claimed it last."`
	MessageID  *string    `json:"message_id"`
	Attempts   int        `json:"attempts"`
	Uncertain  bool       `json:"uncertain" doc:"The relay once gave no reply to the final dot, and so may have delivered it."`
	Reason     string     `json:"reason" doc:"Why the last attempt did not succeed."`
	CreatedAt  time.Time  `json:"created_at"`
	DueAt      *time.Time `json:"due_at" doc:"Of a pending mail's next attempt."`
	FinishedAt *time.Time `json:"finished_at"`
}

// Filter narrows a list of mails.
type Filter struct {
	State State  `query:"state" enum:"pending,sending,sent,failed"`
	User  string `query:"user"`
	paging.Request
}

// List reads the composed mails, newest first, and then by user the mails that
// are still gathering events.
func (s *Service) List(ctx context.Context, f Filter) (paging.List[Mail], error) {
	type position struct {
		ID   int64
		User string
	}
	positionOf := func(m Mail) position {
		if m.ID == 0 {
			return position{User: *m.User}
		}
		return position{ID: m.ID}
	}
	return paging.Fetch(f.Request, position{ID: math.MaxInt64}, positionOf, func(after position, limit int) ([]Mail, error) {
		composed, err := postgres.All[Mail](ctx, s.Pool, `
			SELECT id, kind, state, user_id AS "user", recipient, subject, cardinality(events) AS events, nullif(owner, '') AS owner,
			       member, message_id, attempts, uncertain, reason, created_at, finished_at,
			       CASE WHEN state = 'pending' THEN greatest(due_at, created_at) END AS due_at
			FROM soloist.mails
			WHERE id < $1 AND ($2 = '' OR state = $2) AND ($3 = '' OR user_id = $3)
			ORDER BY id DESC LIMIT $4`, after.ID, f.State, f.User, limit)
		if err != nil || len(composed) == limit || f.State != "" && f.State != Pending {
			return composed, err
		}
		gathering, err := postgres.All[Mail](ctx, s.Pool, `
			SELECT CASE WHEN digest_at IS NULL THEN 'live' ELSE 'digest' END AS kind, 'pending' AS state, user_id AS "user",
			       (SELECT email FROM soloist.users WHERE id = user_id) AS recipient, events,
			       CASE WHEN digest_at IS NULL THEN nullif(owner, '') END AS owner, date AS created_at, coalesce(digest_at, date + $4::interval) AS due_at
			FROM (SELECT user_id, count(*) AS events, min(date) AS date, min(digest_at) AS digest_at, (array_agg(owner ORDER BY date))[1] AS owner
			      FROM soloist.pending WHERE user_id > $1 AND ($2 = '' OR user_id = $2)
			      GROUP BY user_id ORDER BY user_id LIMIT $3) waiting`, after.User, f.User, limit-len(composed), s.Grace)
		return append(composed, gathering...), err
	})
}

// Retry hands failed mails to the singleton, with new attempts and their old
// Message-IDs. nil means all of them. It says how many there were.
func (s *Service) Retry(ctx context.Context, ids []int64) (retried int64, err error) {
	err = s.Pool.QueryRow(ctx, `
		WITH retried AS (
		    UPDATE soloist.mails SET (state, owner, due_at, attempts, uncertain, finished_at) = ('pending', $2, now(), 0, false, NULL)
		    WHERE state = 'failed' AND ($1::bigint[] IS NULL OR id = ANY ($1))
		    RETURNING 1
		)
		SELECT count(*), pg_notify($3, '') FROM retried`, ids, nobody, outboxChannel).Scan(&retried, nil)
	return retried, err
}

// Warnings says why mail is not going out.
func (s *Service) Warnings(ctx context.Context) ([]string, error) {
	return postgres.Column[string](ctx, s.Pool, `
		WITH present AS (
		    SELECT id, has_relay, problem FROM soloist.members LEFT JOIN soloist.mailers USING (incarnation) WHERE gone_at IS NULL
		), unsent AS (
		    SELECT FROM soloist.mails WHERE state IN ('pending', 'sending') ORDER BY state, id LIMIT 1
		)
		SELECT 'mail is waiting, and no member has an SMTP relay; set --smtp-url and --mail-from'
		WHERE NOT EXISTS (SELECT FROM present WHERE has_relay IS NOT FALSE) AND (EXISTS (TABLE unsent) OR EXISTS (TABLE soloist.pending))
		UNION ALL
		SELECT DISTINCT format('mail is waiting, since %s cannot use its SMTP relay: %s', id, problem) FROM present, unsent WHERE problem <> ''
		UNION ALL
		SELECT format('mail of the absent member %s waits for it until %s', owner, date_trunc('second', given_up_at))
		FROM `+absentOwners+`
		UNION ALL
		SELECT 'mail has failed in the last day; see worker mails list --state failed'
		WHERE (SELECT max(finished_at) FROM (SELECT finished_at FROM soloist.mails WHERE state = 'failed' ORDER BY id DESC LIMIT 1000) latest)
		      > now() - interval '1 day'`, s.timing(nobody))
}

// PruneMails is a jobs.Pruner for mail that was sent or has failed.
func (s *Service) PruneMails(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	return s.prune(ctx, "mails", "finished_at < now() - $1::interval", keep, limit)
}

// PruneEvents is a jobs.Pruner for the events that no unsent mail needs. An
// event stays for a day at least, so that a repeated request is known as one.
func (s *Service) PruneEvents(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	return s.prune(ctx, "events", `prefiltered AND received_at < now() - $1::interval AND NOT EXISTS (
		SELECT FROM (SELECT event FROM soloist.pending
		             UNION SELECT unnest(events) FROM soloist.mails WHERE state IN ('pending', 'sending', 'failed')) needed
		WHERE event = number)`, max(keep, 24*time.Hour), limit)
}

func (s *Service) prune(ctx context.Context, table, old string, keep time.Duration, limit int) (int64, error) {
	deleted, err := s.Pool.Exec(ctx, fmt.Sprintf(`
		DELETE FROM soloist.%[1]s
		WHERE ctid = ANY (ARRAY(SELECT ctid FROM soloist.%[1]s t WHERE %s LIMIT $2 FOR UPDATE OF t SKIP LOCKED))`, table, old), keep, limit)
	return deleted.RowsAffected(), err
}
