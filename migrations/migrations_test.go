package migrations_test

import (
	"os"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/migrations"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestManyMembersMigrateAtOnce(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).EmptyDatabase(t)
	pool := pgtest.Open(t, url)
	applied := func() (n, of int) {
		list, err := migrations.Status(t.Context(), pool)
		pgtest.Must(t, err)
		for _, m := range list {
			if m.AppliedAt != nil {
				n++
			}
		}
		return n, len(list)
	}
	if n, of := applied(); n != 0 || of == 0 {
		t.Fatalf("%d of %d are applied to an empty database", n, of)
	}
	var members sync.WaitGroup
	for range 6 {
		own := pgtest.Open(t, url)
		members.Go(func() {
			if err := migrations.Up(t.Context(), own); err != nil {
				t.Error(err)
			}
		})
	}
	members.Wait()
	if n, of := applied(); n != of {
		t.Errorf("%d of %d are applied", n, of)
	}
	if strays := pgtest.Value[int](t, pool, "SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace"); strays > 0 {
		t.Errorf("%d relations are outside our schema", strays)
	}
}

func TestPlainGooseAppliesAndRevertsTheSameFiles(t *testing.T) {
	t.Parallel()
	pool := pgtest.Open(t, pgtest.Shared(t).EmptyDatabase(t))
	pgtest.Exec(t, pool, "CREATE SCHEMA soloist")
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(pool), os.DirFS("."), goose.WithTableName("soloist.goose_db_version"))
	pgtest.Must(t, err)
	defer provider.Close()
	_, err = provider.Up(t.Context())
	pgtest.Must(t, err)
	_, err = provider.DownTo(t.Context(), 0)
	pgtest.Must(t, err)
	_, err = provider.Up(t.Context())
	pgtest.Must(t, err)
	pgtest.Must(t, migrations.Up(t.Context(), pool))
	if jobs := pgtest.Value[int](t, pool, "SELECT count(*) FROM soloist.river_job"); jobs != 0 {
		t.Errorf("River has %d jobs", jobs)
	}
}

func TestAnOlderMemberStartsOnANewerSchema(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	pgtest.Exec(t, pool, "INSERT INTO soloist.goose_db_version (version_id, is_applied) VALUES (9999, true)")
	pgtest.Exec(t, pool, "INSERT INTO soloist.river_migration (line, version) VALUES ('main', 9999)")
	if err := migrations.Up(t.Context(), pool); err != nil {
		t.Error(err)
	}
}
