package jobs

import (
	"context"
	"time"

	"github.com/soloist/soloist/internal/postgres"
)

// addCluster says what kept the whole cluster from starting runs at the moment.
func (q *inquiry) addCluster(ctx context.Context) error {
	pauses, err := postgres.All[struct {
		BeganAt          time.Time
		EndedAt          *time.Time
		BeganBy, EndedBy string
	}](ctx, q.Pool, `
		SELECT * FROM soloist.pauses WHERE began_at <= $1 AND ended_at > $1
		UNION ALL SELECT changed_at, changed_by, NULL, '' FROM soloist.maintenance WHERE paused AND changed_at <= $1`, q.At)
	if err != nil {
		return err
	}
	for _, p := range pauses {
		if p.EndedAt == nil {
			q.add("%s paused the cluster at %s, and it is still paused", p.BeganBy, q.clock(p.BeganAt))
		} else {
			q.add("%s paused the cluster at %s, and %s resumed it at %s", p.BeganBy, q.clock(p.BeganAt), p.EndedBy, q.clock(*p.EndedAt))
		}
	}
	return q.addSingleton(ctx)
}

func (q *inquiry) addSingleton(ctx context.Context) error {
	// The last term that began by then, and the first that began later. A term
	// whose member died stays open until the next begins.
	terms, err := postgres.All[struct {
		Number         int64
		Member, Reason string
		BeganAt        time.Time
		EndedAt        *time.Time
		Scheduler      bool
	}](ctx, q.Pool, `
		SELECT number, member, began_at, coalesce(m.scheduler, true) AS scheduler,
		       coalesce(nullif(reason, ''), 'the member went silent') AS reason,
		       coalesce(ended_at, CASE WHEN NOT EXISTS (SELECT FROM soloist.present_members WHERE leads) THEN m.seen_at END) AS ended_at
		FROM ((SELECT * FROM soloist.terms WHERE began_at <= $1 ORDER BY number DESC LIMIT 1)
		      UNION ALL (SELECT * FROM soloist.terms WHERE began_at > $1 ORDER BY number LIMIT 1)) t
		LEFT JOIN soloist.members m USING (incarnation)
		ORDER BY number`, q.At)
	if err != nil {
		return err
	}
	if len(terms) == 0 {
		q.add("There was no singleton then, and there has been none since")
		return nil
	}
	then, next := terms[0], terms[len(terms)-1]
	switch {
	case then.BeganAt.After(q.At) && then.Number > 1:
		q.add("The terms of that time have been pruned")
	case then.BeganAt.After(q.At):
		q.add("There was no singleton then")
	case then.EndedAt != nil && !then.EndedAt.After(q.At):
		q.add("There was no singleton then. Term %d, of %s, had ended at %s: %s", then.Number, then.Member, q.clock(*then.EndedAt), then.Reason)
	case !then.Scheduler:
		q.add("The singleton then, %s in term %d, had the scheduler off", then.Member, then.Number)
	default:
		q.add("The singleton then was %s, in term %d", then.Member, then.Number)
		return nil
	}
	if next.BeganAt.After(q.At) {
		q.add("%s began term %d at %s", next.Member, next.Number, q.clock(next.BeganAt))
	}
	return nil
}
