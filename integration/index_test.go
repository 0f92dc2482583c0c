package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
)

const (
	repositoryPassword = "pass,word"
	// patientLease keeps a busy machine from making a member count as gone, which would redo its tasks.
	patientLease = "--lease=1m"
)

// indexed is a cluster with a repository that has g:blog 1 and 2, and an OSV
// that knows a critical flaw in the first.
type indexed struct {
	*cluster
	store *standin.XWiki
	osv   *standin.OSV
	inbox *inbox.Inbox
}

func newIndexed(t *testing.T, flags ...string) indexed {
	x := indexed{
		store: standin.NewXWiki(standin.Release{ID: "g:blog", Version: "1"}, standin.Release{ID: "g:blog", Version: "2", Name: "Diary"}),
		osv: standin.NewOSV(standin.Advisory{
			ID: "X-1", Aliases: []string{"CVE-0000-1"}, Package: "g:blog", Fixed: "2", Vector: "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H",
		}),
	}
	x.inbox = must(inbox.Start(inbox.Config{}))(t)
	t.Cleanup(x.inbox.Close)
	x.store.RequireAuth("ann", repositoryPassword)
	x.cluster = newCluster(t, append(flags, "--osv", serveStandIn(t, x.osv),
		"--repository", "store:xwiki:"+strings.Replace(serveStandIn(t, x.store), "//", "//ann:"+repositoryPassword+"@", 1),
		"--smtp-url", "smtp://"+x.inbox.Address, "--mail-from", "soloist@example.com", "--notify", "security@example.com")...)
	return x
}

func serveStandIn(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// startWithBlog starts a member that has a version of g:blog, and waits until the cluster knows.
func (x indexed) startWithBlog(id, version string, flags ...string) *member {
	x.t.Helper()
	dir := x.t.TempDir()
	pgtest.Must(x.t, standin.WriteDescriptor(dir, "g:blog", version))
	m := x.start(id, append(flags, "--extensions-dir", dir)...)
	x.awaitSQL("the inventory of "+id, "SELECT EXISTS (SELECT FROM soloist.inventories WHERE member = $1)", id)
	return m
}

func (x indexed) awaitSQL(what, sql string, args ...any) {
	x.t.Helper()
	pgtest.Await(x.t, what, func() bool { return pgtest.Value[bool](x.t, x.db, sql, args...) })
}

// settle waits until the scan is complete, the present term has had its cleanup, and no task is open.
func (x indexed) settle(m *member) {
	x.t.Helper()
	pgtest.Await(x.t, "a complete scan", func() bool { return must(m.Index(x.t.Context()))(x.t).Scan.State == index.Complete })
	x.awaitSQL("the tasks to end", `
		SELECT NOT EXISTS (SELECT FROM soloist.river_job WHERE finalized_at IS NULL)
		   AND EXISTS (SELECT FROM soloist.river_job WHERE kind = 'cleanup'
		               AND (args->>'scope' <> '' OR finalized_at > (SELECT began_at FROM soloist.terms WHERE ended_at IS NULL)))`)
}

func (x indexed) awaitCrawl() {
	pgtest.Await(x.t, "a crawl", func() bool { return x.store.Requests("/search") > 0 })
}

// expectCounts also expects the one notice that the flaw deserves.
func (x indexed) expectCounts(crawls, scans int) {
	x.t.Helper()
	x.awaitSQL("the outbox to empty", "SELECT NOT EXISTS (SELECT FROM soloist.mails WHERE state <> 'sent')")
	got := [3]int{x.store.Requests("/search"), x.osv.Requests("/querybatch"), x.inbox.Count()}
	if want := [3]int{crawls, scans, 1}; got != want {
		x.t.Errorf("crawls, scans and notices are %v, not %v", got, want)
	}
}

// expectTasks checks the tasks of a kind, oldest first, each as "state on member".
func (x indexed) expectTasks(m *member, kind string, want ...string) {
	x.t.Helper()
	var got []string
	for _, task := range slices.Backward(must(m.Tasks(x.t.Context(), tasks.Filter{Kind: kind}))(x.t).Items) {
		got = append(got, fmt.Sprint(task.State, " on ", *task.Member))
	}
	if !slices.Equal(got, want) {
		x.t.Errorf("the %s tasks are %q, not %q", kind, got, want)
	}
}

// installedVersions gives each as "version on members".
func installedVersions(m *member) string {
	var lines []string
	for _, e := range must(m.Extensions(m.cluster.t.Context(), index.Query{Installed: "true"}))(m.cluster.t).Items {
		lines = append(lines, e.Version+" on "+strings.Join(e.Members, ","))
	}
	return strings.Join(lines, "; ")
}

func TestThreeMembersCrawlScanAndNotifyOnce(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease)
	a, b, c := x.startWithBlog("a", "1"), x.startWithBlog("b", "1"), x.startWithBlog("c", "1")
	x.settle(c)
	x.expectCounts(1, 1)
	if found := must(b.Vulnerabilities(t.Context(), index.FindingQuery{}))(t).Items; len(found) != 1 || strings.Join(found[0].Members, "") != "abc" {
		t.Errorf("the findings are %+v", found)
	}

	for _, m := range []*member{a, b, c} { // a rolling restart
		m.stop(syscall.SIGTERM)
		m.start()
		x.settle(m)
	}
	x.expectCounts(1, 1)

	standby := x.other(x.singleton())
	if out := standby.cli("", "tasks", "start", "index", "--wait", "--json"); out.status != 0 || !strings.Contains(out.stdout, `"member": "`+standby.id+`"`) {
		t.Errorf("an index that was asked of %s gave %+v", standby.id, out)
	}
	x.expectCounts(2, 1)
}

func TestANewRepositoryIsCrawledAtOnce(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease)
	a := x.startWithBlog("a", "1")
	x.settle(a)
	a.stop(syscall.SIGTERM)
	added := standin.NewXWiki(standin.Release{ID: "g:forum", Version: "1"})
	x.startWithBlog("b", "1", "--repository", "added:xwiki:"+serveStandIn(t, added))
	x.awaitSQL("its extension", "SELECT EXISTS (SELECT FROM soloist.index_entries WHERE id = 'g:forum')")
}

func TestASuccessorRedoesAKilledCrawl(t *testing.T) {
	t.Parallel()
	x := newIndexed(t)
	x.store.Inject(standin.Fault{Failure: standin.Hang, Times: 1})
	a := x.startWithBlog("a", "1")
	x.awaitCrawl()
	b := x.startWithBlog("b", "1")
	a.stop(syscall.SIGKILL)
	x.settle(b)
	x.expectTasks(b, index.IndexTask, "lost on a", "succeeded on b")
	x.expectCounts(2, 1)
}

func TestAKillBetweenFindingAndNotifyingMakesOneNotice(t *testing.T) {
	t.Parallel()
	x := newIndexed(t)
	x.osv.Inject(standin.Fault{Failure: standin.Hang})
	a := x.startWithBlog("a", "1")
	x.awaitSingleton(a)
	b := x.startWithBlog("b", "1")
	outbox := must(x.db.Begin(t.Context()))(t)
	defer outbox.Rollback(t.Context())
	pgtest.Exec(t, outbox, "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK TABLE soloist.mails IN SHARE MODE")
	x.osv.Heal()
	x.awaitSQL("the scan to wait for the outbox", `
		SELECT EXISTS (SELECT FROM pg_locks waits JOIN pg_locks holds USING (pid, database)
		               WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
		                 AND waits.relation = 'soloist.mails'::regclass AND NOT waits.granted AND holds.relation = 'soloist.findings'::regclass)`)
	a.stop(syscall.SIGKILL)
	pgtest.Must(t, outbox.Rollback(t.Context()))
	x.settle(b)
	x.expectTasks(b, index.ScanTask, "lost on a", "succeeded on b")
	x.expectCounts(1, 2)
}

func TestAHandoverLetsACrawlFinishAndStartsNoSecond(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease)
	x.store.Inject(standin.Fault{Failure: standin.Hang})
	x.startWithBlog("a", "1")
	x.awaitCrawl()
	b := x.startWithBlog("b", "1")
	b.awaitRole(lock.Standby)
	must(b.Handover(t.Context(), "b"))(t)
	x.awaitSQL("the new term's cleanup", "SELECT EXISTS (SELECT FROM soloist.river_job WHERE state = 'completed' AND metadata->>'member' = 'b')")
	x.store.Heal()
	x.settle(b)
	x.expectTasks(b, index.IndexTask, "succeeded on a")
	x.expectTasks(b, index.ScanTask, "succeeded on b")
	x.expectCounts(1, 1)
}

func TestASingletonThatLagsDeletesNothingOfAnotherMember(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease)
	a := x.startWithBlog("a", "1", "--priority", "1")
	b := x.startWithBlog("b", "3")
	a.stop(syscall.SIGTERM)
	a.start()
	x.awaitSingleton(a)
	x.awaitSQL("a's old inventory to be replaced", "SELECT bool_and(gone_at IS NULL) FROM soloist.inventories JOIN soloist.members USING (incarnation)")
	x.settle(a)
	if got := installedVersions(b); got != "1 on a; 3 on b" {
		t.Errorf("the index has %q", got)
	}

	pgtest.Must(t, standin.WriteDescriptor(a.flags[len(a.flags)-1], "g:blog", "3"))
	x.awaitSQL("the old version to go", "SELECT NOT EXISTS (SELECT FROM soloist.index_entries WHERE version = '1')")
	if got, found := installedVersions(b), must(b.Vulnerabilities(t.Context(), index.FindingQuery{}))(t).Items; got != "3 on a,b" || len(found) != 0 {
		t.Errorf("the index has %q, and the findings are %+v", got, found)
	}
}

func TestEachMemberKeepsItsOwnIndexWithNoSingleton(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease, "--index-scope", "member", "--priority=-1")
	for id, version := range map[string]string{"a": "1", "b": "1", "c": "2"} {
		m := x.startWithBlog(id, version)
		x.settle(m)
		if got := installedVersions(m); got != version+" on "+id {
			t.Errorf("the index of %s has %q", id, got)
		}
	}
	x.expectCounts(3, 3)
}

func TestIndexCommands(t *testing.T) {
	t.Parallel()
	x := newIndexed(t, patientLease)
	x.store.Inject(standin.Fault{Failure: standin.HTML, Times: 1})
	m := x.start("a")
	pgtest.Await(t, "an empty scan", func() bool { return must(m.Index(t.Context()))(t).Scan.State == index.Empty })
	expect := func(status int, want string, arguments ...string) {
		t.Helper()
		out := m.cli("", arguments...)
		text := strings.Join(strings.Fields(out.stdout+out.stderr), " ")
		if out.status != status || !strings.Contains(text, want) || strings.Contains(text+m.log(), repositoryPassword) {
			t.Errorf("%q gave %+v; want status %d and %q", arguments, out, status, want)
		}
	}
	expect(1, "nothing to scan", "vulnerabilities", "--fail-on", "high")
	expect(0, "Index: partial", "extensions", "status")
	expect(0, "the extension index is partial: repository store", "status")

	pgtest.Must(t, m.PutInventory(t.Context(), extension.Extension{Ref: extension.Ref{ID: "g:blog", Version: "1"}}))
	expect(0, "succeeded", "tasks", "start", "index", "--wait")
	x.settle(m)
	expect(0, "g:blog 2 Diary - 2", "extensions", "diar")
	expect(0, "g:blog {root} 1 2", "extensions", "upgrades")
	expect(1, "not one of the indexed wikis: xwiki", "extensions", "--wiki", "typo")
	expect(0, "CVE-0000-1 critical 9.8 g:blog 1 2 2 a open", "vulnerabilities")
	expect(1, "1 open finding", "vulnerabilities", "--fail-on", "high")
	expect(0, "Dismissed CVE-0000-1 = X-1", "vulnerabilities", "dismiss", "X-1", "--reason", "not reachable")
	expect(0, "not reachable", "vulnerabilities", "dismissals")
	expect(0, "Scan: complete", "vulnerabilities", "--fail-on", "low")
	expect(0, "CVE-0000-1", "vulnerabilities", "reopen", "CVE-0000-1")
	expect(1, "1 open finding", "vulnerabilities", "--fail-on", "critical")

	for _, body := range []string{`{}`, `[]`, `{"extension": []}`, `{"extensions": []} {}`, `{"extensions": [{"id": "g:a"}]}`} {
		request := must(http.NewRequest(http.MethodPut, m.URL+"/api/v1/inventory", strings.NewReader(body)))(t)
		request.Header.Set("Authorization", "Bearer "+token)
		reply, err := http.DefaultClient.Do(request)
		pgtest.Must(t, err)
		if reply.Body.Close(); reply.StatusCode != http.StatusUnprocessableEntity || installedVersions(m) != "1 on a" {
			t.Errorf("%s gave %s, and left %q", body, reply.Status, installedVersions(m))
		}
	}
	const marked = "\uFEFF{\"extensions\": []}\r\n"
	if status, body := m.http(http.MethodPut, "/api/v1/inventory", token, marked); status != http.StatusNoContent {
		t.Errorf("with a byte-order mark: %d %s", status, body)
	}
}

func TestADumpAndAnSBOMNeedNoNetwork(t *testing.T) {
	t.Parallel()
	dump, sbom := filepath.Join(t.TempDir(), "all.zip"), filepath.Join(t.TempDir(), "bom.json")
	file := must(os.Create(dump))(t)
	defer file.Close()
	pgtest.Must(t, standin.NewOSV(standin.Advisory{ID: "X-1", Package: "g:lib", Fixed: "2"}).WriteDump(file))
	pgtest.Must(t, os.WriteFile(sbom, []byte(`{"bomFormat": "CycloneDX", "components": [{"purl": "pkg:maven/g/lib@1"}]}`), 0o600))
	x := indexed{cluster: newCluster(t)}
	m := x.start("a", "--osv", dump, "--sbom", sbom)
	x.settle(m)
	if found := must(m.Vulnerabilities(t.Context(), index.FindingQuery{}))(t).Items; len(found) != 1 || found[0].FixVersion != "2" || found[0].Score != nil {
		t.Errorf("the findings are %+v", found)
	}
}
