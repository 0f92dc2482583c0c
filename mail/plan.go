package mail

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
)

// inOrder is postgres.IndexPlan with no sort that an index can spare.
//
// Our tables are queues, so their statistics often say that they are empty, and
// then every plan looks as cheap as any other. A statement here must leave the
// planner no bad one:
//
//   - It joins no table, but reaches each by an array of keys or a subquery.
//   - It has ORDER BY and LIMIT 1 for min, which may read every row.
//   - It has BETWEEN $1 AND $1 for = $1 where the column must stay in the order,
//     so that the primary key cannot serve.
const inOrder = postgres.IndexPlan + ", set_config('enable_sort', 'off', true)"

// orderly starts a batch, which is one transaction and one round trip, with inOrder.
func orderly() *pgx.Batch {
	batch := &pgx.Batch{}
	batch.Queue(inOrder)
	return batch
}

// readInOrder is postgres.All under inOrder.
func readInOrder[T any](ctx context.Context, s *Service, sql string, arguments ...any) (all []T, err error) {
	batch := orderly()
	batch.Queue(sql, arguments...).Query(func(rows pgx.Rows) (err error) {
		all, err = pgx.CollectRows(rows, pgx.RowToStructByNameLax[T])
		return err
	})
	err = s.Pool.SendBatch(ctx, batch).Close()
	return all, err
}
