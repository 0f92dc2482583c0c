package mail

import (
	"context"
	"fmt"
	"slices"

	"github.com/soloist/soloist/internal/postgres"
)

const reassignBatch = 5000

// work is the rows of one table that wait for their owner.
type work struct{ table, waiting string }

var (
	unsentMail = []work{{"pending", "digest_at IS NULL"}, {"mails", "state = 'pending'"}}
	allWork    = append(slices.Clone(unsentMail), work{"events", "NOT prefiltered"})
)

// reassign returns the step that gives one owner's work to another.
func reassign(from, to string, works []work) batchStep {
	return func(ctx context.Context, db postgres.DB) (moved int64, err error) {
		for _, w := range works {
			updated, err := db.Exec(ctx, fmt.Sprintf(`
				UPDATE soloist.%[1]s SET owner = $2
				WHERE ctid = ANY (ARRAY(SELECT ctid FROM soloist.%[1]s WHERE %s AND owner = $1 LIMIT $3 FOR UPDATE SKIP LOCKED))`,
				w.table, w.waiting), from, to, reassignBatch)
			if err != nil {
				return 0, err
			}
			moved += updated.RowsAffected()
		}
		return moved, nil
	}
}

// absentOwners lists the owners of work who have no process, with the moment at
// which it is given up. One who never was a member, or so
// long ago that it is forgotten, is not waited for.
const absentOwners = `(
	SELECT owner, coalesce((SELECT max(seen_at) + @reclaim_after::interval FROM soloist.members WHERE id = owner), now()) AS given_up_at
	FROM soloist.mail_owners
	WHERE NOT EXISTS (SELECT FROM soloist.members WHERE gone_at IS NULL AND id = owner)
) absent`

// reclaim makes ownerless some of the work of each member that has been absent
// for too long. It asks anew who that is, so one that comes back keeps the rest.
func (s *Service) reclaim(ctx context.Context, db postgres.DB) (int64, error) {
	owners, err := postgres.Column[string](ctx, db, "SELECT owner FROM "+absentOwners+" WHERE given_up_at <= now()", s.timing(nobody))
	if err != nil {
		return 0, err
	}
	return reassignEach(ctx, db, owners, nobody)
}

func reassignEach(ctx context.Context, db postgres.DB, owners []string, to string) (total int64, err error) {
	for _, owner := range owners {
		moved, err := reassign(owner, to, allWork)(ctx, db)
		if err != nil {
			return 0, err
		}
		total += moved
	}
	return total, nil
}

// adoptAll is for a member with no cluster, whose earlier runs may have had other ids.
func (s *Service) adoptAll(ctx context.Context) error {
	me := s.Member.ID()
	// What a crashed run had claimed is released later, and must come to us.
	_, err := s.Pool.Exec(ctx, "UPDATE soloist.mails SET owner = $1 WHERE state = 'sending'", me)
	for moved := int64(1); err == nil && moved > 0; {
		var owners []string
		if owners, err = postgres.Column[string](ctx, s.Pool, "SELECT owner FROM soloist.mail_owners WHERE owner <> $1 UNION SELECT $2", me, nobody); err == nil {
			moved, err = reassignEach(ctx, s.Pool, owners, me)
		}
	}
	return err
}
