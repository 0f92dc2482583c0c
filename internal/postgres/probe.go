package postgres

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	probeClass = 1399811187 // beside the keys listed in the first migration
	probeWait  = 3 * time.Second
)

// ErrPooler means that two clients could both hold the singleton's lock.
var ErrPooler = errors.New("the database URL leads through a pooler in transaction mode, where two members can both hold the lock; " +
	"connect to PostgreSQL directly, or use the pooler's session mode")

// probe checks that a connection is a session of its own. Backend ids do not
// tell, so it asks for what only a session gives: a lock that keeps another
// connection out, and a notification that arrives while idle.
func probe(ctx context.Context, config *pgx.ConnConfig) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var conns [2]*pgx.Conn
	for i := range conns {
		conn, err := session(ctx, config, "probe", 0)
		if err != nil {
			return fmt.Errorf("cannot use database %q at %s:%d as %q: %w; check the database URL, and that PostgreSQL is up and is the primary",
				config.Database, config.Host, config.Port, config.User, rootCause(err))
		}
		defer Close(conn)
		conns[i] = conn
	}
	if encoding := conns[0].PgConn().ParameterStatus("server_encoding"); encoding != "UTF8" && encoding != "SQL_ASCII" {
		return fmt.Errorf("database %q has encoding %s, which cannot hold every job's output; use one created with ENCODING 'UTF8'", config.Database, encoding)
	}
	key := rand.Int32()
	channel := fmt.Sprintf("soloist_probe_%d", key)
	if _, err := conns[0].Exec(ctx, "SELECT pg_advisory_lock($1, $2); LISTEN "+channel, probeClass, key); err != nil {
		return err
	}
	var shared bool
	err := conns[1].QueryRow(ctx, "SELECT pg_try_advisory_xact_lock($1, $2), pg_notify($3, '')", probeClass, key, channel).Scan(&shared, nil)
	if err != nil {
		return err
	}
	if shared {
		return ErrPooler
	}
	wait, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	if _, err = conns[0].WaitForNotification(wait); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return ErrPooler
	}
	return err
}

// rootCause picks one line out of pgx's list of every address that it tried.
func rootCause(err error) error {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		all := joined.Unwrap()
		err = all[len(all)-1]
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
