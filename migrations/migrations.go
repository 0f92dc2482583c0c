// Package migrations holds the schema as goose SQL files, and applies them
// together with River's own. Any number of members may do so at once. They
// need no superuser and no extension, only the right to create the schema or
// ownership of it. A database that is ahead of this binary is left alone, so
// that old members still start during a rolling upgrade.
package migrations

import (
	"context"
	"embed"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

// Schema holds every table of ours and of River's.
const Schema = "soloist"

const (
	versionTable = Schema + ".goose_db_version"
	lockPoll     = 20 * time.Millisecond
	// lockLease frees the lock of a member that froze while migrating.
	lockLease = 30 * time.Second
)

//go:embed *.sql
var files embed.FS

// Migration is one of our files, and when it was applied.
type Migration struct {
	Version   int64      `json:"version"`
	File      string     `json:"file"`
	AppliedAt *time.Time `json:"applied_at"`
}

// Up applies what is missing.
func Up(ctx context.Context, pool *pgxpool.Pool) error {
	conn, err := postgres.Session(ctx, pool, "migrate", lockLease)
	if err != nil {
		return err
	}
	defer postgres.Close(conn)
	// Polled, because a waiter's snapshot would hold up CREATE INDEX CONCURRENTLY.
	for held := false; !held; {
		if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock(1399811183, 3)").Scan(&held); err != nil {
			return err
		}
		if !held {
			loop.Sleep(ctx, lockPoll, nil)
		}
	}
	done := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { done <- apply(ctx, pool) }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(lockLease / 3):
			if conn.Ping(ctx) != nil {
				cancel()
			}
		}
	}
}

func apply(ctx context.Context, pool *pgxpool.Pool) error {
	exists, err := schemaExists(ctx, pool)
	if err != nil {
		return err
	}
	// IF NOT EXISTS would still ask for the right to create schemas.
	if !exists {
		if _, err := pool.Exec(ctx, "CREATE SCHEMA "+Schema); err != nil {
			return fmt.Errorf("cannot create schema %s: %w; have the database's owner run CREATE SCHEMA %[1]s AUTHORIZATION %[3]s",
				Schema, err, pool.Config().ConnConfig.User)
		}
	}
	provider, err := newProvider(pool)
	if err != nil {
		return err
	}
	defer provider.Close()
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("cannot migrate schema %s: %w", Schema, err)
	}
	river, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: Schema, Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = river.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot migrate River's tables: %w", err)
	}
	return nil
}

// Status lists our migrations.
func Status(ctx context.Context, pool *pgxpool.Pool) ([]Migration, error) {
	provider, err := newProvider(pool)
	if err != nil {
		return nil, err
	}
	defer provider.Close()
	var list []Migration
	for _, source := range provider.ListSources() {
		list = append(list, Migration{Version: source.Version, File: source.Path})
	}
	if exists, err := schemaExists(ctx, pool); err != nil || !exists {
		return list, err
	}
	statuses, err := provider.Status(ctx)
	for i, status := range statuses {
		if status.State == goose.StateApplied {
			list[i].AppliedAt = &status.AppliedAt
		}
	}
	return list, err
}

func schemaExists(ctx context.Context, pool *pgxpool.Pool) (exists bool, err error) {
	err = pool.QueryRow(ctx, "SELECT to_regnamespace($1) IS NOT NULL", Schema).Scan(&exists)
	return exists, err
}

func newProvider(pool *pgxpool.Pool) (*goose.Provider, error) {
	return goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(pool), files,
		goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
}
