package jobs

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/pages"
)

// expectWhy asks about the page p.
func (r *rig) expectWhy(when string, verdict Verdict, parts ...string) {
	r.t.Helper()
	why, err := r.Why(r.t.Context(), "p", when)
	pgtest.Must(r.t, err)
	text := why.Answer + "\n" + strings.Join(why.Details, "\n")
	for _, part := range parts {
		if why.Verdict != verdict || !strings.Contains(text, part) {
			r.t.Errorf("at %s: want %s and %q, got %s: %s", when, verdict, part, why.Verdict, text)
		}
	}
}

func TestEveryMomentOfAPageHasAnExplanation(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.put("p", "30 0 3 * * ?", "time_zone: Europe/Paris")
	// Revision n is made at noon on the nth of January 2020, so it decides the tick of the day after.
	for _, edit := range [][2]string{
		{"bob", "status = 'paused'"}, {"cho", "name = 'renamed'"}, {"dee", "status = 'none'"},
		{"wiki", "status = 'normal', hold = 'its author has no rights'"}, {"eve", "hold = '', action = '{}'"}, {"ann", `action = '{"sql": "x"}'`},
	} {
		r.exec("SELECT set_config('soloist.actor', '" + edit[0] + "', true); UPDATE soloist.pages SET " + edit[1])
	}
	r.exec(`
		UPDATE soloist.revisions SET changed_at = '2019-12-31 12:00Z'::timestamptz + revision * interval '24h';
		DELETE FROM soloist.lapses;
		UPDATE soloist.schedules SET next_at = '2020-01-20 02:00:30Z';
		INSERT INTO soloist.terms (number, member, incarnation, began_at, ended_at, reason) VALUES
		    (1, 'a', 1, '2020-01-01Z', '2020-01-11Z', 'the member died'), (2, 'b', 2, '2020-01-12Z', '2020-01-19Z', 'it stopped');
		INSERT INTO soloist.pauses VALUES ('2020-01-13Z', 'fay', '2020-01-14Z', 'gus');
		INSERT INTO soloist.runs (page, cause, scheduled_at, missed_until, started_at, finished_at, state, reason) VALUES
		    ('p', 'tick', '2020-01-09 02:00:30Z', NULL, '2020-01-09 02:00:35Z', now(), 'failed', 'status 500'),
		    ('p', 'tick', '2020-01-10 02:00:30Z', NULL, NULL, now(), 'skipped', 'run 1 was still under way'),
		    ('p', 'tick', '2020-01-11 02:00:30Z', '2020-01-13 02:00:30Z', NULL, now(), 'missed', 'they were left out'),
		    ('p', 'tick', '2020-01-14 02:00:30Z', NULL, NULL, now(), 'canceled', 'canceled by hal')`)

	r.expectWhy("2019-12-31 03:00", WasAbsent, "ann created it at 2020-01-01 13:00:00 CET")
	r.expectWhy("2020-01-02 03:00", WasPruned, "03:00:30 CET was a tick")
	r.expectWhy("2020-01-02T03:00:00Z", NoTick, "30 0 3 * * ? in Europe/Paris", "before it is 2020-01-02 03:00:30", "after it is 2020-01-03 03:00:30")
	r.expectWhy("2020-01-04 03:00", WasPaused, "bob had paused it at 2020-01-02") // not cho, who edited it last
	r.expectWhy("2020-01-05 03:00", WasUnscheduled, "dee had unscheduled")
	r.expectWhy("2020-01-06 03:00", WasHeld, "by wiki", "no rights")
	r.expectWhy("2020-01-07 03:00", WasInvalid, "eve", "needs exactly one of")
	r.expectWhy("2020-01-09 03:00", "failed", "Run 1 failed: status 500", "5s late", "was a, in term 1")
	r.expectWhy("2020-01-10 03:00:30", "skipped", "run 1 was still under way")
	r.expectWhy("2020-01-11 03:00", "missed", "no singleton then. Term 1, of a", "the member died", "b began term 2")
	r.expectWhy("2020-01-12 04:00", NoTick, "not a tick")
	r.expectWhy("2020-01-13 03:00", "missed", "fay paused the cluster", "gus resumed it")
	r.expectWhy("2020-01-14 03:00", "canceled", "before it started: canceled by hal")
	r.expectWhy("2020-01-21 03:00", IsDue, "no singleton then. Term 2")
	r.expectWhy("2190-01-01 03:00", IsUpcoming, "still to come")

	pgtest.Must(t, r.store.Delete(t.Context(), pages.Edit{By: "ida"}, "p"))
	r.expectWhy("2190-01-01 03:00", WasAbsent, "ida had deleted it")
	r.exec("DELETE FROM soloist.revisions WHERE revision < 4")
	r.expectWhy("2020-01-03 03:00", WasPruned, "revisions before 2020-01-04")
	if _, err := r.Why(t.Context(), "other", "03:00"); !errors.Is(err, fault.NotFound) {
		t.Errorf("an unknown page gives %v", err)
	}
}

func TestAPauseIsRememberedAfterItEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Pool(t))
	r.put("p", everySecond)
	pgtest.Must(t, r.SetPaused(t.Context(), true, "bob"))
	pgtest.Must(t, r.SetPaused(t.Context(), true, "cho"))
	tick := time.Now().Truncate(time.Second).Add(time.Second)
	pgtest.Await(t, "a tick", func() bool { return time.Now().After(tick) })
	r.expectWhy(tick.Format(time.RFC3339), IsDue, "bob paused the cluster", "still paused")
	pgtest.Must(t, r.SetPaused(t.Context(), false, "dee"))
	r.expectWhy(tick.Format(time.RFC3339), IsDue, "bob paused the cluster", "dee resumed it")
}

func TestATimeOfDayMeansTheLastOne(t *testing.T) {
	t.Parallel()
	zone, now := time.FixedZone("", 2*3600), time.Date(2027, 3, 1, 1, 30, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"03:00": "2027-03-01T01:00:00Z", " 3:30:00 ": "2027-03-01T01:30:00Z", "03:31": "2027-02-28T01:31:00Z",
		"2026-05-04  03:00": "2026-05-04T01:00:00Z", "2026-05-04t03:00:01.5z": "2026-05-04T03:00:01Z",
	} {
		if from, _, err := parseMoment(text, zone, now); err != nil || from.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q is %v, %v; want %s", text, from, err, want)
		}
	}
	for _, text := range []string{"", "25:00", "yesterday", "2026-02-30 03:00"} {
		if _, _, err := parseMoment(text, zone, now); !errors.Is(err, fault.Invalid) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}
