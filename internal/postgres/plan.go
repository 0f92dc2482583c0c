package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Plan is a statement that steers the planner for the rest of its transaction.
// Our tables go from empty to large faster than statistics follow, and while
// those say empty, every plan looks as cheap as any other.
type Plan string

const (
	// IndexPlan has statements use stored plans that go by index, so they skip
	// planning, and a plan made on a small table stays right on a full one.
	//
	// A join must say key = ANY (ARRAY[x]). With key = x the planner may read a
	// table of a few rows whole, through its index, and go on doing so for each
	// key once it has a million.
	IndexPlan Plan = `SELECT set_config('plan_cache_mode', 'force_generic_plan', true), set_config('enable_seqscan', 'off', true),
		set_config('enable_mergejoin', 'off', true), set_config('enable_hashjoin', 'off', true), set_config('enable_bitmapscan', 'off', true)`

	// OrderPlan is IndexPlan with no sort that an index can spare. A statement
	// under it has ORDER BY and LIMIT 1 for min, which may read every row, and
	// BETWEEN $1 AND $1 for = $1 where the column must stay in the order, so that
	// the primary key cannot serve.
	OrderPlan = IndexPlan + ", set_config('enable_sort', 'off', true)"

	// WholePlan is for a statement that joins whole tables, any of which stale
	// statistics can make look like one row.
	WholePlan Plan = "SELECT set_config('enable_nestloop', 'off', true)"
)

// Batch starts a batch, which is one transaction and one round trip, with p.
func (p Plan) Batch() *pgx.Batch {
	batch := &pgx.Batch{}
	batch.Queue(string(p))
	return batch
}

// AllUnder is All under a plan.
func AllUnder[T any](ctx context.Context, pool *pgxpool.Pool, plan Plan, sql string, args ...any) (all []T, err error) {
	batch := plan.Batch()
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		all, err = pgx.CollectRows(rows, pgx.RowToStructByNameLax[T])
		return err
	})
	err = pool.SendBatch(ctx, batch).Close()
	return all, err
}
