package cron

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"
)

// A quartzRow is what Quartz 2.5.2 made of an expression: that it is invalid,
// or its next five ticks, or as many as there are.
type quartzRow struct {
	Cron, Zone string
	Invalid    bool
	After      time.Time
	Next       []time.Time
	Tags       []string
}

const ticksPerRow = 5

func quartzRows(t testing.TB) []quartzRow {
	data, err := os.ReadFile("testdata/cron.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var rows []quartzRow
	for line := range bytes.Lines(data) {
		var row quartzRow
		if err := json.Unmarshal(line, &row); err != nil {
			t.Fatal(err)
		}
		rows = append(rows, row)
	}
	if len(rows) != 1525 {
		t.Fatalf("read %d rows, want 1525", len(rows))
	}
	return rows
}

func TestAgreesWithQuartzExceptWhereClocksChange(t *testing.T) {
	t.Parallel()
	for _, row := range quartzRows(t) {
		s, err := Parse(row.Cron, row.Zone)
		if (err != nil) != row.Invalid {
			t.Errorf("%q: got error %v, but Quartz says invalid is %t", row.Cron, err, row.Invalid)
		}
		if err != nil || row.Invalid {
			continue
		}
		want := row.Next
		if slices.Contains(row.Tags, "dst-gap") || slices.Contains(row.Tags, "dst-overlap") {
			want = modelTicks(s, row.After, ticksPerRow)
		}
		got := ticks(s, row.After, ticksPerRow)
		if !slices.EqualFunc(got, want, time.Time.Equal) {
			t.Errorf("%q in %s after %s:\n got %v\nwant %v", row.Cron, row.Zone, row.After, got, want)
		}
		for i := 1; i < len(got); i++ {
			if prev, _ := s.Prev(got[i]); !prev.Equal(got[i-1]) {
				t.Errorf("%q in %s: before %s comes %s, want %s", row.Cron, row.Zone, got[i], prev, got[i-1])
			}
		}
	}
}

// modelTicks applies the model to the clock changes alone. The other rows hold
// the reading of the fields to Quartz.
func modelTicks(s *Schedule, after time.Time, count int) []time.Time {
	var date time.Time
	var dateMatches bool
	m := model{location: s.Location(), everyHour: s.hours == allHours, matches: func(reading time.Time) bool {
		h, m, second := reading.Clock()
		if midnight := reading.Truncate(24 * time.Hour); !midnight.Equal(date) {
			next, ok := s.firstDate(midnight.Unix() / day)
			date, dateMatches = midnight, ok && next == midnight.Unix()/day
		}
		return dateMatches && s.hours.has(h) && s.minutes.has(m) && s.seconds.has(second)
	}}
	// Walking every second is slow, so walk only minutes if the schedule allows.
	m.step = time.Second
	if s.seconds == 1 {
		m.step = time.Minute
	}
	var found []time.Time
	for tick := range m.ticks(after, after.AddDate(30, 0, 0)) {
		if found = append(found, tick); len(found) == count {
			break
		}
	}
	return found
}
