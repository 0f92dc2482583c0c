package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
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
	b.ReportMetric(first.Seconds(), "s/first")
	b.ReportMetric(float64(len(requests)), "requests/first")
	b.ReportMetric(repeat.Seconds(), "s/repeat")
	b.ReportMetric(float64(len(repeated)), "requests/repeat")
	b.ReportMetric(baseline.Seconds(), "s/baseline")
	b.ReportMetric(float64(baseline)/float64(first), "times-faster")
}

func BenchmarkIndexScan(b *testing.B) {
	advisories, inventory := standin.NewOSV(), madeUpInventory(inventorySize)
	address := serveStandIn(b, advisories)
	m := startMeasured(b, "--osv", address)
	pgtest.Must(b, m.PutInventory(b.Context(), inventory...))
	m.timeTask(index.CleanupTask)
	advisories.Publish(madeUpAdvisories(inventorySize, 150, 10)...)
	advisories.SetLatency(remoteLatency)
	for _, name := range []string{"first", "repeat"} {
		before := advisories.Requests("")
		took := m.timeTask(index.ScanTask)
		b.ReportMetric(took.Seconds(), "s/"+name)
		b.ReportMetric(float64(advisories.Requests("")-before), "requests/"+name)
	}
	baseline := timeRequests(b, len(inventory), 10, func(c *http.Client, i int) (*http.Response, error) {
		query := fmt.Sprintf(`{"package": {"ecosystem": "Maven", "name": %q}, "version": %q}`, inventory[i].ID, inventory[i].Version)
		return c.Post(address+"/v1/query", "application/json", strings.NewReader(query))
	})
	b.ReportMetric(baseline.Seconds(), "s/baseline")
}

var peakMemory = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

func BenchmarkIndexLarge(b *testing.B) {
	const size = 50_000
	dump := filepath.Join(b.TempDir(), "all.zip")
	file := must(os.Create(dump))(b)
	defer file.Close()
	pgtest.Must(b, standin.NewOSV(madeUpAdvisories(size, 10_000, 1)...).WriteDump(file))
	store := standin.NewXWiki()
	m := startMeasured(b, "--repository", "store:xwiki:"+serveStandIn(b, store), "--osv", dump, "--wiki", "xwiki,sales,support")
	pgtest.Must(b, m.PutInventory(b.Context(), madeUpInventory(size)...))
	m.timeTask(index.CleanupTask)
	store.Publish(madeUpReleases(size)...)
	b.ReportMetric(m.timeTask(index.IndexTask).Seconds(), "s/index")
	b.ReportMetric(m.timeTask(index.IndexTask).Seconds(), "s/repeat")
	b.ReportMetric(m.timeTask(index.ScanTask).Seconds(), "s/scan")

	median := func(name string, call func()) {
		var times []time.Duration
		for range 21 {
			began := time.Now()
			call()
			times = append(times, time.Since(began))
		}
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, "ms/"+name)
	}
	for name, query := range map[string]index.Query{
		"list": {}, "common-word": {Text: "app"}, "rare-word": {Text: "topic999"}, "common-and-rare": {Text: "shows app topic999"}, "no-match": {Text: "zebra"},
		"installed": {Installed: "true", Wiki: "sales"}, "not-installed": {Installed: "false"},
	} {
		median(name, func() { must(m.Extensions(b.Context(), query))(b) })
	}
	median("upgrades", func() { must(m.Upgrades(b.Context(), index.UpgradeQuery{}))(b) })
	median("findings", func() { must(m.Vulnerabilities(b.Context(), index.FindingQuery{}))(b) })
	median("overview", func() { must(m.Index(b.Context()))(b) })
	if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.cmd.Process.Pid)); err == nil { // Linux only
		b.ReportMetric(must(strconv.ParseFloat(string(peakMemory.FindSubmatch(status)[1]), 64))(b)/1000, "MB/peak")
	}
}
