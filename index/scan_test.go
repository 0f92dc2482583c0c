package index

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/jobs/tasks"
)

// startScanning starts a member with nothing installed, whose notices go to a table.
func startScanning(t testing.TB, api *standin.OSV, config Config) *node {
	pool := pgtest.Pool(t)
	pgtest.Exec(t, pool, "CREATE TABLE soloist.test_notices (id serial, subject text, body text)")
	config.OSV = openOSV(t, pool, api)
	config.Notify = func(ctx context.Context, tx pgx.Tx, subject, text string) error {
		_, err := tx.Exec(ctx, "INSERT INTO soloist.test_notices (subject, body) VALUES ($1, $2)", subject, text)
		return err
	}
	n := start(t, pool, "a", config)
	pgtest.Await(t, "the first scan", func() bool { return n.overview().Scan.State == Empty })
	return n
}

func (n *node) notices() []string {
	return must(postgres.Column[string](n.t.Context(), n.Pool, "SELECT subject FROM soloist.test_notices ORDER BY id"))(n.t)
}

func (n *node) check(threshold osv.Severity) error { return n.overview().Scan.Check(threshold) }

func TestAVulnerabilityIsAnnouncedOncePerExtensionAndVersion(t *testing.T) {
	t.Parallel()
	advisory := standin.Advisory{ID: "X-1", Package: "g:a", Fixed: "3", Vector: critical, Summary: "Two\r\nlines"}
	api := standin.NewOSV(advisory, standin.Advisory{ID: "X-2", Package: "g:a", Fixed: "2", Vector: medium})
	n := startScanning(t, api, Config{})
	n.put(core("g:a", "1"))
	const first = "2 new security vulnerabilities (highest severity: critical)"
	expect(t, n.notices(), first)
	expectText(t, pgtest.Value[string](t, n.Pool, "SELECT body FROM soloist.test_notices"),
		"X-1 in g:a 1\n  Two lines\n  Severity: critical 9.8\n  Fixed in: 3\n  Advised version: 3\n  Members: a\n")

	// Not when it gets a CVE, nor when that version goes and comes back.
	advisory.Aliases, advisory.Modified = []string{"CVE-1"}, time.Now()
	api.Publish(advisory)
	n.do(ScanTask)
	n.put()
	expect(t, n.findings())
	n.put(core("g:a", "1"))
	expect(t, n.findings(), "CVE-1 g:a/1 critical open", "X-2 g:a/1 medium open")
	expect(t, n.notices(), first)
	if got := api.Requests("/v1/vulns/"); got != 3 {
		t.Errorf("%d records were fetched, for two advisories and one change", got)
	}

	n.put(core("g:a", "2"))
	expect(t, n.notices(), first, "1 new security vulnerability (highest severity: critical)")
}

func TestOnlyACompleteAndCurrentScanIsClean(t *testing.T) {
	t.Parallel()
	expectText(t, must(Store{Pool: pgtest.Pool(t)}.Scan(t.Context()))(t).Check(osv.Low), "no scan has run")
	advisory := standin.Advisory{ID: "X-1", Package: "g:a", Vector: medium}
	api := standin.NewOSV(advisory)
	n := startScanning(t, api, Config{})
	expectText(t, n.check(osv.High), "nothing to scan")
	n.put(core("g:a", "1"), core("not-maven", "1"))
	pgtest.Must(t, n.check(osv.High))
	expectText(t, n.check(osv.Medium), "1 open finding of severity medium")
	expect(t, n.overview().Scan.Skipped, "not-maven/1")

	api.Inject(standin.Fault{Failure: standin.HTML})
	if task := n.do(ScanTask); task.State != tasks.Failed || n.overview().Scan.State != Stale {
		t.Errorf("the task is %s, and the scan %s", task.State, n.overview().Scan.State)
	}
	expectText(t, n.check(osv.High), "the last scan failed")
	expect(t, n.findings(), "X-1 g:a/1 medium open")
	api.Heal()

	advisory.Modified = time.Now()
	api.Publish(advisory)
	api.Inject(standin.Fault{Failure: standin.CutShort, Match: "/vulns/"})
	n.do(ScanTask)
	expectText(t, n.check(osv.High), "partial: advisory X-1")
	expect(t, n.findings(), "X-1 g:a/1 medium open")
	api.Heal()
	n.do(IndexTask) // which tries the scan again
	pgtest.Must(t, n.check(osv.High))

	api.Inject(standin.Fault{Failure: standin.Hang})
	pgtest.Must(t, n.Publish(t.Context(), []extension.Extension{core("g:b", "1")}))
	expectText(t, n.check(osv.High), "does not cover 1 version")
	api.Heal()
	n.settle()
	pgtest.Must(t, n.check(osv.Low))

	pgtest.Exec(t, n.Pool, "UPDATE soloist.index_scopes SET scan_expires_at = scan_expires_at - interval '2 hours'")
	expectText(t, n.check(osv.High), "overdue")
	api.Publish(standin.Advisory{ID: "X-2", Package: "g:b"})
	n.do(ScanTask)
	expectText(t, n.check(osv.Critical), "1 open finding of severity critical or above, or unknown")
}

func TestDismissalsAndReviewsCoverAliases(t *testing.T) {
	t.Parallel()
	var feed atomic.Value
	feed.Store(`{"reviewsMap": {"X-2": [{"emitter": "e", "explanation": "unused\u0000", "result": "SAFE"}]}}`)
	api := standin.NewOSV(
		standin.Advisory{ID: "X-1", Aliases: []string{"CVE-1"}, Package: "g:a", Vector: critical},
		standin.Advisory{ID: "Y-1", Aliases: []string{"CVE-1"}, Package: "g:b", Vector: critical},
		standin.Advisory{ID: "X-2", Aliases: []string{"CVE-2"}, Package: "g:a", Vector: medium})
	n := startScanning(t, api, Config{Reviews: func(context.Context) ([]byte, error) { return []byte(feed.Load().(string)), nil }})
	n.put(core("g:a", "1"), core("g:b", "1"))

	must(n.Dismiss(t.Context(), "X-1", "g:a", "not reachable", "ann"))(t)
	expect(t, n.findings(), "CVE-1 g:a/1 critical dismissed", "CVE-1 g:b/1 critical open", "CVE-2 g:a/1 medium reviewed")
	must(n.Dismiss(t.Context(), "X-1", "", "not reachable at all", "ann"))(t)
	n.put(core("g:a", "2"), core("g:b", "1"))
	pgtest.Must(t, n.check(osv.Low))
	expect(t, n.notices(), "2 new security vulnerabilities (highest severity: critical)")

	feed.Store("<html>")
	pgtest.Must(t, n.Reopen(t.Context(), "CVE-1", ""))
	expectText(t, n.do(ScanTask).Progress.Note, "1 announced; partial: reviews:")
	expect(t, n.findings(), "CVE-1 g:a/2 critical open", "CVE-1 g:b/1 critical open", "CVE-2 g:a/2 medium reviewed")

	_, unknown := n.Dismiss(t.Context(), "CVE-9", "", "a typo", "ann")
	_, unexplained := n.Dismiss(t.Context(), "CVE-1", "", " ", "ann")
	if again := n.Reopen(t.Context(), "CVE-1", ""); !errors.Is(unknown, fault.NotFound) || !errors.Is(unexplained, fault.Invalid) || !errors.Is(again, fault.NotFound) {
		t.Errorf("got %v, %v and %v", unknown, unexplained, again)
	}
}

func TestAPartialScanLosesAndSoftensNothing(t *testing.T) {
	t.Parallel()
	// Each name belongs to one finding at most, as after a scan.
	report := rapid.Custom(func(r *rapid.T) (report osv.Report) {
		groups := map[int][]string{}
		for name := range 6 {
			group := rapid.IntRange(0, 4).Draw(r, "group")
			groups[group] = append(groups[group], fmt.Sprint("N-", name))
		}
		for group := range 3 {
			if names := groups[group]; names != nil {
				report.Findings = append(report.Findings, osv.Finding{ID: names[0], Aliases: names[1:], Severity: osv.Severity(rapid.IntRange(0, 5).Draw(r, "severity"))})
			}
		}
		return report
	})
	rapid.Check(t, func(r *rapid.T) {
		previous, next := reconcile(nil, report.Draw(r, "first"), nil, time.Unix(1, 0)), report.Draw(r, "second")
		if got := reconcile(previous, next, nil, time.Unix(2, 0)); len(got) != len(next.Findings) {
			r.Fatalf("a complete scan found %d, and left %v", len(next.Findings), got)
		}
		next.Problems = []error{errors.New("a record is missing")}
		got := reconcile(previous, next, nil, time.Unix(2, 0))
		for _, old := range previous {
			if !slices.ContainsFunc(got, func(f Finding) bool {
				return slices.Contains(f.names(), old.ID) && f.rank() <= old.rank() && f.FoundAt.Equal(old.FoundAt)
			}) {
				r.Fatalf("%v is not in %v", old, got)
			}
		}
		ids := map[string]bool{}
		for _, f := range got {
			ids[f.ID] = true
		}
		if len(ids) != len(got) {
			r.Fatalf("an id is there twice: %v", got)
		}
	})
}
