package mail

import (
	"context"
	"errors"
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

// Check goes as far as a mail would before its recipient: it connects, signs in
// and names the sender. It sends nothing.
func (r *Relay) Check(ctx context.Context) error {
	session, socket, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	defer (&connection{relay: r, session: session, socket: socket}).quit()
	if err := session.Mail("<" + r.From.Mailbox() + ">"); err != nil {
		refusal, _ := classify("the sender", err)
		return errors.New(r.redact(refusal.reason))
	}
	return nil
}
