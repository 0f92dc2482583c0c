package fetch

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/soloist/soloist/internal/loop"
)

const (
	// After this many requests in a row have used up their attempts, a host rests: requests to it
	// fail at once. Otherwise thousands of them would each wait out their own timeouts.
	restAfterFailures = 16
	// A rest lasts this many times the backoff: 30 seconds by default.
	restBackoffs = 60
	// maxHold keeps one absurd Retry-After from shutting a host out until the process ends.
	maxHold = time.Hour
)

// A host is what all requests to one server share.
type host struct {
	slots chan struct{}

	mutex     sync.Mutex
	heldUntil time.Time // requests wait for this
	restUntil time.Time // requests fail until this
	failures  int
	cause     error
}

// wait returns when the pause is over and the host may be asked.
func (h *host) wait(ctx context.Context, pause time.Duration) error {
	for {
		hold, err := h.hold(time.Now())
		if pause = max(pause, hold); err != nil || pause <= 0 {
			return err
		}
		if !loop.Sleep(ctx, pause, nil) {
			return ctx.Err()
		}
		pause = 0
	}
}

func (h *host) hold(now time.Time) (time.Duration, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	hold := h.heldUntil.Sub(now)
	if hold > maxRetryAfter {
		return 0, fmt.Errorf("the host answered %w and asked for no requests in the next %s", h.cause, hold.Round(time.Second))
	}
	if now.Before(h.restUntil) {
		return 0, fmt.Errorf("not sent, because the host keeps failing: %w", h.cause)
	}
	return hold, nil
}

func (h *host) holdUntil(until time.Time, cause error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if until.After(h.heldUntil) {
		h.heldUntil, h.cause = time.Now().Add(min(time.Until(until), maxHold)), cause
	}
}

func (h *host) answered() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.failures = 0
}

func (h *host) failed(cause error, rest time.Duration) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.failures++; h.failures >= restAfterFailures {
		h.restUntil, h.cause = time.Now().Add(rest), cause
	}
}
