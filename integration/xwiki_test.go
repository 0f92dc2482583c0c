package integration

import (
	"archive/zip"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/pages"
)

const exportedJob = "../internal/xwiki/testdata/job.xml"

func beside(x *xwikitest.Server, password string) []string {
	return []string{"--app-url", x.URL.String(), "--xwiki-user", xwikitest.User, "--xwiki-password", password}
}

// says checks a command's exit status, and what it printed on either stream.
func (o outcome) says(t *testing.T, status int, text string) {
	t.Helper()
	if o.status != status || !strings.Contains(o.stdout+o.stderr, text) {
		t.Fatalf("want status %d and %q; got %d\n%s%s", status, text, o.status, o.stdout, o.stderr)
	}
}

func (m *member) awaitPage(id, what string, match func(jobs.ScheduledPage) bool) {
	t := m.cluster.t
	t.Helper()
	pgtest.Await(t, id+" to be "+what, func() bool {
		page, err := m.Page(t.Context(), id)
		return err == nil && match(page)
	})
}

func TestXWikiJobsRunOnceBesideTheSingleton(t *testing.T) {
	t.Parallel()
	xa, xb := xwikitest.Start(t), xwikitest.Start(t)
	c := newCluster(t)
	db := xwikitest.Database{T: t, Pool: c.db}
	db.CreateWiki("xwiki")
	db.CreateWiki("sub")
	const id = "sub:Jobs.Tick"
	page := xwikitest.Job(id, everySecond, "Normal").With("jobClass", "example.RecordingJob")
	save := func(page xwikitest.Page) { db.Save(page); xa.Cache(page); xb.Cache(page) }
	save(page)
	xb.Intercept(func(w http.ResponseWriter, form url.Values, pass func() (int, []byte)) {
		status, body := pass()
		if form.Get("op") == "status" {
			for _, saved := range xb.Saves() {
				save(saved)
			}
		}
		xwikitest.Relay(w, form, func() (int, []byte) { return status, body })
	})
	runCommand(t, workerCommand("xwiki", "install", "--database-url", c.url), "").says(t, 0, "public, sub")

	// One XWiki that still schedules holds the page for all.
	xb.SetScheduler(true)
	must(xb.Client().SelfTest(t.Context()))(t) // a cold JVM might be too slow for b's first report
	b := c.start("b", beside(xb, xwikitest.Password)...)
	a := c.start("a", append(beside(xa, xwikitest.Password), "--priority", "1")...)
	c.awaitSingleton(a)
	a.awaitPage(id, "held", func(p jobs.ScheduledPage) bool {
		return p.Hold != "" && p.NextFireAt == nil && p.TimeZone == xwikitest.TimeZone
	})
	const reason = "member b: its XWiki still runs its own scheduler"
	a.awaitWarning(reason)
	a.cli("", "pages", "list").says(t, 0, "held: "+reason)
	a.cli("", "pages", "trigger", id).says(t, 1, reason)
	if runs := c.history(id); len(runs) > 0 {
		t.Fatalf("a held page has runs: %v", runs)
	}

	xb.SetScheduler(false)
	pgtest.Await(t, "a run beside a", func() bool { return len(xa.Records()) > 0 })
	a.stop(syscall.SIGKILL)
	pgtest.Await(t, "a run beside b", func() bool { return len(xb.Records()) > 0 })

	for _, step := range [][2]string{{"pause", "Paused"}, {"resume", "Normal"}, {"unschedule", "None"}} {
		b.cli("", "pages", step[0], id).says(t, 0, strings.ToLower(step[1]))
		if got := pgtest.Value[string](t, c.db, "SELECT xws_value || ' ' || xwd_author FROM sub.xwikistrings, sub.xwikidoc WHERE xws_name = 'status'"); got != step[1]+" "+page.Author {
			t.Fatalf("after %s the wiki has %q", step[0], got)
		}
	}
	ticks := slices.Sorted(slices.Values(append(xa.Records(), xb.Records()...)))
	if len(slices.Compact(slices.Clone(ticks))) != len(ticks) {
		t.Errorf("a tick ran twice: %v", ticks)
	}
	b.cli("", "pages", "delete", id).says(t, 1, "is mirrored from XWiki")

	// An edit that has not reached this member's cache.
	edited := xwikitest.Job("sub:Jobs.Edited", never, "None")
	xb.Cache(edited)
	edited.Version = "7.1"
	db.Save(edited)
	b.awaitPage(edited.Reference, "mirrored", func(jobs.ScheduledPage) bool { return true })
	b.cli("", "pages", "trigger", "--wait", edited.Reference).says(t, 1, "cached page is stale")

	export := `<xwikidoc reference="Jobs.Edited"><object><className>XWiki.SchedulerJobClass</className><property><cron>` + never + `</cron></property></object></xwikidoc>`
	b.cli(export, "pages", "apply", "--wiki", "sub").says(t, 1, "needs no import")
	runCommand(t, workerCommand("xwiki", "uninstall", "--database-url", c.url), "").says(t, 0, "public, sub")
}

func TestAnXWikiExportRunsOnlyWithTheRightCredentials(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	m := c.start("a")
	const id = "xwiki:Ménage.Code.Nightly sweep"

	// A folder with the page, and the bridge's XAR, which holds no job.
	folder := t.TempDir()
	xar := filepath.Join(folder, "bridge.xar")
	runCommand(t, workerCommand("xwiki", "bridge", xar), "").says(t, 0, "Soloist.Bridge")
	pgtest.Must(t, must(zip.OpenReader(xar))(t).Close())
	pgtest.Must(t, os.WriteFile(filepath.Join(folder, "Job.xml"), must(os.ReadFile(exportedJob))(t), 0o600))
	broken := filepath.Join(t.TempDir(), "broken.xar")
	pgtest.Must(t, os.WriteFile(broken, must(os.ReadFile(xar))(t)[:500], 0o600))

	m.cli("", "pages", "apply", folder, broken).says(t, 1, "broken.xar: is not a whole XAR")
	m.cli("", "pages", "apply", folder, "--xwiki-time-zone", "Mars").says(t, 2, "unknown time zone")
	m.cli("", "pages", "apply", folder, "--dry-run").says(t, 0, "Assumed the time zone UTC")
	m.cli("", "pages", "show", id).says(t, 1, "there is no page")
	m.cli("", "pages", "apply", folder, "--xwiki-time-zone", "Europe/Paris").says(t, 0, "Assumed the time zone Europe/Paris")
	if page := must(m.Page(t.Context(), id))(t); page.Status != pages.Paused || page.TimeZone != "Europe/Paris" || page.Timeout != pages.NoTimeout {
		t.Errorf("got %+v", page)
	}
	m.cli(`{id: x, cron: "0 0 0 * * ?", action: {xwiki: {page: "xwiki:A.B"}}}`, "pages", "apply").says(t, 1, "time_zone: is required")
	m.cli("", "pages", "trigger", "--wait", id).says(t, 1, "no credentials for XWiki's bridge")

	x := xwikitest.Start(t)
	x.Cache(xwikitest.Job(id, never, "None").With("script", "services.get('test').record('ran')"))
	for _, attempt := range []struct {
		password, says string
		status         int
	}{{"a wrong password", "did not accept --xwiki-user and --xwiki-password", 1}, {xwikitest.Password + "\n", "", 0}} {
		m.stop(syscall.SIGTERM)
		m.flags = beside(x, attempt.password)
		m.start()
		m.cli("", "pages", "trigger", "--wait", id).says(t, attempt.status, attempt.says)
		if shown := m.log() + m.cli("", "status", "--json").stdout; strings.Contains(shown, strings.TrimSpace(attempt.password)) {
			t.Errorf("the password is in %s", shown)
		}
	}
	if records := x.Records(); !slices.Equal(records, []string{"ran"}) {
		t.Errorf("the job recorded %v", records)
	}
}

func TestXWikisFileAndSubwikisFeedTheIndex(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	db := xwikitest.Database{T: t, Pool: c.db}
	db.CreateWiki("xwiki")
	db.CreateWiki("first")
	db.Save(xwikitest.Job("first:Jobs.A", never, "Normal"))
	permanent := t.TempDir()
	pgtest.Must(t, os.MkdirAll(filepath.Join(permanent, "extension", "repository"), 0o700))
	file := filepath.Join(permanent, "xwiki.properties")
	write := func(more string) {
		pgtest.Must(t, os.WriteFile(file, []byte("environment.permanentDirectory = "+permanent+"\r\n"+more), 0o600))
	}
	write("")
	m := c.start("a", "--xwiki-properties", file, "--xwiki-time-zone", "Europe/Paris")
	awaitWikis := func(want ...string) {
		t.Helper()
		pgtest.Await(t, "the index to have "+strings.Join(want, ", "), func() bool {
			overview, _ := m.Index(t.Context())
			return slices.Equal(overview.Wikis, want)
		})
	}
	awaitWikis("xwiki", "first")
	db.CreateWiki("second")
	runCommand(t, workerCommand("xwiki", "install", "--database-url", c.url), "").says(t, 0, "second")
	awaitWikis("xwiki", "first", "second")

	m.awaitPage("first:Jobs.A", "held", func(p jobs.ScheduledPage) bool { return strings.Contains(p.Hold, "its own scheduler") })
	write("scheduler.enabled = false\r\n")
	m.awaitPage("first:Jobs.A", "scheduled", func(p jobs.ScheduledPage) bool { return p.NextFireAt != nil && p.TimeZone == "Europe/Paris" })
}
