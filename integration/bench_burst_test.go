package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// starts records how late each action began.
type starts struct {
	period time.Duration
	want   int
	done   chan struct{}

	mu   sync.Mutex
	late []time.Duration
}

func newStarts(period time.Duration, want int) *starts {
	s := &starts{period: period, want: want}
	s.reset()
	return s
}

func (s *starts) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done, s.late = make(chan struct{}), make([]time.Duration, 0, s.want)
}

func (s *starts) add(tick time.Time) {
	late := time.Since(tick)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.late = append(s.late, late); len(s.late) == s.want {
		close(s.done)
	}
}

// serve starts an app that records the calls of ticks, and returns its URL.
func (s *starts) serve(b *testing.B) string {
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/tick" {
			tick, _ := time.Parse(time.RFC3339, r.Header.Get("Soloist-Scheduled-At"))
			s.add(tick)
		}
	}))
	b.Cleanup(app.Close)
	return app.URL
}

func (s *starts) await(b *testing.B) []time.Duration {
	select {
	case <-s.done:
	case <-time.After(3 * time.Minute):
		b.Fatal("not every job started")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.late[:s.want])
}

// lastOfEach is the lateness of the last start in each burst of n.
func (s *starts) lastOfEach(b *testing.B, n int) (last []time.Duration) {
	for burst := range slices.Chunk(s.await(b), n) {
		last = append(last, slices.Max(burst))
	}
	return last
}

// firstTick leaves time to load n jobs.
func (s *starts) firstTick() time.Time {
	return time.Now().Add(3 * time.Second).Truncate(s.period).Add(s.period)
}

// insertPages makes n pages that tick together.
func (s *starts) insertPages(b *testing.B, c *cluster, n int) {
	pgtest.Must(b, pgx.BeginFunc(b.Context(), c.db, func(tx pgx.Tx) error {
		pgtest.Exec(b, tx, `
			INSERT INTO soloist.pages (id, cron, action)
			SELECT 'Space.Tick' || n, $2, '{"http": {"url": "/tick"}}' FROM generate_series(1, $1) n`, n, fmt.Sprintf("*/%.0f * * * * ?", s.period.Seconds()))
		_, err := tx.Exec(b.Context(), "UPDATE soloist.schedules SET next_at = $1 WHERE page LIKE 'Space.Tick%'", s.firstTick())
		return err
	}))
}

// inProcess runs n jobs that do nothing, with a slot for each.
func (s *starts) inProcess(b *testing.B, server *pgtest.Server, n int, p *peer) {
	c := newClusterOn(b, server.Database(b))
	if p != nil {
		p.Database, p.Jobs, p.Period, p.First = c.url, n, s.period, s.firstTick().Add(p.Offset)
		pgtest.Background(b, func(ctx context.Context) {
			if err := p.run(ctx, func(tick time.Time) error { s.add(tick); return nil }); err != nil {
				b.Error(err)
			}
		})
		return
	}
	s.insertPages(b, c, n)
	log := pgtest.Log(b)
	listener := postgres.NewListener(c.db, log)
	member := must(lock.New(c.db, lock.Config{ID: "a", Scheduler: true, Log: log}))(b)
	service := jobs.New(jobs.Config{
		Pool: c.db, Member: member, Listener: listener, MaxRuns: n, Log: log,
		Do: func(_ context.Context, _ pages.Action, run action.Run) (string, error) {
			s.add(run.ScheduledAt)
			return "", nil
		},
	})
	pgtest.Background(b, listener.Run)
	pgtest.Background(b, service.Run)
	pgtest.Background(b, func(ctx context.Context) { member.Run(ctx, service.Lead) })
}

// compare measures us, with a nil peer, and then each peer.
func compare(b *testing.B, name string, measure func(b *testing.B, subject string, p *peer)) {
	b.Run(name+"/"+ours, func(b *testing.B) { measure(b, ours, nil) })
	for _, p := range peers {
		b.Run(name+"/"+p.name(), func(b *testing.B) { measure(b, p.name(), &p) })
	}
}

// BenchmarkLateness has all three tick through the same seconds, each in its own third.
func BenchmarkLateness(b *testing.B) {
	server := pgtest.Own(b)
	subjects, all := []string{ours}, []*starts{newStarts(time.Second, 101)}
	all[0].inProcess(b, server, 1, nil)
	for i, p := range peers {
		p.Offset = time.Duration(i+1) * time.Second / 3
		subjects, all = append(subjects, p.name()), append(all, newStarts(time.Second, 101))
		all[i+1].inProcess(b, server, 1, &p)
	}
	for i, s := range all {
		late := s.await(b)
		slices.Sort(late)
		recordTimes(b, "Lateness of a tick", subjects[i], late...)
		recordTimes(b, "Lateness of a tick, p99", subjects[i], late[len(late)*99/100])
	}
}

func BenchmarkBurst(b *testing.B) {
	const bursts = 5
	server := pgtest.Own(b)
	for _, n := range []int{1000, 10_000} {
		compare(b, fmt.Sprint(n), func(b *testing.B, subject string, p *peer) {
			period := 3 * time.Second
			if p != nil && !p.Tuned && n > 1000 {
				period = 15 * time.Second
			}
			s := newStarts(period, bursts*n)
			s.inProcess(b, server, n, p)
			recordTimes(b, fmt.Sprint(n, " due at once: last start"), subject, s.lastOfEach(b, n)...)
		})
	}

	const calls = 2000
	overHTTP := func(b *testing.B, subject string, p *peer) {
		s := newStarts(3*time.Second, 3*bursts*calls)
		app := s.serve(b)
		c := newClusterOn(b, server.Database(b))
		if p == nil {
			s.insertPages(b, c, calls)
			c.start("a", "--app-url", app)
		} else {
			p.Database, p.App, p.Workers, p.Jobs, p.Period, p.First = c.url, app+"/tick", jobs.DefaultMaxRuns, calls, s.period, s.firstTick()
			p.start(b)
		}
		recordTimes(b, "2000 HTTP jobs, 256 slots: last call", subject, s.lastOfEach(b, calls)...)
	}
	compare(b, "HTTP", overHTTP)
	b.Run("HTTP/floor", func(b *testing.B) { overHTTP(b, "bare net/http", &peer{Bare: true}) })
}
