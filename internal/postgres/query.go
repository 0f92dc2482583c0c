package postgres

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/soloist/soloist/internal/loop"
)

const undefinedObject = "42704"

// DB is a pool, a connection or a transaction.
type DB interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// All reads rows into structs, by column name. Fields with no column stay zero.
func All[T any](ctx context.Context, db DB, sql string, args ...any) ([]T, error) {
	rows, _ := db.Query(ctx, sql, args...) // rows carries the error
	return pgx.CollectRows(rows, pgx.RowToStructByNameLax[T])
}

// One is All for a single row. Without a row it returns missing.
func One[T any](ctx context.Context, db DB, missing error, sql string, args ...any) (T, error) {
	rows, _ := db.Query(ctx, sql, args...)
	row, err := pgx.CollectOneRow(rows, pgx.RowToStructByNameLax[T])
	if errors.Is(err, pgx.ErrNoRows) {
		err = missing
	}
	return row, err
}

// Column reads the only column of each row.
func Column[T any](ctx context.Context, db DB, sql string, args ...any) ([]T, error) {
	rows, _ := db.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

// Code is the SQLSTATE of err, or empty.
func Code(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// Unavailable reports whether err says that the database did not answer, as
// opposed to refusing a statement.
func Unavailable(err error) bool {
	_, connect := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[net.Error](err)
	code := Code(err)
	return connect || network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed) ||
		strings.HasPrefix(code, "57") || strings.HasPrefix(code, "08")
}

// Text makes bytes from outside storable: valid UTF-8 with no NUL.
func Text(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}

// Persist repeats a call, each time within Timeout, until it works or ctx ends.
func Persist(ctx context.Context, log *slog.Logger, action string, call func(context.Context) error) {
	loop.Until(ctx, log, action, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		return call(ctx)
	})
}
