package mail

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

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
	which := "id < @before ORDER BY id DESC"
	switch {
	case f.User != "":
		which = "user_id = @user AND @state IN ('', state) AND -id > -(@before::bigint) ORDER BY -id"
	case f.State != "":
		which = "state = @state AND -id > -(@before::bigint) ORDER BY -id"
	}
	return paging.Fetch(f.Request, position{ID: math.MaxInt64}, positionOf, func(after position, limit int) ([]Mail, error) {
		composed, err := postgres.AllUnder[Mail](ctx, s.Pool, postgres.OrderPlan, `
			SELECT id, kind, state, user_id AS "user", recipient, subject, cardinality(events) AS events, nullif(owner, '') AS owner,
			       member, message_id, attempts, uncertain, reason, created_at, finished_at,
			       CASE WHEN state = 'pending' THEN greatest(due_at, created_at) END AS due_at
			FROM soloist.mails WHERE `+which+` LIMIT @limit`,
			pgx.NamedArgs{"before": after.ID, "state": f.State, "user": f.User, "limit": limit})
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
