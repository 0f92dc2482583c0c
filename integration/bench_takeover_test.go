package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/lock"
)

var faults = []struct {
	name   string
	signal syscall.Signal
}{{"SIGTERM", syscall.SIGTERM}, {"SIGKILL", syscall.SIGKILL}, {"SIGSTOP", syscall.SIGSTOP}}

// contest is three processes with one every-second job, ours or the peer's.
type contest struct {
	app *app
	// leader is empty while there is none.
	leader  func() (id string, since time.Time)
	process func(id string) *os.Process
	// restore brings a stopped process back.
	restore func(id string)
}

func ourContest(b *testing.B, server *pgtest.Server, flags ...string) contest {
	c := newClusterOn(b, server.Database(b), flags...)
	a, _, _ := c.startThree()
	a.putPage("tick", everySecond, "/")
	named := func(id string) *member { return c.members[id[0]-'a'] }
	return contest{
		app: c.app,
		leader: func() (id string, since time.Time) {
			_ = c.db.QueryRow(b.Context(), "SELECT member, began_at FROM soloist.terms WHERE ended_at IS NULL").Scan(&id, &since)
			return id, since
		},
		process: func(id string) *os.Process { return named(id).cmd.Process },
		restore: func(id string) {
			if m := named(id); m.cmd.Process.Signal(syscall.SIGCONT) != nil {
				m.start()
			}
			named(id).awaitRole(lock.Standby)
		},
	}
}

func peerContest(b *testing.B, server *pgtest.Server, p peer) contest {
	c := newClusterOn(b, server.Database(b))
	p.Database, p.App, p.Jobs, p.Period = c.url, c.app.serve(b).url(), 1, time.Second
	processes := map[string]*os.Process{}
	start := func(id string) { p.ID = id; processes[id] = p.start(b) }
	for _, id := range []string{"a", "b", "c"} {
		start(id)
	}
	return contest{
		app: c.app,
		leader: func() (id string, since time.Time) {
			_ = c.db.QueryRow(b.Context(), "SELECT leader_id, elected_at FROM soloist.river_leader").Scan(&id, &since)
			return id, since
		},
		process: func(id string) *os.Process { return processes[id] },
		restore: func(id string) {
			if stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", processes[id].Pid)); strings.Contains(string(stat), ") T ") {
				_ = processes[id].Signal(syscall.SIGCONT)
			} else {
				start(id)
			}
		},
	}
}

// strike signals the leader just before a tick, so that work is due, and counts
// the ticks from then on that the app never saw or saw twice.
func (c contest) strike(b *testing.B, signal syscall.Signal) (leads, works time.Duration, lost, doubled float64) {
	const ahead = 3 * time.Millisecond
	for {
		c.app.awaitTick(b, "tick")
		c.app.awaitTick(b, "tick")
		victim, _ := c.leader()
		tick := time.Now().Add(100 * time.Millisecond).Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(tick) - ahead)
		struck := time.Now()
		pgtest.Must(b, c.process(victim).Signal(signal))
		time.Sleep(200 * time.Millisecond) // looking would slow it down

		var elected time.Time
		pgtest.Await(b, "another leader", func() bool {
			id, since := c.leader()
			elected = since
			return id != "" && id != victim
		})
		first := c.app.awaitCall(b, "tick", "after the signal", func(c call) bool { return c.tick.After(struck) })
		c.app.awaitTick(b, "tick")
		c.restore(victim)
		c.app.awaitTick(b, "tick")
		c.app.awaitTick(b, "tick")
		if first.at.Before(elected) {
			continue // the old leader got this tick out, so it shows nothing
		}
		seen, end := map[time.Time]float64{}, time.Now().Truncate(time.Second)
		for _, call := range c.app.callsOf("tick") {
			// A new leader's job that runs at once stands for no tick.
			if call.tick.Nanosecond() == 0 {
				seen[call.tick.UTC()]++
			}
		}
		for ; tick.Before(end); tick = tick.Add(time.Second) {
			lost, doubled = lost+max(0, 1-seen[tick.UTC()]), doubled+max(0, seen[tick.UTC()]-1)
		}
		return elected.Sub(struck), first.at.Sub(struck), lost, doubled
	}
}

func (c contest) measure(b *testing.B, subject, fault string, signal syscall.Signal, samples int) {
	leads, works := make([]time.Duration, samples), make([]time.Duration, samples)
	lost, doubled := make([]float64, samples), make([]float64, samples)
	for i := range samples {
		leads[i], works[i], lost[i], doubled[i] = c.strike(b, signal)
	}
	if signal == syscall.SIGTERM {
		recordTimes(b, fault+": a survivor leads", subject, leads...)
	}
	recordTimes(b, fault+": work starts again", subject, works...)
	record(b, fault+": ticks lost", subject, "ticks", lost...)
	record(b, fault+": ticks doubled", subject, "ticks", doubled...)
}

func BenchmarkTakeover(b *testing.B) {
	server := pgtest.Own(b)
	for _, f := range faults {
		b.Run(f.name+"/"+ours, func(b *testing.B) {
			ourContest(b, server).measure(b, ours, f.name, f.signal, map[bool]int{true: 3, false: 7}[f.signal == syscall.SIGSTOP])
		})
		if f.signal == syscall.SIGSTOP {
			b.Run(f.name+"/short lease", func(b *testing.B) {
				ourContest(b, server, "--lease", "500ms").measure(b, "Soloist, --lease 500ms", f.name, f.signal, 3)
			})
		}
	}
	for _, p := range peers {
		b.Run("SIGTERM/"+p.name(), func(b *testing.B) { peerContest(b, server, p).measure(b, p.name(), "SIGTERM", syscall.SIGTERM, 3) })
	}
	// These wait many seconds for River's lease, and so can share the machine.
	b.Run("SIGKILL and SIGSTOP/River", func(b *testing.B) {
		var contests sync.WaitGroup
		for _, f := range faults[1:] {
			for _, p := range peers {
				c := peerContest(b, server, p)
				contests.Go(func() { c.measure(b, p.name(), f.name, f.signal, 3) })
			}
		}
		contests.Wait()
	})
}

// BenchmarkEdit times an edit from its acknowledgement by a standby until the
// singleton has read the page and stored its next tick.
func BenchmarkEdit(b *testing.B) {
	c := newClusterOn(b, pgtest.Own(b).Database(b))
	_, standby, _ := c.startThree()
	year := 2100
	recordTimes(b, "An edit is in force", ours, sample(51, func() time.Duration {
		time.Sleep(20 * time.Millisecond)
		year++
		standby.putPage("p", fmt.Sprint("0 0 0 1 1 ? ", year), "/")
		acknowledged := time.Now()
		for deadline := acknowledged.Add(pgtest.Patience); time.Now().Before(deadline); {
			if pgtest.Value[time.Time](b, c.db, "SELECT next_at FROM soloist.schedules").Year() == year {
				break
			}
		}
		return time.Since(acknowledged)
	})...)
}

func BenchmarkIdle(b *testing.B) {
	const quiet = 30 * time.Second
	server := pgtest.Own(b, "shared_preload_libraries=pg_stat_statements")
	admin := pgtest.Open(b, server.URL("postgres"))
	pgtest.Exec(b, admin, "CREATE EXTENSION pg_stat_statements")
	measure := func(b *testing.B, subject string, c contest) {
		time.Sleep(5 * time.Second)
		pgtest.Exec(b, admin, "SELECT pg_stat_statements_reset()")
		time.Sleep(quiet)
		statements := pgtest.Value[float64](b, admin, "SELECT sum(calls)::float8 FROM pg_stat_statements WHERE userid = 'soloist'::regrole")
		record(b, "Idle: statements a second, per member", subject, "", statements/quiet.Seconds()/3)
		var resident, own []float64
		for _, id := range []string{"a", "b", "c"} {
			resident, own = append(resident, megabytes(b, c.process(id).Pid, "VmRSS")), append(own, megabytes(b, c.process(id).Pid, "RssAnon"))
		}
		record(b, "Idle: memory, less the mapped binary", subject, "MB", own...)
		if subject == ours { // the peer's binary is that of the tests
			record(b, "Idle: resident memory", subject, "MB", resident...)
		}
	}
	b.Run(ours, func(b *testing.B) {
		c := newClusterOn(b, server.Database(b))
		a, _, _ := c.startThree()
		a.putPage("p", never, "/")
		measure(b, ours, contest{process: func(id string) *os.Process { return c.members[id[0]-'a'].cmd.Process }})
	})
	b.Run("River", func(b *testing.B) {
		p := peers[0]
		p.First = time.Now().Add(time.Hour)
		measure(b, p.name(), peerContest(b, server, p))
	})
}

// megabytes reads one line of a process's status.
func megabytes(t testing.TB, pid int, name string) float64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(t)), name+":")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64))(t) / 1024
}
