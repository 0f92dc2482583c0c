package lock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/postgres"
)

// ErrTermOver means that the fence refused a transaction. Nothing of it was kept.
var ErrTermOver = errors.New("the term is over")

const termOverCode = "SL001" // raised by soloist.fence

// Term is one tenure of the singleton.
type Term struct {
	Number int64

	token        string
	pool         *pgxpool.Pool
	trustedUntil atomic.Pointer[time.Time]
}

// Trusted reports whether the term is current as far as this process can tell
// without asking. Check it just before an effect that no transaction covers.
func (t *Term) Trusted() bool { return time.Now().Before(t.deadline()) }

func (t *Term) deadline() time.Time       { return *t.trustedUntil.Load() }
func (t *Term) trustUntil(when time.Time) { t.trustedUntil.Store(&when) }

// Tx runs work in a transaction that commits only if the term is current. The
// check travels in one message with the commit, so a process that freezes
// inside work delays no takeover.
func (t *Term) Tx(ctx context.Context, work func(pgx.Tx) error) error {
	return fenced(pgx.BeginTxFunc(ctx, t.pool, pgx.TxOptions{
		IsoLevel:    pgx.ReadCommitted,
		CommitQuery: fmt.Sprintf("SELECT soloist.fence(%d, '%s'); COMMIT", t.Number, t.token),
	}, work))
}

// Batch is Tx in a single round trip, for statements that need no answer from
// each other. What their callbacks read counts only if Batch returns nil.
func (t *Term) Batch(ctx context.Context, queue func(*pgx.Batch)) error {
	batch := &pgx.Batch{}
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	batch.Queue("SELECT soloist.fence($1, $2::text::uuid)", t.Number, t.token)
	queue(batch)
	batch.Queue("COMMIT")
	// After an error the pool drops the connection, and with it the transaction.
	return fenced(t.pool.SendBatch(ctx, batch).Close())
}

func fenced(err error) error {
	if postgres.Code(err) == termOverCode {
		return ErrTermOver
	}
	return err
}
