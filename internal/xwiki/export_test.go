package xwiki

import (
	"archive/zip"
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/pages"
)

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func readFile(t testing.TB, path string) string {
	data, err := os.ReadFile(path)
	pgtest.Must(t, err)
	return string(data)
}

func imported(name, content string) ([]pages.Definition, error) {
	return (&Import{Wiki: "sub", TimeZone: "Europe/Paris"}).Read(name, io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))))
}

// xar takes names and contents in turn.
func xar(t testing.TB, entries ...string) string {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for i := 0; i < len(entries); i += 2 {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: entries[i], Method: zip.Store})
		pgtest.Must(t, err)
		_, _ = io.WriteString(w, entries[i+1])
	}
	pgtest.Must(t, archive.Close())
	return file.String()
}

func oldPage(space, name, properties string) string {
	return fmt.Sprintf("<xwikidoc><web>%s</web><name>%s</name><object><className>%s</className><property>%s</property></object></xwikidoc>",
		space, name, jobClass, properties)
}

func TestAnExportGivesItsFirstJobHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	page := readFile(t, "testdata/job.xml")
	wide, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(page)
	var bridgeXAR bytes.Buffer
	pgtest.Must(t, bridge.WriteXAR(&bridgeXAR))
	const id = "sub:Ménage.Code.Nightly sweep"
	want := []pages.Definition{{
		ID: id, Name: "Sweep & mop", Cron: "0 30 2 1 JAN ? *", TimeZone: "Europe/Paris", Status: pages.Paused,
		Action: pages.Action{XWiki: &pages.XWikiAction{Page: id}}, Timeout: pages.NoTimeout,
	}}
	for _, content := range []string{
		page, "\uFEFF" + page, strings.ReplaceAll(page, "\n", "\r\n"), wide,
		xar(t, "package.xml", "<package/>", "Ménage/", "", "Ménage/Job.XML", page, "__MACOSX/._Job.xml", "\x00\x05", "logo.png", "\x89PNG",
			"Ménage/Job.fr.xml", strings.Replace(page, `locale=""`, `locale="fr"`, 1),
			"Main/WebHome.xml", `<xwikidoc reference="Main.WebHome"><content>XWiki.SchedulerJobClass</content></xwikidoc>`,
			"XWiki/SchedulerJobTemplate.xml", oldPage("XWiki", "SchedulerJobTemplate", "<cron>0 0 12 * * ?</cron>"),
			"Scheduler/Draft.xml", oldPage("Scheduler", "Draft", "<cron/>")),
	} {
		got, err := imported("standard input", content)
		pgtest.Must(t, err)
		equal(t, got, want)
		equal(t, IsExport("standard input", []byte(content)), true)
	}
	got, err := imported("bridge.xar", bridgeXAR.String())
	pgtest.Must(t, err)
	equal(t, got, nil)
	equal(t, IsExport("pages.yaml", []byte("<<: {id: a}")), false)
}

func TestAnOldExportIsNamedAsTheTablesNameIt(t *testing.T) {
	t.Parallel()
	got, err := imported("old.xml", oldPage("v1.2:a", `b.c\`, "<cron>0 0 0 * * ?</cron><status>normal</status>"))
	pgtest.Must(t, err)
	equal(t, got[0].ID, `sub:v1\.2\:a.b\.c\\`)
	equal(t, got[0].Status, pages.Unscheduled) // XWiki matches Normal exactly
}

func TestABrokenExportGivesNoPages(t *testing.T) {
	t.Parallel()
	page := readFile(t, "testdata/job.xml")
	whole := xar(t, "Job.xml", page)
	declaring := func(entries int, size uint64) string {
		var file bytes.Buffer
		archive := zip.NewWriter(&file)
		for i := range entries {
			w, _ := archive.CreateRaw(&zip.FileHeader{Name: fmt.Sprint(i, ".xml"), CompressedSize64: uint64(len(page)), UncompressedSize64: size})
			_, _ = io.WriteString(w, page)
		}
		pgtest.Must(t, archive.Close())
		return file.String()
	}
	for _, c := range []struct{ name, content, want string }{
		{"a.xar", whole[:len(whole)/2], "is not a whole XAR"},
		{"a.xar", "", "is not a whole XAR"},
		{"a.xar", "<html>Log in</html>", "is not a whole XAR"},
		{"a.xar", strings.Replace(whole, "Paused", "Normal", 1), "Job.xml: zip: checksum error"},
		{"a.xar", xar(t, "Job.xml", page, "Cut.xml", page[:200]), "Cut.xml: is not a page's XML"},
		{"a.xar", declaring(1, MaxPageBytes+1), "0.xml unpacks past the limit of 256 MiB"},
		{"a.xar", declaring(17, MaxPageBytes), "unpacks past the limit of 4 GiB"},
		{"a.xar", declaring(1, 10), "0.xml: zip: not a valid zip file"},
		{"a.xml", page[:len(page)-20], "is not a page's XML"},
		{"a.xml", oldPage("", "", ""), "has a job but no name"},
	} {
		if got, err := imported(c.name, c.content); got != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, %v; want %q", got, err, c.want)
		}
	}
}

func TestPublicJobPagesGiveTheirCronAndStatus(t *testing.T) {
	t.Parallel()
	const folder = "../../../shared/data/job-pages"
	list, err := os.Open(filepath.Join(folder, "SOURCES.tsv"))
	if err != nil {
		t.Skipf("the public job pages are not beside this repository: %v", err)
	}
	defer list.Close()
	table := csv.NewReader(list)
	table.Comma = '\t'
	rows, err := table.ReadAll()
	pgtest.Must(t, err)
	equal(t, strings.Join(rows[0], " "), "file repository path licence jobName jobClass cron status")
	for _, row := range rows[1:] {
		found, err := imported(row[0], readFile(t, filepath.Join(folder, row[0])))
		pgtest.Must(t, err)
		var got, want []string
		for _, d := range found {
			_, err := pages.ParseCron("cron", d.Cron, d.TimeZone)
			pgtest.Must(t, err)
			got = append(got, d.Name, d.Cron, string(d.Status))
		}
		if !strings.Contains(row[0], "Template") {
			want = []string{row[4], strings.TrimSpace(row[6]), strings.ToLower(row[7])}
		}
		equal(t, got, want)
	}
}

func FuzzImport(f *testing.F) {
	page := readFile(f, "testdata/job.xml")
	f.Add(page)
	f.Add(xar(f, "Job.xml", page))
	f.Fuzz(func(t *testing.T, content string) {
		found, err := imported("file", content)
		for _, d := range found {
			if err != nil || len(d.ID) > pages.MaxIDBytes || wikiOf(d.ID) != "sub" || asQuartzReads(d.Cron) == "" && d.Cron != "" {
				t.Errorf("got %+v, %v", d, err)
			}
		}
	})
}
