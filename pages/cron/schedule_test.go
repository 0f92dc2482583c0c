package cron

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func ExampleSchedule_Next() {
	s, _ := Parse("0 30 2 * * ?", "Europe/Paris")
	t := time.Date(2027, 3, 27, 0, 0, 0, 0, time.UTC)
	for range 3 {
		t, _ = s.Next(t)
		fmt.Println(t.In(s.Location()))
	}
	// Output:
	// 2027-03-27 02:30:00 +0100 CET
	// 2027-03-28 03:00:00 +0200 CEST
	// 2027-03-29 02:30:00 +0200 CEST
}

func TestTicksWhereClocksChange(t *testing.T) {
	t.Parallel()
	const paris, lordHowe = "Europe/Paris", "Australia/Lord_Howe"
	for _, c := range []struct{ name, expression, zone, after, want string }{
		{"skipped times make one tick", "0 */20 2 * * ?", paris, "2027-03-28T00:00:00+01:00", "28 03:00+0200, 29 02:00+0200"},
		{"a skipped time merges with the gap's end", "0 0 2,3 * * ?", paris, "2027-03-28T00:00:00+01:00", "28 03:00+0200, 29 02:00+0200"},
		{"asked in the last second before a gap", "0 30 2 * * ?", paris, "2027-03-28T01:59:59+01:00", "28 03:00+0200, 29 02:30+0200"},
		{"every hour makes up nothing", "0 30 * * * ?", paris, "2027-03-28T01:00:00+01:00", "28 01:30+0100, 28 03:30+0200"},
		{"first pass only", "0 30 2 * * ?", paris, "2027-10-31T00:00:00+02:00", "31 02:30+0200, 01 02:30+0100"},
		{"asked in the second pass", "0 30 2 * * ?", paris, "2027-10-31T02:10:00+01:00", "01 02:30+0100"},
		{"every hour takes both passes", "0 30 0-23 * * ?", paris, "2027-10-31T02:00:00+02:00", "31 02:30+0200, 31 02:30+0100, 31 03:30+0100"},
		{"half an hour skipped", "0 15 2 * * ?", lordHowe, "2027-10-03T00:00:00+10:30", "03 02:30+1100, 04 02:15+1100"},
		{"half an hour repeated", "0 15,45 * * * ?", lordHowe, "2027-04-04T01:00:00+11:00", "04 01:15+1100, 04 01:45+1100, 04 01:45+1030, 04 02:15+1030"},
		{"the very last hour is repeated", "0 30 * 6 4 ? 2024", "America/Santiago", "2024-04-06T23:45:00-03:00", "06 23:30-0400"},
		{"a gap years ahead", "0 30 2 ? 3 SUNL 2035", paris, "2027-07-01T00:00:00Z", "25 03:00+0200"},
	} {
		s := mustParse(t, c.expression, c.zone)
		after, _ := time.Parse(time.RFC3339, c.after)
		var got []string
		for _, tick := range ticks(s, after, strings.Count(c.want, ",")+1) {
			got = append(got, tick.In(s.Location()).Format("02 15:04-0700"))
		}
		if got := strings.Join(got, ", "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestTicksSpanTheYears1970To2199(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{"UTC", "Asia/Tokyo", "America/Los_Angeles"} {
		s := mustParse(t, "* * * * * ?", zone)
		first, _ := s.Next(time.Time{})
		last, _ := s.Prev(time.Unix(1<<60, 0))
		got := first.In(s.Location()).Format(time.DateTime) + " to " + last.In(s.Location()).Format(time.DateTime)
		if got != "1970-01-01 00:00:00 to 2199-12-31 23:59:59" {
			t.Errorf("%s: ticks run from %s", zone, got)
		}
		_, earlier := s.Prev(first)
		_, later := s.Next(last)
		if earlier || later {
			t.Errorf("%s: found a tick outside those years", zone)
		}
	}
}

func TestNextAndPrevDoNotAllocate(t *testing.T) {
	s, now := mustParse(t, "0 30 2 LW * ?", "Europe/Paris"), time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)
	if n := testing.AllocsPerRun(10, func() { s.Next(now); s.Prev(now) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzSchedule(f *testing.F) {
	for i, row := range quartzRows(f) {
		if i%25 == 0 {
			f.Add(row.Cron, row.Zone, row.After.Unix())
		}
	}
	f.Add("@every 90s", "local", int64(0))
	f.Fuzz(func(t *testing.T, expression, zone string, unix int64) {
		s, err := Parse(expression, zone)
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Fatalf("the error is not one line: %q", err)
			}
			return
		}
		at := time.Unix(unix%(2*afterAllTicks), 1)
		next, hasNext := s.Next(at)
		prev, hasPrev := s.Prev(at)
		if hasNext && (!next.After(at) || next.Location() != time.UTC) || hasPrev && !prev.Before(at) {
			t.Fatalf("%s is not between %s and %s", at, prev, next)
		}
		if got, _ := s.Next(prev); hasPrev && !got.Equal(next) {
			t.Fatalf("after %s comes %s, but %s from %s", prev, got, next, at)
		}
		if got, _ := s.Prev(next); hasNext && !got.Equal(prev) {
			t.Fatalf("before %s comes %s, but %s from %s", next, got, prev, at)
		}
	})
}

func BenchmarkSchedule(b *testing.B) {
	const zone = "Europe/Paris"
	now := time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct{ name, expression string }{
		{"second", "* * * * * ?"},
		{"weekdays", "0 30 2 ? * MON-FRI"},
		{"rare", "0 0 0 ? FEB MON#5"},
		{"never", "0 0 0 30 2 ?"},
	} {
		s := mustParse(b, c.expression, zone)
		for _, op := range []struct {
			name string
			run  func()
		}{
			{"Parse", func() { _, _ = Parse(c.expression, zone) }},
			{"Next", func() { s.Next(now) }},
			{"Prev", func() { s.Prev(now) }},
		} {
			b.Run(op.name+"/"+c.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					op.run()
				}
			})
		}
	}
}

func mustParse(t rapid.TB, expression, zone string) *Schedule {
	t.Helper()
	s, err := Parse(expression, zone)
	if err != nil {
		t.Fatalf("%q in %q: %v", expression, zone, err)
	}
	return s
}

// ticks returns the next ticks, up to count of them.
func ticks(s *Schedule, after time.Time, count int) []time.Time {
	var found []time.Time
	for tick, ok := s.Next(after); ok && len(found) < count; tick, ok = s.Next(tick) {
		found = append(found, tick)
	}
	return found
}
