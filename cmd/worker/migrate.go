package main

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/migrations"
)

type databaseFlags struct {
	DatabaseURL string `required:"" placeholder:"URL" help:"The PostgreSQL database that the members share."`
}

func (f databaseFlags) open(ctx context.Context) (*pgxpool.Pool, error) {
	// pgx would take an empty URL to mean a local database, of which each member might have its own.
	if strings.TrimSpace(f.DatabaseURL) == "" {
		return nil, errors.New("--database-url is empty; give the database that all the members share")
	}
	return postgres.Open(ctx, strings.TrimSpace(f.DatabaseURL))
}

type migrateCommand struct {
	Up     migrateUpCommand     `cmd:"" help:"Apply what is missing. serve does this too."`
	Status migrateStatusCommand `cmd:"" help:"List the migrations."`
}

type migrateStatusCommand struct {
	databaseFlags
	outputFlags
}

type migrateUpCommand struct{ migrateStatusCommand }

func (c *migrateUpCommand) Run(ctx context.Context) error { return c.migrate(ctx, true) }

func (c *migrateStatusCommand) Run(ctx context.Context) error { return c.migrate(ctx, false) }

func (c *migrateStatusCommand) migrate(ctx context.Context, up bool) error {
	pool, err := c.open(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	if up {
		if err := migrations.Up(ctx, pool); err != nil {
			return err
		}
	}
	list, err := migrations.Status(ctx, pool)
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("MIGRATION", "APPLIED")
		for _, m := range list {
			if m.AppliedAt == nil {
				t.row(m.File, "pending")
			} else {
				t.row(m.File, m.AppliedAt)
			}
		}
	})
}
