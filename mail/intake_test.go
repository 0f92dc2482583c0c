package mail

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
)

const goodEvent = `{"id": "e", "type": "update", "wiki": "w", "audience": "everyone"}`

// with overrides fields, since the last of two keys counts.
func with(object, fields string) string { return strings.TrimSuffix(object, "}") + ", " + fields + "}" }

func TestABadEventIsRefusedAlikeByTheAPIAndTheSQLFunction(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	bad := []string{
		`"audience": null`, `"audience": []`, `"audience": "all"`, `"audience": ""`, `"audience": [1]`, `"audience": [null]`, `"audience": [" "]`,
		`"audience": true`, `"audience": [["ann"]]`, `"targets": "ann"`, `"id": " "`, `"id": 7`, `"type": ""`, `"wiki": ""`, `"title": {}`, `"titel": "x"`,
		`"date": "yesterday"`, `"date": "2026-02-30T00:00:00Z"`, `"date": "2026-02-03T00:00:00"`, `"date": "2026-02-03 00:00:00"`, `"date": 1700000000`,
		`"date": "2999-01-01T00:00:00Z"`, `"date": "0000-01-01T00:00:00Z"`,
	}
	for field, limit := range map[string]int{
		"id": maxID, "type": maxID, "author": maxID, "wiki": maxWiki, "page": maxPlace, "title": maxTitle, "summary": maxSummary, "url": maxURL,
	} {
		pgtest.Exec(t, pool, "SELECT soloist.publish_event($1)", with(goodEvent, fmt.Sprintf("%q: %q", field, strings.Repeat("x", limit))))
		bad = append(bad, fmt.Sprintf("%q: %q", field, strings.Repeat("x", limit+1)))
	}
	for _, fields := range bad {
		field := strings.Split(fields, `"`)[1]
		_, err := ParseEvents([]byte("[" + goodEvent + "," + with(goodEvent, fields) + "]"))
		if faults, _ := errors.AsType[fault.Fields](err); len(faults) != 1 || faults[0].Index != 1 || faults[0].Name != field {
			t.Errorf("%.60s: the API says %v", fields, err)
		}
		if _, err = pool.Exec(t.Context(), "SELECT soloist.publish_event($1)", with(goodEvent, fields)); !strings.Contains(fmt.Sprint(err), field+": ") {
			t.Errorf("%.60s: the function says %v", fields, err)
		}
	}
}

func TestAPublishedEventIsStoredAsAPostedOne(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	for i, fields := range []string{
		`"audience": " Everyone ", "date": "2026-01-02T03:04:05.5+02:00", "title": null, "url": ""`,
		`"audience": [" ann ", "everyone"], "targets": ["bob\n"], "page": " w:A.B ", "title": "'; é --", "date": "2026-01-02T03:04:05Z"`,
		`"date": "2026-01-02 03:04:05+02"`, `"date": "2026-01-02T03:04:05.000-0330"`, `"date": "2026-01-02t03:04:05z"`,
	} {
		pgtest.Exec(t, s.Pool, "SELECT soloist.publish_event($1)", with(goodEvent, fmt.Sprintf(`%s, "id": "published %d"`, fields, i)))
		events, err := ParseEvents([]byte("\uFEFF\r\n" + with(goodEvent, fmt.Sprintf(`%s, "id": "posted %d"`, fields, i))))
		pgtest.Must(t, err)
		if intake := s.add(events[0], events[0]); intake != (Intake{Accepted: 1, Known: 1}) {
			t.Errorf("an event given twice: %+v", intake)
		}
	}
	s.finish(admitPublished)
	stored := func(owner string) string {
		return pgtest.Value[string](t, s.Pool, `
			SELECT string_agg((to_jsonb(e) - '{number,id,owner,received_at}'::text[])::text, E'\n' ORDER BY id) FROM soloist.events e WHERE owner = $1`, owner)
	}
	if diff := cmp.Diff(stored("m"), stored(nobody)); diff != "" || s.count("events WHERE page = 'A.B' AND NOT everyone") != 2 {
		t.Errorf("(-posted +published):\n%s\n%s", diff, stored("m"))
	}
}

func TestPublishingJoinsTheAppsTransactionAndWaitsForNoOther(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	publish := func(event string) pgx.Tx {
		tx, err := s.Pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.Serializable})
		pgtest.Must(t, err)
		t.Cleanup(func() { _ = tx.Rollback(t.Context()) })
		pgtest.Exec(t, tx, "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '5s'")
		pgtest.Exec(t, tx, "SELECT soloist.publish_event($1)", event)
		return tx
	}
	first, same, undone := publish(goodEvent), publish(goodEvent), publish(with(goodEvent, `"id": "undone"`))
	pgtest.Must(t, errors.Join(same.Commit(t.Context()), undone.Rollback(t.Context()), first.Commit(t.Context())))
	s.finish(admitPublished)
	if s.count("events") != 1 || s.count("events WHERE id = 'e'") != 1 {
		t.Errorf("there are %d events", s.count("events"))
	}
	if pgtest.Value[bool](t, s.Pool, "SELECT has_function_privilege('public', 'soloist.publish_event(jsonb)', 'EXECUTE')") {
		t.Error("any role may publish")
	}
}

func TestAPublisherThatStaysOpenHoldsBackNoOthersNotification(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	listener, err := postgres.Session(t.Context(), pool, "test", 0)
	pgtest.Must(t, err)
	defer postgres.Close(listener)
	pgtest.Exec(t, listener, "LISTEN "+workChannel)
	open, err := pool.Begin(t.Context())
	pgtest.Must(t, err)
	defer open.Rollback(t.Context())
	pgtest.Exec(t, open, "SET LOCAL idle_in_transaction_session_timeout = 0")
	pgtest.Exec(t, open, "SELECT soloist.publish_event($1)", goodEvent)

	pgtest.Exec(t, pool, "SELECT soloist.publish_event($1)", with(goodEvent, `"id": "other"`))
	ctx, cancel := context.WithTimeout(t.Context(), pgtest.Patience)
	defer cancel()
	if _, err := listener.WaitForNotification(ctx); err != nil {
		t.Errorf("nobody was told of the event: %v", err)
	}
}

func TestUsersAreTidiedOrRefusedWithTheField(t *testing.T) {
	t.Parallel()
	s := newIdle(t, pgtest.Pool(t))
	const good = `{"email": " Ann <ann@example.com> "}`
	for fields, field := range map[string]string{
		`"email": ""`: "email", `"email": "ann"`: "email", `"email": "a@b.c, d@e.f"`: "email", `"email": "a@b.c\r\nBcc: d@e.f"`: "email",
		`"interval": "monthly"`: "interval", `"time_zone": "Mars/Olympus"`: "time_zone", `"time_zone": "localtime"`: "time_zone",
		`"watches": [{"wiki": "w"}, {"exclude": true}]`: "watches[1]", `"watches": [{"page": "\u0000"}]`: "watches[0].page",
		`"watches": [{"exclude": "yes"}]`: "watches.exclude", `"types": [""]`: "types", `"id": "bob"`: "id", `"since": "May"`: "since",
	} {
		_, err := s.ParseUsers(t.Context(), []byte(with(good, fields)), "ann")
		if faults, _ := errors.AsType[fault.Fields](err); len(faults) != 1 || faults[0].Name != field {
			t.Errorf("%s: %v", fields, err)
		}
	}

	users, err := s.ParseUsers(t.Context(), []byte(with(good, `"interval": " Daily", "time_zone": "europe/paris", "types": [], "since": "2026-01-01T01:00:00+01:00",
		"watches": [{"wiki": "w", "space": "A", "page": "P"}, {"wiki": "w", "page": "w:B.P", "exclude": true}]`)), "ann")
	pgtest.Must(t, err)
	pgtest.Must(t, s.PutUsers(t.Context(), users))
	got, err := s.User(t.Context(), "ann")
	pgtest.Must(t, err)
	want := User{
		ID: "ann", Email: "ann@example.com", Interval: Daily, TimeZone: "Europe/Paris", Since: "2026-01-01T00:00:00Z",
		Watches: []Watch{{Wiki: "w", Page: "A.P"}, {Wiki: "w", Page: "B.P", Exclude: true}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func FuzzWhatIsParsedParsesAgainTheSame(f *testing.F) {
	for _, seed := range []string{goodEvent, "[" + goodEvent + ",1]", "[", "null", "", `{"id": "a", "email": "\"a b\"@c.d", "watches": [{"user": "b"}]}`} {
		f.Add([]byte(seed))
	}
	zones := map[string]string{"utc": "UTC"}
	f.Fuzz(func(t *testing.T, body []byte) {
		events, eventsErr := ParseEvents(body)
		if again, err := ParseEvents(toJSON(events)); eventsErr == nil && (err != nil || string(toJSON(again)) != string(toJSON(events))) {
			t.Errorf("%s became %s: %v", toJSON(events), toJSON(again), err)
		}
		users, usersErr := parseUsers(body, "", zones)
		if _, err := parseUsers(toJSON(users), "", zones); usersErr == nil && err != nil {
			t.Errorf("%s: %v", toJSON(users), err)
		}
		for _, err := range []error{eventsErr, usersErr} {
			if err != nil && !errors.Is(err, fault.Invalid) {
				t.Errorf("not the caller's fault: %v", err)
			}
		}
	})
}

func TestARelayNeedsTLSUnlessItIsLoopbackOrToldOtherwise(t *testing.T) {
	t.Parallel()
	for written, want := range map[string]Relay{
		" SMTP://mail.example ":          {host: "mail.example", port: "25", security: startTLS},
		"smtp://u:p%2F@mail.example/":    {host: "mail.example", port: "587", security: startTLS, user: "u", password: "p/"},
		"smtp://mail.example:26?tls=off": {host: "mail.example", port: "26"},
		"smtps://mail.example":           {host: "mail.example", port: "465", security: implicitTLS},
		"smtp://[::1]":                   {host: "::1", port: "25"},
		"smtp://localhost.example":       {host: "localhost.example", port: "25", security: startTLS},
	} {
		got, err := ParseRelay(written)
		if want.Connections = 1; err != nil || *got != want {
			t.Errorf("%s: %+v, %v", written, got, err)
		}
	}
}

func FuzzARelayErrorHoldsNoPassword(f *testing.F) {
	for _, seed := range []string{"@host", "/x@host", "@host:0", "@host?tls=maybe", "%@host", "#@host", "@"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		written := "smtp://user:hunter2" + rest
		relay, err := ParseRelay(written)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%q: %v", written, err)
		}
		if u, _ := url.Parse(strings.TrimSpace(written)); err == nil && relay.host != u.Hostname() {
			t.Errorf("%q leads to %s", written, relay.host)
		}
	})
}
