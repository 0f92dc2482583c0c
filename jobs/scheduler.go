package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

const (
	// poll is how often everything is read again, notified or not.
	poll = 5 * time.Second
	// recheck is how soon the scheduler looks again at a page that someone is
	// editing, or at a run on another member that a tick waits for.
	recheck = 100 * time.Millisecond
	// maxDecisions is about the most rows in one round.
	maxDecisions = 20_000
	// gatherFor is how long a free slot may wait for others.
	gatherFor = 10 * time.Millisecond
	// finishStep lets a statement end by itself when the term has.
	finishStep = time.Second
	// The kernel lets a long sleep overshoot by a thousandth, so the last
	// stretch before a tick is slept on its own.
	lastStretch = 5 * time.Millisecond
)

// scheduler is one term's memory. It holds only the pages that are due soon or
// have open runs, and all of it can be dropped and read again at any time.
type scheduler struct {
	*Service
	term *lock.Term

	lines   map[string]*line
	agenda  agenda
	starved [classes][]*line // waiting for a slot, in turn
	wanted  []string         // pages to load, the most urgent first
	refused []string         // pages to load at recheckAt

	maintenance Maintenance
	surveyAt    time.Time // by our clock; zero until the first survey
	recheckAt   time.Time // by our clock; zero if nothing needs it
	runsStale   bool
}

// rehearse runs the scheduler's statements on nothing, so that a takeover need
// not parse and plan them on a cold connection.
func (s *Service) rehearse(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	nothing := &scheduler{Service: s, term: &lock.Term{}}
	batch := postgres.IndexPlan.Batch()
	batch.Queue(maintenanceQuery)
	batch.Queue(selectOpenRuns, nil, nil, 0)
	batch.Queue(selectPages, nil)
	batch.Queue(claimRound, nothing.claimArguments(&round{}, &part{})...)
	return time.Minute, s.Pool.SendBatch(ctx, batch).Close()
}

func (s *scheduler) forget() {
	*s = scheduler{Service: s.Service, term: s.term, lines: map[string]*line{}}
}

func (s *scheduler) step(ctx context.Context) (time.Duration, error) {
	ctx, stop := loop.Linger(ctx, finishStep)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()

	s.gatherSlots(ctx)
	err := s.refresh(ctx)
	if err == nil && !s.maintenance.Paused && s.term.Trusted() {
		s.runner.inBurst.Store(true)
		err = s.claim(ctx, s.plan())
	}
	if more := err == nil && s.agenda.first(s.clock.now()) != nil; s.runner.inBurst.Swap(more) && !more {
		s.runner.unsavedResults.Send()
	}
	if err != nil {
		s.forget()
		if errors.Is(err, lock.ErrTermOver) {
			return poll, nil // and so is this loop, at the next heartbeat
		}
		return 0, err
	}
	return s.idle(), nil
}

// gatherSlots waits for half of the slots when more ticks are due than they can
// take, so that a burst is written in few rounds.
func (s *scheduler) gatherSlots(ctx context.Context) {
	for until := time.Now().Add(gatherFor); s.runner.inBurst.Load() && time.Now().Before(until); {
		if free := s.runner.busy.free(s.MaxRuns).all; free <= 0 || free >= s.MaxRuns/2 || !loop.Sleep(ctx, time.Until(until), s.wake) {
			return
		}
	}
}

// refresh brings memory up to date with what has happened since the last step.
func (s *scheduler) refresh(ctx context.Context) error {
	edited, everything := s.pageEdits.Take()
	_, runsEdited := s.runEdits.Take()
	for _, saved := range s.runner.takeSaved() {
		s.settle(saved)
	}
	s.want(edited...)
	if now := time.Now(); !s.recheckAt.IsZero() && now.After(s.recheckAt) {
		s.want(s.refused...)
		s.refused, s.recheckAt, s.runsStale = nil, time.Time{}, true
	}

	var endedAfter time.Time
	if everything || time.Now().After(s.surveyAt) {
		var err error
		if endedAfter, err = s.survey(ctx); err != nil {
			return err
		}
		s.runsStale = true
	}
	if s.runsStale || runsEdited {
		if err := s.loadRuns(ctx, endedAfter); err != nil {
			return err
		}
	}
	return s.loadPages(ctx)
}

// want puts pages at the head of those to load.
func (s *scheduler) want(ids ...string) { s.wanted = slices.Insert(s.wanted, 0, ids...) }

func (s *scheduler) line(id string) *line {
	l := s.lines[id]
	if l == nil {
		l = &line{id: id, index: -1}
		s.lines[id] = l
	}
	return l
}

// touch has a line planned in this step, behind the ticks that are due.
func (s *scheduler) touch(l *line) {
	if now := s.clock.now(); l.index < 0 || l.wakeAt.After(now) {
		s.agenda.set(l, now)
	}
}

// settle takes one of this process's results out of its line.
func (s *scheduler) settle(saved *result) {
	l := s.lines[saved.page]
	if l == nil {
		return
	}
	i := slices.IndexFunc(l.runs, func(run *openRun) bool { return run.id == saved.id })
	switch {
	case i < 0:
	case saved.final && l.runs[i].claim == saved.claim:
		l.ended(span{saved.id, l.runs[i].startedAt, saved.endedAt})
		if l.runs = slices.Delete(l.runs, i, i+1); len(l.runs) > 0 || saved.claim > 1 {
			s.touch(l)
		}
	default:
		s.runsStale = true
	}
}

// plan decides for the lines that have waited for a slot, and then for those
// that are due.
func (s *scheduler) plan() *round {
	r := &round{now: s.clock.now(), resumedAt: s.maintenance.ChangedAt, free: s.runner.busy.free(s.MaxRuns)}
	for len(r.decisions) < maxDecisions {
		var l *line
		if line := s.servable(r.free); line != nil {
			l, *line = (*line)[0], (*line)[1:]
			l.starved = false
		} else if l = s.agenda.first(r.now.Add(-slotWait(r.free))); l == nil {
			break
		}
		// A line is in a round once. Its next tick can be due already if its queue was full.
		if l.plannedAt.Equal(r.now) {
			s.agenda.set(l, r.now.Add(time.Microsecond))
			continue
		}
		l.plannedAt = r.now
		o := l.plan(r)
		s.agenda.set(l, o.wakeAt)
		if o.needsSlot && !l.starved {
			class := classOf(l.page)
			s.starved[class], l.starved = append(s.starved[class], l), true
		}
		if o.needsNews {
			s.recheckSoon()
		}
	}
	return r
}

// servable returns a queue of starved lines whose first can have a slot, or nil.
func (s *scheduler) servable(free slots) *[]*line {
	for c := range classes {
		if len(s.starved[c]) > 0 && free.admit(c) {
			return &s.starved[c]
		}
	}
	return nil
}

// slotWait is how long a tick waits for a slot before it is written as queued.
// Most get one sooner, and are then written once, as running.
func slotWait(free slots) time.Duration {
	if free.all > 0 {
		return 0
	}
	return 250 * time.Millisecond
}

func (s *scheduler) recheckSoon() { s.recheckAt = earliest(s.recheckAt, time.Now().Add(recheck)) }

// idle is how long there is nothing to do.
func (s *scheduler) idle() time.Duration {
	wait, free := time.Until(earliest(s.surveyAt, s.recheckAt)), s.runner.busy.free(s.MaxRuns)
	switch {
	case len(s.wanted) > 0:
		return 0
	case !s.term.Trusted():
		return recheck
	case s.maintenance.Paused:
		return wait
	case s.servable(free) != nil:
		return 0
	case len(s.agenda) > 0:
		wait = min(wait, s.agenda[0].wakeAt.Sub(s.clock.now())+slotWait(free))
	}
	if wait > 2*lastStretch {
		wait -= lastStretch
	}
	return wait
}
