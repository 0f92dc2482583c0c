package index

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/index/osv"
)

// AdvisoryCache keeps OSV's records in the database, for every member.
func AdvisoryCache(pool *pgxpool.Pool) osv.Cache { return advisoryCache{pool, newGate()} }

type advisoryCache struct {
	pool *pgxpool.Pool
	gate gate
}

func (c advisoryCache) Get(ctx context.Context, id, modified string) (record []byte, err error) {
	defer c.gate.enter()()
	err = c.pool.QueryRow(ctx, "SELECT (SELECT record FROM soloist.advisories WHERE id = $1 AND modified = $2)", line(id), line(modified)).Scan(&record)
	return record, err
}

func (c advisoryCache) Put(ctx context.Context, id, modified string, record []byte) error {
	defer c.gate.enter()()
	_, err := c.pool.Exec(ctx, `
		INSERT INTO soloist.advisories VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET modified = $2, record = $3`, id, line(modified), record)
	return err
}
