package mail

import (
	"context"
	"sync"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

// After a 4xx. A hundred attempts take nearly four days.
const (
	firstBackoff   = 2 * time.Second
	longestBackoff = time.Hour
	maxAttempts    = 100
)

// fate is what an attempt makes of a mail.
type fate struct {
	id, claim int64
	state     State
	attempts  int
	uncertain bool
	backoff   time.Duration
	reason    string

	saved *sync.WaitGroup
}

func fateOf(m *claimed, r result) fate {
	f := fate{id: m.ID, claim: m.claim, state: Pending, attempts: m.Attempts + 1, uncertain: m.Uncertain, reason: r.reason}
	f.backoff = loop.Backoff(f.attempts, firstBackoff, longestBackoff)
	switch r.outcome {
	case accepted:
		f.state = Sent
	case refused:
		f.state = Failed
	case deferred:
		if f.attempts >= maxAttempts {
			f.state = Failed
		}
	case unanswered:
		if f.uncertain = true; m.Uncertain {
			f.state = Failed
		}
	default: // the relay's fault. The mail goes to the back, in case it is the cause.
		f.attempts, f.backoff = m.Attempts, 0
	}
	return f
}

// recordAll saves fates until there are no more. Those that arrive during
// one commit share the next.
func (s *Service) recordAll(ctx context.Context, fates <-chan fate) {
	for first := range fates {
		group := []fate{first}
		for len(fates) > 0 {
			group = append(group, <-fates)
		}
		postgres.Persist(ctx, s.Log, "record what became of mail", func(ctx context.Context) error { return s.record(ctx, group) })
		for _, f := range group {
			switch f.saved.Done(); f.state {
			case Failed:
				s.Log.Warn("a mail has failed", "mail", f.id, "reason", f.reason)
			case Pending:
				s.sendable.Send()
			}
		}
	}
}

// record needs no claim for a mail that was sent: that is true whoever holds it now.
func (s *Service) record(ctx context.Context, fates []fate) error {
	batch := postgres.OrderPlan.Batch()
	var (
		sent     []int64
		attempts []int32
	)
	for _, f := range fates {
		if f.state == Sent {
			sent, attempts = append(sent, f.id), append(attempts, int32(f.attempts))
			continue
		}
		batch.Queue(`
			UPDATE soloist.mails
			SET state = $3, attempts = $4, uncertain = $5, due_at = now() + $6::interval, reason = $7,
			    finished_at = CASE WHEN $3 = 'failed' THEN now() END
			WHERE `+stillClaimed,
			f.id, f.claim, string(f.state), f.attempts, f.uncertain, f.backoff, f.reason)
	}
	batch.Queue(`
		UPDATE soloist.mails SET state = 'sent', attempts = ($2::integer[])[array_position($1::bigint[], id)], reason = '', finished_at = now()
		WHERE id = ANY ($1::bigint[])`, sent, attempts)
	return s.Pool.SendBatch(ctx, batch).Close()
}
