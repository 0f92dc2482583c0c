package integration

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

func TestTheAppsTokenFeedsMailAndABadRequestStoresNothing(t *testing.T) {
	t.Parallel()
	const appToken = "the-token-of-the-app"
	c := newMailCluster(t, inbox.Config{}, "--app-token", appToken)
	a := c.start("a")
	app := &api.Client{URL: a.URL, Token: appToken}
	refused := func(err error, location string) {
		t.Helper()
		if p, _ := errors.AsType[*api.Problem](err); p == nil || p.Status != http.StatusUnprocessableEntity || p.Errors[0].Location != location {
			t.Errorf("wanted a fault in %s, got %v", location, err)
		}
	}
	open, undated := event("open"), event("undated")
	open.Audience, undated.Date = mail.Audience{}, "noon"
	_, err := app.PostEvents(t.Context(), event("good"), open)
	refused(err, "body[1].audience")
	_, err = app.PostEvents(t.Context(), event("good"), event("better"), undated)
	refused(err, "body[2].date")
	_, err = app.PutUsers(t.Context(), watcher("good"), mail.User{ID: "bad", Email: "bad"})
	refused(err, "body[1].email")
	if c.rows("events")+c.rows("users") > 0 {
		t.Fatal("part of a refused request was stored")
	}

	const id = "xwiki:XWiki.Zoë/1"
	put := must(http.NewRequest(http.MethodPut, a.URL+"/api/v1/users/xwiki:XWiki.Zo%C3%AB%2F1", strings.NewReader(`{"email": "zoe@example.com"}`)))(t)
	put.Header.Set("Authorization", "Bearer "+appToken)
	pgtest.Must(t, must(http.DefaultClient.Do(put))(t).Body.Close()) //nolint:bodyclose // closed here
	if user := must(a.User(t.Context(), id))(t); user.Interval != mail.Live {
		t.Errorf("the user is %+v", user)
	}
	hostile := dueEvent("e")
	hostile.Title, hostile.URL, hostile.Targets = "Отчёт\r\nBcc: eve@example.com <b>", "javascript:alert(1)", []string{id}
	for _, want := range []mail.Intake{{Accepted: 1}, {Known: 1}} {
		if got := must(app.PostEvents(t.Context(), hostile))(t); got != want {
			t.Errorf("posting gave %+v, not %+v", got, want)
		}
	}
	c.checkInbox(map[string]string{"zoe": "e"})
	if m := c.settled()[0]; m.Subject != "Отчёт Bcc: eve@example.com <b> (update)" || m.Header.Get("Bcc") != "" ||
		strings.Contains(m.HTML, "<b>") || strings.Contains(m.HTML+m.Text, "javascript") || m.Header.Get("Auto-Submitted") != "auto-generated" {
		t.Errorf("the mail is %+v", m)
	}

	later := event("later")
	later.Targets = []string{id}
	a.post(later)
	pgtest.Must(t, app.DeleteUser(t.Context(), id))
	if c.rows("pending")+c.rows("mails") > 0 {
		t.Error("a deleted user's mail is still there")
	}
	if _, err := app.Mails(t.Context(), mail.Filter{}); err == nil {
		t.Error("the app's token lists mails")
	}
}

func TestLiveMailGoesOutByItselfWhenItsGraceEnds(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{}, "--grace", "1s")
	a := c.start("a")
	a.addWatchers(1)
	a.post(event("e"))
	c.checkInbox(eachWatcher(1, "e"))
	if c.rows("mails, soloist.events WHERE created_at < date + interval '1s'") > 0 {
		t.Error("the mail was composed within its grace time")
	}
}

func TestBadMailFlagsAreRefusedWithoutThePassword(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for want, flags := range map[string]string{
		"percent-encoded":    "--smtp-url=smtp://u:hunter2/x@127.0.0.1 --mail-from=a@example.com",
		"needs --mail-from":  "--smtp-url=smtp://u:hunter2@127.0.0.1",
		"--smtp-connections": "--smtp-url=smtp://127.0.0.1 --mail-from=a@example.com --smtp-connections=0",
		"not one address":    "--notify=ops",
		"cannot be negative": "--grace=-1s",
		"has none of":        "--mail-templates=" + t.TempDir(),
	} {
		serve := append([]string{"serve", "--database-url", c.url, "--token", token, "--listen", "127.0.0.1:0"}, strings.Fields(flags)...)
		if got := runCommand(t, workerCommand(serve...), ""); got.status == 0 || !strings.Contains(got.stderr, want) || strings.Contains(got.stderr, "hunter2") {
			t.Errorf("%s: %+v", flags, got)
		}
	}
}
