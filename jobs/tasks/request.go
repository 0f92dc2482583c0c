package tasks

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

const (
	timerPoll = 30 * time.Second
	// begun is true of a River job whose work has begun in this attempt. Before
	// that, a job that River calls running is only waiting its turn.
	begun = `(state = 'running' AND metadata->'begun' IS NOT DISTINCT FROM to_jsonb(attempt))`
)

// args are what River stores with a task.
type args struct {
	kind string
	// Scope is the member id for a kind that runs OnEachMember, else empty.
	Scope string `json:"scope"`
	// Asked is the member whose queue it is on, or empty for the singleton's.
	Asked string `json:"asked"`
}

func (a args) Kind() string { return a.kind }

func (a args) queue() string {
	if a.Asked == "" {
		return singletonQueue
	}
	return memberQueue(a.Asked)
}

// takeTurn orders requests and beginnings of one kind and scope, until tx ends.
func (a args) takeTurn(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(1399811186, hashtext($1 || '/' || $2))", a.kind, a.Scope)
	return err
}

func (s *Service) kind(name string) (Kind, error) {
	i := slices.IndexFunc(s.kinds, func(k Kind) bool { return k.Name == name })
	if i >= 0 {
		return s.kinds[i], nil
	}
	return Kind{}, fault.Fieldf("kind", "%.40q is not one of %v", name, s.Kinds())
}

func (s *Service) argsFor(kind Kind, byAdministrator bool) args {
	a := args{kind: kind.Name}
	if kind.Place == OnEachMember {
		a.Scope = s.Member.ID()
	}
	if kind.Place == OnEachMember || kind.Place == WhereAsked && byAdministrator {
		a.Asked = s.Member.ID()
	}
	return a
}

// Request makes sure that a task of the kind begins after tx has committed.
// Requests of one kind wait for each other, so make it late in the transaction.
func (s *Service) Request(ctx context.Context, tx pgx.Tx, name string) error {
	kind, err := s.kind(name)
	if err == nil {
		_, err = s.request(ctx, tx, kind, s.argsFor(kind, false))
	}
	return err
}

// Start is an administrator's request.
func (s *Service) Start(ctx context.Context, name string) (Record, error) {
	kind, err := s.kind(name)
	if err != nil {
		return Record{}, err
	}
	var id int64
	err = pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) (err error) {
		id, err = s.request(ctx, tx, kind, s.argsFor(kind, true))
		return err
	})
	if err != nil {
		return Record{}, err
	}
	return s.Get(ctx, id)
}

// request does not use River's uniqueness, which would drop a request that
// arrives while a task runs.
func (s *Service) request(ctx context.Context, tx pgx.Tx, kind Kind, a args) (id int64, err error) {
	if err := a.takeTurn(ctx, tx); err != nil {
		return 0, err
	}
	err = tx.QueryRow(ctx, `
		SELECT id FROM soloist.river_job
		WHERE state IN ('available', 'running') AND queue = $1 AND kind = $2 AND scheduled_at <= clock_timestamp() AND NOT `+begun+`
		LIMIT 1`, a.queue(), kind.Name).Scan(&id)
	if !errors.Is(err, pgx.ErrNoRows) {
		return id, err
	}
	inserted, err := s.inserter.InsertTx(ctx, tx, a, &river.InsertOpts{Queue: a.queue(), MaxAttempts: max(kind.Attempts, 1)})
	if err != nil {
		return 0, err
	}
	// River has dated it by this member's clock, and fetches by the database's.
	_, err = tx.Exec(ctx, "UPDATE soloist.river_job SET created_at = now(), scheduled_at = now() WHERE id = $1", inserted.Job.ID)
	return inserted.Job.ID, err
}

// transact is fenced when there is a term.
func (s *Service) transact(ctx context.Context, term *lock.Term, work func(pgx.Tx) error) error {
	if term != nil {
		return term.Tx(ctx, work)
	}
	return pgx.BeginFunc(ctx, s.Pool, work)
}

// timers returns the step that requests periodic tasks: the singleton's with a
// term, and this member's own without.
func (s *Service) timers(term *lock.Term) loop.Step {
	starting := true
	return func(ctx context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
		defer cancel()
		wait := timerPoll
		for _, kind := range s.kinds {
			if (kind.Place == OnEachMember) != (term == nil) {
				continue
			}
			a, due := s.argsFor(kind, false), starting && kind.AtTermStart
			if !due && kind.Every > 0 {
				left, err := s.untilDue(ctx, kind, a)
				if err != nil {
					return 0, err
				}
				if due = left <= 0; !due {
					wait = min(wait, left)
				}
			}
			if !due {
				continue
			}
			err := s.transact(ctx, term, func(tx pgx.Tx) error {
				_, err := s.request(ctx, tx, kind, a)
				return err
			})
			if err != nil {
				return 0, err
			}
		}
		starting = false
		return wait, nil
	}
}

// untilDue is a whole period while a task is open, or the kind is held by After.
func (s *Service) untilDue(ctx context.Context, kind Kind, a args) (left time.Duration, err error) {
	err = s.Pool.QueryRow(ctx, `
		SELECT CASE WHEN EXISTS (SELECT FROM soloist.river_job
		                         WHERE state IN ('available', 'retryable', 'running', 'scheduled') AND kind = $1 AND args->>'scope' = $2)
		              OR $4 <> '' AND NOT EXISTS (SELECT FROM soloist.task_times WHERE kind = $4 AND scope = $2) THEN $3::interval
		            ELSE coalesce((SELECT ended_at + $3::interval - now() FROM soloist.task_times WHERE kind = $1 AND scope = $2), '0') END`,
		kind.Name, a.Scope, kind.Every, kind.After).Scan(&left)
	return left, err
}
