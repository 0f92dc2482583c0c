package jobs

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages"
	"github.com/soloist/soloist/pages/cron"
)

// Verdict is in one word what became of a moment: the State of its run, or one
// of the reasons below for having none.
type Verdict string

// The verdicts of a moment that has no run.
const (
	NoTick         Verdict = "no-tick"
	WasAbsent      Verdict = "absent"
	WasPaused      Verdict = "paused"
	WasUnscheduled Verdict = "unscheduled"
	WasHeld        Verdict = "held"
	WasInvalid     Verdict = "invalid"
	IsUpcoming     Verdict = "upcoming"
	IsDue          Verdict = "due"
	WasPruned      Verdict = "pruned"
)

// Explanation says why a page did or did not run at one moment.
type Explanation struct {
	Page    string    `json:"page"`
	At      time.Time `json:"at" doc:"The moment that was asked about or, for a time with no seconds, the first tick of that minute."`
	Verdict Verdict   `json:"verdict" enum:"queued,running,succeeded,failed,canceled,lost,skipped,missed,no-tick,absent,paused,unscheduled,held,invalid,upcoming,due,pruned"`
	Answer  string    `json:"answer"`
	Details []string  `json:"details" nullable:"false" doc:"What else bears on it, such as a pause of the cluster."`
	Run     *Run      `json:"run" doc:"The run that accounts for the tick."`
}

// inquiry is an Explanation in the making.
type inquiry struct {
	Ledger
	Explanation
	zone *time.Location
	now  time.Time
	past pages.Past
}

// Why explains one moment of a page, also of a deleted one. when is in RFC 3339,
// or on the clock of the page's zone: "2027-01-31 03:00", or "03:00" for the
// last time that it was.
func (l Ledger) Why(ctx context.Context, id, when string) (Explanation, error) {
	q := inquiry{Ledger: l, Explanation: Explanation{Page: id, Details: []string{}}, zone: time.UTC}
	if err := q.locate(ctx, when); err != nil {
		return Explanation{}, err
	}
	runs, err := postgres.All[Run](ctx, l.Pool, `
		SELECT `+briefColumns+` FROM (
		    SELECT * FROM soloist.runs WHERE page = $1 AND scheduled_at <= $2 AND trigger_key = '' ORDER BY scheduled_at DESC LIMIT 1) r
		WHERE coalesce(missed_until, scheduled_at) >= $2`, id, q.At)
	switch {
	case err != nil:
	case len(runs) > 0 && (runs[0].ScheduledAt.Equal(q.At) || q.isTick()): // a missed range spans moments that are none
		err = q.explainRun(ctx, runs[0])
	case !q.explainPage():
		err = q.explainBareTick(ctx)
	}
	return q.Explanation, err
}

// locate finds the moment that is meant, and the page as it was then.
func (q *inquiry) locate(ctx context.Context, when string) error {
	store := pages.Store{Pool: q.Pool}
	latest, err := store.Revisions(ctx, q.Page, paging.Request{Limit: 2}) // the last may be a deletion
	if err != nil {
		return err
	}
	for _, r := range latest.Items {
		if r.Page != nil {
			if schedule, err := cron.Parse("* * * * * ?", r.Page.TimeZone); err == nil {
				q.zone = schedule.Location()
			}
			break
		}
	}
	if err := q.Pool.QueryRow(ctx, "SELECT now()").Scan(&q.now); err != nil {
		return err
	}
	from, until, err := parseMoment(when, q.zone, q.now)
	if err != nil {
		return err
	}
	q.At = from.UTC()
	// The cron may have changed within the minute.
	for _, moment := range []time.Time{from, until.Add(-time.Second)} {
		if q.past, err = store.At(ctx, q.Page, moment); err != nil {
			return err
		}
		if schedule := q.schedule(); schedule != nil {
			if tick, ok := schedule.Next(from.Add(-1)); ok && tick.Before(until) {
				q.At = tick
				break
			}
		}
	}
	q.past, err = store.At(ctx, q.Page, q.At)
	return err
}

// schedule is that of the page then, also if it was held. It may be nil.
func (q *inquiry) schedule() *cron.Schedule {
	if q.past.Page == nil {
		return nil
	}
	schedule, _ := cron.Parse(q.past.Page.Cron, q.past.Page.TimeZone) // the page's Error has it
	return schedule
}

// isTick gives the benefit of the doubt when the cron of that time is not known.
func (q *inquiry) isTick() bool {
	schedule := q.schedule()
	if schedule == nil {
		return true
	}
	tick, _ := schedule.Next(q.At.Add(-1))
	return tick.Equal(q.At)
}

func (q *inquiry) clock(t time.Time) string { return t.In(q.zone).Format(time.DateTime + " MST") }

func (q *inquiry) conclude(verdict Verdict, format string, args ...any) {
	q.Verdict, q.Answer = verdict, sentence(format, args...)
}

func (q *inquiry) add(format string, args ...any) {
	q.Details = append(q.Details, sentence(format, args...))
}

func sentence(format string, args ...any) string {
	return strings.TrimRight(fmt.Sprintf(format, args...), ":. ") + "."
}

func (q *inquiry) explainRun(ctx context.Context, run Run) error {
	q.Run = &run
	verdict, at := Verdict(run.State), q.clock(q.At)
	switch {
	case run.State == Missed:
		q.conclude(verdict, "The tick of %s was missed. Run %d records that %s", at, run.ID, run.Reason)
		if page := q.past.Page; page != nil && page.Error != "" {
			q.add("The page was invalid: %s", page.Error)
		} else if page != nil {
			q.add("The page had missed: %s, which decides how many overdue ticks are made up", page.Missed)
		}
	case run.State == Skipped:
		q.conclude(verdict, "The tick of %s was skipped: %s", at, run.Reason)
		return nil
	case run.State == Queued:
		q.conclude(verdict, "The tick of %s is run %d, which waits for a free slot, an earlier run or its next attempt: %s", at, run.ID, run.Reason)
	case run.StartedAt == nil:
		q.conclude(verdict, "The tick of %s became run %d, which was %s before it started: %s", at, run.ID, run.State, run.Reason)
	default:
		outcome := string(run.State)
		switch run.State {
		case Running:
			outcome = "is still running"
		case Canceled, Lost:
			outcome = "was " + outcome
		}
		q.conclude(verdict, "It did run at %s. Run %d %s: %s", at, run.ID, outcome, run.Reason)
		late := run.StartedAt.Sub(q.At)
		if late < time.Second {
			return nil
		}
		q.add("It started %s late, at %s", late.Round(time.Second), q.clock(*run.StartedAt))
	}
	return q.addCluster(ctx)
}

// explainPage reports whether the page itself is why there is no run.
func (q *inquiry) explainPage() bool {
	page, at, since := q.past.Page, q.clock(q.At), q.clock(q.past.Since)
	switch {
	case q.past.Pruned:
		q.conclude(WasPruned, "Nothing is kept about %s: the page's revisions before %s have been pruned (see --keep)", at, since)
	case page == nil && q.past.Since.After(q.At):
		q.conclude(WasAbsent, "The page did not exist at %s: %s created it at %s", at, q.past.By, since)
	case page == nil:
		q.conclude(WasAbsent, "The page did not exist at %s: %s had deleted it at %s", at, q.past.By, since)
	case page.Hold != "":
		q.conclude(WasHeld, "At %s the page was held by %s, since %s: %s", at, q.past.By, since, page.Hold)
	case page.Error != "":
		q.conclude(WasInvalid, "At %s the page was invalid, as %s left it in revision %d: %s", at, page.UpdatedBy, page.Revision, page.Error)
	case !q.isTick():
		q.conclude(NoTick, "%s is not a tick of the page's cron at that time, %s in %s", at, page.Cron, page.TimeZone)
		if tick, ok := page.Schedule.Prev(q.At); ok {
			q.add("The tick before it is %s", q.clock(tick))
		}
		if tick, ok := page.Schedule.Next(q.At); ok {
			q.add("The tick after it is %s", q.clock(tick))
		}
	case page.Status == pages.Paused:
		q.conclude(WasPaused, "At %s the page was paused: %s had paused it at %s", at, q.past.By, since)
	case page.Status == pages.Unscheduled:
		q.conclude(WasUnscheduled, "At %s the page was not scheduled: %s had unscheduled it at %s", at, q.past.By, since)
	default:
		return false
	}
	return true
}

// explainBareTick is for a tick of a scheduled page. Each gets a run in the end,
// so one without has either not been taken yet or been pruned.
func (q *inquiry) explainBareTick(ctx context.Context) error {
	var waiting bool
	err := q.Pool.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM soloist.schedules WHERE page = $1 AND next_at <= $2)
		    OR EXISTS (SELECT FROM soloist.lapses WHERE page = $1 AND since <= $2 AND until > $2)
		    -- or it was taken since we looked
		    OR EXISTS (SELECT FROM soloist.runs WHERE page = $1 AND scheduled_at = $2)`, q.Page, q.At).Scan(&waiting)
	switch at := q.clock(q.At); {
	case err != nil:
		return err
	case q.At.After(q.now):
		q.conclude(IsUpcoming, "The tick of %s is still to come", at)
	case waiting:
		q.conclude(IsDue, "The tick of %s is due, and no scheduler has taken it yet", at)
		return q.addCluster(ctx)
	default:
		q.conclude(WasPruned, "%s was a tick, and its run has been pruned (see --keep)", at)
	}
	return nil
}
