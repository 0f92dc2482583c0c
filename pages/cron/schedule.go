// Package cron turns a Quartz cron expression and a time zone into ticks.
//
// A schedule's ticks are a fixed set of whole seconds in the years 1970 to
// 2199. Next and Prev look into that one set, so the answer never depends on
// when or how often it was asked for. Nothing here reads a clock or the
// machine's own zone.
//
// The ticks are those of Quartz 2.5, except where the zone's clocks change:
//
//   - A schedule that runs in all 24 hours follows the clock. It goes on through
//     both passes of a repeated hour, and makes up nothing for a skipped one.
//   - Any other schedule ticks in the first pass of a repeated hour only. If
//     some of its times are skipped, it ticks once as the gap ends.
//
// Zone rules come from the system, or from a copy in the binary where it has
// none. Machines with different rules can disagree about a tick.
package cron

import (
	"time"
)

const (
	firstYear, lastYear = 1970, 2199

	minute = 60
	hour   = 60 * minute
	day    = 24 * hour

	// Every tick of every zone lies between these Unix times.
	beforeAllTicks = -day
	afterAllTicks  = (lastYear + 1 - firstYear) * 366 * day

	allHours = 1<<24 - 1
)

// Schedule is a parsed expression in a time zone. It is immutable.
type Schedule struct {
	seconds, minutes, hours, months set
	days                            days
	years                           wideSet // counted from firstYear
	zone                            *zone
}

// Location returns the zone that the expression is read in. Its String is the
// zone's name as properly spelled.
func (s *Schedule) Location() *time.Location {
	return s.zone.location
}

// Next returns the first tick strictly after the given time, in UTC, and false
// if there is none.
func (s *Schedule) Next(after time.Time) (time.Time, bool) {
	tick, ok := s.firstTick(clamp(after) + 1)
	if !ok {
		return time.Time{}, false
	}
	return time.Unix(tick, 0).UTC(), true
}

// Prev returns the last tick strictly before the given time, in UTC, and false
// if there is none. It costs up to 33 calls of Next.
func (s *Schedule) Prev(before time.Time) (time.Time, bool) {
	// Bisecting with the forward search leaves no second set of rules that could
	// disagree with the first. The answer is in [last, end).
	end := clamp(before.Add(-time.Nanosecond)) + 1
	last, ok := s.firstTick(beforeAllTicks)
	if !ok || last >= end {
		return time.Time{}, false
	}
	for end-last > 1 {
		middle := last + (end-last)/2
		if tick, ok := s.firstTick(middle); ok && tick < end {
			last = tick
		} else {
			end = middle
		}
	}
	return time.Unix(last, 0).UTC(), true
}

func clamp(t time.Time) int64 {
	return min(max(t.Unix(), beforeAllTicks), afterAllTicks)
}

// firstTick returns the first tick at or after a Unix time. It works on
// readings: what the zone's clocks show, counted in seconds as if it were UTC.
func (s *Schedule) firstTick(from int64) (int64, bool) {
	for {
		previous, current, next := s.zone.around(from)
		earliest := from + current.offset
		if s.hours != allHours {
			// Carry on from the reading at which the clocks were changed. That
			// takes in the readings they skipped, and leaves out those they repeat.
			changedAt := current.start + previous.offset
			if from == current.start || earliest < changedAt {
				earliest = changedAt
			}
		}
		reading, ok := s.firstReading(earliest)
		tick := max(reading-current.offset, current.start)
		switch {
		case ok && tick < next.start:
			return tick, true
		case next.start+next.offset < earliest:
			// The clocks are about to go back to readings that we have not tried.
			from = next.start
		case ok:
			// No offset is as large as a day, so this cannot overshoot.
			from = max(next.start, reading-day)
		default:
			return 0, false
		}
	}
}

// firstReading returns the first match at or after a reading.
func (s *Schedule) firstReading(from int64) (int64, bool) {
	from = max(from, 0)
	today := from / day
	date, ok := s.firstDate(today)
	if ok && date == today {
		if second, ok := s.firstTimeOfDay(int(from % day)); ok {
			return today*day + int64(second), true
		}
		date, ok = s.firstDate(today + 1)
	}
	second, _ := s.firstTimeOfDay(0)
	return date*day + int64(second), ok
}

// firstTimeOfDay counts in seconds since midnight.
func (s *Schedule) firstTimeOfDay(from int) (int, bool) {
	h, m := from/hour, from%hour/minute
	if s.hours.has(h) {
		if later := s.seconds.from(from % minute); later != 0 && s.minutes.has(m) {
			return h*hour + m*minute + later.first(), true
		}
		if later := s.minutes.from(m + 1); later != 0 {
			return h*hour + later.first()*minute + s.seconds.first(), true
		}
	}
	later := s.hours.from(h + 1)
	return later.first()*hour + s.minutes.first()*minute + s.seconds.first(), later != 0
}

// firstDate counts in days since 1970.
func (s *Schedule) firstDate(from int64) (int64, bool) {
	fromYear, fromMonth, fromDay := time.Unix(from*day, 0).UTC().Date()
	for y, ok := s.years.next(fromYear - firstYear); ok; y, ok = s.years.next(y + 1) {
		year, months := firstYear+y, s.months
		if year == fromYear {
			months = months.from(int(fromMonth))
		}
		for ; months != 0; months = months.rest() {
			month := time.Month(months.first())
			first := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
			days := s.days.in(first.Weekday(), monthLength(year, month))
			if year == fromYear && month == fromMonth {
				days = days.from(fromDay)
			}
			if days != 0 {
				return first.Unix()/day + int64(days.first()-1), true
			}
		}
	}
	return 0, false
}

func monthLength(year int, month time.Month) int {
	if month == time.February && year%4 == 0 && (year%100 != 0 || year%400 == 0) {
		return 29
	}
	return [...]int{1: 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}[month]
}
