package xwiki

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/bounded"
	"github.com/soloist/soloist/internal/xmldoc"
	"github.com/soloist/soloist/pages"
)

// Limits of an export. A page's XML holds its attachments.
const (
	MaxPageBytes     = 256 << 20
	MaxUnpackedBytes = 4 << 30
	// alwaysParsed is the size up to which a page that cannot be a job is still checked for damage.
	alwaysParsed = 1 << 20
	sniffBytes   = 512
)

var (
	zipStart = regexp.MustCompile(`^PK(?:\x03\x04|\x05\x06)`)
	xmlStart = regexp.MustCompile(`^\s*<(?:\?xml|!--|xwikidoc)`)
)

// IsExport reports whether a file is a XAR or XML, by its name or its first bytes.
func IsExport(name string, start []byte) bool {
	start, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), start[:min(len(start), sniffBytes)])
	return hasSuffix(name, ".xar") || hasSuffix(name, ".xml") || zipStart.Match(start) || xmlStart.Match(start)
}

func hasSuffix(name, suffix string) bool { return strings.EqualFold(path.Ext(name), suffix) }

// Import turns exports into pages. An export names neither its wiki nor the
// zone that its JVM was in.
type Import struct {
	Wiki, TimeZone string
	// Blank names the jobs that were left out for being unscheduled and having no cron.
	Blank []string
}

// Read returns the jobs of a XAR or of one page's XML, or none and an error.
func (im *Import) Read(name string, file *io.SectionReader) ([]pages.Definition, error) {
	jobs, err := readExport(name, file)
	if err != nil {
		return nil, err
	}
	var definitions []pages.Definition
	for _, j := range jobs {
		d := j.definition(im.Wiki)
		if d.TimeZone = im.TimeZone; j.isBlank() {
			im.Blank = append(im.Blank, d.ID)
		} else {
			definitions = append(definitions, d)
		}
	}
	return definitions, nil
}

func readExport(name string, file *io.SectionReader) ([]job, error) {
	start := make([]byte, 4)
	_, _ = file.ReadAt(start, 0) // a file too short for this fails below
	if hasSuffix(name, ".xar") || zipStart.Match(start) {
		return readXAR(file)
	}
	if file.Size() > MaxPageBytes {
		return nil, fmt.Errorf("is larger than the limit of %d MiB for one page", MaxPageBytes>>20)
	}
	data, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	return readPage(data)
}

func readXAR(file *io.SectionReader) (jobs []job, err error) {
	archive, err := zip.NewReader(file, file.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // nothing is unpacked to disk
		return nil, fmt.Errorf("is not a whole XAR; was it cut short? (%w)", err)
	}
	var (
		entries []*zip.File
		total   uint64
	)
	// The sizes can be trusted: reading fails where an entry outgrows its own.
	for _, entry := range archive.File {
		// Hidden files are what macOS adds to an archive.
		if !hasSuffix(entry.Name, ".xml") || strings.HasPrefix(path.Base(entry.Name), "._") {
			continue
		}
		if entry.UncompressedSize64 > MaxPageBytes {
			return nil, fmt.Errorf("%.200s unpacks past the limit of %d MiB for one page; export the job pages alone", entry.Name, MaxPageBytes>>20)
		}
		if total += entry.UncompressedSize64; total > MaxUnpackedBytes {
			return nil, fmt.Errorf("unpacks past the limit of %d GiB; export the job pages alone", MaxUnpackedBytes>>30)
		}
		entries = append(entries, entry)
	}
	for _, entry := range entries {
		var found []job
		data, err := bounded.Entry(entry, MaxPageBytes)
		if err == nil && (len(data) <= alwaysParsed || bytes.Contains(data, []byte(jobClass))) {
			found, err = readPage(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%.200s: %w", entry.Name, err)
		}
		jobs = append(jobs, found...)
	}
	return jobs, nil
}

type pageXML struct {
	XMLName   xml.Name
	Reference string      `xml:"reference,attr"`
	Locale    string      `xml:"locale,attr"`
	Language  string      `xml:"language"`
	Space     string      `xml:"web"`
	Name      string      `xml:"name"`
	Objects   []objectXML `xml:"object"`
}

type objectXML struct {
	Class  string `xml:"className"`
	Number int    `xml:"number"`
	Name   string `xml:"property>jobName"`
	Cron   string `xml:"property>cron"`
	Status string `xml:"property>status"`
}

var (
	escapeSpace = strings.NewReplacer(`\`, `\\`, `.`, `\.`, `:`, `\:`)
	escapeName  = strings.NewReplacer(`\`, `\\`, `.`, `\.`)
)

// readPage returns the page's job, if it is a job page.
func readPage(data []byte) ([]job, error) {
	var page pageXML
	if err := xmldoc.Unmarshal(data, &page); err != nil {
		return nil, fmt.Errorf("is not a page's XML: %w", err)
	}
	var first *objectXML
	for _, object := range page.Objects {
		if strings.TrimSpace(object.Class) == jobClass && (first == nil || object.Number < first.Number) {
			first = &object
		}
	}
	reference := cmp.Or(page.Reference, escapeSpace.Replace(page.Space)+"."+escapeName.Replace(page.Name))
	translation := strings.TrimSpace(page.Locale+page.Language) != ""
	switch {
	case page.XMLName.Local != "xwikidoc", first == nil, translation, reference == jobTemplate:
		return nil, nil
	case page.Reference == "" && (page.Space == "" || page.Name == ""):
		return nil, errors.New("has a job but no name: it needs a reference, or web and name")
	}
	return []job{{reference, first.Name, first.Cron, first.Status}}, nil
}
