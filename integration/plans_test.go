package integration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
)

var (
	loggedPlan = regexp.MustCompile(`(?m)^\tQuery Text:.*\n(?:\t.*\n)+`)
	// A scan, and the line after it. Only one through a partial index may lack a condition.
	tableScan = regexp.MustCompile(`(?:Seq Scan|Index (?:Only )?Scan (?:Backward )?using (\w+)) on (\w+).*\n\s*(Index Cond)?`)
)

// A stored plan is kept until its tables are analyzed again, however they grow.
func TestPlansStoredForTinyTablesReadNoTableWhole(t *testing.T) {
	t.Parallel()
	server := pgtest.Own(t, "fsync=off", "autovacuum=off", "logging_collector=on", "log_filename=plans", "shared_preload_libraries=auto_explain",
		"auto_explain.log_min_duration=0", "auto_explain.log_nested_statements=on", "auto_explain.log_settings=on")
	box := startInbox(t, inbox.Config{})
	c := &mailCluster{newClusterOn(t, server.Database(t), "--smtp-url", "smtp://"+box.Address, "--mail-from", "wiki@example.com"), box}
	a := c.start("a")
	a.addWatchers(1)
	cookie := a.cookie(token)
	for _, round := range []string{"first", "second", "third"} {
		a.putPage("p", never, "/"+round)
		a.succeed("", "pages", "trigger", "p", "--wait")
		for _, view := range []string{"/", "/pages", "/runs", "/runs?state=failed", "/runs?page=p", "/runs?page=p&state=failed", "/runs?page=p&state=queued", "/mail"} {
			a.visit("GET "+view, cookie, nil)
		}
		a.post(dueEvent(round))
		c.settled()
		pgtest.Exec(t, c.db, "VACUUM ANALYZE")
	}

	bounded := pgtest.Value[string](t, c.db, `
		SELECT ' maintenance terms members handover mailers ' || string_agg(relname, ' ') || ' '
		FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indpred IS NOT NULL`)
	log := pgtest.Value[string](t, pgtest.Open(t, server.URL("postgres")), "SELECT pg_read_file('log/plans')")
	scanned := map[string]bool{}
	for _, plan := range loggedPlan.FindAllString(log, -1) {
		if !strings.Contains(plan, "force_generic_plan") {
			continue
		}
		for _, scan := range tableScan.FindAllStringSubmatch(plan, -1) {
			index, table, condition := scan[1], scan[2], scan[3]
			scanned[table] = true
			if condition == "" && !strings.Contains(bounded, " "+table+" ") && !strings.Contains(bounded, " "+index+" ") && !strings.HasPrefix(table, "pg_") {
				t.Errorf("this reads all of %s:\n%s", table, plan)
			}
		}
	}
	for _, table := range []string{"pages", "schedules", "runs", "mails", "users"} {
		if !scanned[table] {
			t.Errorf("no stored plan on %s was logged", table)
		}
	}
}
