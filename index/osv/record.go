package osv

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/version"
)

// A record is an advisory in OSV's schema.
type record struct {
	ID        string
	Withdrawn string
	Summary   string
	Aliases   []string
	Severity  []vector
	Affected  []affected
	// Each database puts what it likes here.
	DatabaseSpecific json.RawMessage `json:"database_specific"`
}

type mavenName struct {
	Ecosystem string `json:"ecosystem"`
	Name      string `json:"name"`
}

// isMaven also accepts Maven:URL, which names a repository other than Central.
func (p mavenName) isMaven() bool {
	ecosystem, _, _ := strings.Cut(p.Ecosystem, ":")
	return ecosystem == "Maven"
}

type affected struct {
	Package  mavenName
	Severity []vector
	Versions []string
	Ranges   []versionRange
}

func decode[T any](data []byte, into *T) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func parseRecord(data []byte) (record, error) {
	var r record
	if err := decode(data, &r); err != nil {
		return record{}, err
	}
	if r.ID == "" {
		return record{}, errors.New("it has no id, so it is not an OSV record")
	}
	r.Aliases = slices.DeleteFunc(r.Aliases, func(alias string) bool { return alias == "" })
	r.Summary = strings.ReplaceAll(r.Summary, "\x00", "")
	for _, name := range append([]string{r.ID}, r.Aliases...) {
		if strings.Contains(name, "\x00") || len(name) > extension.MaxNameBytes {
			return record{}, fmt.Errorf("its id or an alias holds a NUL, or is longer than %d bytes", extension.MaxNameBytes)
		}
	}
	return r, nil
}

// match returns a hit for each version affected. A flaw in the record is returned beside them, so
// that a bad vector or range hides nothing that the rest of it shows.
func (r record) match(byPackage map[string][]extension.Ref) ([]Finding, error) {
	entries := map[string]entrySet{}
	for _, entry := range r.Affected {
		if entry.Package.isMaven() && byPackage[entry.Package.Name] != nil {
			entries[entry.Package.Name] = append(entries[entry.Package.Name], entry)
		}
	}
	var hits []Finding
	var flaw error
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		set := entries[name]
		flaw = cmp.Or(flaw, set.check())
		for _, ref := range byPackage[name] {
			i := slices.IndexFunc(set, func(entry affected) bool { return entry.contains(ref.Version) })
			if i < 0 {
				continue
			}
			hit := Finding{
				Extension: ref, ID: r.ID, Aliases: r.Aliases, Summary: r.Summary,
				URL: "https://osv.dev/vulnerability/" + url.PathEscape(r.ID), FixVersion: set.fixAfter(ref.Version),
			}
			flaw = cmp.Or(flaw, hit.rate(slices.Concat(set[i].Severity, r.Severity), r.DatabaseSpecific))
			hits = append(hits, hit)
		}
	}
	if flaw != nil {
		flaw = fmt.Errorf("advisory %s: %w", r.ID, flaw)
	}
	return hits, flaw
}

func (a affected) contains(v string) bool {
	return slices.ContainsFunc(a.Ranges, func(r versionRange) bool { return r.contains(v) }) ||
		slices.ContainsFunc(a.Versions, func(listed string) bool { return version.CompareMaven(listed, v) == 0 })
}

// An entrySet is what one record says about one package.
type entrySet []affected

func (set entrySet) check() error {
	usable := false
	for _, entry := range set {
		usable = usable || len(entry.Versions) > 0
		for _, r := range entry.Ranges {
			if err := r.check(); err != nil {
				return fmt.Errorf("a range of %s %w", entry.Package.Name, err)
			}
			usable = usable || r.ordered()
		}
	}
	if !usable {
		return fmt.Errorf("it names %s, but none of its versions", set[0].Package.Name)
	}
	return nil
}

// fixAfter returns the lowest fix above v, passing over one that another range still holds.
func (set entrySet) fixAfter(v string) string {
	best := ""
	for _, entry := range set {
		for _, r := range entry.Ranges {
			for _, e := range r.Events {
				if r.ordered() && e.Fixed != "" && version.CompareMaven(e.Fixed, v) > 0 &&
					(best == "" || version.CompareMaven(e.Fixed, best) < 0) &&
					!slices.ContainsFunc(set, func(other affected) bool { return other.contains(e.Fixed) }) {
					best = e.Fixed
				}
			}
		}
	}
	return best
}
