// Package extension describes extensions, and reads a member's inventory of them from XWiki's
// descriptors, from jars and from CycloneDX SBOMs.
//
// Reading never fails as a whole. Whatever could not be read is named in [Inventory.Problems], and
// [Inventory.Keeping] carries over what was last known of it, so a half-written file or an
// unreadable folder does not read as "uninstalled". Nothing here writes a file or uses the network.
package extension

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// Root is the namespace that every wiki sees.
const Root = "{root}"

// MaxNameBytes bounds an id or a version, so that a pair of them fits a database index.
const MaxNameBytes = 512

// ErrUnknown says that a repository or a catalog does not have the version asked for.
var ErrUnknown = errors.New("unknown extension")

// Wiki returns the namespace of a wiki.
func Wiki(id string) string { return "wiki:" + id }

// A Ref names one version of an extension or of a feature.
type Ref struct {
	ID      string `json:"id"`
	Version string `json:"version"`
}

// String returns id/version, as XWiki writes it.
func (r Ref) String() string { return r.ID + "/" + r.Version }

// Compare orders by id, then by version as plain text. It serves to make output repeatable.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.ID, other.ID), cmp.Compare(r.Version, other.Version))
}

// Maven returns the group and artifact of an id of the form group:artifact[:classifier[:type]].
func Maven(id string) (group, artifact string, ok bool) {
	group, rest, _ := strings.Cut(id, ":")
	artifact, _, _ = strings.Cut(rest, ":")
	return group, artifact, group != "" && artifact != ""
}

// A Dependency is another extension, or a feature, that an extension needs.
type Dependency struct {
	ID         string `json:"id"`
	Constraint string `json:"constraint,omitempty"`
	Optional   bool   `json:"optional,omitempty"`
}

// An Extension is one version of an extension, in a repository or on a member.
type Extension struct {
	Ref
	Type        string   `json:"type,omitempty"`
	Name        string   `json:"name,omitempty"`
	Summary     string   `json:"summary,omitempty"`
	Category    string   `json:"category,omitempty"`
	Website     string   `json:"website,omitempty"`
	Authors     []string `json:"authors,omitempty"`
	Recommended bool     `json:"recommended,omitempty"`
	Votes       int      `json:"votes,omitempty"`
	Rating      float64  `json:"rating,omitempty"`

	// Features are the other ids that it provides.
	Features []Ref `json:"features,omitempty"`
	// AllowedNamespaces says where it may be installed. Empty means anywhere.
	AllowedNamespaces []string     `json:"allowed_namespaces,omitempty"`
	Dependencies      []Dependency `json:"dependencies,omitempty"`
	// Opaque says that its source names it without saying what it needs.
	Opaque bool `json:"opaque,omitempty"`

	// Core says that it ships with the app: every namespace sees it and none can replace it.
	Core bool `json:"core,omitempty"`
	// Namespaces says where it is installed: [Root] or wikis. A core extension has none.
	Namespaces []string `json:"namespaces,omitempty"`
	// Transitive says that it was installed only because another extension needs it.
	Transitive bool `json:"transitive,omitempty"`
	// Origin is the file that an inventory read it from.
	Origin string `json:"origin,omitempty"`
}

// Normalize trims the text of e, fills in the versions that features leave out, and reports a
// missing or unusable id or version. Every reader calls it; so should whoever accepts extensions
// from elsewhere.
func (e *Extension) Normalize() error {
	trim(&e.ID, &e.Version, &e.Type, &e.Name, &e.Summary, &e.Category, &e.Website)
	for _, list := range [][]string{e.Authors, e.AllowedNamespaces, e.Namespaces} {
		for i := range list {
			trim(&list[i])
		}
	}
	if err := cmp.Or(checkName("id", e.ID), checkName("version", e.Version)); err != nil {
		return err
	}
	for i := range e.Features {
		feature := &e.Features[i]
		trim(&feature.ID, &feature.Version)
		feature.Version = cmp.Or(feature.Version, e.Version)
		if err := checkName("id of a feature", feature.ID); err != nil {
			return err
		}
	}
	for i := range e.Dependencies {
		dependency := &e.Dependencies[i]
		trim(&dependency.ID, &dependency.Constraint)
		if err := checkName("id of a dependency", dependency.ID); err != nil {
			return err
		}
	}
	return nil
}

// trim also drops what PostgreSQL refuses in text.
func trim(fields ...*string) {
	for _, field := range fields {
		*field = strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(*field, "\uFFFD"), "\x00", ""))
	}
}

func checkName(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is missing", what)
	case len(name) > MaxNameBytes:
		return fmt.Errorf("the %s is longer than %d bytes", what, MaxNameBytes)
	case strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("the %s %q holds a control character", what, name)
	}
	return nil
}
