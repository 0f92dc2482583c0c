package jobs

import (
	"strings"
	"time"

	"github.com/soloist/soloist/internal/fault"
)

// parseMoment reads a time as people write it, and returns the second or the
// minute that it names.
func parseMoment(text string, zone *time.Location, now time.Time) (from, until time.Time, err error) {
	written := strings.Replace(strings.ToUpper(strings.Join(strings.Fields(text), " ")), " ", "T", 1)
	for clock, length := range map[string]time.Duration{"15:04": time.Minute, "15:04:05": time.Second} {
		if t, err := time.Parse(clock, written); err == nil {
			year, month, day := now.In(zone).Date()
			for from = now.Add(1); from.After(now); day-- {
				from = time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), 0, zone)
			}
			return from, from.Add(length), nil
		}
		for _, offset := range []string{"", "Z07:00"} {
			if t, err := time.ParseInLocation(time.DateOnly+"T"+clock+offset, written, zone); err == nil {
				from = t.Truncate(time.Second)
				return from, from.Add(length), nil
			}
		}
	}
	return from, until, fault.Fieldf("at", "%.60q is not a time; write 03:00 or 2027-01-31 03:00 on the page's clock, or 2027-01-31T03:00:00Z", text)
}
