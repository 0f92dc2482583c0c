package admin

import (
	"fmt"
	"html"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
)

// Charts are SVG in percentages: they follow the width of the screen, and need
// no style attribute, which the content policy forbids.

const (
	stripRuns = 20
	chartRuns = 60
	// leastBar keeps a run that took no time, or a very short term, in sight.
	leastBar  = 3.0
	widestBar = 4.0
)

// strip draws a page's last runs, the newest on the right. It is not a template
// because a list has hundreds of these cells.
func strip(marks []jobs.Mark) template.HTML {
	var cells strings.Builder
	label := "No runs yet"
	for _, m := range marks {
		state := html.EscapeString(string(m.State))
		fmt.Fprintf(&cells, `<a class="%s" href="run?id=%d" tabindex="-1" title="Run %[2]d: %[1]s"></a>`, state, m.ID)
		label = fmt.Sprintf("The latest of %s: %s", plural.Count(len(marks), "run", "runs"), state)
	}
	return template.HTML(`<span class="strip" role="img" aria-label="` + label + `">` + cells.String() + `</span>`)
}

// bar is a rectangle, in percent of its chart.
type bar[T any] struct {
	Of                  T
	X, Y, Width, Height float64
}

// durations is the chart of how long a page's last runs took.
type durations struct {
	Bars            []bar[jobs.Mark]
	Longest, Median time.Duration
	From, To        time.Time
}

func chartDurations(marks []jobs.Mark) (chart durations) {
	if len(marks) == 0 {
		return chart
	}
	chart.From, chart.To = marks[0].ScheduledAt, marks[len(marks)-1].ScheduledAt
	var ended []time.Duration
	for _, m := range marks {
		chart.Longest = max(chart.Longest, m.Took)
		if m.Took > 0 && !m.State.Open() {
			ended = append(ended, m.Took)
		}
	}
	if n := len(ended); n > 0 {
		slices.Sort(ended)
		chart.Median = (ended[(n-1)/2] + ended[n/2]) / 2
	}
	// However few they are, the first and the last bar stand over their times on the axis.
	width := min(76/float64(len(marks)), widestBar)
	step := (100 - width) / float64(max(len(marks)-1, 1))
	for i, m := range marks {
		height := max(leastBar, 100*float64(m.Took)/float64(max(chart.Longest, 1)))
		chart.Bars = append(chart.Bars, bar[jobs.Mark]{m, float64(i) * step, 100 - height, width, height})
	}
	return chart
}

// lane is the terms of one member on the timeline.
type lane struct {
	Member string
	Bars   []bar[lock.TermRecord]
}

// timeline shows who was the singleton, from the oldest given term until now.
type timeline struct {
	Lanes []lane
	From  time.Time
}

// chartTerms takes terms newest first.
func chartTerms(terms []lock.TermRecord, now time.Time) (chart timeline) {
	if len(terms) == 0 {
		return chart
	}
	chart.From = terms[len(terms)-1].BeganAt
	percent := func(t time.Time) float64 {
		return 100 * float64(t.Sub(chart.From)) / float64(max(now.Sub(chart.From), 1))
	}
	for _, term := range terms {
		i := slices.IndexFunc(chart.Lanes, func(l lane) bool { return l.Member == term.Member })
		if i < 0 {
			i, chart.Lanes = len(chart.Lanes), append(chart.Lanes, lane{Member: term.Member})
		}
		end := now
		if term.EndedAt != nil {
			end = *term.EndedAt
		}
		width := max(percent(end)-percent(term.BeganAt), leastBar/4)
		chart.Lanes[i].Bars = append(chart.Lanes[i].Bars, bar[lock.TermRecord]{Of: term, X: min(percent(term.BeganAt), 100-width), Width: width})
	}
	slices.SortFunc(chart.Lanes, func(a, b lane) int { return strings.Compare(a.Member, b.Member) })
	return chart
}
