package mail

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

// After a 4xx. A hundred attempts take nearly four days.
const (
	firstBackoff   = 2 * time.Second
	longestBackoff = time.Hour
	maxAttempts    = 100
)

// verdict is what an attempt makes of a mail.
type verdict struct {
	id, claim int64
	state     State
	attempts  int
	uncertain bool
	backoff   time.Duration
	reason    string

	saved *sync.WaitGroup
}

func judge(m *claimed, r result) verdict {
	v := verdict{id: m.ID, claim: m.claim, state: Pending, attempts: m.Attempts + 1, uncertain: m.Uncertain, reason: r.reason}
	v.backoff = loop.Backoff(v.attempts, firstBackoff, longestBackoff)
	switch r.outcome {
	case accepted:
		v.state = Sent
	case refused:
		v.state = Failed
	case deferred:
		if v.attempts >= maxAttempts {
			v.state = Failed
		}
	case unanswered:
		if v.uncertain = true; m.Uncertain {
			v.state = Failed
		}
	default: // the relay's fault. The mail goes to the back, in case it is the cause.
		v.attempts, v.backoff = m.Attempts, 0
	}
	return v
}

// recordAll saves verdicts until there are no more. Those that arrive during
// one commit share the next.
func (s *Service) recordAll(ctx context.Context, verdicts <-chan verdict) {
	for first := range verdicts {
		group := []verdict{first}
		for len(verdicts) > 0 {
			group = append(group, <-verdicts)
		}
		postgres.Persist(ctx, s.Log, "record what became of mail", func(ctx context.Context) error { return s.record(ctx, group) })
		for _, v := range group {
			switch v.saved.Done(); v.state {
			case Failed:
				s.Log.Warn("a mail has failed", "mail", v.id, "reason", v.reason)
			case Pending:
				s.sendable.Send()
			}
		}
	}
}

// record needs no claim for a mail that was sent: that is true whoever holds it now.
func (s *Service) record(ctx context.Context, verdicts []verdict) error {
	batch := &pgx.Batch{}
	batch.Queue(postgres.IndexPlan)
	var (
		sent     []int64
		attempts []int32
	)
	for _, v := range verdicts {
		if v.state == Sent {
			sent, attempts = append(sent, v.id), append(attempts, int32(v.attempts))
			continue
		}
		batch.Queue(`
			UPDATE soloist.mails
			SET state = $3, attempts = $4, uncertain = $5, due_at = now() + $6::interval, reason = $7,
			    finished_at = CASE WHEN $3 = 'failed' THEN now() END
			WHERE id = $1 AND claim = $2 AND state IS NOT DISTINCT FROM 'sending' -- so that the plan goes by id`,
			v.id, v.claim, string(v.state), v.attempts, v.uncertain, v.backoff, v.reason)
	}
	batch.Queue(`
		UPDATE soloist.mails SET state = 'sent', attempts = ($2::integer[])[array_position($1::bigint[], id)], reason = '', finished_at = now()
		WHERE id = ANY ($1::bigint[])`, sent, attempts)
	return s.Pool.SendBatch(ctx, batch).Close()
}
