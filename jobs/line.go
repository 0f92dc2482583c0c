package jobs

import (
	"fmt"
	"slices"
	"time"

	"github.com/soloist/soloist/pages"
)

const (
	// lateLimit is how late a tick may be and still run, whatever its page's missed.
	lateLimit = time.Minute
	// maxCatchUp is how many overdue ticks missed: all runs, the latest ones.
	maxCatchUp = 100
	// maxWaiting is how many ticks wait behind a run under overlap: wait.
	maxWaiting = 10
	// maxQueued is how many open runs a page may have, as when no slot is free.
	maxQueued = 1000
	// triggerWait is how long a trigger waits for its first attempt.
	triggerWait = time.Hour
)

// line is what the scheduler knows of one page. Its methods only decide.
type line struct {
	id        string
	page      *pages.Page // nil until loaded
	watermark time.Time   // as stored
	next      time.Time   // the first tick that is not accounted for; zero if none
	runs      []*openRun  // oldest first
	last      span        // of the run that ended last

	plannedAt time.Time
	wakeAt    time.Time
	index     int  // in the agenda, or -1
	starved   bool // it is in line for a slot
}

// openRun is a run that is queued or running.
type openRun struct {
	id          int64 // 0 until it is written
	cause       Cause
	scheduledAt time.Time
	retryAt     time.Time
	startedAt   time.Time
	attempt     int
	claim       int32
	running     bool
	execution   *execution // when it runs in this process
	seenAt      time.Time  // else, when its process was last known to live
}

// span is the time in which a run is known to have been under way.
type span struct {
	run      int64
	from, to time.Time
}

func (s span) covers(t time.Time) bool {
	return !s.from.IsZero() && !t.Before(s.from) && t.Before(s.to)
}

// span reaches only as far as there is evidence. So a tick that comes due after
// a member died is not skipped behind that member's run: it waits until the run
// is declared lost, and then starts.
func (r *openRun) span(now time.Time) span {
	s := span{r.id, r.startedAt, now.Add(1)} // between attempts too
	if r.running && r.execution == nil {
		s.to = r.seenAt
	} else if r.running {
		if ended := r.execution.endedAt.Load(); ended != nil {
			s.to = *ended
		}
	}
	return s
}

// decision is one row to write.
type decision struct {
	line   *line
	run    *openRun
	state  State
	reason string
	behind int64
	until  time.Time // of a missed range
}

// round gathers the decisions of one write.
type round struct {
	now       time.Time
	resumedAt time.Time // when maintenance last ended
	free      slots
	lines     []*line // whose watermark or runs change
	decisions []decision
}

// outlook is what a line waits for after planning.
type outlook struct {
	wakeAt    time.Time // zero if no time will change anything
	needsSlot bool
	needsNews bool // of a run on another member
}

// plan decides all that can be decided now, and changes the line as if the
// round were written.
func (l *line) plan(r *round) outlook {
	if l.page == nil || l.page.Schedule == nil {
		return outlook{}
	}
	before := len(r.decisions)
	if l.takesTicks(r.now) {
		l.takeTicks(r)
	}
	var o outlook
	o.needsNews = l.skipOverlaps(r)
	l.start(r, &o)
	for _, run := range l.runs {
		if run.id == 0 && !run.running {
			r.decisions = append(r.decisions, decision{line: l, run: run, state: Queued})
		}
	}
	// Ids then go up with the ticks.
	slices.SortStableFunc(r.decisions[before:], func(a, b decision) int { return a.run.scheduledAt.Compare(b.run.scheduledAt) })
	if len(r.decisions) > before || !l.watermark.Equal(l.next) {
		l.watermark = l.next
		r.lines = append(r.lines, l)
	}
	if l.takesTicks(r.now) {
		o.wakeAt = earliest(o.wakeAt, l.next)
	} else {
		o.wakeAt = earliest(o.wakeAt, r.now.Add(time.Second))
	}
	return o
}

// takesTicks is false while the queue is full, or a run was handed back
// unstarted and has not been under way for a second since. The ticks of that time
// become late, and so follow missed when the app is back.
func (l *line) takesTicks(now time.Time) bool {
	return len(l.runs) < maxQueued && !slices.ContainsFunc(l.runs, func(run *openRun) bool {
		return run.claim > 0 && run.startedAt.IsZero() || run.running && run.attempt == 1 && run.claim > 1 && now.Sub(run.startedAt) < time.Second
	})
}

// earliest passes over a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// takeTicks turns the ticks that are due into runs, and one missed range.
func (l *line) takeTicks(r *round) {
	if l.next.IsZero() {
		return
	}
	cutoff, reason := r.now.Add(-lateLimit), "more than a minute late: no scheduler was running, the app was down, or the page's queue was full"
	if r.resumedAt.After(l.next) {
		reason = "the cluster was paused"
		if r.resumedAt.After(cutoff) {
			cutoff = r.resumedAt
		}
	}
	if l.next.Before(cutoff) {
		l.takeOverdue(r, cutoff, reason)
	}
	for !l.next.IsZero() && !l.next.After(r.now) {
		l.runs = append(l.runs, &openRun{cause: Tick, scheduledAt: l.next})
		l.advance(l.next)
	}
}

func (l *line) advance(after time.Time) {
	var ok bool
	if l.next, ok = l.page.Schedule.Next(after); !ok {
		l.next = time.Time{}
	}
}

func (l *line) takeOverdue(r *round, cutoff time.Time, reason string) {
	keep := 0
	switch l.page.Missed {
	case pages.MissedOnce:
		keep = 1
	case pages.MissedAll:
		keep = maxCatchUp
	}
	end := len(l.runs)
	tick, ok := l.page.Schedule.Prev(cutoff)
	for ; keep > 0 && ok && !tick.Before(l.next); keep-- {
		l.runs = slices.Insert(l.runs, end, &openRun{cause: CatchUp, scheduledAt: tick})
		tick, ok = l.page.Schedule.Prev(tick)
	}
	if ok && !tick.Before(l.next) {
		r.decisions = append(r.decisions, decision{
			line: l, run: &openRun{cause: Tick, scheduledAt: l.next}, state: Missed, until: tick, reason: missedReason(l.next, tick, reason),
		})
	}
	l.advance(cutoff.Add(-1))
}

func missedReason(first, last time.Time, why string) string {
	return fmt.Sprintf("the ticks from %s to %s were left out: %s", first.UTC().Format(time.RFC3339), last.UTC().Format(time.RFC3339), why)
}

// skipOverlaps drops the ticks that came due during a run and may not wait. It
// reports whether one cannot be judged yet.
func (l *line) skipOverlaps(r *round) (undecided bool) {
	if l.page.Overlap == pages.OverlapAllow {
		return false
	}
	spans := append(make([]span, 0, 2), l.last)
	elsewhere := false
	for _, run := range l.runs {
		if run.attempt > 0 {
			spans = append(spans, run.span(r.now))
			elsewhere = elsewhere || run.running && run.execution == nil
		}
	}
	waiting := 0
	l.runs = slices.DeleteFunc(l.runs, func(run *openRun) bool {
		if run.attempt > 0 || run.cause == Trigger {
			return false
		}
		if waiting++; l.page.Overlap == pages.OverlapWait && waiting <= maxWaiting {
			return false
		}
		i := slices.IndexFunc(spans, func(s span) bool { return s.covers(run.scheduledAt) })
		if i < 0 {
			undecided = undecided || elsewhere
			return false
		}
		reason := fmt.Sprintf("run %d was still under way", spans[i].run)
		if l.page.Overlap == pages.OverlapWait {
			reason += fmt.Sprintf(", and %d ticks were waiting already", maxWaiting)
		}
		r.decisions = append(r.decisions, decision{line: l, run: run, state: Skipped, behind: spans[i].run, reason: reason})
		return true
	})
	return undecided
}

// start takes slots for queued runs, oldest first.
func (l *line) start(r *round, o *outlook) {
	alone, class := l.page.Overlap != pages.OverlapAllow, classOf(l.page)
	if alone && slices.ContainsFunc(l.runs, func(run *openRun) bool { return run.running }) {
		return
	}
	for _, run := range l.runs {
		switch {
		case run.running, l.stale(run, r.now):
			continue
		case run.retryAt.After(r.now):
			o.wakeAt = earliest(o.wakeAt, run.retryAt)
		case !r.free.admit(class):
			o.needsSlot = true
			return
		default:
			r.free.take(class)
			run.running = true
			run.attempt++
			r.decisions = append(r.decisions, decision{line: l, run: run, state: Running})
		}
		if alone {
			return
		}
	}
}

// stale reports whether a queued run is one that the sweep is about to cancel.
func (l *line) stale(run *openRun, now time.Time) bool {
	if run.cause == Trigger {
		return run.attempt == 0 && now.Sub(run.scheduledAt) > triggerWait
	}
	return l.page.Status != pages.Normal
}

// ended keeps the span of the latest run, for ticks that are judged late.
func (l *line) ended(s span) {
	if !s.from.IsZero() && s.to.After(l.last.to) {
		l.last = s
	}
}
