package lock

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

// reconnectAllowance is how much longer than its lease a process's liveness
// lock may stay free before the process is declared gone.
const reconnectAllowance = time.Second

// suspect is a process whose liveness lock is free. One that came back between
// two looks has a later SeenAt, and so is a new suspect.
type suspect struct {
	Incarnation int32
	ID          string
	Lease       time.Duration
	SeenAt      int64 // microseconds
	// BeforeUs is true when it was last seen before we connected, and so may be
	// on its way back from the same outage.
	BeforeUs bool
}

// attend keeps this process alive to the others, and watches them in turn.
func (m *Member) attend(ctx context.Context) {
	joined := sync.OnceFunc(func() { close(m.joined) })
	loop.Run(ctx, m.config.Log, "show that this member is alive", nil, func(ctx context.Context) (time.Duration, error) {
		conn, err := postgres.Session(ctx, m.pool, "presence", m.config.Lease)
		if err != nil {
			return 0, err
		}
		defer postgres.Close(conn)
		if err := m.join(conn); err != nil {
			return 0, err
		}
		joined()
		// Suspicions do not outlive the connection: we may be the one who was away.
		var since map[suspect]time.Time
		for {
			if since, err = m.observe(conn, since); err != nil {
				return 0, err
			}
			if !loop.Sleep(ctx, m.beat(), m.report) {
				return 0, m.leave(conn)
			}
		}
	})
}

// withinLease bounds a statement on the presence connection. Stopping does not
// cancel one, since the connection is needed to say goodbye.
func (m *Member) withinLease() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), m.config.Lease)
}

func (m *Member) join(conn *pgx.Conn) error {
	ctx, cancel := m.withinLease()
	defer cancel()
	var held bool
	// Heartbeats need not be durable, and must not wait for a disk or a replica.
	err := conn.QueryRow(ctx, `
		SELECT pg_try_advisory_lock(1399811184, $1), set_config('synchronous_commit', 'off', false),
		       set_config('soloist.connected_at', now()::text, false)`, m.incarnation).Scan(&held, nil, nil)
	if err != nil {
		return err
	}
	if !held {
		return errors.New("the server has not yet dropped our last connection")
	}
	host, _ := os.Hostname() // only shown
	c := m.config
	_, err = conn.Exec(ctx, `
		INSERT INTO soloist.members AS m (incarnation, id, host, pid, version, scheduler, priority, lease, unready)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8::bigint * interval '1ms', $9)
		ON CONFLICT (incarnation) DO UPDATE
		SET (id, host, pid, version, scheduler, priority, lease, unready, seen_at, gone_at) =
		    ($2, $3, $4, $5, $6, $7, excluded.lease, $9, now(), NULL)`,
		m.incarnation, c.ID, host, os.Getpid(), c.Version, c.Scheduler, c.Priority, c.Lease.Milliseconds(), m.whyUnready())
	return err
}

// observe sends a heartbeat and returns since when each suspect has been one.
func (m *Member) observe(conn *pgx.Conn, before map[suspect]time.Time) (map[suspect]time.Time, error) {
	ctx, cancel := m.withinLease()
	defer cancel()
	suspects, err := postgres.All[suspect](ctx, conn, `
		WITH heartbeat AS (
		    UPDATE soloist.members SET seen_at = now(), gone_at = NULL, unready = $2 WHERE incarnation = $1
		)
		SELECT incarnation, id, lease, (extract(epoch FROM seen_at) * 1e6)::bigint AS seen_at,
		       seen_at < current_setting('soloist.connected_at')::timestamptz AS before_us
		FROM soloist.present_members WHERE NOT alive`, m.incarnation, m.whyUnready())
	if err != nil {
		return nil, err
	}
	since := make(map[suspect]time.Time, len(suspects))
	for _, s := range suspects {
		first, known := before[s]
		if !known {
			first = time.Now()
		}
		since[s] = first
		grace := s.Lease
		if s.BeforeUs {
			grace = max(grace, postgres.SlowestConnect(m.pool))
		}
		if time.Since(first) < grace+reconnectAllowance-m.beat()/10 {
			continue
		}
		declared, err := conn.Exec(ctx, `
			WITH gone AS (
			    UPDATE soloist.members SET gone_at = now()
			    WHERE incarnation = $1 AND gone_at IS NULL AND extract(epoch FROM seen_at) * 1e6 = $2
			    RETURNING 1
			)
			SELECT pg_notify($3, '') FROM gone`, s.Incarnation, s.SeenAt, GoneChannel)
		if err != nil {
			return nil, err
		}
		if declared.RowsAffected() > 0 {
			m.config.Log.Warn("a member is gone", "gone", s.ID)
		}
	}
	return since, nil
}

func (m *Member) leave(conn *pgx.Conn) error {
	ctx, cancel := m.withinLease()
	defer cancel()
	_, err := conn.Exec(ctx, `
		UPDATE soloist.members SET seen_at = now(), gone_at = now() WHERE incarnation = $1;
		SELECT pg_notify($2, '')`, m.incarnation, GoneChannel)
	return err
}
