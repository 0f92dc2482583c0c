package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// The violations, numbered by their guarantee.
const (
	staleClaims      = "1: claims outside their term"
	ticksDoubled     = "2: ticks doubled"
	ticksUnaccounted = "2: ticks unaccounted for"
	falseRecords     = "2: records that the app contradicts"
	runsOverlapped   = "2: runs that overlapped against their policy"
	runsRestarted    = "3: runs started again"
	runsInterrupted  = "4: runs interrupted"
	writesLost       = "5: acknowledged writes lost"
	mailLost         = "6: mail lost"
	mailRepeated     = "6: mail repeated beyond what a crash allows"
	noticesLost      = "7: vulnerabilities not announced"
	noticesRepeated  = "7: vulnerabilities announced again"
)

// What there was to judge.
const (
	ticksDue           = "seen: ticks due"
	appCalls           = "seen: calls to the app"
	writesAcknowledged = "seen: writes acknowledged"
	eventsOwed         = "seen: events owed to a user"
	noticesOwed        = "seen: vulnerabilities to announce"
	crawls             = "seen: crawls"
)

// aftermath is how long the record of a result may trail it in calm times, and
// how long a member that is back may take to learn what it missed.
const aftermath = time.Second

type violation struct {
	kind, detail, page string
	at                 time.Time
}

// verdict is what the evidence shows.
type verdict struct {
	evidence
	counts     counts
	violations []violation
	awaits     bool // something is missing that may yet come

	runByID  map[int64]jobs.Run
	visitsOf map[int64][]visit
}

func judge(e evidence) *verdict {
	v := &verdict{evidence: e, runByID: map[int64]jobs.Run{}, visitsOf: map[int64][]visit{}, counts: counts{
		staleClaims: 0, ticksDoubled: 0, ticksUnaccounted: 0, falseRecords: 0, runsOverlapped: 0, runsRestarted: 0, runsInterrupted: 0,
		writesLost: 0, mailLost: 0, mailRepeated: 0, noticesLost: 0, noticesRepeated: 0,
		appCalls: len(e.visits), crawls: e.crawls, "seen: terms": len(e.terms), "seen: mails": len(e.deliveries), "faults": len(e.faults),
	}}
	for _, f := range e.faults {
		v.counts["faults: "+f.name]++
	}
	for _, run := range e.runs {
		v.runByID[run.ID] = run
		v.counts["runs "+string(run.State)]++
	}
	for _, visit := range e.visits {
		v.visitsOf[visit.run] = append(v.visitsOf[visit.run], visit)
	}
	v.checkTerms()
	v.checkTicks()
	v.checkRecords()
	v.checkOverlaps()
	v.checkStarts()
	v.checkInterruptions()
	v.checkWrites()
	v.checkCopies()
	v.checkContents()
	return v
}

func (v *verdict) fail(kind, page string, at time.Time, format string, arguments ...any) {
	v.counts[kind]++
	v.violations = append(v.violations, violation{kind, fmt.Sprintf(format, arguments...), page, at})
}

// String shows the first few violations of each kind, each with its timeline.
func (v *verdict) String() string {
	var text strings.Builder
	shown := counts{}
	for _, x := range v.violations {
		if shown[x.kind]++; shown[x.kind] <= 3 {
			fmt.Fprintf(&text, "guarantee %s (%d in all). At %s: %s %s\n%s",
				x.kind, v.counts[x.kind], stamp(x.at), x.page, x.detail, v.timeline(x.at, 10*time.Second, x.page))
		}
	}
	return text.String()
}

func (f fault) during(from, until time.Time) bool {
	return f.from.Before(until.Add(aftermath)) && from.Before(f.until.Add(aftermath))
}

// suffered reports whether a fault that may do this harm hit a member in that time.
func (v *verdict) suffered(member string, h harm, from, until time.Time) bool {
	return slices.ContainsFunc(v.faults, func(f fault) bool { return f.target == member && f.harm&h != 0 && f.during(from, until) })
}

// term returns a term, and when the next began.
func (v *verdict) term(number int64) (term lock.TermRecord, replaced time.Time) {
	i := slices.IndexFunc(v.terms, func(t lock.TermRecord) bool { return t.Number == number })
	switch {
	case i < 0:
		return term, replaced
	case i == len(v.terms)-1:
		return v.terms[i], time.Now()
	}
	return v.terms[i], v.terms[i+1].BeganAt
}

// checkTerms goes by when a run was claimed. When the app got the call says
// nothing, since a member can freeze between the two.
func (v *verdict) checkTerms() {
	for _, visit := range v.visits {
		term, replaced := v.term(visit.term)
		if term.Member != visit.member {
			v.fail(staleClaims, visit.page, visit.at, "run %d came from %s in term %d, which was %q's", visit.run, visit.member, visit.term, term.Member)
		}
		if at := v.runByID[visit.run].StartedAt; at != nil && visit.attempt == 1 && (at.Before(term.BeganAt) || at.After(replaced)) {
			v.fail(staleClaims, visit.page, *at, "run %d was claimed in term %d, which lasted from %s to %s", visit.run, visit.term, stamp(term.BeganAt), stamp(replaced))
		}
	}
}

type tick struct {
	page   string
	second int64
}

// checkTicks expects one entry for each second from an answer that showed a page
// as scheduled to the revision that paused it.
func (v *verdict) checkTicks() {
	entries := map[tick]int{}
	for _, run := range v.runs {
		last := run.ScheduledAt
		if run.MissedUntil != nil {
			last = *run.MissedUntil
		}
		for at := run.ScheduledAt; run.Cause != jobs.Trigger && !at.After(last); at = at.Add(time.Second) {
			key := tick{run.Page, at.Unix()}
			if entries[key]++; entries[key] > 1 {
				v.fail(ticksDoubled, run.Page, at, "has a second entry, run %d", run.ID)
			}
		}
	}
	called := map[tick]int64{}
	for _, visit := range v.visits {
		if key := (tick{visit.page, visit.tick.Unix()}); v.runByID[visit.run].Cause != jobs.Trigger {
			if other, seen := called[key]; seen && other != visit.run {
				v.fail(ticksDoubled, visit.page, visit.tick, "reached the app as runs %d and %d", other, visit.run)
			}
			called[key] = visit.run
		}
	}
	checked := map[string]time.Time{}
	for _, e := range v.edits {
		id := e.page.ID
		if e.page.Status != pages.Normal || e.page.Cron != everySecond || e.at.Before(checked[id]) {
			continue
		}
		revisions := v.revisions[id]
		end := slices.IndexFunc(revisions, func(r pages.Revision) bool { return r.Revision > e.page.Revision && r.Page.Status != pages.Normal })
		if end < 0 {
			continue // the last pause was lost, as checkWrites will say
		}
		checked[id] = revisions[end].ChangedAt
		for at := e.at.Truncate(time.Second).Add(time.Second); at.Before(checked[id]); at = at.Add(time.Second) {
			if v.counts[ticksDue]++; entries[tick{id, at.Unix()}] == 0 {
				v.awaits = true
				v.fail(ticksUnaccounted, id, at, "has no entry")
			}
		}
	}
}

// checkRecords compares the history with what the app saw.
func (v *verdict) checkRecords() {
	for _, visit := range v.visits {
		if run := v.runByID[visit.run]; run.Page != visit.page || run.ScheduledAt.Unix() != visit.tick.Unix() || visit.attempt > run.Attempt {
			v.fail(falseRecords, visit.page, visit.at, "attempt %d of run %d reached the app, and is recorded as %s", visit.attempt, visit.run, describe(run))
		}
	}
	for _, run := range v.runs {
		answered := slices.ContainsFunc(v.visitsOf[run.ID], func(x visit) bool { return x.attempt == run.Attempt && !x.abandoned })
		switch {
		case run.State.Open():
			v.awaits = true
			v.fail(ticksUnaccounted, run.Page, run.ScheduledAt, "never ended: %s", describe(run))
		case run.State == jobs.Succeeded && !answered:
			v.fail(falseRecords, run.Page, run.ScheduledAt, "the app never answered %s", describe(run))
		case run.State == jobs.Skipped && (run.Behind == nil || v.runByID[*run.Behind].Page != run.Page):
			v.fail(falseRecords, run.Page, run.ScheduledAt, "no run of its page is named by %s", describe(run))
		}
	}
}

func describe(run jobs.Run) string {
	return fmt.Sprintf("run %d (%s after %d attempts: %s)", run.ID, run.State, run.Attempt, run.Reason)
}

// checkOverlaps spares a run whose member was out of reach, which nobody can stop.
func (v *verdict) checkOverlaps() {
	latest := map[string]visit{}
	for _, next := range v.visits {
		last := latest[next.page]
		if loadPages[next.page].Overlap != pages.OverlapAllow && next.at.Before(last.ended) && !v.excused(last) && !v.excused(next) {
			v.fail(runsOverlapped, next.page, next.at, "run %d began during run %d", next.run, last.run)
		}
		if next.ended.After(last.ended) {
			latest[next.page] = next
		}
	}
}

func (v *verdict) excused(x visit) bool { return v.suffered(x.member, breaksRuns, x.at, x.ended) }

func (v *verdict) checkStarts() {
	for id, visits := range v.visitsOf {
		for i, x := range visits {
			if x.attempt > 1+loadPages[x.page].Retries || slices.ContainsFunc(visits[:i], func(earlier visit) bool { return earlier.attempt == x.attempt }) {
				v.fail(runsRestarted, x.page, x.at, "run %d reached the app again, as attempt %d", id, x.attempt)
			}
		}
	}
}

// checkInterruptions lets a run end badly only if its own member was killed,
// frozen or cut off, or lost its app. A stop, a handover and whatever befalls the
// database excuse nothing.
func (v *verdict) checkInterruptions() {
	for _, x := range v.visits {
		run := v.runByID[x.run]
		if x.page == "fails-once" && x.attempt == 1 || v.excused(x) {
			continue
		}
		if _, replaced := v.term(x.term); replaced.Before(x.ended) {
			v.counts["seen: runs that outlived their term"]++
		}
		if x.abandoned || run.State != jobs.Succeeded || run.Attempt != x.attempt {
			v.fail(runsInterrupted, x.page, x.at, "attempt %d on %s (abandoned: %t) became %s", x.attempt, x.member, x.abandoned, describe(run))
		}
	}
	for _, run := range v.runs {
		if (run.State == jobs.Lost || run.State == jobs.Failed) && run.Attempt == 1 && len(v.visitsOf[run.ID]) == 0 {
			v.counts["allowed: runs that ended before the app saw them"]++
			if !v.suffered(*run.Member, breaksRuns|strandsClaims, *run.StartedAt, *run.StartedAt) {
				v.fail(runsInterrupted, run.Page, *run.StartedAt, "%s never reached the app of %s", describe(run), *run.Member)
			}
		}
	}
}

// checkWrites leaves events to checkContents.
func (v *verdict) checkWrites() {
	v.counts[writesAcknowledged] = len(v.edits) + len(v.triggers) + len(v.events)
	for _, e := range v.edits {
		if !slices.ContainsFunc(v.revisions[e.page.ID], func(r pages.Revision) bool {
			return r.Revision == e.page.Revision && r.Page.Name == e.page.Name && r.Page.Status == e.page.Status
		}) {
			v.fail(writesLost, e.page.ID, e.at, "has no revision %d, %s and named %q", e.page.Revision, e.page.Status, e.page.Name)
		}
	}
	for _, asked := range v.triggers {
		if run := v.runByID[asked.ID]; !run.ScheduledAt.Equal(asked.ScheduledAt) || run.Attempt == 0 {
			v.fail(writesLost, asked.Page, asked.ScheduledAt, "trigger %d became %s", asked.ID, describe(run))
		}
	}
}

// checkCopies charges each repeat of a Message-ID to a fault that came as the
// copy before it was accepted. One fault pays for one mail per connection.
func (v *verdict) checkCopies() {
	last, charged := map[string]time.Time{}, make([]int, len(v.faults))
deliveries:
	for _, d := range v.deliveries {
		before, repeated := last[d.messageID]
		if last[d.messageID] = d.at; !repeated {
			continue
		}
		for i, f := range v.faults {
			allowed := smtpConnections
			if f.on == onRelay {
				allowed *= maxPlayers
			}
			if f.harm&repeatsMail != 0 && f.during(before, before) && f.at.Before(d.at) && charged[i] < allowed {
				charged[i]++
				v.counts["allowed: mails repeated after a crash, with the same Message-ID"]++
				continue deliveries
			}
		}
		v.fail(mailRepeated, "", before, "%s came again at %s", d.messageID, stamp(d.at))
	}
}

var toldFlaw = regexp.MustCompile(`(X-\d+ in \S+ \S+)`)

// checkContents expects each event and each vulnerability in one mail to each
// who should hear of it. An event that was not acknowledged may be in none.
func (v *verdict) checkContents() {
	type news struct{ to, what string }
	toldIn := map[news]string{}
	for _, d := range v.deliveries {
		pattern, kind := toldEvent, mailRepeated
		if d.to == securityAddress {
			pattern, kind = toldFlaw, noticesRepeated
		}
		inThis := map[news]bool{}
		for _, found := range pattern.FindAllStringSubmatch(d.text, -1) {
			n := news{d.to, found[1]}
			if other, told := toldIn[n]; inThis[n] || told && other != d.messageID {
				v.fail(kind, "", d.at, "%s heard of %s in %s and in %s", n.to, n.what, other, d.messageID)
			}
			toldIn[n], inThis[n] = d.messageID, true
		}
	}
	expect := func(n news, since time.Time, owed, lost string) {
		v.counts[owed]++
		if _, told := toldIn[n]; !told {
			v.awaits = true
			v.fail(lost, "", since, "%s never heard of %s", n.to, n.what)
		}
	}
	for id, at := range v.events {
		for user := range loadUsers {
			expect(news{fmt.Sprintf("u%d@example.com", user), id}, at, eventsOwed, mailLost)
		}
	}
	for id, at := range v.advisories {
		for _, version := range installed {
			expect(news{securityAddress, fmt.Sprintf("%s in %s %s", id, flawedExtension, version)}, at, noticesOwed, noticesLost)
		}
	}
}
