package integration

import (
	"context"
	"flag"
	"maps"
	"net/http"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
)

var (
	withEndurance = flag.Bool("endurance", false, "run the tests that take minutes, or all of the CPU")
	soakTime      = flag.Duration("soak", 0, "how long the soak lasts, such as 20m")
)

// newLoadedStage has three members at the default lease, under a campaign's load.
func newLoadedStage(t *testing.T, wanted bool, flag string, flags ...string) *load {
	if !wanted {
		t.Skip("give " + flag)
	}
	s := newStage(t, flags...)
	s.cast(workerBinary, 0, 0, 0)
	return s.startLoad(1)
}

// keepsItsTerm fails if the role moves, or a run is lost, during strain.
func (s *stage) keepsItsTerm(strain func()) {
	s.t.Helper()
	before := s.status().Term
	strain()
	// A takeover that the strain set off would be over by then.
	for range 4 {
		s.awaitVisit()
	}
	if s.awaitCalm(); s.status().Term != before {
		s.t.Errorf("term %d ended: %s", before, pgtest.Value[string](s.t, s.db, "SELECT reason FROM soloist.terms WHERE number = $1", before))
	}
	if lost := s.rows("runs WHERE state = 'lost'"); lost > 0 {
		s.t.Errorf("%d runs were declared lost", lost)
	}
}

// awaitVisit waits until the app has answered a tick that is still to come.
func (s *stage) awaitVisit() {
	now := time.Now()
	pgtest.Await(s.t, "a new tick", func() bool {
		return slices.ContainsFunc(s.apps.seen(), func(v visit) bool { return v.tick.After(now) && v.tick.Nanosecond() == 0 })
	})
}

func TestFullCPULoadCausesNoTakeover(t *testing.T) {
	l := newLoadedStage(t, *withEndurance, "-endurance")
	l.keepsItsTerm(func() {
		// Other processes, since goroutines here would only starve the test.
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Second)
		defer cancel()
		for range 4 * runtime.NumCPU() {
			spinner := exec.CommandContext(ctx, "sh", "-c", "while :; do :; done")
			pgtest.Must(t, child.Start(spinner, syscall.SIGKILL))
			defer spinner.Wait() //nolint:errcheck // it is killed
		}
		<-ctx.Done()
	})
}

func TestADatabaseThatStallsForASecondCausesNoTakeover(t *testing.T) {
	l := newLoadedStage(t, *withEndurance, "-endurance")
	l.keepsItsTerm(func() {
		// The pauses differ, so that stalls begin at every phase of the heartbeat.
		for i := range 20 {
			l.primary.Stall(t, time.Second)
			time.Sleep(time.Second + time.Duration(i)*50*time.Millisecond)
		}
	})
}

// gauges are summed over the members.
type gauges map[string]float64

// leeway is how far each gauge of three members may rise and count as flat. A
// leak of one goroutine or connection in ten terms, or 25 kB in each, is beyond it.
var leeway = gauges{"go_goroutines": 19, "process_open_fds": 19, "connections": 12, "go_memstats_next_gc_bytes": 5e6}

var gaugeLine = regexp.MustCompile(`(?m)^((?:go|process)_\w+) (\S+)$`)

// read takes the collector's target for the heap, which is twice what is live.
// The heap in use says mostly how long ago the last collection was.
func (s *stage) read() gauges {
	all := gauges{"connections": pgtest.Value[float64](s.t, s.db, `
		SELECT count(*)::float8 FROM pg_stat_activity WHERE usename = current_user`) - float64(s.db.Stat().TotalConns())}
	for _, p := range s.players {
		_, text := p.http(http.MethodGet, "/metrics", token, "")
		for _, found := range gaugeLine.FindAllStringSubmatch(text, -1) {
			if _, judged := leeway[found[1]]; judged {
				all[found[1]] += must(strconv.ParseFloat(found[2], 64))(s.t)
			}
		}
	}
	if len(all) != len(leeway) {
		s.t.Fatalf("the metrics have only %v", all)
	}
	return all
}

// expectFlat fails for each gauge whose median rose by more than is allowed.
func expectFlat(t *testing.T, early, late []gauges, allowed func(name string, was float64) float64) {
	median := func(samples []gauges, name string) float64 {
		values := make([]float64, len(samples))
		for i, sample := range samples {
			values[i] = sample[name]
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	for _, name := range slices.Sorted(maps.Keys(late[0])) {
		was, is := median(early, name), median(late, name)
		if t.Logf("%-36s %10.0f %10.0f", name, was, is); is > was+allowed(name, was) {
			t.Errorf("%s rose from %.0f to %.0f", name, was, is)
		}
	}
}

func (s *stage) handOver() {
	next := s.players[(slices.Index(s.players, s.awaitCalm())+1)%len(s.players)]
	must(next.Handover(s.t.Context(), next.id))(s.t)
}

func TestTwoHundredHandoversLeakNothing(t *testing.T) {
	l := newLoadedStage(t, *withEndurance, "-endurance")
	handovers := func(n int) (samples []gauges) {
		for range n {
			l.handOver()
			time.Sleep(200 * time.Millisecond) // for the term to start its tasks
			samples = append(samples, l.read())
		}
		return samples
	}
	handovers(60) // pools and caches fill
	early := handovers(21)
	handovers(200)
	expectFlat(t, early, handovers(21), func(name string, _ float64) float64 { return leeway[name] })
}

func TestASoakLeaksNothingAndItsTablesStopGrowing(t *testing.T) {
	l := newLoadedStage(t, *soakTime > 0, "-soak 20m", "--keep=30s")
	var processes, tables []gauges
	for end := time.Now().Add(*soakTime); time.Now().Before(end); time.Sleep(5 * time.Second) {
		l.handOver()
		// Events stay for a day whatever --keep is, so a day is made to pass.
		pgtest.Exec(t, l.db, `UPDATE soloist.events SET received_at = received_at - interval '1 day'
			WHERE received_at BETWEEN now() - interval '1h' AND now() - interval '30s'`)
		processes, tables = append(processes, l.read()), append(tables, l.tableSizes())
	}
	// The second quarter against the last: in the first, history fills up to --keep.
	n := len(tables) / 4
	expectFlat(t, processes[n:2*n], processes[3*n:], func(name string, _ float64) float64 { return leeway[name] })
	// Steady growth would more than double a table between the two.
	expectFlat(t, tables[n:2*n], tables[3*n:], func(name string, was float64) float64 {
		if strings.HasSuffix(name, " rows") {
			return was/4 + 10
		}
		return was/2 + 64<<10
	})
}

// tableSizes has the rows of each table, and its bytes with those of its indexes.
func (s *stage) tableSizes() gauges {
	sizes := gauges{}
	for _, table := range must(postgres.Column[string](s.t.Context(), s.db, "SELECT tablename::text FROM pg_tables WHERE schemaname = 'soloist'"))(s.t) {
		sizes[table+" rows"] = float64(s.rows(table))
		sizes[table+" bytes"] = pgtest.Value[float64](s.t, s.db, "SELECT pg_total_relation_size('soloist.' || $1)::float8", table)
	}
	return sizes
}
