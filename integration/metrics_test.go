package integration

import (
	"maps"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/metrics"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
)

// series are values by name and labels, less the prefix soloist_.
type series map[string]float64

func (m *member) scrape() (found series, text string) {
	t := m.cluster.t
	t.Helper()
	status, text := m.http(http.MethodGet, "/metrics", token, "")
	if status != http.StatusOK {
		t.Fatalf("/metrics answers %d: %s", status, text)
	}
	found = series{}
	for _, line := range regexp.MustCompile(`(?m)^soloist_(.*) (\S+)$`).FindAllStringSubmatch(text, -1) {
		found[line[1]] = must(strconv.ParseFloat(line[2], 64))(t)
	}
	return found, text
}

// awaitSeries waits for one scrape that has all these values.
func (m *member) awaitSeries(want series) (got series, text string) {
	t := m.cluster.t
	t.Helper()
	var missing series
	defer func() {
		if len(missing) > 0 {
			t.Logf("%s lacks %v in %v", m.id, missing, got)
		}
	}()
	pgtest.Await(t, "the metrics of "+m.id, func() bool {
		got, text = m.scrape()
		missing = maps.Clone(want)
		maps.DeleteFunc(missing, func(name string, value float64) bool {
			has, ok := got[name]
			return ok && has == value
		})
		return len(missing) == 0
	})
	return got, text
}

func TestEveryMemberTellsHowTheClusterStands(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease, "--grace", "1h")
	a := x.startWithBlog("a", "1")
	x.awaitSingleton(a)
	b := x.start("b")
	a.putPage("fine", everySecond, "/")
	a.putPage(`never "succeeds"`, everySecond, "/fail")
	a.putPage("not due", never, "/")
	a.addWatchers(2)
	a.post(event("e"))

	cluster := series{
		"database_up": 1, "scrape_complete": 1, "term": 1, "no_singleton": 0, `members{role="standby"}`: 1, "pages": 3, "pages_failing": 1,
		`page_failing{page="never \"succeeds\""}`: 1, `page_overdue{page="never \"succeeds\""}`: 1,
		`page_last_success_timestamp_seconds{page="never \"succeeds\""}`: 0,
		`page_overdue{page="fine"}`:                                      0, `page_overdue{page="not due"}`: 0,
		`findings{severity="critical"}`: 1, `findings{severity="low"}`: 0, "index_complete": 1, "scan_complete": 1,
		`task_interval_seconds{kind="index"}`: 3600, `task_failing{kind="scan"}`: 0, `mail_backlog{stage="notifications"}`: 2,
	}
	standby, _ := b.awaitSeries(cluster)
	singleton, text := a.awaitSeries(cluster)
	for _, name := range []string{"singleton", `runs_total{state="succeeded"}`, `runs_total{state="failed"}`, "tick_lateness_seconds_count"} {
		if singleton[name] == 0 || standby[name] != 0 {
			t.Errorf("%s is %v on the singleton and %v on the standby", name, singleton[name], standby[name])
		}
	}
	for _, name := range []string{
		`page_last_success_timestamp_seconds{page="fine"}`, `recent_runs{state="failed"}`,
		`task_last_success_timestamp_seconds{kind="scan"}`, "index_age_seconds", "scan_age_seconds",
	} {
		if standby[name] <= 0 {
			t.Errorf("%s is %v", name, standby[name])
		}
	}
	must(b.Handover(t.Context(), "b"))(t)
	a.awaitSeries(series{"singleton": 0, "term": 2})
	b.awaitSeries(series{"singleton": 1})

	manual, rules := string(must(os.ReadFile("../docs/monitoring.md"))(t)), string(must(os.ReadFile(deployExample("alerts.yaml")))(t))
	for _, name := range regexp.MustCompile(`# TYPE (soloist_\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(manual, "`"+name[1]+"`") && !strings.Contains(manual, "`"+name[1]+"{") {
			t.Errorf("the manual does not describe %s", name[1])
		}
	}
	for _, name := range regexp.MustCompile(`\bsoloist_\w+`).FindAllString(manual+rules, -1) {
		if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `\b`).MatchString(text) {
			t.Errorf("the manual or an alert names %s, which is not served", name)
		}
	}
	lint := needTool(t, "promtool", "check", "metrics")
	if got := runCommand(t, lint, text); got.status != 0 {
		t.Errorf("promtool finds fault: %+v", got)
	}
}

func TestSeriesAreBoundedAndPagesInTroubleComeFirst(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.fill(2*metrics.MaxPages, 0)
	a := c.start("a")
	a.putPage("the last by id", never, "/fail")
	c.awaitRun(must(a.Trigger(t.Context(), "the last by id", ""))(t).ID, jobs.Failed)
	_, text := a.awaitSeries(series{`page_failing{page="the last by id"}`: 1, "pages": 2*metrics.MaxPages + 1})
	if n := strings.Count(text, "\nsoloist_page_overdue{"); n != metrics.MaxPages {
		t.Errorf("%d pages have series", n)
	}
	if strings.Contains(text, "soloist_findings") {
		t.Error("findings are counted, though nothing was scanned")
	}
}

func TestWithNoSingletonPagesBecomeOverdueAndMailDelayed(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	a := c.start("a", "--priority=-1")
	a.awaitRole(lock.Unready)
	a.putPage("p", everySecond, "/")
	a.addWatchers(1)
	a.post(dueEvent("e"))
	got, _ := a.awaitSeries(series{"no_singleton": 1, `page_overdue{page="p"}`: 1, `page_failing{page="p"}`: 0, `mail_backlog{stage="notifications"}`: 1})
	if got["mail_delay_seconds"] <= 0 {
		t.Errorf("the mail's delay is %v", got["mail_delay_seconds"])
	}
}
