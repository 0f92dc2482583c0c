package tasks

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/soloist/soloist/internal/postgres"
)

// riverClock gives River the database's time. River dates retries and snoozes by
// its own clock and fetches them by the database's, so a member whose clock is
// ahead would hold up a kind of task, on every member, by as much.
type riverClock struct{ behind atomic.Int64 }

func (c *riverClock) Now() time.Time { return time.Now().Add(time.Duration(c.behind.Load())) }

// NowOrNil has River's statements read the time themselves where they can.
func (*riverClock) NowOrNil() *time.Time { return nil }

// set errs towards the past, so that what is due now is never dated later.
func (c *riverClock) set(ctx context.Context, db postgres.DB) error {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	var now time.Time
	if err := db.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&now); err != nil {
		return err
	}
	c.behind.Store(int64(time.Until(now)))
	return nil
}
