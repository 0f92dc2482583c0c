// Package metrics serves a member's Prometheus metrics.
//
// What the process did is counted as it happens. What holds for the cluster is
// read from the database at each scrape, so every member says the same of it and
// an idle one asks nothing. While the database is away a scrape still answers:
// it says so, and leaves the cluster's series out, since none of them is known.
//
// Only pages and kinds of task appear in labels, and at most MaxPages pages.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
)

const (
	// MaxPages is how many pages have series of their own.
	MaxPages = 500
	// scrapeTimeout is half of what Prometheus waits by default.
	scrapeTimeout = 5 * time.Second
)

// Config is where the metrics come from.
type Config struct {
	Pool            *pgxpool.Pool
	Tasks           *tasks.Service
	Mail            *mail.Service
	Index           index.Store
	Member, Version string
	Log             *slog.Logger
}

// Metrics is a jobs.Observer and a prometheus.Collector.
type Metrics struct {
	Config
	lateness prometheus.Histogram
	runs     *prometheus.CounterVec
	term     atomic.Pointer[lock.Term] // the latest of this process
	scraping sync.Mutex                // so that scrapes take one connection of the pool
}

// New starts nothing.
func New(config Config) *Metrics {
	m := &Metrics{
		Config: config,
		lateness: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "soloist_tick_lateness_seconds", Help: "Time from a tick to the start of its run on this member.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .1, .25, 1, 2.5, 5, 15, 60},
		}),
		runs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "soloist_runs_total", Help: "Runs that this member carried to their end, by outcome.",
		}, []string{"state"}),
	}
	// A series that begins at 1 shows no increase.
	for _, state := range []jobs.State{jobs.Succeeded, jobs.Failed, jobs.Canceled} {
		m.runs.WithLabelValues(string(state))
	}
	return m
}

// Handler serves the metrics, with those of Go and of the process.
func (m *Metrics) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, m.lateness, m.runs, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling:      promhttp.ContinueOnError,
		DisableCompression: true, // a compressor takes more memory than the largest reply
	})
}

// Started counts a run's lateness.
func (m *Metrics) Started(late time.Duration) { m.lateness.Observe(late.Seconds()) }

// Ended counts a run's outcome.
func (m *Metrics) Ended(state jobs.State) { m.runs.WithLabelValues(string(state)).Inc() }

// Lead is a lock.Duty, which only takes note of the term.
func (m *Metrics) Lead(_ context.Context, term *lock.Term) { m.term.Store(term) }

// Describe names nothing, since which series exist depends on the database.
func (m *Metrics) Describe(chan<- *prometheus.Desc) {}

// Collect reads the database.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	m.scraping.Lock()
	defer m.scraping.Unlock()

	s, term := scrape(out), m.term.Load()
	s.gauge("info", "Always 1. Names this member and its version.", "member", "version").set(1, m.Member, m.Version)
	s.gauge("singleton", "Whether this member is the singleton.").is(term != nil && term.Trusted())
	up := m.Pool.Ping(ctx) == nil
	complete := up
	for _, read := range []func(context.Context, scrape) error{m.election, m.pages, m.tasks, m.index, m.mail} {
		if !up {
			break
		}
		if err := read(ctx, s); err != nil {
			complete = false
			m.Log.Warn("cannot read all metrics", "error", err)
			up = m.Pool.Ping(ctx) == nil
		}
	}
	s.gauge("database_up", "Whether the database answered this scrape in time.").is(up)
	s.gauge("scrape_complete", "Whether this scrape could read all of the cluster's metrics.").is(complete)
}

// scrape takes the series of one scrape.
type scrape chan<- prometheus.Metric

type gauge struct {
	out  scrape
	desc *prometheus.Desc
}

func (s scrape) gauge(name, help string, labels ...string) gauge {
	return gauge{s, prometheus.NewDesc("soloist_"+name, help, labels, nil)}
}

func (g gauge) set(value float64, labels ...string) {
	for i := range labels {
		labels[i] = postgres.Text(labels[i])
	}
	g.out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, value, labels...)
}

func (g gauge) count(n int, labels ...string) { g.set(float64(n), labels...) }

func (g gauge) is(holds bool, labels ...string) {
	if holds {
		g.set(1, labels...)
	} else {
		g.set(0, labels...)
	}
}

// at gives 0 for never.
func (g gauge) at(t *time.Time, labels ...string) {
	if t == nil {
		t = new(time.Unix(0, 0))
	}
	g.set(float64(t.UnixMilli())/1000, labels...)
}
