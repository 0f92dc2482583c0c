package lock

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
	// round is the lock_timeout of soloist.await_lock.
	round = time.Second
	// A member that declined the lock waits a little, in case the better one is
	// not yet in line for it.
	firstDecline, slowestDecline = time.Millisecond, 50 * time.Millisecond
)

// campaign stands for the role until ctx ends. begin must not block.
func (m *Member) campaign(ctx context.Context, begin Duty) {
	loop.Run(ctx, m.config.Log, "stand for singleton", nil, func(ctx context.Context) (time.Duration, error) {
		conn, err := postgres.Session(ctx, m.pool, "lock", m.config.Lease)
		if err != nil {
			return 0, err
		}
		defer postgres.Close(conn)
		if err := m.announce(ctx, conn); err != nil {
			return 0, err
		}
		for ctx.Err() == nil {
			term, err := m.await(ctx, conn)
			if err != nil {
				return 0, err
			}
			if err := m.lead(ctx, conn, term, begin); err != nil {
				return 0, err
			}
		}
		return 0, nil
	})
}

// announce tells a singleton of lower rank that we stand.
func (m *Member) announce(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, m.config.Lease)
	defer cancel()
	_, err := conn.Exec(ctx, "SELECT soloist.release_lock($1), pg_notify($2, '')", m.incarnation, RankChannel)
	return err
}

// await returns once this member has begun a term.
func (m *Member) await(ctx context.Context, conn *pgx.Conn) (*Term, error) {
	for declined := 0; ; {
		var granted bool
		waiting, cancel := context.WithTimeout(ctx, round+m.config.Lease)
		err := conn.QueryRow(waiting, "SELECT soloist.await_lock($1)", m.incarnation).Scan(&granted)
		cancel()
		if err != nil {
			return nil, err
		}
		if !granted {
			declined = 0
			continue
		}
		// The grant may be old news from a dead session. Only raising the
		// number on this same connection proves that we hold the lock.
		term := &Term{pool: m.pool}
		sent := time.Now()
		beginning, cancel := context.WithTimeout(context.WithoutCancel(ctx), round+m.config.Lease)
		err = conn.QueryRow(beginning, "SELECT number, token::text FROM soloist.begin_term($1)", m.incarnation).Scan(&term.Number, &term.token)
		cancel()
		if !errors.Is(err, pgx.ErrNoRows) {
			term.trustUntil(sent.Add(m.trust()))
			return term, err
		}
		declined++
		loop.Sleep(ctx, loop.Backoff(declined, firstDecline, slowestDecline), nil)
	}
}

// trust is how long after sending an answered heartbeat we believe our term.
// The server's idle timeout starts later and runs longer.
func (m *Member) trust() time.Duration { return m.config.Lease * 9 / 10 }

// lead holds the term for as long as it should and can, and then resigns. An
// error means that the connection is of no more use.
func (m *Member) lead(ctx context.Context, conn *pgx.Conn, term *Term, begin Duty) error {
	duty, end := context.WithCancel(ctx)
	begin(duty, term)
	m.config.Log.Info("became the singleton", "term", term.Number)

	reason, err := m.hold(ctx, conn, term)
	term.trustUntil(time.Time{})
	end()
	if err == nil {
		resigning, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.config.Lease)
		defer cancel()
		_, err = conn.Exec(resigning, `
			UPDATE soloist.terms SET ended_at = clock_timestamp(), reason = $1 WHERE token = $2 AND ended_at IS NULL;
			SELECT CASE WHEN $4 THEN soloist.release_lock($3) ELSE pg_advisory_unlock_all() END`,
			reason, term.token, m.incarnation, ctx.Err() == nil)
	}
	m.config.Log.Info("no longer the singleton", "term", term.Number, "reason", reason)
	return err
}

// hold sends heartbeats until the term has to end, and says why.
func (m *Member) hold(ctx context.Context, conn *pgx.Conn, term *Term) (reason string, err error) {
	// The first wait is shorter by however long the term took to begin.
	for loop.Sleep(ctx, time.Until(term.deadline())-m.trust()+m.beat(), m.config.Wake) {
		var held bool
		sent := time.Now()
		// Not ctx: pgx would close the connection before we could record the reason.
		beating, cancel := context.WithDeadline(context.Background(), term.deadline())
		err := conn.QueryRow(beating, `
			SELECT EXISTS (SELECT FROM soloist.held_locks WHERE class = 1399811183 AND key = 1 AND backend = pg_backend_pid())
			       AND EXISTS (SELECT FROM soloist.terms WHERE number = $2 AND token = $3 AND ended_at IS NULL),
			       coalesce(soloist.reason_to_yield($1), '')`,
			m.incarnation, term.Number, term.token).Scan(&held, &reason)
		cancel()
		switch {
		case err != nil:
			return "a heartbeat got no answer in time", fmt.Errorf("heartbeat: %w", err)
		case !held:
			return "the lock was lost", errors.New("this session no longer holds the lock or the term")
		case reason != "":
			return reason, nil
		}
		term.trustUntil(sent.Add(m.trust()))
	}
	return context.Cause(ctx).Error(), nil
}
