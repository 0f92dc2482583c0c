package integration

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
	"github.com/soloist/soloist/pages"
)

// markup would add an element of class injected, were it ever read as HTML.
const markup = `"'></textarea></pre></title><img class=injected src=x>&amp; #?/%`

// The steps share one browser and one cluster, and each builds on those before.
func TestTheAdminPageInABrowser(t *testing.T) {
	t.Parallel()
	tab := newBrowser(t)
	osv := standin.NewOSV(standin.Advisory{ID: "X-1", Package: "g:blog", Fixed: "2", Summary: markup})
	c := newCluster(t, "--read-token", adminReadToken, "--osv", serveStandIn(t, osv), patientLease)
	a := c.start("a")
	c.awaitSingleton(a)
	c.start("b").awaitRole(lock.Standby)
	for _, step := range []struct {
		name string
		run  func(browser, *member)
	}{
		{"signing in", signingIn}, {"the editor", editing}, {"actions on a page", steeringAPage}, {"applying a file", applyingAFile},
		{"HTML stays text", showingMarkup}, {"mail and tasks", steeringMailAndTasks}, {"refreshing", refreshing},
		{"the read token", onlyReading}, {"actions on the cluster", steeringTheCluster},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(browser{t, tab.ctx}, a) }) {
			return
		}
	}
}

func TestTheAdminPageSaysWhyNothingRuns(t *testing.T) {
	t.Parallel()
	b, c := newBrowser(t), newCluster(t)
	database := newProxy(t, c.url)
	c.url = database.url
	a := c.start("a", "--priority=-1")
	a.putPage("p", never, "/")
	b.signIn(a, token)
	b.see("h1", "There is no singleton")

	b.open(a.URL + "/page?id=p")
	b.choose("#title", "Run now")
	b.see("#waiting", "It starts when the singleton")
	b.see("#no-singleton", "no run starts")
	b.choose("#title", "p")
	b.await("$('#history .queued') && !$('#durations')")

	// As a member that has not heard of the cancel yet leaves it.
	pgtest.Exec(t, c.db, "UPDATE soloist.runs SET state = 'running', started_at = now(), attempt = 1, canceled_by = 'Ann'")
	b.choose("#history", "Run 1")
	b.see("#stopping", "Ann has canceled it")

	database.cause(trouble{cut: true})
	b.see("#stale", "This is as it was at", "the database does not answer.")
	b.see("h1", "running")
	b.open(a.URL + "/pages")
	b.see("#leader", "no database")
	b.await("performance.getEntriesByName(location.href, 'resource').length > 1")
	b.await("$('#stale').hidden && $('#problem p').textContent === 'the database does not answer'")
	database.heal()
	b.see("#list", "scheduled")
}

func TestTheAdminPageShowsHowARunEnded(t *testing.T) {
	t.Parallel()
	b, c := newBrowser(t), newCluster(t, patientLease)
	a := c.start("a")
	id := strings.Repeat("Long.", 200)
	a.putPage(id, never, "/fail")
	run := c.awaitRun(must(a.Trigger(t.Context(), id, ""))(t).ID, jobs.Failed)
	pgtest.Exec(t, c.db, "UPDATE soloist.runs SET output = repeat('a line' || chr(10), 3000) || 'the cause' WHERE id = $1", run.ID)
	b.signIn(a, token)
	b.open(a.URL + "/runs")
	b.await("$('#list .lead a').offsetHeight < 100 && $('#list .full').offsetWidth > 120")
	for _, path := range []string{"/page?id=" + id, fmt.Sprint("/run?id=", run.ID)} {
		b.open(a.URL + path)
		b.see("#output", "the cause")
		b.await("(pre => (pre.scrollBy(0, -10), pre.scrollTop < 0))($('#output pre'))") // it opened at the end
	}
}

func signingIn(b browser, a *member) {
	b.signIn(a, token)
	b.await("location.href === %s && document.cookie === ''", a.URL+"/")
	b.see("h1", "a is the singleton")
	b.see("#start", "Write the first page")
	b.see("#zone", "Asia/Tokyo")
	b.choose("footer", "Sign out")
	b.see("#sign-in", "Token")

	b.open(a.URL + "/runs?state=lost")
	b.fill("name", "Ann")
	b.fill("token", "a wrong one")
	b.press("\r")
	b.see("[role=alert]", "neither this member's --token")
	b.fill("token", token)
	b.press("\r")
	b.see("#list", "No run matches") // the view that was asked for
	if strings.Contains(a.log(), token) {
		b.t.Error("the token is in the log")
	}
}

func editing(b browser, a *member) {
	b.press("gp")
	b.choose("#title", "New page")
	b.fill("id", "nightly")
	b.fill("cron", "0 3 * * *")
	b.see("#preview", "cron:")
	b.fill("action", "http: {url: /hold}")
	b.choose("#editor", "Save")
	b.see("#editor [role=alert]", "cron:")
	b.await("document.activeElement.name === 'cron' && $('[name=action]').value === 'http: {url: /hold}'")
	b.fill("cron", "0 0 3 1 1 ? 2199")
	b.fill("time_zone", "Europe/Paris")
	b.see("#preview", "2199-01-01 03:00:00 CET")
	b.choose("#editor", "Save")
	b.see("#toast", "nightly was created")
	b.see("#figures", "2199-01-01 11:00:00") // on the browser's clock

	b.choose("#title", "Edit")
	b.fill("retries", "2")
	a.putPage("nightly", never, "/hold")
	b.choose("#editor", "Save")
	b.see("#editor [role=alert]", "edited by the test")
	b.await("$('[name=retries]').value === '2'")
}

func steeringAPage(b browser, a *member) {
	t := b.t
	b.open(a.URL + "/page?id=nightly")
	for _, change := range []struct {
		button, word string
		status       pages.Status
	}{{"Unschedule", "unscheduled", pages.Unscheduled}, {"Schedule", "scheduled", pages.Normal}, {"Pause", "paused", pages.Paused}} {
		b.choose("#title", change.button)
		b.await("$('h1 .badge').textContent === %s && $('#title').contains(document.activeElement)", change.word)
		if page := must(a.Page(t.Context(), "nightly"))(t); page.Status != change.status || page.UpdatedBy != "Ann" {
			t.Errorf("after %s the page is %s, by %s", change.button, page.Status, page.UpdatedBy)
		}
	}
	b.see("#revisions", "updated by Ann", `"paused"`)
	b.search("noon")
	b.press("\r")
	b.see("#bad-time", `"noon" is not a time`)
	b.fill("at", "2199-01-01 00:00")
	b.press("\r")
	b.see("#answer", "Ann had paused it")
	expect(t, a.succeed("", "pages", "why", "nightly", "2199-01-01", "00:00"), "Ann had paused it")

	b.choose("#title", "Run now")
	b.see("#facts", "trigger, by Ann")
	b.confirm("#title", "Cancel run")
	b.see("h1", "canceled")
	b.choose("#title", "nightly")
	b.await("$('#durations rect.canceled')")
	b.confirm("#title", "Delete")
	b.see("#list", "There are no pages yet")
}

func applyingAFile(b browser, a *member) {
	var file strings.Builder
	for i := range 30 {
		fmt.Fprintf(&file, "- {id: p%02d, cron: '%s', action: {http: {url: /fail}}}\n", i, never)
	}
	b.choose("#title", "Apply a file")
	b.fill("file", file.String())
	b.choose("#apply", "Show what would change")
	b.see(".report", "Nothing has changed yet", "created    p29")
	if _, err := a.Page(b.t.Context(), "p00"); err == nil {
		b.t.Error("a dry run made a page")
	}
	b.choose("#apply", "Apply")
	b.see("#toast", "Applied 30 pages")
	b.press("gp")
	b.choose("#pager", "Next →")
	b.await("$('#page-p29') && !$('#page-p00')")
	b.search("p1")
	b.await("$('#list tbody').rows.length === 10 && location.search === '?q=p1' && document.activeElement.value === 'p1'")
	b.await("(document.activeElement.blur(), true)")
	b.press("jjjk\r")
	b.see("h1", "p11")
}

func showingMarkup(b browser, a *member) {
	t, ctx, id := b.t, b.t.Context(), url.QueryEscape(markup)
	author := &api.Client{URL: a.URL, Token: token, Actor: markup}
	before := must(author.PutPage(ctx, pages.Definition{ID: markup, Name: markup, Cron: never, Action: pages.Action{
		HTTP: &pages.HTTPAction{URL: "/fail", Headers: pages.Values{"X": markup}, Body: "\n " + markup + "\r\nend\n\n"},
	}}, ""))(t)
	run := a.cluster.awaitRun(must(author.Trigger(ctx, markup, ""))(t).ID, jobs.Failed)
	pgtest.Exec(t, a.cluster.db, "UPDATE soloist.runs SET output = $1, reason = $1 WHERE id = $2", markup, run.ID)
	must(a.PutUsers(ctx, mail.User{ID: markup, Email: "ann@example.com"}))(t)
	pgtest.Must(t, a.PutInventory(ctx, extension.Extension{Ref: extension.Ref{ID: "g:blog", Version: "1"}, Name: markup}))
	pgtest.Await(t, "a finding", func() bool { return len(must(a.Vulnerabilities(ctx, index.FindingQuery{}))(t).Items) > 0 })

	b.do(chromedp.EmulateViewport(360, 800))
	for path, selector := range map[string]string{
		"": "#attention", "pages": "#list", "troubled": "#list", "runs": "#list", "page?at=03:00&id=" + id: "#output", "revisions?id=" + id: "#list",
		fmt.Sprint("run?id=", run.ID): "#output", "page?id=x" + id[3:]: "#problem", "users?id=" + id: "#user", "edit?id=" + id: "[name=action]",
		"extensions": "#list", "findings": "#list",
	} {
		b.open(a.URL + "/" + path)
		b.see(selector, "</textarea></pre></title><img class=injected src=x>&amp; #?/%")
		b.await("!$('.injected') && document.documentElement.scrollWidth <= innerWidth")
	}
	b.do(chromedp.ResetViewport())

	b.open(a.URL + "/edit?id=" + id)
	b.choose("#editor", "Save")
	b.see("#toast", markup+" was unchanged")
	if diff := cmp.Diff(before.Definition, must(a.Page(ctx, markup))(t).Definition); diff != "" {
		t.Errorf("the editor changed the page:\n%s", diff)
	}
	b.press("gf")
	b.choose("#list", "Dismiss")
	b.fill("reason", markup)
	b.press("\r")
	b.see("#list", "No finding is open")
	b.choose("#tabs", "Dismissed")
	b.see("#list", "Dismissed by Ann", markup)
	b.choose("#list", "Reopen")
	b.see("#list", "No finding is dismissed")
}

func steeringMailAndTasks(b browser, a *member) {
	b.open(a.URL + "/users?id=ann")
	b.choose("#user", "Save user")
	b.see("#user [role=alert]", "email")
	b.fill("user", `{"email": "ann@example.com", "watches": [{"wiki": "xwiki"}]}`)
	b.choose("#user", "Save user")
	b.see("#toast", "Saved ann")
	b.choose("#events", "Post events")
	b.see("#toast", "Accepted 1 of 1 event")
	pgtest.Exec(b.t, a.cluster.db, `
		INSERT INTO soloist.mails (kind, recipient, state, reason, finished_at) VALUES ('notice', 'bob@example.com', 'failed', 'the mailbox is full', now())`)
	b.press("gm")
	b.see("#list", "mailbox is full")
	b.choose("#list", "Retry")
	b.see("#toast", "1 failed mail will be sent again")
	b.await("!$('#list .badge.failed')")

	b.press("gt")
	b.await("$('[name=kind]').value = 'prune'")
	b.choose("#title", "Start task")
	b.see("#toast", "Requested prune")
	b.see("#list", "old rows deleted")
}

func refreshing(b browser, a *member) {
	t := b.t
	b.open(a.URL + "/page?id=p01")
	b.search("03:")
	must(a.Trigger(t.Context(), "p01", ""))(t)
	b.see("#trouble", "500")
	b.press("00")
	b.await("document.activeElement.value === '03:00'")

	// A row that has the focus keeps it while another arrives above it.
	b.await("(window.link = $('#history .lead a'), link.focus(), true)")
	second := must(a.Trigger(t.Context(), "p01", ""))(t)
	b.await("$(%s) && document.activeElement === link && link.closest('tr').rowIndex === 2", fmt.Sprint("#run-", second.ID))

	b.await("(document.activeElement.blur(), getSelection().selectAllChildren($('#definition pre')), true)")
	must(a.SetStatus(t.Context(), "p01", api.Pause))(t)
	b.await("(performance.clearResourceTimings(), window.since = performance.now(), true)")
	b.await("performance.getEntriesByType('resource').some(r => r.startTime > since)")
	b.await("String(getSelection()).includes('status: normal') && $('#live').textContent === 'Held'")
	b.await("(getSelection().empty(), true)")
	b.see("#definition", "status: paused")
}

func onlyReading(b browser, a *member) {
	b.signIn(a, adminReadToken)
	for _, path := range []string{"/", "/page?id=p01", "/findings", "/tasks", "/mail"} {
		b.open(a.URL + path)
		b.await("$('h1') && !$('#problem') && !$('main form[method=post]') && $('footer').textContent.includes('read only')")
	}
}

func steeringTheCluster(b browser, a *member) {
	b.signIn(a, token)
	b.confirm("#title", "Pause cluster")
	b.see("#paused", "paused by admin page at 127.0.0.1")
	b.choose("#paused", "Resume")
	b.await("!$('#paused')")
	b.confirm("#members", "Make singleton")
	b.see("h1", "b is the singleton")
	b.see("#terms", "handed over to b")

	a.stop(syscall.SIGKILL)
	b.see("#stale", "this member does not answer", "This is as it was at")
	b.see("h1", "b is the singleton")
	b.open(a.cluster.other(a).URL) // with the cookie that a gave
	b.see("h1", "b is the singleton")
}
