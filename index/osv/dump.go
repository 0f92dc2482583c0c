package osv

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/soloist/soloist/internal/bounded"
	"github.com/soloist/soloist/internal/filetree"
)

// Limits on a dump, unpacked. OSV's Maven dump has under 10,000 records, of a few KB each.
const (
	MaxRecordBytes = 16 << 20
	maxDumpBytes   = 8 << 30
	maxDumpRecords = 1_000_000
)

// A Dump is the path of a zip of OSV records, such as OSV's Maven/all.zip, or of a folder that holds
// records or such zips at any depth. It is read anew for each scan, one record at a time.
type Dump string

func (d Dump) records(ctx context.Context, _ []string, each func(record, error)) error {
	reader := dumpReader{each: each}
	for file, err := range filetree.Walk(string(d), ".json", ".zip") {
		switch {
		case err != nil:
			reader.report(file.Path, err)
		case isJSON(file.Path):
			data, readErr := bounded.File(file.Path, MaxRecordBytes)
			reader.add(file.Path, data, readErr)
		default:
			reader.readZip(ctx, file.Path)
		}
		if err := reader.stop(ctx); err != nil {
			return fmt.Errorf("OSV dump %s: %w", d, err)
		}
	}
	// An empty folder, or another ecosystem's dump, would otherwise read as clean.
	if !reader.sawMaven {
		return fmt.Errorf("OSV dump %s: %w", d, cmp.Or(reader.firstProblem, errors.New("it holds no Maven advisory")))
	}
	return nil
}

type dumpReader struct {
	each         func(record, error)
	records      int
	bytes        int64
	sawMaven     bool
	firstProblem error
}

// isJSON passes over the "._" twins that macOS adds to an archive.
func isJSON(name string) bool {
	return strings.EqualFold(path.Ext(name), ".json") && !strings.HasPrefix(path.Base(name), "._")
}

func (d *dumpReader) readZip(ctx context.Context, file string) {
	archive, err := zip.OpenReader(file)
	if err != nil {
		d.report(file, err)
		return
	}
	defer func() { _ = archive.Close() }()
	for _, entry := range archive.File {
		if isJSON(entry.Name) && d.stop(ctx) == nil {
			data, err := bounded.Entry(entry, MaxRecordBytes)
			d.add(entry.Name, data, err)
		}
	}
}

func (d *dumpReader) add(name string, data []byte, err error) {
	d.records++
	d.bytes += int64(len(data))
	var r record
	if err == nil {
		r, err = parseRecord(data)
	} else {
		d.bytes += MaxRecordBytes // as much may have been unpacked before it failed
	}
	if err != nil {
		d.report(name, err)
		return
	}
	d.sawMaven = d.sawMaven || slices.ContainsFunc(r.Affected, func(a affected) bool { return a.Package.isMaven() })
	d.each(r, nil)
}

func (d *dumpReader) report(name string, err error) {
	err = fmt.Errorf("%s: %w", name, err)
	d.firstProblem = cmp.Or(d.firstProblem, err)
	d.each(record{}, err)
}

func (d *dumpReader) stop(ctx context.Context) error {
	if d.records > maxDumpRecords || d.bytes > maxDumpBytes {
		return fmt.Errorf("it is over the limit of %d records or %d GiB; use the dump for Maven alone", maxDumpRecords, maxDumpBytes>>30)
	}
	return ctx.Err()
}
