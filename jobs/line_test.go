package jobs

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/pages"
	"github.com/soloist/soloist/pages/cron"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line still wins
	pgtest.Main(m)
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// newLine has its first tick at the epoch.
func newLine(period int, overlap pages.Overlap, missed pages.Missed) *line {
	schedule, err := cron.Parse(fmt.Sprintf("*/%d * * * * ?", period), "")
	if err != nil {
		panic(err)
	}
	page := &pages.Page{Definition: pages.Definition{Status: pages.Normal, Overlap: overlap, Missed: missed}, Schedule: schedule}
	return &line{page: page, next: epoch, watermark: epoch}
}

// describe gives decisions in short, by their seconds after the epoch.
func describe(decisions []decision) string {
	var words []string
	for _, d := range decisions {
		word := fmt.Sprint(d.run.scheduledAt.Sub(epoch).Seconds())
		if d.state == Missed {
			word += fmt.Sprint("-", d.until.Sub(epoch).Seconds())
		} else if d.run.cause == CatchUp {
			word += "c"
		}
		words = append(words, word+":"+string(d.state))
	}
	return strings.Join(words, " ")
}

func TestOverdueTicksFollowMissed(t *testing.T) {
	for _, c := range []struct {
		missed       pages.Missed
		now, resumed float64
		want         string
	}{
		{pages.MissedSkip, 60, -1, "0:running 30:queued 60:queued"},
		{pages.MissedSkip, 61, -1, "0-0:missed 30:running 60:queued"},
		{pages.MissedOnce, 61, -1, "0c:running 30:queued 60:queued"},
		{pages.MissedOnce, 155, -1, "0-60:missed 90c:running 120:queued 150:queued"},
		{pages.MissedAll, 125, -1, "0c:running 30c:queued 60c:queued 90:queued 120:queued"},
		// The ticks of a pause are overdue, however young.
		{pages.MissedSkip, 35, 34, "0-30:missed"},
		{pages.MissedOnce, 61, 34, "0-0:missed 30c:running 60:queued"},
	} {
		r := &round{now: at(c.now), resumedAt: at(c.resumed), free: slots{all: 9}}
		newLine(30, pages.OverlapSkip, c.missed).plan(r)
		if got := describe(r.decisions); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	r := &round{now: at(86400), free: slots{all: 1}}
	newLine(1, pages.OverlapSkip, pages.MissedAll).plan(r)
	if len(r.decisions) != 1+maxCatchUp+61 {
		t.Errorf("a day of missed: all makes %d entries", len(r.decisions))
	}
}

func TestATickIsSkippedOnlyOnEvidence(t *testing.T) {
	l := newLine(1, pages.OverlapSkip, pages.MissedOnce)
	l.runs = []*openRun{{id: 7, running: true, attempt: 1, startedAt: at(-5), seenAt: at(0.5)}}
	r := &round{now: at(2), free: slots{all: 9}}
	if o := l.plan(r); describe(r.decisions) != "0:skipped 1:queued 2:queued" || r.decisions[0].behind != 7 || !o.needsNews {
		t.Errorf("got %s, %+v", describe(r.decisions), o)
	}
}

func TestATriggerWaitsItsTurnButNotForEver(t *testing.T) {
	l := newLine(30, pages.OverlapSkip, pages.MissedOnce)
	l.next, l.watermark, l.page.Status = time.Time{}, time.Time{}, pages.Paused
	l.last = span{1, at(-10), at(-1)}
	l.runs = []*openRun{
		{id: 2, cause: Trigger, scheduledAt: at(-3601)}, {id: 3, cause: Tick, scheduledAt: at(-30)},
		{id: 4, cause: Trigger, scheduledAt: at(-5)}, {id: 5, cause: Trigger, scheduledAt: at(-4)},
	}
	r := &round{now: epoch, free: slots{all: 9}}
	if l.plan(r); describe(r.decisions) != "-5:running" {
		t.Errorf("got %s", describe(r.decisions))
	}
}

// The line is driven through random delays, outages, slot shortages and run
// lengths, and the ledger that results is judged against the guarantees.
func TestEveryTickIsAccountedForOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		period := rapid.SampledFrom([]int{1, 5, 30}).Draw(t, "period")
		overlap := rapid.SampledFrom([]pages.Overlap{pages.OverlapSkip, pages.OverlapWait, pages.OverlapAllow}).Draw(t, "overlap")
		l := newLine(period, overlap, rapid.SampledFrom([]pages.Missed{pages.MissedOnce, pages.MissedSkip, pages.MissedAll}).Draw(t, "missed"))
		var (
			now         = epoch
			ledger      []decision // by id, less one
			spans       = map[int64]span{}
			lastStarted time.Time
		)
		for range rapid.IntRange(1, 80).Draw(t, "steps") {
			now = now.Add(rapid.SampledFrom([]time.Duration{time.Millisecond, 700 * time.Millisecond, 4 * time.Second, 50 * time.Second, 10 * time.Minute}).Draw(t, "wait"))
			l.runs = slices.DeleteFunc(l.runs, func(run *openRun) bool {
				if run.seenAt = now; !run.running || spans[run.id].to.After(now) {
					return false
				}
				l.ended(spans[run.id])
				return true
			})
			r := &round{now: now, free: slots{all: rapid.IntRange(0, 3).Draw(t, "slots")}}
			free := r.free.all
			l.plan(r)
			for _, d := range r.decisions {
				if d.run.id == 0 {
					ledger = append(ledger, d)
					d.run.id = int64(len(ledger))
				} else if was := ledger[d.run.id-1].state; was != Queued {
					t.Fatalf("a %s run became %s", was, d.state)
				}
				ledger[d.run.id-1] = d
				switch tick := d.run.scheduledAt; d.state {
				case Running:
					for _, other := range spans {
						if overlap != pages.OverlapAllow && other.to.After(now) {
							t.Fatalf("%s started beside run %d", tick, other.run)
						}
						if overlap == pages.OverlapSkip && other.covers(tick) {
							t.Fatalf("%s came due during run %d, and ran", tick, other.run)
						}
					}
					if free--; free < 0 || tick.After(now) || !tick.After(lastStarted) {
						t.Fatalf("%s started early, out of order or with no slot", tick)
					}
					length := rapid.SampledFrom([]time.Duration{time.Microsecond, 3 * time.Second, 100 * time.Second}).Draw(t, "length")
					d.run.startedAt, lastStarted = now.Add(time.Microsecond), tick
					spans[d.run.id] = span{d.run.id, d.run.startedAt, d.run.startedAt.Add(length)}
				case Skipped:
					if overlap == pages.OverlapAllow || !spans[d.behind].covers(tick) {
						t.Fatalf("%s was skipped behind %+v", tick, spans[d.behind])
					}
				case Missed:
					if now.Sub(d.until) <= lateLimit {
						t.Fatalf("%s was missed at %s", d.until, now)
					}
				}
			}
			if len(l.runs) > maxQueued+maxCatchUp+61 || len(l.runs) < maxQueued-maxCatchUp-61 && !l.next.After(now) && len(r.decisions) == 0 {
				t.Fatalf("%d runs are open, and the next tick is %s", len(l.runs), l.next)
			}
		}
		next := epoch
		for _, d := range ledger {
			if !d.run.scheduledAt.Equal(next) {
				t.Fatalf("the entry for %s is for %s", next, d.run.scheduledAt)
			}
			if d.state == Missed {
				next = d.until
			}
			next = next.Add(time.Duration(period) * time.Second)
		}
		if !next.Equal(l.watermark) {
			t.Fatalf("the ledger ends before %s, and the watermark is %s", next, l.watermark)
		}
	})
}

func TestTicksBehindARefusedRunBecomeLateAndFollowMissed(t *testing.T) {
	l := newLine(30, pages.OverlapAllow, pages.MissedSkip)
	l.runs = []*openRun{{id: 7, cause: Tick, scheduledAt: at(-30), claim: 9, retryAt: at(100)}}
	for _, step := range []struct {
		now  float64
		want string
	}{{99, ""}, {100, "-30:running"}, {100.1, ""}, {101, "0-30:missed 60:running 90:running"}} {
		r := &round{now: at(step.now), free: slots{all: 9}}
		if o := l.plan(r); describe(r.decisions) != step.want || !o.wakeAt.After(r.now) {
			t.Fatalf("at %v: got %q, %+v", step.now, describe(r.decisions), o)
		}
		if run := l.runs[0]; run.running {
			run.claim, run.startedAt = 10, at(100)
		}
	}
}

func TestTheLineOfWaitingTicksIsBounded(t *testing.T) {
	l := newLine(1, pages.OverlapWait, pages.MissedOnce)
	l.runs = []*openRun{{id: 7, running: true, attempt: 1, startedAt: at(-1), seenAt: at(99)}}
	r := &round{now: at(maxWaiting), free: slots{all: 9}}
	l.plan(r)
	if got := describe(r.decisions); strings.Count(got, "queued") != maxWaiting || !strings.HasSuffix(got, "10:skipped") {
		t.Errorf("got %s", got)
	}
}

func TestTheClockFollowsTheDatabaseAndNotASlowReply(t *testing.T) {
	var c clock
	c.observe(time.Now(), epoch)
	c.observe(time.Now().Add(-time.Hour), epoch.Add(-30*time.Minute))
	if now := c.now(); now.Before(epoch) || now.After(at(600)) {
		t.Errorf("after a slow reply it is %s", now)
	}
	c.observe(time.Now(), epoch.Add(-time.Hour))
	if now := c.now(); now.After(at(-1800)) {
		t.Errorf("after the database's clock went back it is %s", now)
	}
}
