package xwiki

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

const (
	// channel carries the schema of a wiki whose jobs may have changed, or "" for any change.
	channel = "soloist_xwiki"

	ourTriggers = `
		SELECT n.nspname::text AS schema, t.tgenabled IN ('O', 'A') AS enabled
		FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE t.tgname = 'soloist_changed'`

	// A WHEN clause or UPDATE OF would keep XWiki's upgrades from changing the columns that they name.
	createTrigger = "CREATE OR REPLACE TRIGGER soloist_changed AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION soloist.xwiki_changed()"
	dropTrigger   = "DROP TRIGGER IF EXISTS soloist_changed ON %s"

	lockNotAvailable = "55P03"
	lockTries        = 10
)

// Install adds the triggers to each wiki that lacks them, and returns the
// schemas that have them now. A wiki that fails is left as it was, and is polled.
func (t Tables) Install(ctx context.Context) (schemas []string, err error) {
	wikis, err := t.Wikis(ctx)
	if err != nil {
		return nil, err
	}
	var lacking []string
	for _, wiki := range wikis {
		if wiki.Watched {
			schemas = append(schemas, wiki.Schema)
		} else {
			lacking = append(lacking, wiki.Schema)
		}
	}
	added, err := t.alter(ctx, lacking, createTrigger)
	return append(schemas, added...), err
}

// Uninstall removes every trigger of ours, and returns the schemas that had one.
func (t Tables) Uninstall(ctx context.Context) (schemas []string, err error) {
	schemas, err = postgres.Column[string](ctx, t.Pool, "SELECT DISTINCT schema FROM ("+ourTriggers+") t ORDER BY schema")
	if err != nil {
		return nil, err
	}
	return t.alter(ctx, schemas, dropTrigger)
}

// alter takes one wiki at a time, since users' saves queue behind its locks.
func (t Tables) alter(ctx context.Context, schemas []string, statement string) (done []string, err error) {
	for _, schema := range schemas {
		// It gives up long before a save that waits on it would look for a deadlock.
		script := "SET LOCAL lock_timeout = '100ms'; NOTIFY " + channel
		for _, table := range []string{"xwikidoc", "xwikiobjects"} {
			script += "; " + fmt.Sprintf(statement, pgx.Identifier{schema, table}.Sanitize())
		}
		// The statements of one message are one transaction.
		_, failure := t.Pool.Exec(ctx, script)
		for tries := 1; tries < lockTries && postgres.Code(failure) == lockNotAvailable; tries++ {
			loop.Sleep(ctx, loop.Backoff(tries, 20*time.Millisecond, 500*time.Millisecond), nil)
			_, failure = t.Pool.Exec(ctx, script)
		}
		if failure == nil {
			done = append(done, schema)
		} else if err = errors.Join(err, fmt.Errorf("schema %s is unchanged: %w", schema, failure)); ctx.Err() != nil {
			break
		}
	}
	return done, err
}
