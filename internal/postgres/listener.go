package postgres

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/loop"
)

const (
	// silence is how long a quiet connection is believed before it is pinged,
	// and how long it then has to answer.
	silence     = 3 * time.Second
	maxPayloads = 1000
)

// Listener is a process's one listening connection. It wakes every
// subscription after each reconnect, since notifications were lost meanwhile.
type Listener struct {
	pool     *pgxpool.Pool
	log      *slog.Logger
	channels map[string][]*Subscription
}

// Subscription gathers the notifications of one channel.
type Subscription struct {
	Wake loop.Signal

	mu       sync.Mutex
	payloads []string
	lost     bool
}

// NewListener starts nothing.
func NewListener(pool *pgxpool.Pool, log *slog.Logger) *Listener {
	return &Listener{pool: pool, log: log, channels: map[string][]*Subscription{}}
}

// Subscribe sends wake at each notification on channel. Call it before Run.
func (l *Listener) Subscribe(channel string, wake loop.Signal) *Subscription {
	s := &Subscription{Wake: wake}
	l.channels[channel] = append(l.channels[channel], s)
	return s
}

// Take returns the payloads since the last call. everything is true when they
// do not tell the whole story: one was empty, too many came, or some were lost.
func (s *Subscription) Take() (payloads []string, everything bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	payloads, everything = s.payloads, s.lost
	s.payloads, s.lost = nil, false
	return payloads, everything
}

func (s *Subscription) deliver(payload string) {
	s.mu.Lock()
	if payload == "" || len(s.payloads) == maxPayloads {
		s.lost = true
	} else {
		s.payloads = append(s.payloads, payload)
	}
	s.mu.Unlock()
	s.Wake.Send()
}

// Run listens until ctx ends.
func (l *Listener) Run(ctx context.Context) {
	loop.Run(ctx, l.log, "listen for changes", nil, func(ctx context.Context) (time.Duration, error) {
		conn, err := Session(ctx, l.pool, "listen", 0)
		if err != nil {
			return 0, err
		}
		defer Close(conn)
		err = l.listen(ctx, conn)
		if ctx.Err() == nil {
			l.pool.Reset() // what broke this connection has likely broken the idle ones too
		}
		return 0, err
	})
}

func (l *Listener) listen(ctx context.Context, conn *pgx.Conn) error {
	within := func(call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, silence)
		defer cancel()
		return call(ctx)
	}
	for channel, subscriptions := range l.channels {
		err := within(func(ctx context.Context) error {
			_, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize())
			return err
		})
		if err != nil {
			return err
		}
		for _, s := range subscriptions {
			s.deliver("")
		}
	}
	for {
		err := within(func(ctx context.Context) error {
			n, err := conn.WaitForNotification(ctx)
			if n != nil {
				for _, s := range l.channels[n.Channel] {
					s.deliver(n.Payload)
				}
			}
			return err
		})
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			err = within(conn.Ping)
		}
		if err != nil {
			return err
		}
	}
}
