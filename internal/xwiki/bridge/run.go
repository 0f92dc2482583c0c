package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/jobs/action"
)

const (
	firstRetry   = 50 * time.Millisecond
	slowestRetry = 2 * time.Second
	// maxRefusals leaves some three seconds for a save on another member to reach this one's cache.
	maxRefusals = 7
)

// Target is a job page.
type Target struct {
	// Page is a reference such as xwiki:Scheduler.Cleanup.
	Page string
	// Version reads the version in XWiki's database, or "" where that is out of
	// reach. The bridge acts only on a cached page of that very version.
	Version func(context.Context) (string, error)
}

// SetStatus saves Normal, Paused or None in a job page, whose author stays.
func (c *Client) SetStatus(ctx context.Context, target Target, status string) error {
	greeting, err := c.hello(ctx)
	if err != nil {
		return err
	}
	r, err := c.callFresh(ctx, target, greeting.admit(url.Values{"op": {"status"}, "status": {status}}))
	return cmp.Or(err, r.outcome())
}

// callFresh names the page's version, and waits a little for a cache that lags.
func (c *Client) callFresh(ctx context.Context, target Target, form url.Values) (r reply, err error) {
	form.Set("page", target.Page)
	for tries := 1; ; tries++ {
		version, err := target.Version(ctx)
		if err != nil {
			return reply{}, err
		}
		form.Set("version", version)
		r, err = c.call(ctx, form)
		if err != nil || r.State != stale || tries == maxRefusals || !loop.Sleep(ctx, loop.Backoff(tries, firstRetry, slowestRetry), nil) {
			return r, err
		}
	}
}

// Run runs a job to its end. Only an error that wraps ErrDown says that it did not start.
func (c *Client) Run(ctx context.Context, target Target, run action.Run) (output string, err error) {
	greeting, err := c.hello(ctx)
	if err != nil {
		return "", err
	}
	form := greeting.admit(url.Values{
		"op": {"run"}, "key": {run.IdempotencyKey}, "attempt": {strconv.Itoa(run.Attempt)},
		"scheduled": {strconv.FormatInt(run.ScheduledAt.UnixMilli(), 10)},
	})
	r, err := c.callFresh(ctx, target, form)
	switch {
	case errors.Is(err, ErrSilent), err == nil && r.State == running:
		return c.follow(ctx, form, r)
	case err != nil:
		return "", err
	case r.State == hello:
		return "", fmt.Errorf("%w: it has just restarted", ErrDown)
	}
	return r.Output, r.outcome()
}

// follow asks after a run that may have started, until it ends. Until the bridge
// has said that it runs, the same call is repeated, which starts it if need be.
func (c *Client) follow(ctx context.Context, form url.Values, r reply) (output string, err error) {
	for heard, failures := time.Now(), 0; ; {
		if r.State == running {
			form.Set("op", "attach")
			heard, failures = time.Now(), 0
		}
		if !loop.Sleep(ctx, loop.Backoff(failures, firstRetry, slowestRetry), nil) {
			return "", ctx.Err()
		}
		switch r, err = c.call(ctx, form); {
		case err == nil && r.State == running:
			continue
		case err == nil && r.State != hello:
			return r.Output, r.outcome()
		case err == nil && r.Boot != form.Get("boot"):
			return "", errors.New("XWiki restarted during the run, so its outcome is unknown")
		case err == nil:
			r.admit(form)
			err = errors.New("it keeps refusing its own form token")
		}
		if failures++; time.Since(heard) > c.Patience || errors.Is(err, ErrDenied) {
			// The cause is not wrapped: ErrDown would have the job started again.
			return "", errors.New("lost touch with the job, so its outcome is unknown: " + err.Error())
		}
	}
}
