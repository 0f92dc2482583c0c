package integration

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

var reportFile = flag.String("report", "", "write the benchmarks' figures to this file, as JSON")

// ours is the subject that the others of a row are compared with.
const ours = "Soloist"

// figure is one subject's result in one row. Less is better.
type figure struct {
	Row     string  `json:"row"`
	Subject string  `json:"subject"`
	Unit    string  `json:"unit"`
	Median  float64 `json:"median"`
	Min     float64 `json:"min"`
	Max     float64 `json:"max"`
	Samples int     `json:"samples"`
	// Ratio is this median over ours.
	Ratio float64 `json:"ratio,omitempty"`
}

var report struct {
	sync.Mutex
	figures []figure
}

func record(b *testing.B, row, subject, unit string, samples ...float64) {
	slices.Sort(samples)
	report.Lock()
	defer report.Unlock()
	b.ReportMetric(0, "ns/op") // the table has the figures
	report.figures = append(report.figures, figure{
		Row: row, Subject: subject, Unit: unit, Median: samples[len(samples)/2], Min: samples[0], Max: samples[len(samples)-1], Samples: len(samples),
	})
}

func recordTimes(b *testing.B, row, subject string, times ...time.Duration) {
	samples := make([]float64, len(times))
	for i, t := range times {
		samples[i] = float64(t) / float64(time.Millisecond)
	}
	record(b, row, subject, "ms", samples...)
}

// sample measures n times.
func sample(n int, measure func() time.Duration) []time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = measure()
	}
	return times
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// timeRoutes times requests such as "GET /pages", each in a row of its own.
func (m *member) timeRoutes(b *testing.B, row, subject string, requests ...string) {
	for _, request := range requests {
		recordTimes(b, row+request, subject, sample(15, func() time.Duration { return m.timeRoute(b, request) })...)
	}
}

func (m *member) timeRoute(b *testing.B, request string) time.Duration {
	method, path, _ := strings.Cut(request, " ")
	began := time.Now()
	if status, body := m.http(method, "/api/v1"+path, token, ""); status >= http.StatusMultipleChoices {
		b.Fatalf("%s answers %d: %s", request, status, body)
	}
	return time.Since(began)
}

// timeViews is timeRoutes for the admin page.
func (m *member) timeViews(b *testing.B, row, subject string, views ...string) {
	cookie := m.cookie(token)
	for _, view := range views {
		recordTimes(b, row+"admin page "+view, subject, sample(15, func() time.Duration { return m.timeView(b, cookie, view) })...)
	}
}

// timeView times one view of the admin page.
func (m *member) timeView(b *testing.B, cookie *http.Cookie, view string) time.Duration {
	began := time.Now()
	if got := m.visit("GET "+view, cookie, nil); got.status != http.StatusOK {
		b.Fatalf("%s answers %d: %s", view, got.status, got.body)
	}
	return time.Since(began)
}

func printReport() {
	figures := report.figures
	if len(figures) == 0 {
		return
	}
	first := func(row string) int {
		return slices.IndexFunc(report.figures, func(f figure) bool { return f.Row == row })
	}
	figures = slices.SortedStableFunc(slices.Values(figures), func(a, b figure) int { return first(a.Row) - first(b.Row) })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\nROW\tSUBJECT\tMEDIAN\tMIN TO MAX\tN\tOVER OURS")
	for i, f := range figures {
		ratio := ""
		if j := slices.IndexFunc(figures, func(o figure) bool { return o.Row == f.Row && o.Subject == ours }); j >= 0 && j != i && figures[j].Median > 0 {
			figures[i].Ratio = f.Median / figures[j].Median
			ratio = fmt.Sprintf("%.2fx", figures[i].Ratio)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%.1f %s\t%.1f to %.1f\t%d\t%s\n", f.Row, f.Subject, f.Median, f.Unit, f.Min, f.Max, f.Samples, ratio)
	}
	_ = table.Flush()
	if *reportFile != "" {
		text, err := json.MarshalIndent(figures, "", "  ")
		if err = errors.Join(err, os.WriteFile(*reportFile, text, 0o644)); err != nil {
			fmt.Println(err)
		}
	}
}
