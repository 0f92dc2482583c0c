// Package loop is the one shape of every background loop: do a step, then
// wait for a timer or a wake-up. A wake-up only saves time. Each step reads
// what it needs afresh, so a loop is correct with no wake-ups at all.
package loop

import (
	"context"
	"log/slog"
	"time"
)

const (
	firstRetry = 10 * time.Millisecond
	// slowestRetry stays well under the time after which a member counts as
	// gone, so that every member is back soon after a database outage.
	slowestRetry = 500 * time.Millisecond
	logInterval  = 30 * time.Second
)

// Signal wakes one loop. Wake-ups that arrive while it is busy merge into one.
type Signal chan struct{}

// NewSignal returns a Signal with no wake-up pending.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Step does one round of work and says how long to wait before the next.
type Step func(ctx context.Context) (time.Duration, error)

// Run repeats step until ctx ends. A failed step is retried with backoff, and
// logged as "cannot <action>" at most every 30 seconds. wake may be nil.
func Run(ctx context.Context, log *slog.Logger, action string, wake <-chan struct{}, step Step) {
	var (
		failures int
		logged   time.Time
	)
	for ctx.Err() == nil {
		began := time.Now()
		wait, err := step(ctx)
		if err == nil {
			failures = 0
			Sleep(ctx, wait, wake)
			continue
		}
		if ctx.Err() == nil && time.Since(logged) > logInterval {
			log.Warn("cannot "+action+"; trying again", "error", err)
			logged = time.Now()
		}
		// A step that served a connection for long has not failed twice in a row.
		if time.Since(began) > slowestRetry {
			failures = 0
		}
		failures++
		Sleep(ctx, Backoff(failures, firstRetry, slowestRetry), nil)
	}
}

// Sleep waits for d or a wake-up, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-ctx.Done():
		case <-wake:
		case <-timer.C:
		}
	}
	return ctx.Err() == nil
}

// Backoff is the wait after the given number of failures: first after one,
// then doubling up to most.
func Backoff(failures int, first, most time.Duration) time.Duration {
	for ; failures > 1 && first < most; failures-- {
		first *= 2
	}
	return min(first, most)
}

// Linger returns a context that ends grace after parent does, for work that
// may finish but must not hang.
func Linger(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		Sleep(ctx, grace, nil)
		cancel()
	})
	return ctx, func() { stop(); cancel() }
}

// Until repeats call, as Run repeats a step that fails, until it works or ctx ends.
func Until(ctx context.Context, log *slog.Logger, action string, call func(context.Context) error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	Run(ctx, log, action, nil, func(ctx context.Context) (time.Duration, error) {
		err := call(ctx)
		if err == nil {
			done()
		}
		return 0, err
	})
}
