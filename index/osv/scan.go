// Package osv finds the known vulnerabilities of Maven packages, through OSV's API or in its dump.
//
// Both sources only supply records: the API is asked by package name, never by version, and every
// range is matched here, in Maven's order. So both give the same findings. Withdrawn records are
// dropped, and records that are aliases of each other make one finding.
//
// A scan that could not be made is an error. One that missed something names it in
// [Report.Problems]. Neither is clean, whatever its findings.
package osv

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/version"
)

// A Finding is one vulnerability of one extension version.
type Finding struct {
	Extension extension.Ref
	// ID is its first CVE, or else the id of its first record. It changes when a CVE is assigned
	// later, so recognise a finding by any of its [Finding.Names].
	ID      string
	Aliases []string
	Summary string
	URL     string
	// Score is from CVSS 4, else 3, else 2; the highest, among merged records. Without a Vector
	// there is no score, and Severity is the advisory's own word for it.
	Score    float64
	Vector   string
	Severity Severity
	// FixVersion is the lowest later version that the advisory names as fixed, if there is one.
	FixVersion string
	// Advised is the highest FixVersion among the findings of this extension version.
	Advised string
}

// Names returns the id and the aliases.
func (f Finding) Names() []string { return slices.Concat([]string{f.ID}, f.Aliases) }

// A Report is the result of a scan.
type Report struct {
	// Findings is sorted by extension, then by id.
	Findings []Finding
	// Scanned counts the extension versions that were looked up.
	Scanned int
	// Skipped lists those whose id is no Maven name, which OSV cannot know.
	Skipped []extension.Ref
	// Problems names the records and queries that failed. With any, the report is partial, and a
	// finding's absence from it means nothing.
	Problems []error
}

// A Source is an [API] or a [Dump].
type Source interface {
	// records calls each, one call at a time, with at least every record about the packages, or with
	// why it could not be read.
	records(ctx context.Context, packages []string, each func(record, error)) error
}

// Open returns the API for an http or https URL, and the dump for a path. Cache may be nil.
func Open(client *fetch.Client, location string, cache Cache) (Source, error) {
	if !strings.Contains(location, "://") {
		return Dump(location), nil
	}
	site, err := client.Site(location)
	if err != nil {
		return nil, fmt.Errorf("OSV: %w", err)
	}
	return API{site, cache}, nil
}

// Scan looks up extension versions.
func Scan(ctx context.Context, source Source, refs []extension.Ref) (Report, error) {
	var report Report
	byPackage := map[string][]extension.Ref{}
	for _, ref := range slices.Compact(slices.SortedFunc(slices.Values(refs), extension.Ref.Compare)) {
		if group, artifact, ok := extension.Maven(ref.ID); ok {
			byPackage[group+":"+artifact] = append(byPackage[group+":"+artifact], ref)
			report.Scanned++
		} else {
			report.Skipped = append(report.Skipped, ref)
		}
	}
	hits := map[extension.Ref][]Finding{}
	err := source.records(ctx, slices.Sorted(maps.Keys(byPackage)), func(r record, err error) {
		if err == nil && r.Withdrawn == "" {
			var found []Finding
			found, err = r.match(byPackage)
			for _, f := range found {
				hits[f.Extension] = append(hits[f.Extension], f)
			}
		}
		if err != nil {
			report.Problems = append(report.Problems, err)
		}
	})
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return Report{}, err
	}
	for _, ref := range slices.SortedFunc(maps.Keys(hits), extension.Ref.Compare) {
		report.Findings = append(report.Findings, merge(hits[ref])...)
	}
	slices.SortFunc(report.Problems, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	return report, nil
}

// merge joins the hits on one extension version that share a name, directly or through others.
func merge(hits []Finding) []Finding {
	slices.SortStableFunc(hits, func(a, b Finding) int { return cmp.Compare(a.ID, b.ID) })
	var merged []Finding
	advised := ""
	for _, hit := range hits {
		advised = later(advised, hit.FixVersion)
		merged = slices.DeleteFunc(merged, func(other Finding) bool {
			names := hit.Names()
			same := slices.ContainsFunc(other.Names(), func(name string) bool { return slices.Contains(names, name) })
			if same {
				hit = join(other, hit)
			}
			return same
		})
		merged = append(merged, hit)
	}
	for i := range merged {
		f := &merged[i]
		names := slices.Compact(slices.Sorted(slices.Values(f.Names())))
		if cve := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "CVE-") }); cve >= 0 {
			f.ID = names[cve]
		}
		f.Aliases, f.Advised = slices.DeleteFunc(names, func(name string) bool { return name == f.ID }), advised
	}
	slices.SortFunc(merged, func(a, b Finding) int { return cmp.Compare(a.ID, b.ID) })
	return merged
}

func join(a, b Finding) Finding {
	if b.ID < a.ID {
		a, b = b, a
	}
	a.Aliases = slices.Concat(a.Aliases, b.Names())
	a.Summary, a.FixVersion = cmp.Or(a.Summary, b.Summary), later(a.FixVersion, b.FixVersion)
	if b.Vector != "" && (a.Vector == "" || b.Score > a.Score) || a.Vector == "" && b.Severity > a.Severity {
		a.Score, a.Vector, a.Severity = b.Score, b.Vector, b.Severity
	}
	return a
}

func later(a, b string) string {
	if a == "" || (b != "" && version.CompareMaven(b, a) > 0) {
		return b
	}
	return a
}
