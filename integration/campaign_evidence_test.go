package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
	"github.com/soloist/soloist/pages"
)

// evidence is all that the checker knows. None of it is read from the database
// or from a log.
type evidence struct {
	faults []fault
	receipts

	// What the app, the relay and the repository saw.
	visits     []visit
	deliveries []delivery
	crawls     int

	// What the API answers at the end, oldest first.
	runs      []jobs.Run
	terms     []lock.TermRecord
	revisions map[string][]pages.Revision
}

// everything reads a whole list, oldest first.
func everything[T any](t testing.TB, list func(paging.Request) (paging.List[T], error)) (all []T) {
	t.Helper()
	for request := (paging.Request{Limit: paging.MaxLimit}); ; {
		part := must(list(request))(t)
		if all = append(all, part.Items...); part.Next == nil {
			slices.Reverse(all)
			return all
		}
		request.Cursor = *part.Next
	}
}

// busy reports whether the API shows runs or mail that have yet to end.
func (c *campaign) busy() bool {
	ctx, m := c.t.Context(), c.players[0]
	// Work moves both ways between the two states, so the first is asked twice.
	for _, state := range []jobs.State{jobs.Queued, jobs.Running, jobs.Queued} {
		if list, err := m.Runs(ctx, jobs.Filter{State: state}); err != nil || len(list.Items) > 0 {
			return true
		}
	}
	for _, state := range []mail.State{mail.Pending, mail.Sending, mail.Pending} {
		if list, err := m.Mails(ctx, mail.Filter{State: state}); err != nil || len(list.Items) > 0 {
			return true
		}
	}
	return false
}

func (c *campaign) gather() evidence {
	t, ctx, m := c.t, c.t.Context(), c.players[0]
	e := evidence{faults: c.faults, receipts: c.receipts, revisions: map[string][]pages.Revision{}}
	e.runs = everything(t, func(r paging.Request) (paging.List[jobs.Run], error) { return m.Runs(ctx, jobs.Filter{Request: r}) })
	e.terms = everything(t, func(r paging.Request) (paging.List[lock.TermRecord], error) { return m.Terms(ctx, r) })
	for id := range loadPages {
		e.revisions[id] = everything(t, func(r paging.Request) (paging.List[pages.Revision], error) { return m.Revisions(ctx, id, r) })
	}
	e.visits, e.deliveries, e.crawls = c.apps.seen(), c.relay.seen(t), c.store.Requests("/search")
	return e
}

// timeline lists the faults and terms around a moment, and the calls of one page.
func (e evidence) timeline(around time.Time, reach time.Duration, page string) string {
	var lines []string
	note := func(at time.Time, format string, arguments ...any) {
		if at.Sub(around).Abs() <= reach {
			lines = append(lines, fmt.Sprintf("    %s  %s\n", stamp(at), fmt.Sprintf(format, arguments...)))
		}
	}
	for _, f := range e.faults {
		note(f.at, "FAULT on %s: %s", f.target, f.name)
		note(f.until, "calm again")
	}
	for _, term := range e.terms {
		note(term.BeganAt, "term %d begins on %s", term.Number, term.Member)
		if term.EndedAt != nil {
			note(*term.EndedAt, "term %d ends: %s", term.Number, term.Reason)
		}
	}
	for _, v := range e.visits {
		if v.page == page {
			note(v.at, "%s calls the app until %s: run %d of %s, attempt %d, term %d", v.member, stamp(v.ended), v.run, stamp(v.tick), v.attempt, v.term)
		}
	}
	slices.Sort(lines)
	return strings.Join(slices.Compact(lines), "")
}

func stamp(t time.Time) string { return t.UTC().Format("15:04:05.000") }
