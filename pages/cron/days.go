package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	maxDaysBeforeLast = 30
	maxWeek           = 5
	lastWeek          = -1
)

// days is the rule of whichever day field is in use.
type days struct {
	exact   dates // 15, L, L-3
	nearest dates // 15W, LW, L-3W

	weekdays set // as time.Weekday numbers them
	week     int // n for #n, lastWeek for L, 0 for every week
}

// dates are days of the month, counted from either end.
type dates struct {
	numbered, beforeLast set
}

// in returns the matching days of a month that has the given first day and
// length.
func (d *days) in(first time.Weekday, length int) set {
	if d.weekdays != 0 {
		return d.weekdaysIn(first, length)
	}
	matches := d.exact.in(length)
	for wanted := d.nearest.in(length); wanted != 0; wanted = wanted.rest() {
		matches.add(nearestWorkday(wanted.first(), first, length))
	}
	return matches
}

func (d *days) weekdaysIn(first time.Weekday, length int) set {
	const fiveWeeks = 1<<1 | 1<<8 | 1<<15 | 1<<22 | 1<<29
	firstWeek := ((d.weekdays | d.weekdays<<7) >> first).until(6)
	matches := (firstWeek * fiveWeeks).until(length)
	switch d.week {
	case 0:
		return matches
	case lastWeek:
		return matches.from(length - 6)
	default:
		return matches.from(7*d.week - 6).until(7 * d.week)
	}
}

func (d dates) in(length int) set {
	matches := d.numbered.until(length)
	for offsets := d.beforeLast.until(length - 1); offsets != 0; offsets = offsets.rest() {
		matches.add(length - offsets.first())
	}
	return matches
}

// nearestWorkday moves a date off the weekend without leaving its month.
func nearestWorkday(date int, first time.Weekday, length int) int {
	switch weekday := (first + time.Weekday(date-1)) % 7; {
	case weekday == time.Saturday && date == 1:
		return date + 2
	case weekday == time.Saturday:
		return date - 1
	case weekday == time.Sunday && date == length:
		return date - 2
	case weekday == time.Sunday:
		return date + 1
	default:
		return date
	}
}

func (d *days) parseDayOfMonth(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		date, nearest := strings.CutSuffix(item, "W")
		into := &d.exact
		if nearest {
			into = &d.nearest
		}
		switch {
		case date == "L":
			into.beforeLast.add(0)
		case strings.HasPrefix(date, "L-"):
			offset, ok := number(date[len("L-"):], 0, maxDaysBeforeLast)
			if !ok {
				return fmt.Errorf("in %q, L- takes a number from 0 to %d", item, maxDaysBeforeLast)
			}
			into.beforeLast.add(offset)
		case nearest:
			n, err := dayOfMonth.value(date)
			if err != nil {
				return fmt.Errorf("in %q, W must follow one day from 1 to 31, or L", item)
			}
			into.numbered.add(n)
		default:
			if err := dayOfMonth.expand(item, into.numbered.add); err != nil {
				return err
			}
		}
	}
	return nil
}

// parseDayOfWeek takes the field as an argument because Quartz and Unix number
// the days differently. Both start from Sunday.
func (d *days) parseDayOfWeek(f *field, text string) error {
	add := func(n int) { d.weekdays.add((n - f.min) % 7) }
	if !strings.ContainsAny(text, "L#") {
		return f.expand(text, add)
	}
	if strings.Contains(text, ",") {
		return errors.New("a list cannot hold L or #, so use a page for each day")
	}
	if text == "L" { // alone, it is the last day of the week
		d.weekdays.add(int(time.Saturday))
		return nil
	}
	weekday, nth, isNth := strings.Cut(text, "#")
	week, ok := number(nth, 1, maxWeek)
	switch {
	case !isNth:
		weekday, week = strings.TrimSuffix(text, "L"), lastWeek
	case !ok:
		return fmt.Errorf("in %q, # takes a number from 1 to %d", text, maxWeek)
	}
	d.week = week
	n, err := f.value(weekday)
	if err != nil {
		return err
	}
	add(n)
	return nil
}
