package cron

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"sort"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // small container images have no zone files
)

// ErrZone is wrapped by the error for a time zone that cannot be used.
var ErrZone = errors.New("unknown time zone")

const maxZoneLength = 64

// A zone is a location with its clock changes laid out in a table, since the
// time package works out future ones from a rule, anew at each question.
type zone struct {
	location *time.Location
	periods  []period // the first and the last only pad the table
}

// A period has one offset from UTC, and lasts until the next one starts.
type period struct {
	start, offset int64 // in seconds
}

// zones maps names to *zone. Only real names enter it, which bounds it.
var zones sync.Map

func loadZone(name string) (*zone, error) {
	if name = strings.TrimSpace(name); name == "" {
		name = "UTC"
	}
	if z, ok := zones.Load(name); ok {
		return z.(*zone), nil
	}
	if len(name) <= maxZoneLength {
		// The second try is for a zone that is newer than our spelling rules.
		for _, spelling := range []string{respell(name), name} {
			if z, ok := zones.Load(spelling); ok {
				return z.(*zone), nil
			}
			// Local, and files such as localtime, differ from member to member.
			if spelling == "Local" || !zoneName.MatchString(spelling) {
				continue
			}
			if location, err := time.LoadLocation(spelling); err == nil {
				z, _ := zones.LoadOrStore(spelling, newZone(location))
				return z.(*zone), nil
			}
		}
	}
	return nil, fmt.Errorf("%w %.*q: use an IANA name such as Europe/Paris or UTC", ErrZone, maxZoneLength, name)
}

var (
	zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*)*$`)
	zoneWord = regexp.MustCompile(`[A-Za-z]+`)

	// oddWords are the words in zone names that are not simply capitalised.
	oddWords = strings.Fields(`au es of
		ACT CDT CET CHAT CST EDT EET EST GB GMT HST IN LHI MDT MET MST NSW NZ PDT PRC PST ROC ROK SU UCT US UTC WET
		BajaNorte BajaSur ComodRivadavia DeNoronha DumontDUrville EasterIsland McMurdo`)
)

// respell turns "america / new york" into "America/New_York". The time package
// has no list of names to search.
func respell(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = strings.Join(strings.Fields(part), "_")
	}
	return zoneWord.ReplaceAllStringFunc(strings.Join(parts, "/"), func(word string) string {
		for _, odd := range oddWords {
			if strings.EqualFold(word, odd) {
				return odd
			}
		}
		return strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
	})
}

func newZone(location *time.Location) *zone {
	const never = math.MaxInt64 / 2 // leaves room to add an offset
	t := time.Unix(beforeAllTicks, 0).In(location)
	_, offset := t.Zone()
	periods := []period{{-never, int64(offset)}, {-never, int64(offset)}}
	for t.Unix() < afterAllTicks {
		_, end := t.ZoneBounds()
		if end.IsZero() {
			break
		}
		// Where it follows a rule, ZoneBounds ends each year after 365 days. On
		// the last day of a leap year that is already past.
		if !end.After(t) {
			end = t.Add(24 * time.Hour)
		}
		t = end
		if _, now := t.Zone(); now != offset {
			offset = now
			periods = append(periods, period{t.Unix(), int64(offset)})
		}
	}
	return &zone{location, append(periods, period{start: never})}
}

// around returns the period that a Unix time is in, and its neighbours.
func (z *zone) around(t int64) (previous, current, next period) {
	i := sort.Search(len(z.periods), func(i int) bool { return z.periods[i].start > t })
	return z.periods[i-2], z.periods[i-1], z.periods[i]
}
