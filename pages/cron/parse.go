package cron

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// maxLength leaves room to list every second, minute, hour and day.
const maxLength = 1024

// The positions of the fields.
const (
	atSeconds = iota
	atMinutes
	atHours
	atDayOfMonth
	atMonth
	atDayOfWeek
	atYear
)

// Parse reads a Quartz expression, to be followed in an IANA time zone such as
// Europe/Paris, or in UTC if zone is empty. Letter case and spare spaces matter
// in neither.
//
// An error about the zone wraps ErrZone. Any other names the field at fault
// and, when the expression is in another dialect of cron, says what to write.
// An expression that never ticks, such as one for 30 February, is not an error.
func Parse(expression, zone string) (*Schedule, error) {
	if len(expression) > maxLength {
		return nil, fmt.Errorf("the expression has %d bytes, and the limit is %d", len(expression), maxLength)
	}
	s, err := parse(split(expression))
	if err != nil {
		if advice := advise(split(expression)); advice != "" {
			err = fmt.Errorf("%w; %s", err, advice)
		}
		return nil, err
	}
	if s.zone, err = loadZone(zone); err != nil {
		return nil, err
	}
	return s, nil
}

func split(expression string) []string {
	return strings.Fields(strings.ToUpper(expression))
}

func parse(fields []string) (*Schedule, error) {
	if len(fields) > 0 && strings.HasPrefix(fields[0], "@") {
		return nil, fmt.Errorf("%q is not Quartz syntax", strings.ToLower(fields[0]))
	}
	if len(fields) <= atDayOfWeek || len(fields) > atYear+1 {
		return nil, fmt.Errorf("want 6 or 7 fields (seconds, minutes, hours, day of month, month, day of week, optional year), got %d", len(fields))
	}
	year := "*"
	if len(fields) > atYear {
		year = fields[atYear]
	}
	s := new(Schedule)
	err := cmp.Or(
		seconds.blame(seconds.expand(fields[atSeconds], s.seconds.add)),
		minutes.blame(minutes.expand(fields[atMinutes], s.minutes.add)),
		hours.blame(hours.expand(fields[atHours], s.hours.add)),
		months.blame(months.expand(fields[atMonth], s.months.add)),
		s.days.parse(fields[atDayOfMonth], fields[atDayOfWeek]),
		years.blame(years.expand(year, func(year int) { s.years.add(year - firstYear) })),
	)
	if err != nil {
		return nil, err
	}
	// Search all the years for a day that never comes once, not at every Next.
	if _, ok := s.firstDate(0); !ok {
		s.years = wideSet{}
	}
	return s, nil
}

func (d *days) parse(ofMonth, ofWeek string) (err error) {
	if ofMonth != "?" {
		err = dayOfMonth.blame(d.parseDayOfMonth(ofMonth))
	}
	if ofWeek != "?" && err == nil {
		err = dayOfWeek.blame(d.parseDayOfWeek(dayOfWeek, ofWeek))
	}
	if (ofMonth == "?") == (ofWeek == "?") && err == nil {
		err = errors.New(`day of month and day of week: exactly one of them must be "?"`)
	}
	return err
}
