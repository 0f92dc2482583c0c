package pages

import (
	"strings"
	"time"

	"github.com/soloist/soloist/internal/fault"
)

// Timeout bounds one attempt. It is written like 90s or 1h30m.
type Timeout string

// NoTimeout lets an attempt take as long as it needs.
const NoTimeout Timeout = "none"

const defaultTimeout Timeout = "1h"

// Duration is 0 for NoTimeout.
func (t Timeout) Duration() time.Duration {
	d, _ := time.ParseDuration(string(t)) // checked by normalize
	return d
}

func timeoutOf(d time.Duration) Timeout {
	if d == 0 {
		return NoTimeout
	}
	text := strings.Replace(d.String(), "m0s", "m", 1)
	return Timeout(strings.Replace(text, "h0m", "h", 1))
}

func (t *Timeout) normalize() error {
	written := *t
	switch *t = Timeout(strings.ToLower(strings.Join(strings.Fields(string(written)), ""))); *t {
	case "":
		*t = defaultTimeout
	case NoTimeout:
	default:
		d := t.Duration().Truncate(time.Millisecond)
		if d <= 0 || d > MaxTimeout {
			return fault.Fieldf("timeout", "%.40q is not a time from 1ms to %s; write 90s, 1h30m, 48h or none", written, timeoutOf(MaxTimeout))
		}
		*t = timeoutOf(d)
	}
	return nil
}
