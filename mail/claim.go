package mail

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// hold is how long a claim is safe even if its process is declared gone. It is
// trusted for half of that, and then renewed before the final dot.
const hold = time.Second

// claimed is a mail that this process may send.
type claimed struct {
	ID        int64
	Kind      Kind
	User      string
	Recipient string
	TimeZone  string
	MessageID string
	Subject   string
	Body      string
	Events    []int64
	Attempts  int
	Uncertain bool
	CreatedAt time.Time
	// Reached is how far along the queue its claim came.
	Reached time.Time

	claim   int64
	heldAt  time.Time
	stories []Story
}

// sendableOwners is whose mail the process with id $1 and incarnation $2 sends:
// its own and, unless another singleton can send it, the ownerless.
const sendableOwners = `(
	SELECT $1::text AS owner
	UNION ALL
	SELECT '' WHERE NOT EXISTS (
	    SELECT FROM soloist.terms JOIN soloist.members USING (incarnation) LEFT JOIN soloist.mailers USING (incarnation)
	    WHERE ended_at IS NULL AND incarnation <> $2 AND gone_at IS NULL AND has_relay IS NOT FALSE)
) owners`

// abandoned is true of a mail whose process is gone.
const abandoned = `state = 'sending' AND NOT EXISTS (SELECT FROM soloist.members m WHERE gone_at IS NULL AND m.incarnation = mails.incarnation)`

// stillClaimed is true of mail $1 while claim $2 has it. An = would let the plan go by state.
const stillClaimed = `id = $1 AND claim = $2 AND state IS NOT DISTINCT FROM 'sending'`

// untilSendable is how long it is until a mail is due, or can be taken back.
func (s *Service) untilSendable(ctx context.Context) (wait time.Duration, err error) {
	batch := postgres.OrderPlan.Batch()
	batch.Queue("SELECT "+until(`
		(SELECT min((SELECT due_at FROM soloist.mails WHERE state = 'pending' AND owner = owners.owner ORDER BY due_at LIMIT 1))
		 FROM `+sendableOwners+`),
		(SELECT min(due_at) FROM soloist.mails WHERE `+abandoned+`)`), s.Member.ID(), s.Member.Incarnation(),
	).QueryRow(func(row pgx.Row) error { return row.Scan(&wait) })
	err = s.Pool.SendBatch(ctx, batch).Close()
	return wait, err
}

// claim takes the notices, and then the mails that have waited longest of those
// that came due no earlier than from. A mail goes to its user's present address.
func (s *Service) claim(ctx context.Context, claim int64, limit int64, from time.Time) ([]claimed, error) {
	asked := time.Now()
	mails, err := postgres.AllUnder[claimed](ctx, s.Pool, postgres.OrderPlan, `
		WITH due AS (
		    SELECT id, due_at
		    FROM `+sendableOwners+`,
		         (VALUES ('epoch'::timestamptz, 'epoch'::timestamptz), (greatest($7, 'epoch'::timestamptz + '1s'), now())) span (first, last),
		         LATERAL (SELECT id, due_at FROM soloist.mails WHERE state = 'pending' AND owner = owners.owner AND due_at BETWEEN first AND last
		                  ORDER BY due_at LIMIT $6 FOR UPDATE SKIP LOCKED) due
		    ORDER BY due_at LIMIT $6
		), claimed AS (
		    UPDATE soloist.mails m
		    SET state = 'sending', member = $1, incarnation = $2, claim = $3, due_at = now() + $4::interval,
		        message_id = coalesce(message_id, gen_random_uuid() || '@' || $5),
		        recipient = coalesce((SELECT email FROM soloist.users WHERE id = m.user_id), recipient)
		    WHERE id = ANY (ARRAY(SELECT id FROM due))
		    RETURNING *
		)
		SELECT id, kind, coalesce(user_id, '') AS "user", recipient, message_id, subject, body, events, attempts, uncertain, created_at,
		       coalesce((SELECT time_zone FROM soloist.users WHERE id = user_id), 'UTC') AS time_zone, (SELECT max(due_at) FROM due) AS reached
		FROM claimed ORDER BY kind <> 'notice', id`,
		s.Member.ID(), s.Member.Incarnation(), claim, hold, s.Relay.domain(), limit, from)
	for i := range mails {
		mails[i].claim, mails[i].heldAt = claim, asked
	}
	return mails, err
}

// confirm fails unless the mail is ours for a while yet. A process that was
// frozen finds out here that its mail has gone to another.
func (s *Service) confirm(ctx context.Context, m *claimed) error {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	// A slow reply has used up the time that it grants.
	for trusted := hold / 2; time.Since(m.heldAt) > trusted; trusted *= 2 {
		asked := time.Now()
		renewed, err := s.Pool.Exec(ctx, "UPDATE soloist.mails SET due_at = now() + $3::interval WHERE "+stillClaimed, m.ID, m.claim, 4*trusted)
		if err != nil {
			return err
		}
		if renewed.RowsAffected() == 0 {
			return fmt.Errorf("mail %d is no longer ours", m.ID)
		}
		m.heldAt = asked
	}
	return nil
}

// release puts claimed mails back in their place in the queue.
func (s *Service) release(ctx context.Context, which string, arguments ...any) error {
	batch := postgres.OrderPlan.Batch()
	batch.Queue(`
		WITH released AS (
		    UPDATE soloist.mails SET state = 'pending', due_at = CASE kind WHEN 'notice' THEN 'epoch' ELSE created_at END
		    WHERE state = 'sending' AND `+which+` RETURNING 1
		) `+wakeAll+` FROM released LIMIT 1`, arguments...)
	return s.Pool.SendBatch(ctx, batch).Close()
}
