package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/jobs/tasks"
)

// Each of these makes one measurement, of made-up extensions. Run them with -benchtime 1x.

const (
	remoteLatency = 20 * time.Millisecond
	inventorySize = 1500
)

func madeUpID(n int) string { return fmt.Sprintf("org.example.group%d:application-%d", n%50, n) }

// madeUpReleases has one version of each of n extensions. Each needs the platform and two others.
func madeUpReleases(n int) (releases []standin.Release) {
	for i := range n {
		releases = append(releases, standin.Release{
			ID: madeUpID(i), Version: "2.0", Type: "xar", Name: fmt.Sprint("Application ", i), Authors: []standin.Author{{Name: "Ann Example"}},
			Summary: fmt.Sprintf("Shows, edits and exports the records of topic%d in a table, with filters and charts", i%1000),
			Dependencies: []standin.Dependency{
				{ID: "org.example:platform", Constraint: "16"}, {ID: madeUpID(i % 100), Constraint: "1"}, {ID: madeUpID(i % 7), Constraint: "[2,3)"},
			},
		})
	}
	return releases
}

// madeUpInventory is the platform, and the last of n extensions at an older version.
func madeUpInventory(n int) []extension.Extension {
	inventory := []extension.Extension{{Ref: extension.Ref{ID: "org.example:platform", Version: "16"}, Core: true}}
	for i := 1; i < inventorySize; i++ {
		inventory = append(inventory, extension.Extension{Ref: extension.Ref{ID: madeUpID(n - i), Version: "1.0"}})
	}
	return inventory
}

// madeUpAdvisories has one for every so many extensions, counted from the last of n.
func madeUpAdvisories(n, count, every int) (advisories []standin.Advisory) {
	for i := range count {
		advisories = append(advisories, standin.Advisory{
			ID: fmt.Sprint("X-", i), Aliases: []string{fmt.Sprint("CVE-0000-", i)}, Package: madeUpID(n - 1 - i*every), Fixed: "2.0",
			Summary: "A made-up flaw", Vector: "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H",
		})
	}
	return advisories
}

// startMeasured starts one member on a server with fsync on, and waits out its first tasks.
func startMeasured(b *testing.B, flags ...string) *member {
	m := newClusterOn(b, pgtest.Own(b).Database(b), flags...).start("a")
	m.timeTask(index.IndexTask)
	return m
}

// timeTask runs a task that must end complete, and what it requests, and returns its own time.
func (m *member) timeTask(kind string) time.Duration {
	t := m.cluster.t
	task := must(m.StartTask(t.Context(), kind))(t)
	for !pgtest.Value[bool](t, m.cluster.db, "SELECT NOT EXISTS (SELECT FROM soloist.river_job WHERE finalized_at IS NULL)") {
		time.Sleep(50 * time.Millisecond)
	}
	if task = must(m.Task(t.Context(), task.ID))(t); task.State != tasks.Succeeded || strings.Contains(task.Progress.Note, "partial") {
		t.Fatalf("the task gave %+v", task)
	}
	return task.FinishedAt.Sub(*task.StartedAt)
}

// timeRequests makes n requests, so many at once.
func timeRequests(b *testing.B, n, atOnce int, send func(*http.Client, int) (*http.Response, error)) time.Duration {
	client, began := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: atOnce}}, time.Now()
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range n {
		group.Go(func() error {
			reply, err := send(client, i)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			_, err = io.Copy(io.Discard, reply.Body)
			return err
		})
	}
	pgtest.Must(b, group.Wait())
	return time.Since(began)
}

func BenchmarkIndexCrawl(b *testing.B) {
	const size = 5000
	var (
		store = standin.NewXWiki()
		mu    sync.Mutex
		asked []string
	)
	m := startMeasured(b, "--repository", "store:xwiki:"+serveStandIn(b, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		asked = append(asked, r.RequestURI)
		mu.Unlock()
		store.ServeHTTP(w, r)
	})))
	crawl := func() (time.Duration, []string) {
		before := store.Requests("")
		took := m.timeTask(index.IndexTask)
		mu.Lock()
		defer mu.Unlock()
		return took, slices.Clone(asked[before:])
	}
	pgtest.Must(b, m.PutInventory(b.Context(), madeUpInventory(size)[0]))
	m.timeTask(index.CleanupTask)
	store.Publish(madeUpReleases(size)...)
	store.SetLatency(remoteLatency)
	first, requests := crawl()
	repeat, repeated := crawl()
	address := serveStandIn(b, store)
	baseline := timeRequests(b, len(requests), 1, func(c *http.Client, i int) (*http.Response, error) { return c.Get(address + requests[i]) })
	const row = "Crawl and judge 5,000 extensions"
	recordTimes(b, row, ours, first)
	recordTimes(b, row, "a repeat", repeat)
	recordTimes(b, row, "the same requests one after another", baseline)
	record(b, row+": requests", ours, "", float64(len(requests)))
	record(b, row+": requests", "a repeat", "", float64(len(repeated)))
}

func BenchmarkIndexScan(b *testing.B) {
	advisories, inventory := standin.NewOSV(), madeUpInventory(inventorySize)
	address := serveStandIn(b, advisories)
	m := startMeasured(b, "--osv", address)
	pgtest.Must(b, m.PutInventory(b.Context(), inventory...))
	m.timeTask(index.CleanupTask)
	advisories.Publish(madeUpAdvisories(inventorySize, 150, 10)...)
	advisories.SetLatency(remoteLatency)
	const row = "Scan 1,500 versions"
	for _, subject := range []string{ours, "a repeat"} {
		before := advisories.Requests("")
		took := m.timeTask(index.ScanTask)
		recordTimes(b, row, subject, took)
		record(b, row+": requests", subject, "", float64(advisories.Requests("")-before))
	}
	baseline := timeRequests(b, len(inventory), 10, func(c *http.Client, i int) (*http.Response, error) {
		query := fmt.Sprintf(`{"package": {"ecosystem": "Maven", "name": %q}, "version": %q}`, inventory[i].ID, inventory[i].Version)
		return c.Post(address+"/v1/query", "application/json", strings.NewReader(query))
	})
	recordTimes(b, row, "one query each, on 10 threads", baseline)
}

func BenchmarkIndexScale(b *testing.B) {
	b.Run("large", func(b *testing.B) { measureIndex(b, ours, 50_000, 10_000) })
	b.Run("small", func(b *testing.B) { measureIndex(b, "with 2,000 extensions", 2000, 400) })
}

func measureIndex(b *testing.B, subject string, size, advisories int) {
	const row = "50,000 extensions: "
	dump := filepath.Join(b.TempDir(), "all.zip")
	file := must(os.Create(dump))(b)
	defer file.Close()
	pgtest.Must(b, standin.NewOSV(madeUpAdvisories(size, advisories, 1)...).WriteDump(file))
	store := standin.NewXWiki()
	m := startMeasured(b, "--repository", "store:xwiki:"+serveStandIn(b, store), "--osv", dump, "--wiki", "xwiki,sales,support")
	pgtest.Must(b, m.PutInventory(b.Context(), madeUpInventory(size)...))
	m.timeTask(index.CleanupTask)
	store.Publish(madeUpReleases(size)...)
	recordTimes(b, row+"index", subject, m.timeTask(index.IndexTask))
	recordTimes(b, row+"index again", subject, m.timeTask(index.IndexTask))
	recordTimes(b, row+"scan against a dump", subject, m.timeTask(index.ScanTask))
	record(b, row+"peak memory", subject, "MB", megabytes(b, m.cmd.Process.Pid, "VmHWM"))
	pgtest.Exec(b, m.cluster.db, "VACUUM ANALYZE")
	m.timeRoutes(b, row, subject, "GET /extensions", "GET /extensions?q=app", "GET /extensions?q=topic999&limit=1", "GET /extensions?q=shows+app+topic999&limit=1",
		"GET /extensions?q=zebra", "GET /extensions?installed=true&wiki=sales", "GET /extensions?installed=false",
		"GET /upgrades", "GET /vulnerabilities", "GET /index")
	m.timeViews(b, row, subject, "/extensions", "/upgrades", "/findings")
}
