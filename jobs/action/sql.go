package action

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

// CheckSQL connects as a SQL action would, and runs nothing.
func CheckSQL(ctx context.Context, url string) error {
	p, err := New(Config{SQLURL: url})
	if err != nil {
		return err
	}
	defer p.Close()
	conn, err := pgconn.ConnectConfig(ctx, p.sql)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

// query uses a new connection, so that no setting, lock or temporary table
// passes from one page to another.
func (p *Performer) query(ctx context.Context, sql string, run Run, out *capture) error {
	config := p.sql.Copy()
	config.RuntimeParams["application_name"] = fmt.Sprintf("soloist run %d", run.ID)
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		_, _ = fmt.Fprintf(out, "%s: %s\n", notice.Severity, notice.Message)
	}
	// Closing the socket alone would leave the statement running.
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: killAfter}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	}()

	// Has the server stop the statement if we die. Not every platform can.
	_ = conn.Exec(ctx, "SET client_connection_check_interval = '1s'").Close()
	settings := &pgconn.Batch{}
	for _, f := range run.facts(verbatim) {
		name := strings.Replace(strings.ToLower(f.variable), "_", ".", 1)
		settings.ExecParams("SELECT set_config($1, $2, false)", [][]byte{[]byte(name), []byte(f.value)}, nil, nil, nil)
	}
	if err := conn.ExecBatch(ctx, settings).Close(); err != nil {
		return err
	}

	results := conn.Exec(ctx, sql)
	for results.NextResult() {
		result := results.ResultReader()
		for result.NextRow() {
			_, _ = out.Write(append(bytes.Join(result.Values(), []byte("\t")), '\n'))
		}
		if tag, err := result.Close(); err == nil {
			_, _ = fmt.Fprintln(out, tag)
		}
	}
	if err := results.Close(); err != nil {
		return err
	}
	if conn.TxStatus() != 'I' {
		return errors.New("the SQL left a transaction open, so it was rolled back; end it with COMMIT")
	}
	return nil
}
