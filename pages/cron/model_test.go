package cron

import (
	"errors"
	"flag"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain makes the property tests repeatable. -rapid.seed=0 explores afresh.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A model finds ticks the slow and obvious way: it watches the zone's clock.
type model struct {
	location  *time.Location
	everyHour bool
	matches   func(reading time.Time) bool
	step      time.Duration // no tick falls between two steps
}

func (m model) reading(t time.Time) time.Time {
	_, offset := t.In(m.location).Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// ticks yields the ticks in (after, until].
func (m model) ticks(after, until time.Time) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		// Start early enough to have seen the first pass of a repeated hour.
		t := after.Add(-3 * time.Hour).Truncate(m.step)
		for seen := m.reading(t); !t.After(until); t = t.Add(m.step) {
			reading, due := m.reading(t), false
			for seen.Before(reading) {
				seen = seen.Add(m.step)
				due = due || m.matches(seen)
			}
			if m.everyHour {
				due = m.matches(reading)
			}
			if due && t.After(after) && !yield(t.UTC()) {
				return
			}
		}
	}
}

// A term is a field's text together with its meaning, made without the parser.
type term[T any] struct {
	text    string
	matches func(T) bool
}

func drawList(t *rapid.T, f *field) term[int] {
	var items []string
	values := map[int]bool{}
	for range rapid.IntRange(1, 3).Draw(t, "items") {
		value := rapid.IntRange(f.min, f.max)
		low, high, step := value.Draw(t, "low"), value.Draw(t, "high"), rapid.IntRange(1, f.max).Draw(t, "step")
		var item string
		switch rapid.IntRange(0, 5).Draw(t, "form") {
		case 0:
			item, high = fmt.Sprint(low), low
		case 1:
			item, step = fmt.Sprintf("%d-%d", low, high), 1
		case 2:
			item = fmt.Sprintf("%d-%d/%d", low, high, step)
		case 3:
			item, high = fmt.Sprintf("%d/%d", low, step), f.max
		case 4:
			item, low, high = fmt.Sprintf("*/%d", step), f.min, f.max
		case 5:
			item, low, high, step = "*", f.min, f.max, 1
		}
		items = append(items, item)
		for n, i := low, 0; ; n, i = n+1, i+1 {
			if n > f.max {
				n = f.min
			}
			values[n] = values[n] || i%step == 0
			if n == high {
				break
			}
		}
	}
	return term[int]{strings.Join(items, ","), func(n int) bool { return values[n] }}
}

// drawDays returns the two day fields, around a %s for the month.
func drawDays(t *rapid.T) term[time.Time] {
	n, weekday, week := rapid.IntRange(1, 31).Draw(t, "n"), rapid.IntRange(1, 7).Draw(t, "weekday"), rapid.IntRange(1, 5).Draw(t, "week")
	dates, weekdays := drawList(t, dayOfMonth), drawList(t, dayOfWeek)
	last := func(d time.Time) int { return d.AddDate(0, 1, -d.Day()).Day() }
	isWeekday := func(d time.Time) bool { return int(d.Weekday())+1 == weekday }
	isNearest := func(d time.Time, target int) bool {
		for _, shift := range []int{0, -1, 1, -2, 2} {
			c := d.AddDate(0, 0, target+shift-d.Day())
			if c.Month() == d.Month() && c.Weekday() != time.Saturday && c.Weekday() != time.Sunday {
				return c.Equal(d) && target >= 1 && target <= last(d)
			}
		}
		return false
	}
	terms := []term[time.Time]{
		{dates.text + " %s ?", func(d time.Time) bool { return dates.matches(d.Day()) }},
		{"? %s " + weekdays.text, func(d time.Time) bool { return weekdays.matches(int(d.Weekday()) + 1) }},
		{fmt.Sprintf("L-%d %%s ?", n-1), func(d time.Time) bool { return d.Day() == last(d)-n+1 }},
		{fmt.Sprintf("%dW %%s ?", n), func(d time.Time) bool { return isNearest(d, n) }},
		{fmt.Sprintf("L-%dW %%s ?", n-1), func(d time.Time) bool { return isNearest(d, last(d)-n+1) }},
		{fmt.Sprintf("%d,LW %%s ?", n), func(d time.Time) bool { return d.Day() == n || isNearest(d, last(d)) }},
		{fmt.Sprintf("? %%s %dL", weekday), func(d time.Time) bool { return isWeekday(d) && d.Day()+7 > last(d) }},
		{fmt.Sprintf("? %%s %d#%d", weekday, week), func(d time.Time) bool { return isWeekday(d) && (d.Day()+6)/7 == week }},
	}
	return terms[rapid.IntRange(0, len(terms)-1).Draw(t, "days")]
}

func TestDatesMatchTheModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		days, month := drawDays(t), drawList(t, months)
		after := time.Date(rapid.IntRange(firstYear, lastYear-5).Draw(t, "year"), 1, rapid.IntRange(1, 366).Draw(t, "day"), 0, 0, 0, 0, time.UTC)
		check(t, "0 0 0 "+fmt.Sprintf(days.text, month.text), after, after.AddDate(4, 0, 0), model{
			location: time.UTC,
			step:     24 * time.Hour,
			matches:  func(d time.Time) bool { return month.matches(int(d.Month())) && days.matches(d) },
		})
	})
}

func TestTimesOfDayMatchTheModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s, m, h := drawList(t, seconds), drawList(t, minutes), drawList(t, hours)
		after := time.Date(2030, 1, 1, rapid.IntRange(0, 23).Draw(t, "hour"), 55, 0, rapid.IntRange(0, 1).Draw(t, "nanosecond"), time.UTC)
		check(t, fmt.Sprintf("%s %s %s * * ?", s.text, m.text, h.text), after, after.Add(70*time.Minute), model{
			location: time.UTC,
			step:     time.Second,
			matches:  func(r time.Time) bool { return s.matches(r.Second()) && m.matches(r.Minute()) && h.matches(r.Hour()) },
		})
	})
}

func TestClockChangesMatchTheModel(t *testing.T) {
	t.Parallel()
	for zone, dates := range map[string][]string{
		"Europe/Paris":        {"2027-03-28", "2027-10-31"},
		"America/New_York":    {"2040-03-11", "2040-11-04", "2040-12-31"}, // a leap year that only a rule describes
		"Australia/Lord_Howe": {"2027-04-04", "2027-10-03"},               // by half an hour
		"America/Santiago":    {"2024-04-07", "2024-09-08"},               // at midnight
		"America/St_Johns":    {"2006-04-02", "2006-10-29"},               // at 00:01, back into yesterday
		"Antarctica/Troll":    {"2027-03-28", "2027-10-31"},               // by two hours
		"Pacific/Apia":        {"2011-12-30"},                             // a whole day skipped
	} {
		t.Run(zone, rapid.MakeCheck(func(t *rapid.T) {
			location, _ := time.LoadLocation(zone)
			date, _ := time.Parse(time.DateOnly, rapid.SampledFrom(dates).Draw(t, "date"))
			m, h, weekdays := drawList(t, minutes), drawList(t, hours), drawList(t, dayOfWeek)
			everyHour := true
			for n := range 24 {
				everyHour = everyHour && h.matches(n)
			}
			check(t, fmt.Sprintf("0 %s %s ? * %s", m.text, h.text, weekdays.text), date.Add(-15*time.Hour), date.Add(15*time.Hour), model{
				location:  location,
				everyHour: everyHour,
				step:      time.Minute,
				matches: func(r time.Time) bool {
					return m.matches(r.Minute()) && h.matches(r.Hour()) && weekdays.matches(int(r.Weekday())+1)
				},
			})
		}))
	}
}

// check compares the ticks in (after, until] with the model's, as seen from the
// ticks themselves and from moments between them.
func check(t *rapid.T, expression string, after, until time.Time, m model) {
	s := mustParse(t, expression, m.location.String())
	want := slices.Collect(m.ticks(after, until))
	got := slices.DeleteFunc(ticks(s, after, len(want)+1), until.Before)
	if !slices.EqualFunc(got, want, time.Time.Equal) {
		t.Fatalf("%q after %s:\n got %v\nwant %v", expression, after, got, want)
	}
	const probes = 60
	for i := range time.Duration(probes) {
		at := after.Add(until.Sub(after) / probes * i)
		later, onTick := slices.BinarySearchFunc(want, at, time.Time.Compare)
		if prev, ok := s.Prev(at); later > 0 && !prev.Equal(want[later-1]) || later == 0 && ok && prev.After(after) {
			t.Fatalf("%q: Prev(%s) is %s; the ticks are %v", expression, at, prev, want)
		}
		if onTick {
			later++
		}
		if next, ok := s.Next(at); later < len(want) && !next.Equal(want[later]) || later == len(want) && ok && !next.After(until) {
			t.Fatalf("%q: Next(%s) is %s; the ticks are %v", expression, at, next, want)
		}
	}
}
