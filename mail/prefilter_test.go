package mail

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jackc/pgx/v5/pgxpool"
	"pgregory.net/rapid"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/lock"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line still overrides it

// idle is a Service with no loops, whose steps a test takes itself.
type idle struct {
	*Service
	t testing.TB
}

func newIdle(t testing.TB, pool *pgxpool.Pool) idle {
	member, err := lock.New(pool, lock.Config{ID: "m"})
	pgtest.Must(t, err)
	return idle{&Service{Config: Config{Pool: pool, Member: member, Log: pgtest.Log(t)}}, t}
}

func toJSON[T any](value T) []byte {
	text, _ := json.Marshal(value)
	return text
}

func (s idle) put(users ...User) {
	s.t.Helper()
	users, err := s.ParseUsers(s.t.Context(), toJSON(users), "")
	pgtest.Must(s.t, err)
	pgtest.Must(s.t, s.PutUsers(s.t.Context(), users))
}

func (s idle) add(events ...Event) Intake {
	s.t.Helper()
	events, err := ParseEvents(toJSON(events))
	pgtest.Must(s.t, err)
	intake, err := s.AddEvents(s.t.Context(), events)
	pgtest.Must(s.t, err)
	return intake
}

func (s idle) finish(step batchStep) {
	s.t.Helper()
	for done := int64(1); done > 0; {
		var err error
		done, err = step(s.t.Context(), s.Pool)
		pgtest.Must(s.t, err)
	}
}

func (s idle) count(from string) int {
	s.t.Helper()
	return pgtest.Value[int](s.t, s.Pool, "SELECT count(*) FROM soloist."+from)
}

func (s idle) awaitWaiter() {
	pgtest.Await(s.t, "a statement to wait", func() bool {
		return pgtest.Value[bool](s.t, s.Pool, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')")
	})
}

var ann = User{ID: "ann", Email: "ann@example.com", Watches: []Watch{{Wiki: "w"}}}

func forAll(id string) Event {
	return Event{ID: id, Type: "update", Wiki: "w", Audience: Audience{Everyone: true}}
}

// gets is the prefilter as docs/mail.md states it.
func gets(u User, e Event) bool {
	if u.Interval == Never || u.ID == e.Author || e.Date < u.Since ||
		!e.Audience.Everyone && !slices.Contains(e.Audience.Users, u.ID) || len(u.Types) > 0 && !slices.Contains(u.Types, e.Type) {
		return false
	}
	matching := slices.DeleteFunc(slices.Clone(u.Watches), func(w Watch) bool {
		return w.Wiki != "" && w.Wiki != e.Wiki || w.User != "" && w.User != e.Author ||
			w.Page != "" && w.Page != e.Page || w.Space != "" && !strings.HasPrefix(e.Page, w.Space+".")
	})
	decide := func(among func(Watch) bool) (keep, decided bool) {
		return !slices.ContainsFunc(matching, func(w Watch) bool { return among(w) && w.Exclude }), slices.ContainsFunc(matching, among)
	}
	if keep, decided := decide(func(w Watch) bool { return w.User != "" }); decided {
		return keep
	}
	for end := len(e.Page); end >= 0; end-- {
		for _, wiki := range []string{e.Wiki, ""} {
			if keep, decided := decide(func(w Watch) bool { return w.Wiki == wiki && w.Space+w.Page == e.Page[:end] }); decided {
				return keep
			}
		}
	}
	return slices.Contains(e.Targets, u.ID)
}

func TestThePrefilterAgreesWithAPlainModel(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	oneOf := func(t *rapid.T, values ...string) string { return rapid.SampledFrom(values).Draw(t, "") }
	ids := []string{"ann", "bob", "cho", "everyone", "nobody"}
	some := rapid.SliceOfN(rapid.SampledFrom(ids), 0, 3)
	pages := []string{"", "A", "A.P", "A.B", "A.B.P", "A.B.C.P", "AB.P", `A\.B.P`, "%.P", "é.P"}
	dates := []string{"2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"}
	watch := rapid.Custom(func(t *rapid.T) Watch {
		w := Watch{Wiki: oneOf(t, "w", "w", "v", ""), User: oneOf(t, "", "", "", "", "ann", "bob"), Exclude: rapid.Bool().Draw(t, "exclude")}
		if oneOf(t, "space", "space", "page") == "page" {
			w.Page = oneOf(t, pages...)
		} else {
			w.Space = oneOf(t, "", "A", "A.B", "A.B.C", "AB", `A\.B`, "%", "é")
		}
		return w
	}).Filter(func(w Watch) bool { return w.Wiki+w.Space+w.Page+w.User != "" })

	kept := 0
	rapid.Check(t, func(r *rapid.T) {
		pgtest.Exec(t, s.Pool, "DELETE FROM soloist.users; DELETE FROM soloist.events")
		var (
			users []User
			want  []string
		)
		for _, id := range ids[:4] {
			users = append(users, User{
				ID: id, Email: "a@example.com", Interval: Interval(oneOf(r, "live", "live", "daily", "hourly", "never")),
				Watches: rapid.SliceOfN(watch, 0, 10).Draw(r, "watches"), Types: strings.Fields(oneOf(r, "", "", "update", "update comment")),
				Since: oneOf(r, "", "", dates[1]),
			})
		}
		events := make([]Event, 25)
		for i := range events {
			e := Event{
				ID: fmt.Sprint(i), Type: oneOf(r, "update", "comment"), Wiki: oneOf(r, "w", "w", "v"), Page: oneOf(r, pages...), Date: oneOf(r, dates...),
				Author: oneOf(r, "", "ann", "bob"), Targets: some.Draw(r, "targets"), Audience: Audience{Users: some.Draw(r, "audience")},
			}
			e.Audience.Everyone = len(e.Audience.Users) == 0
			for _, u := range users {
				if gets(u, e) {
					want = append(want, u.ID+" "+e.ID)
				}
			}
			events[i] = e
		}
		s.put(users...)
		s.add(events...)
		s.finish(prefilter("m", "m"))
		got := pgtest.Value[[]string](t, s.Pool, "SELECT array_agg(user_id || ' ' || id) FROM soloist.pending JOIN soloist.events ON number = event")
		if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
			r.Fatalf("(-model +prefilter):\n%s\nusers: %s\nevents: %s", diff, toJSON(users), toJSON(events))
		}
		kept += len(got)
	})
	if kept == 0 {
		t.Error("no generated user got any event")
	}
}

func TestAnIntervalThatChangesDuringAPrefilterStrandsNothing(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	weekly := ann
	weekly.Interval = Weekly
	s.put(weekly)
	s.add(forAll("e"))
	tx, err := s.Pool.Begin(t.Context())
	pgtest.Must(t, err)
	defer tx.Rollback(t.Context())
	_, err = prefilter("m", "m")(t.Context(), tx)
	pgtest.Must(t, err)

	changed := make(chan error, 1)
	go func() {
		changed <- s.PutUsers(t.Context(), []User{{ID: "ann", Email: ann.Email, Interval: Live, TimeZone: "UTC"}})
	}()
	s.awaitWaiter()
	pgtest.Must(t, tx.Commit(t.Context()))
	pgtest.Must(t, <-changed)
	if s.count("pending WHERE digest_at IS NULL") != 1 {
		t.Error("the event waits for a digest that the user no longer gets")
	}
}

func TestEventsPastTheLimitOfAMailMakeAnother(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	s.put(ann)
	events := make([]Event, maxEvents+1)
	for i := range events {
		events[i] = forAll(fmt.Sprint(i))
	}
	s.add(events...)
	s.finish(prefilter("m", "m"))
	s.finish(s.composeLive("m"))
	if s.count("mails") != 2 || s.count("events WHERE number IN (SELECT unnest(events) FROM soloist.mails)") != len(events) {
		t.Errorf("%d mails, and %d events left", s.count("mails"), s.count("pending"))
	}
}

func TestDigestsAreDueByTheUsersClock(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	for _, c := range [][4]string{
		{"hourly", "Asia/Kolkata", "2026-03-04T10:00:00Z", "2026-03-04T10:30:00Z"},
		{"hourly", "Europe/Paris", "2026-10-25T00:30:00Z", "2026-10-25T01:00:00Z"},    // the hour that comes twice
		{"daily", "Europe/Paris", "2026-03-28T23:00:00Z", "2026-03-29T22:00:00Z"},     // a day of 23 hours
		{"daily", "America/Santiago", "2026-09-05T12:00:00Z", "2026-09-06T04:00:00Z"}, // no midnight
		{"weekly", "Pacific/Auckland", "2026-06-07T12:30:00Z", "2026-06-14T12:00:00Z"},
	} {
		got := pgtest.Value[time.Time](t, pool, "SELECT soloist.next_digest($1, $2, $3::text::timestamptz)", c[0], c[1], c[2])
		if got.Format(time.RFC3339) != c[3] {
			t.Errorf("%v: got %s", c, got)
		}
	}
}

func TestPruningSparesWhatIsStillToBeSent(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	s.put(ann)
	for _, state := range []string{"sent", "failed", "sending", "pending"} {
		s.add(forAll(state))
		s.finish(prefilter("m", "m"))
		s.finish(s.composeLive("m"))
		pgtest.Exec(t, s.Pool, `UPDATE soloist.mails SET state = $1, finished_at = CASE $1 WHEN 'sent' THEN now() - interval '1 year' WHEN 'failed' THEN now() END
			WHERE id = (SELECT max(id) FROM soloist.mails)`, state)
	}
	s.add(forAll("grace"))
	s.finish(prefilter("m", "m"))
	s.add(forAll("waiting"))
	pgtest.Exec(t, s.Pool, "UPDATE soloist.events SET received_at = '2020-01-01'; UPDATE soloist.mails SET created_at = '2020-01-01'")
	mails, err := s.PruneMails(t.Context(), time.Hour, 100)
	pgtest.Must(t, err)
	events, err := s.PruneEvents(t.Context(), time.Hour, 100)
	pgtest.Must(t, err)
	if mails != 1 || events != 1 || s.count("events WHERE id = 'sent'")+s.count("mails WHERE state = 'sent'") > 0 {
		t.Errorf("%d mails and %d events were pruned", mails, events)
	}
}
