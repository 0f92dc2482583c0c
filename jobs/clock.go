package jobs

import (
	"sync"
	"time"
)

// clock estimates the database's time, which alone says what is due. It runs
// on our monotonic clock, so our wall clock may be wrong or jump.
type clock struct {
	mu       sync.Mutex
	database time.Time // at local
	local    time.Time
}

// observe takes a time that the database read between sent and now. The
// estimate moves only as far as that proves it wrong, so a slow reply does no harm.
func (c *clock) observe(sent, stamp time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	estimate := c.database.Add(now.Sub(c.local))
	if c.local.IsZero() || estimate.Before(stamp) || estimate.After(stamp.Add(now.Sub(sent))) {
		c.database, c.local = stamp, now
	}
}

func (c *clock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.database.Add(time.Since(c.local)).Truncate(time.Microsecond)
}
