package osv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/version"
	"github.com/soloist/soloist/internal/standin"
)

func refs(id, versions string) []extension.Ref {
	var all []extension.Ref
	for _, v := range strings.Fields(versions) {
		all = append(all, extension.Ref{ID: id, Version: v})
	}
	return all
}

func serve(t testing.TB, handler http.Handler, cache Cache) Source {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	source, err := Open(fetch.New(fetch.Options{Backoff: time.Millisecond}), server.URL, cache)
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func write(t testing.TB, path string, data []byte) Dump {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return Dump(path)
}

func zipOf(t testing.TB, server *standin.OSV) Dump {
	t.Helper()
	var archive bytes.Buffer
	if err := server.WriteDump(&archive); err != nil {
		t.Fatal(err)
	}
	return write(t, t.TempDir()+"/all.zip", archive.Bytes())
}

// scanEveryWay scans through the API, a zip and a folder, and requires one report of them all.
func scanEveryWay(t *testing.T, installed []extension.Ref, records ...string) Report {
	t.Helper()
	server, folder := standin.NewOSV(), t.TempDir()
	for i, r := range records {
		if err := server.PublishJSON([]byte(r)); err != nil {
			t.Fatal(err)
		}
		write(t, fmt.Sprintf("%s/%d.json", folder, len(records)-i), []byte(r))
	}
	var reports []Report
	for _, source := range []Source{serve(t, server, nil), zipOf(t, server), Dump(folder)} {
		report, err := Scan(t.Context(), source, installed)
		if err != nil {
			t.Fatal(err)
		}
		if reports = append(reports, report); fmt.Sprint(report) != fmt.Sprint(reports[0]) {
			t.Fatalf("%T gave\n%v, but the API\n%v", source, report, reports[0])
		}
	}
	return reports[0]
}

func TestAliasesMergeAndWithdrawnRecordsDrop(t *testing.T) {
	ref := extension.Ref{ID: "g:a:linux", Version: "1"}
	got := scanEveryWay(t, []extension.Ref{ref, ref, {ID: "no-group", Version: "1"}},
		advisory("A", `"aliases":["CVE-1"],"summary":"First","severity":[{"type":"CVSS_V2","score":"`+v2+`"}],`, entry("introduced=0 fixed=2")),
		advisory("B", `"severity":[{"type":"CVSS_V3","score":"`+v3+`"}],`, entry("introduced=0 fixed=3")),
		advisory("C", `"aliases":["B","CVE-1"],`, entry("introduced=0")),
		advisory("D", `"related":["CVE-1"],`, entry("introduced=0 fixed=10")),
		advisory("W", `"withdrawn":"2026-01-01T00:00:00Z",`, entry("introduced=0 fixed=99")))
	want := Report{Scanned: 1, Skipped: refs("no-group", "1"), Findings: []Finding{
		{
			Extension: ref, ID: "CVE-1", Aliases: []string{"A", "B", "C"}, Summary: "First", URL: "https://osv.dev/vulnerability/A",
			Score: 9.8, Vector: v3, Severity: Critical, FixVersion: "3", Advised: "10",
		},
		{Extension: ref, ID: "D", Aliases: []string{}, URL: "https://osv.dev/vulnerability/D", FixVersion: "10", Advised: "10"},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAFlawedAdvisoryIsNamedAndTheRestGoesOn(t *testing.T) {
	for _, flawed := range []string{entry("fixed=2"), entry("introduced=5 fxied=6"), `{"package":{"ecosystem":"Maven","name":"g:a"}}`} {
		report := scanEveryWay(t, refs("g:a", "1"), advisory("FLAWED", "", flawed), advisory("SOUND", "", entry("introduced=0")))
		if len(report.Findings) != 1 || len(report.Problems) != 1 || !strings.Contains(report.Problems[0].Error(), "FLAWED") {
			t.Errorf("%s: got %v", flawed, report)
		}
	}
}

func TestDumps(t *testing.T) {
	folder := t.TempDir()
	scan := func(dump Dump) string { return fmt.Sprint(Scan(t.Context(), dump, refs("g:a", "1"))) }
	expect := func(got string, wants ...string) {
		t.Helper()
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("got %s, want %s in it", got, want)
			}
		}
	}
	expect(scan(Dump(folder+"/absent")), "no such file")
	expect(scan(write(t, t.TempDir()+"/all.zip", []byte("PK cut"))), "not a valid zip")
	write(t, folder+"/npm.json", []byte(strings.Replace(advisory("N", "", entry("introduced=0")), "Maven", "npm", 1)))
	expect(scan(Dump(folder)), "holds no Maven advisory")
	write(t, folder+"/sound.json", []byte("\xef\xbb\xbf"+advisory("SOUND", "", entry("introduced=0"))))
	write(t, folder+"/cut.json", []byte(`{"id":"CU`))
	write(t, folder+"/huge.json", make([]byte, MaxRecordBytes+1))
	expect(scan(Dump(folder)), "SOUND", "cut.json: unexpected end", "huge.json: larger than the limit", "<nil>")
}

func TestAFailingAPINeverReadsAsClean(t *testing.T) {
	server := standin.NewOSV(standin.Advisory{ID: "A", Package: "g:a"}, standin.Advisory{ID: "B", Package: "g:a"})
	source := serve(t, server, nil)
	for _, failure := range []standin.Failure{standin.ServerError, standin.TooManyRequests, standin.HTML, standin.CutShort, standin.HalfDocument} {
		server.Inject(standin.Fault{Failure: failure, Match: "vulns/A"})
		report, err := Scan(t.Context(), source, refs("g:a", "1"))
		if err != nil || len(report.Findings) != 1 || !strings.Contains(fmt.Sprint(report.Problems), "advisory A") {
			t.Errorf("failure %d of a record: %v, %v", failure, report, err)
		}
		server.Inject(standin.Fault{Failure: failure})
		if report, err := Scan(t.Context(), source, refs("g:a", "1")); err == nil {
			t.Errorf("failure %d of the query: %v", failure, report)
		}
		server.Heal()
	}
	politeError := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"code":13}`) })
	if _, err := Scan(t.Context(), serve(t, politeError, nil), refs("g:a", "1")); !strings.Contains(fmt.Sprint(err), "0 results for 1 queries") {
		t.Error(err)
	}
}

func TestPages(t *testing.T) {
	server := standin.NewOSV(standin.Advisory{ID: "A", Package: "g:b"}, standin.Advisory{ID: "B", Package: "g:b"}, standin.Advisory{ID: "C", Package: "g:b"})
	for paging, want := range map[standin.OSVPaging]string{
		{Size: 1}: "3 []", {Size: 2, TokenOnly: true}: "3 []",
		{Size: 1, Repeat: true}: "1 [the advisories of g:a: OSV's pages do not end the advisories of g:b: OSV's pages do not end]",
	} {
		server.SetPaging(paging)
		report, err := Scan(t.Context(), serve(t, server, nil), append(refs("g:a", "1"), refs("g:b", "1")...))
		if got := fmt.Sprint(len(report.Findings), report.Problems); err != nil || got != want {
			t.Errorf("%+v: got %s, %v", paging, got, err)
		}
	}
}

type memoryCache struct {
	mutex   sync.Mutex
	records map[string][]byte
	err     error
}

func (c *memoryCache) Get(_ context.Context, id, modified string) ([]byte, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.records[id+modified], c.err
}

func (c *memoryCache) Put(_ context.Context, id, modified string, record []byte) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.records[id+modified] = record
	return nil
}

func estate(packages, advisories int) (*standin.OSV, []extension.Ref) {
	server := standin.NewOSV()
	for i := range advisories {
		server.Publish(standin.Advisory{ID: fmt.Sprint("A", i), Package: fmt.Sprint("g:a", i), Fixed: "2", Vector: v3})
	}
	var installed []extension.Ref
	for i := range packages {
		installed = append(installed, refs(fmt.Sprint("g:a", i), "1")...)
	}
	return server, installed
}

func TestARepeatFetchesOnlyWhatChanged(t *testing.T) {
	server, installed := estate(1500, 100)
	cache := &memoryCache{records: map[string][]byte{}}
	source := serve(t, server, cache)
	expect := func(findings, requests int) {
		t.Helper()
		before := server.Requests("")
		report, err := Scan(t.Context(), source, installed)
		if made := server.Requests("") - before; err != nil || len(report.Findings) != findings || made != requests {
			t.Errorf("%d findings in %d requests, %v; want %d in %d", len(report.Findings), made, err, findings, requests)
		}
	}
	expect(100, 102)
	expect(100, 2)
	server.Publish(standin.Advisory{ID: "A0", Package: "g:a0", Fixed: "1", Modified: time.Unix(1, 0)})
	expect(99, 3)
	cache.err = errors.New("database is away")
	if _, err := Scan(t.Context(), source, installed); !errors.Is(err, cache.err) {
		t.Error(err)
	}
}

// Each bound of each published record is probed just below, on and just above.
func TestPublishedAdvisoriesAtTheirBounds(t *testing.T) {
	files, _ := filepath.Glob("../../../shared/data/advisories/*.json")
	if len(files) == 0 {
		t.Skip("the published advisories are not beside the repository")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		r, parseErr := parseRecord(data)
		if err != nil || parseErr != nil {
			t.Fatal(file, err, parseErr)
		}
		var probes []extension.Ref
		for _, a := range r.Affected {
			bounds := slices.Clone(a.Versions[:min(2, len(a.Versions))])
			for _, versions := range a.Ranges {
				for _, e := range versions.Events {
					bounds = append(bounds, e.bound())
				}
			}
			for _, bound := range bounds {
				if a.Package.isMaven() {
					probes = append(probes, refs(a.Package.Name, bound+"-alpha "+bound+" "+bound+"-sp")...)
				}
			}
		}
		report := scanEveryWay(t, probes, string(data))
		if report.Problems != nil || (len(report.Findings) == 0) != (r.Withdrawn != "") {
			t.Errorf("%s: %d findings, problems %v", r.ID, len(report.Findings), report.Problems)
		}
		for _, probe := range probes {
			got := slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.Extension == probe })
			if got != (r.Withdrawn == "" && inAWrittenPair(r, probe)) {
				t.Errorf("%s: %s affected: %t", r.ID, probe, got)
			}
		}
	}
}

// inAWrittenPair reads a record as a person would: each introduction with the next end after it.
func inAWrittenPair(r record, ref extension.Ref) bool {
	against := func(bound string) int { return version.CompareMaven(ref.Version, bound) }
	found := false
	for _, a := range r.Affected {
		if a.Package.Name != ref.ID {
			continue
		}
		found = found || slices.ContainsFunc(a.Versions, func(v string) bool { return against(v) == 0 })
		for _, versions := range a.Ranges {
			open := false
			for _, e := range versions.Events {
				if e.Introduced != "" {
					open = open || e.Introduced == "0" || against(e.Introduced) >= 0
					continue
				}
				found = found || open && (against(e.bound()) < 0 || e.LastAffected != "" && against(e.LastAffected) == 0)
				open = false
			}
			found = found || open
		}
	}
	return found
}

func BenchmarkScanADumpOf10000(b *testing.B) {
	server, installed := estate(1500, 10_000)
	dump := zipOf(b, server)
	for b.Loop() {
		if report, err := Scan(b.Context(), dump, installed); err != nil || len(report.Findings) != 1500 {
			b.Fatal(len(report.Findings), err)
		}
	}
}
