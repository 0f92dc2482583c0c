package action

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/pages"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line still wins
	pgtest.Main(m)
}

const secret = `s3cr/et"+value`

var aRun = Run{ID: 7, Page: "wiki:A b/é", ScheduledAt: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), Member: "m", Term: 3, Attempt: 1, IdempotencyKey: "k"}

func parseURL(text string) *url.URL { u, _ := url.Parse(text); return u }

func newPerformer(t *testing.T, config Config) *Performer {
	config.SecretsDir = t.TempDir()
	pgtest.Must(t, os.WriteFile(filepath.Join(config.SecretsDir, "key"), []byte("\ufeff"+secret+"\r\n"), 0o600))
	p, err := New(config)
	pgtest.Must(t, err)
	t.Cleanup(p.Close)
	return p
}

func request(url string, headers pages.Values) pages.Action {
	return pages.Action{HTTP: &pages.HTTPAction{Method: "POST", URL: url, Headers: headers}}
}

func command(env pages.Values, argv ...string) pages.Action {
	return pages.Action{Command: &pages.CommandAction{Argv: argv, Env: env}}
}

func TestAPageMayDoOnlyWhatTheFlagsAllow(t *testing.T) {
	nothing, _ := New(Config{})
	some := newPerformer(t, Config{App: parseURL("http://app.test:8080"), Origins: []*url.URL{parseURL("https://Other.test")}, CommandsDir: "commands"})
	for _, c := range []struct {
		performer *Performer
		action    pages.Action
		refusal   string
	}{
		{nothing, request("/x", nil), "--app-url"},
		{nothing, command(nil, "x"), "--commands-dir"},
		{nothing, pages.Action{SQL: "x"}, "--sql-url"},
		{some, request("/x", pages.Values{"A": "${key} $${HOME} $5"}), ""},
		{some, request("http://app.test:8080/x", nil), ""},
		{some, request("https://other.test:443/x", nil), ""},
		{some, request("http://other.test/x", nil), "--allow-url http://other.test"},
		{some, request("http://app.test:8081/x", nil), "may not call"},
		{some, request("https://other.test.elsewhere.test/", nil), "may not call"},
		{some, request("https://other.test@elsewhere.test/", nil), "a user or a password"},
		{some, request("//elsewhere.test/", nil), "must be a path"},
		{some, request("x", nil), "must be a path"},
		{some, request("/x?key=${key}", nil), "cannot hold a secret"},
		{some, request("/x", pages.Values{"A": "${../key}"}), "does not name a file"},
		{some, request("/x", pages.Values{"A": "${key"}), "does not name a file"},
		{some, command(nil, "../x"), "bare name"},
		{some, command(nil, ".."), "bare name"},
		{some, command(nil, "/bin/sh"), "bare name"},
		{some, command(pages.Values{"LD_PRELOAD": "x"}, "x"), "may not be set"},
		{some, command(pages.Values{"SOLOIST_TERM": "9"}, "x"), "may not be set"},
	} {
		if err := c.performer.Allow(c.action); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v %+v: got %v, want %q", c.action.HTTP, c.action.Command, err, c.refusal)
		}
	}
}

// Not parallel: a process that another test is forking would keep the app's port open.
func TestHTTP(t *testing.T) {
	var dropped atomic.Int32
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/base/echo":
			body, _ := io.ReadAll(r.Body)
			for _, name := range []string{"Soloist-Page", "Soloist-Run", "Soloist-Scheduled-At", "Soloist-Member", "Soloist-Term", "Idempotency-Key", "Content-Type", "Key"} {
				_, _ = fmt.Fprint(w, r.Header.Get(name), " ")
			}
			_, _ = fmt.Fprint(w, r.Header.Get("Key") == secret, " ", url.QueryEscape(secret), " ", string(body), "\x00\xff")
		case "/base/redirect":
			http.Redirect(w, r, "/base/drop", http.StatusTemporaryRedirect)
		case "/base/drop":
			dropped.Add(1)
			panic(http.ErrAbortHandler)
		}
	}))
	defer app.Close()
	p := newPerformer(t, Config{App: parseURL(app.URL + "/base/")})

	echo := request("/echo", pages.Values{"key": "${key}"})
	echo.HTTP.Body = "{}"
	want := "wiki%3AA%20b%2F%C3%A9 7 2030-01-02T03:04:05Z m 3 k application/json [secret] true [secret] {}\ufffd\ufffd"
	if output, err := p.Do(t.Context(), echo, aRun); err != nil || output != want {
		t.Errorf("got %q, %v", output, err)
	}
	if _, err := p.Do(t.Context(), request("/redirect", nil), aRun); err == nil || dropped.Load() > 0 {
		t.Errorf("a redirect gives %v", err)
	}
	// On a kept connection, where net/http would send it again.
	if _, err := p.Do(t.Context(), request("/drop", nil), aRun); err == nil || errors.Is(err, ErrNotStarted) || dropped.Load() != 1 {
		t.Errorf("a dropped request was sent %d times, and gives %v", dropped.Load(), err)
	}
	if _, err := p.Do(t.Context(), request("/echo", pages.Values{"A": "${absent}"}), aRun); err == nil || !strings.Contains(err.Error(), "secret absent") {
		t.Errorf("a missing secret gives %v", err)
	}
	app.Close()
	p.transport.CloseIdleConnections()
	if _, err := p.Do(t.Context(), echo, aRun); !errors.Is(err, ErrNotStarted) {
		t.Errorf("a refused connection gives %v", err)
	}
}

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestCommand(t *testing.T) {
	t.Setenv("SOLOIST_TOKEN", "the worker's own")
	dir := t.TempDir()
	for name, script := range map[string]string{
		"show":     `echo "$1|$SOLOIST_PAGE|$SOLOIST_RUN|$SOLOIST_TOKEN|$KEY"; echo oops >&2; exit 3`,
		"stubborn": `trap '' TERM; sleep 1000 & echo $! > child; wait`,
	} {
		pgtest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	p := newPerformer(t, Config{CommandsDir: dir})

	output, err := p.Do(t.Context(), command(pages.Values{"KEY": "${key}"}, "show", "$(id); *"), aRun)
	if output != "$(id); *|wiki:A b/é|7||[secret]\noops\n" || err == nil || err.Error() != "exit status 3" {
		t.Errorf("got %q, %v", output, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := p.Do(ctx, command(nil, "stubborn"), aRun); ended <- err }()
	var grandchild []byte
	pgtest.Await(t, "the command's child", func() bool {
		grandchild, _ = os.ReadFile(filepath.Join(dir, "child"))
		return len(grandchild) > 0
	})
	cancel()
	if err := <-ended; err == nil {
		t.Error("a canceled command succeeded")
	}
	pgtest.Await(t, "the whole group to end", func() bool { return !alive(strings.TrimSpace(string(grandchild))) })
}

func TestSQL(t *testing.T) {
	t.Parallel()
	database := pgtest.Shared(t).EmptyDatabase(t)
	p, pool := newPerformer(t, Config{SQLURL: database}), pgtest.Open(t, database)
	for _, c := range []struct{ sql, output, failure string }{
		{"CREATE TABLE t (n int); INSERT INTO t VALUES (1); SELECT n, current_setting('soloist.page') FROM t", "CREATE TABLE\nINSERT 0 1\n1\twiki:A b/é\nSELECT 1\n", ""},
		{"VACUUM t", "VACUUM\n", ""},
		{"DELETE FROM t; SELECT 1/0", "DELETE 1\n", "division by zero"},
		{"BEGIN; DELETE FROM t", "BEGIN\nDELETE 1\n", "left a transaction open"},
		{"SELECT count(*) FROM t", "1\nSELECT 1\n", ""},
	} {
		output, err := p.Do(t.Context(), pages.Action{SQL: c.sql}, aRun)
		if output != c.output || (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s: got %q, %v", c.sql, output, err)
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { _, err := p.Do(ctx, pages.Action{SQL: "SELECT pg_sleep(1000)"}, aRun); ended <- err }()
	sleeping := func() bool {
		return pgtest.Value[bool](t, pool, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')")
	}
	pgtest.Await(t, "the statement to begin", sleeping)
	cancel()
	if err := <-ended; err == nil {
		t.Error("a canceled statement succeeded")
	}
	pgtest.Await(t, "the server to stop it", func() bool { return !sleeping() })
}

func TestOutputKeepsBothEndsAndNoPartOfASecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const hidden = "QRSTUVWXYZ"
		near := func(name string) string { return strings.Repeat("x", half-rapid.IntRange(1, 15).Draw(t, name)) }
		text := "<" + near("head") + hidden + strings.Repeat("y", rapid.SampledFrom([]int{0, 3, 40, 3 * MaxOutput}).Draw(t, "middle")) + hidden + near("tail") + ">"
		out := capture{secrets: []string{hidden}}
		for rest := text; rest != ""; {
			n := min(len(rest), rapid.SampledFrom([]int{999, 4096, 2 * MaxOutput}).Draw(t, "write"))
			_, _ = out.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		got := out.String()
		cut := len(text) > MaxOutput
		if strings.ContainsAny(got, hidden) || got[0] != '<' || got[len(got)-1] != '>' || len(got) > MaxOutput+60 ||
			cut != strings.Contains(got, "["+strconv.Itoa(len(text)-MaxOutput)+" bytes left out]") {
			t.Fatalf("got %s", strings.ReplaceAll(got, "xx", ""))
		}
	})
}
