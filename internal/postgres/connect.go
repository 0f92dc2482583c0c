// Package postgres opens connections on which our guarantees hold whatever
// the defaults of the role and the database are: to a primary, not through a
// transaction pooler, at READ COMMITTED, and with a bound on how long a frozen
// or vanished peer can hold anything.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// Timeout bounds one round of ordinary statements.
	Timeout = 30 * time.Second

	connectTimeout  = 5 * time.Second
	networkTimeout  = 10 * time.Second // tcp_user_timeout, at both ends
	idleTransaction = 5 * time.Second
	poolSize        = 8 // unless the URL has pool_max_conns
	// pingAfter is rare because a Listener resets the pool when the server goes away.
	pingAfter = 15 * time.Second
)

// Open returns a pool, after checking that the server is fit for locks.
func Open(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx's message repeats the URL, and cannot always find the password in a malformed one.
		return nil, errors.New("the database URL is malformed; write postgres://USER:PASSWORD@HOST:5432/DATABASE, with special characters percent-encoded")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = poolSize
	}
	harden(config.ConnConfig)
	config.ShouldPing = func(_ context.Context, p pgxpool.ShouldPingParams) bool { return p.IdleDuration > pingAfter }
	config.PingTimeout = connectTimeout
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		conn.TypeMap().RegisterType(&pgtype.Type{
			Name: "timestamptz", OID: pgtype.TimestamptzOID, Codec: &pgtype.TimestamptzCodec{ScanLocation: time.UTC},
		})
		return configure(ctx, conn, 0, idleTransaction)
	}
	if err := probe(ctx, config.ConnConfig); err != nil {
		return nil, err
	}
	return pgxpool.NewWithConfig(ctx, config)
}

// Session opens a connection outside the pool, for locks and LISTEN. The
// server drops it after idle without a statement; 0 means never. It speaks the
// simple protocol only: a client frozen between the messages of the extended
// protocol would outlive every timeout.
func Session(ctx context.Context, pool *pgxpool.Pool, purpose string, idle time.Duration) (*pgx.Conn, error) {
	return session(ctx, pool.Config().ConnConfig, purpose, idle)
}

func session(ctx context.Context, config *pgx.ConnConfig, purpose string, idle time.Duration) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	config = config.Copy()
	harden(config)
	config.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.RuntimeParams["application_name"] += " " + purpose
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := configure(ctx, conn, idle, idle); err != nil {
		Close(conn)
		return nil, err
	}
	return conn, nil
}

// SlowestConnect is how long one attempt to connect can take: the URL's hosts
// are tried in turn, and each may be silent.
func SlowestConnect(pool *pgxpool.Pool) time.Duration {
	config := pool.Config().ConnConfig
	hosts := map[string]bool{fmt.Sprint(config.Host, ":", config.Port): true}
	for _, other := range config.Fallbacks {
		hosts[fmt.Sprint(other.Host, ":", other.Port)] = true
	}
	return time.Duration(len(hosts)) * cmp.Or(config.ConnectTimeout, connectTimeout)
}

// Close ends a session, and with it its locks.
func Close(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

func harden(config *pgx.ConnConfig) {
	// A hot standby grants advisory locks of its own.
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	config.DialFunc = (&net.Dialer{Timeout: config.ConnectTimeout, KeepAlive: networkTimeout, Control: boundSilence}).DialContext
	config.RuntimeParams["client_encoding"] = "UTF8"
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "soloist"
	}
}

// configure uses statements because PgBouncer refuses these as startup
// parameters. Plans are custom because our tables go from empty to large
// faster than statistics follow; a Plan is the exception.
func configure(ctx context.Context, conn *pgx.Conn, idle, idleInTransaction time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err := conn.Exec(ctx, fmt.Sprintf(`
		SET idle_session_timeout = %d;
		SET idle_in_transaction_session_timeout = %d;
		SET tcp_user_timeout = %d;
		SET statement_timeout = 0;
		SET lock_timeout = 0;
		SET default_transaction_isolation = 'read committed';
		SET standard_conforming_strings = on;
		SET DateStyle = ISO;
		SET IntervalStyle = postgres;
		SET plan_cache_mode = force_custom_plan;
		SET jit = off;
		SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('server_version_num')::int >= 170000;
		SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`,
		idle.Milliseconds(), idleInTransaction.Milliseconds(), networkTimeout.Milliseconds()))
	if Code(err) == undefinedObject {
		return fmt.Errorf("PostgreSQL %s is too old; use 14 or later", conn.PgConn().ParameterStatus("server_version"))
	}
	return err
}
