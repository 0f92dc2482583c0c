package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/migrations"
)

const (
	oldestVersion  = 14
	connectTimeout = 5 * time.Second
	maxSkew        = time.Second
	// sessions are a member's connections outside its pool: for the election, for
	// being alive, for our notifications, and for those of each of two River clients.
	sessions = 5
)

// connect returns nil for a server that a member would refuse.
func (e *examination) connect(ctx context.Context, url string) *pgxpool.Pool {
	pool, err := postgres.Open(ctx, url)
	if err == nil {
		e.server(ctx, pool)
		e.add("pooler", OK, "each connection is a session of its own")
		return pool
	}
	// Our connections refuse an old server and a standby, so a plain one has to look at those.
	if conn := connectPlainly(ctx, url); conn != nil {
		defer postgres.Close(conn)
		if !e.server(ctx, conn) {
			return nil
		}
	}
	if errors.Is(err, postgres.ErrPooler) {
		e.add("pooler", Problem, "%v", err)
	} else {
		e.add("database", Problem, "%v", err)
	}
	return nil
}

// connectPlainly returns nil on a failure, which Open has described already.
func connectPlainly(ctx context.Context, url string) *pgx.Conn {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.ConnConfig.ValidateConnect = nil
	conn, _ := pgx.ConnectConfig(ctx, config.ConnConfig)
	return conn
}

// server is false if it finds the server unfit.
func (e *examination) server(ctx context.Context, db postgres.DB) bool {
	var (
		version           int
		standby, readOnly bool
	)
	err := db.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(), current_setting('transaction_read_only')::boolean`,
	).Scan(&version, &standby, &readOnly)
	if e.failed("version", err) {
		return true
	}
	if version < oldestVersion {
		e.add("version", Problem, "PostgreSQL %d cannot drop a frozen singleton; upgrade to %d or later", version, oldestVersion)
	} else {
		e.add("version", OK, "PostgreSQL %d", version)
	}
	switch {
	case standby:
		e.add("primary", Problem, "the server is a standby, whose locks exclude nobody on the primary; "+
			"name the primary in --database-url, or list every server there, as in postgres://one,two/DATABASE")
	case readOnly:
		e.add("primary", Problem, "sessions are read-only; turn default_transaction_read_only off for this role and database")
	default:
		e.add("primary", OK, "the server takes writes")
	}
	return version >= oldestVersion && !readOnly
}

func (e *examination) clock(ctx context.Context, pool *pgxpool.Pool) {
	var stamp time.Time
	sent := time.Now()
	if e.failed("clock", pool.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&stamp)) {
		return
	}
	// Only what a slow reply cannot explain counts.
	skew, direction := sent.Sub(stamp), "ahead of"
	if behind := time.Until(stamp); behind > skew {
		skew, direction = behind, "behind"
	}
	if skew > maxSkew {
		e.add("clock", Warning, "this host's clock is %s %s the database's, by which ticks are due and mail is sent; run NTP on both",
			skew.Round(100*time.Millisecond), direction)
	} else {
		e.add("clock", OK, "this host and the database agree within %s", maxSkew)
	}
}

// privileges reports whether the schema is in place and usable.
func (e *examination) privileges(ctx context.Context, pool *pgxpool.Pool) bool {
	const check = "privileges"
	r, err := postgres.One[struct {
		Role                                    string
		Exists, MayCreate, MayUse, MayTerminate bool
		Migrated                                bool
		Foreign                                 []string
	}](ctx, pool, nil, `
		SELECT quote_ident(current_user) AS role, n.oid IS NOT NULL AS exists,
		       has_database_privilege(current_database(), 'CREATE') AS may_create,
		       (has_schema_privilege(n.oid, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE')) IS TRUE AS may_use,
		       (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc WHERE proname = 'pg_terminate_backend') AS may_terminate,
		       EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'member_settings') AS migrated,
		       ARRAY(SELECT DISTINCT relowner::regrole::text FROM pg_class WHERE relnamespace = n.oid AND NOT pg_has_role(relowner, 'USAGE')) AS foreign
		FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = $1`, migrations.Schema)
	switch {
	case e.failed(check, err):
	case !r.Exists && !r.MayCreate:
		e.add(check, Problem, "role %s may not create the schema; have the database's owner run CREATE SCHEMA soloist AUTHORIZATION %[1]s", r.Role)
	case r.Exists && !r.MayUse:
		e.add(check, Problem, "role %s may not use or change the schema; have its owner run ALTER SCHEMA soloist OWNER TO %[1]s", r.Role)
	case len(r.Foreign) > 0:
		e.add(check, Problem, "the tables belong to %s, so role %s cannot migrate them; give every member that role, or run GRANT %[1]s TO %[2]s",
			strings.Join(r.Foreign, ", "), r.Role)
	case !r.MayTerminate:
		e.add(check, Problem, "role %s cannot end a singleton that is stuck; have a superuser run GRANT EXECUTE ON FUNCTION pg_terminate_backend TO %[1]s", r.Role)
	case !r.Migrated:
		e.add(check, OK, "role %s may create the tables, as the first member will", r.Role)
	default:
		e.add(check, OK, "role %s owns the tables", r.Role)
		return true
	}
	return false
}

// headroom asks for room for every member at its busiest, and for one more, as
// in a rolling upgrade.
func (e *examination) headroom(ctx context.Context, pool *pgxpool.Pool, members int) {
	const check = "connections"
	var (
		setting    string
		room, ours int
	)
	err := pool.QueryRow(ctx, `
		WITH clients AS MATERIALIZED (
		    SELECT datname = current_database() AS here, usename = session_user AS as_us, application_name
		    FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL
		), limits (setting, most, used) AS (
		    SELECT 'max_connections', current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
		                              - coalesce(current_setting('reserved_connections', true)::int, 0), (SELECT count(*) FROM clients)
		    UNION ALL SELECT 'the CONNECTION LIMIT of role ' || rolname, rolconnlimit, (SELECT count(*) FROM clients WHERE as_us)
		              FROM pg_roles WHERE rolname = session_user
		    UNION ALL SELECT 'the CONNECTION LIMIT of database ' || datname, datconnlimit, (SELECT count(*) FROM clients WHERE here)
		              FROM pg_database WHERE datname = current_database()
		)
		SELECT setting, most - used,
		       (SELECT count(*) FROM clients WHERE here AND as_us AND starts_with(application_name, current_setting('application_name')))
		FROM limits WHERE most >= 0 ORDER BY 2 LIMIT 1`).Scan(&setting, &room, &ours)
	each := int(pool.Config().MaxConns) + sessions
	const shortage = "%s leaves %d for Soloist, and %d members need up to %d each; raise it, or lower pool_max_conns in --database-url"
	switch room += ours; {
	case e.failed(check, err):
	case room < max(members, 1)*each:
		e.add(check, Problem, shortage, setting, room, max(members, 1), each)
	case room < (members+1)*each:
		e.add(check, Warning, "there is no room for one more member, as in a rolling upgrade: "+shortage, setting, room, members+1, each)
	default:
		e.add(check, OK, "there is room for %d members, at up to %d each", room/each, each)
	}
}
