package mail

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// outboxChannel says that there is mail to send.
const outboxChannel = "soloist_outbox"

// Outbox adds notices for a fixed list of addresses.
type Outbox []Address

// Mailboxes leaves out the blank addresses, and is nil if there are no others.
func (o Outbox) Mailboxes() (recipients []string) {
	for _, address := range o {
		if !address.IsZero() {
			recipients = append(recipients, address.Mailbox())
		}
	}
	return recipients
}

// Add makes one mail for each address. They exist if and only if tx commits,
// and are then sent at once, ahead of any backlog.
func (o Outbox) Add(ctx context.Context, tx pgx.Tx, subject, text string) error {
	recipients := o.Mailboxes()
	if recipients == nil {
		return nil
	}
	_, err := tx.Exec(ctx, `
		WITH added AS (
		    INSERT INTO soloist.mails (kind, recipient, subject, body, due_at)
		    SELECT DISTINCT ON (lower(recipient)) 'notice', recipient, $2, $3, 'epoch' FROM unnest($1::text[]) recipient
		)
		SELECT pg_notify($4, '')`, recipients, postgres.Text(subject), postgres.Text(text), outboxChannel)
	return err
}
