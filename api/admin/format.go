package admin

import (
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/pages"
)

// formats are the templates' functions. Those that return HTML take no text.
var formats = template.FuncMap{
	"ago":        ago,
	"clock":      clock,
	"span":       span,
	"took":       took,
	"strip":      strip,
	"count":      plural.Count[int],
	"join":       strings.Join,
	"words":      strings.Fields,
	"statusText": http.StatusText,
	"statusWord": statusWord,
}

// span is a duration in the one or two units that matter.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = d.Abs(); {
	case d < time.Millisecond:
		return "<1 ms"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 10*time.Second && d%time.Second != 0:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return strings.TrimSuffix(fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second), " 0 s")
	case d < day:
		return strings.TrimSuffix(fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute), " 0 min")
	case d < 366*day:
		return strings.TrimSuffix(fmt.Sprintf("%d d %d h", d/day, d%day/time.Hour), " 0 h")
	}
	return plural.Count(int(d/(365*day)), "year", "years")
}

// took is the time from a start to an end or, without one, to now.
func took(from time.Time, to *time.Time) string {
	if to == nil {
		return span(max(time.Since(from).Truncate(time.Second), time.Second))
	}
	return span(to.Sub(from))
}

// ago is a time relative to now. The script adds the exact one as its title.
func ago(t time.Time) template.HTML {
	text, left := "now", time.Until(t).Round(time.Second)
	if left.Abs() > 10*time.Minute {
		left = left.Round(time.Minute)
	}
	if left > 0 {
		text = "in " + span(left)
	} else if left < 0 {
		text = span(left) + " ago"
	}
	return template.HTML(`<time datetime="` + t.UTC().Format(time.RFC3339) + `">` + text + `</time>`)
}

// clock is a time in UTC, which the script moves to the browser's zone.
func clock(t time.Time) template.HTML {
	return template.HTML(t.UTC().Format(`<time class="clock" datetime="` + time.RFC3339 + `">` + time.DateTime + ` UTC</time>`))
}

// statusWord says whether a page's ticks run.
func statusWord(p pages.Page) string {
	switch {
	case p.Hold != "":
		return "held"
	case p.Error != "":
		return "invalid"
	}
	return statusWords[p.Status]
}

var statusWords = map[pages.Status]string{pages.Normal: "scheduled", pages.Paused: "paused", pages.Unscheduled: "unscheduled"}
