package mail

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
)

func TestABatchReadsOnlyItsOwnRowsWhenTheTablesWereAnalyzedEmpty(t *testing.T) {
	t.Parallel()
	const (
		others = `
			INSERT INTO soloist.users SELECT 'u' || n, 'u@example.com', 'live', 'UTC' FROM generate_series(1, 2000) n;
			INSERT INTO soloist.watches SELECT id, 'w', id, '', '', false FROM soloist.users;
			INSERT INTO soloist.events (id, type, wiki, page, title, summary, url, author, date, everyone, audience, targets, owner, received_at)
			SELECT id, '', '', '', '', '', '', '', now(), true, '{}', '{}', 'other', now() FROM soloist.users;
			INSERT INTO soloist.pending SELECT id, number, 'm', now() + interval '1 day' FROM soloist.events;`
		rowsRead = "SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_xact_user_tables"
	)
	s := newIdle(t, pgtest.Pool(t))
	pgtest.Exec(t, s.Pool, others+"DELETE FROM soloist.users; DELETE FROM soloist.events")
	pgtest.Exec(t, s.Pool, "ANALYZE soloist.users, soloist.watches, soloist.events, soloist.pending")
	pgtest.Exec(t, s.Pool, others)
	s.put(ann)
	s.add(forAll("e"))
	for i, step := range []batchStep{prefilter("m", "m"), s.composeLive("m")} {
		pgtest.Must(t, pgx.BeginFunc(t.Context(), s.Pool, func(tx pgx.Tx) error {
			before := pgtest.Value[int](t, tx, rowsRead)
			done, err := step.take(t.Context(), tx)
			if read := pgtest.Value[int](t, tx, rowsRead) - before; done != 1 || read > 100 {
				t.Errorf("step %d did %d, and read %d rows", i, done, read)
			}
			return err
		}))
	}
}
