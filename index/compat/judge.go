// Package compat finds the newest version of an extension that a namespace could install.
//
// A version is compatible when the namespace is allowed, some choice of versions satisfies all its
// required dependencies and theirs at once, no core extension has to be replaced, and no installed
// extension loses what it needs. Features count as what they stand for; cycles are fine. A
// dependency may upgrade an installed extension, never downgrade one, and goes to the root when it
// is allowed only there. Maven's exclusions and managed versions are not applied.
//
// The package does no I/O of its own. It asks its [Catalog] for an older version only when the
// newer ones failed, asks each question once, and keeps only what judging needs. A catalog's error
// is returned as an error, never as "incompatible".
package compat

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/version"
)

// A Catalog is what the repositories offer. It is called concurrently if the Judge is.
type Catalog interface {
	// Latest returns the newest known version of the extension with this id and of each extension
	// that has it as a feature: what a crawl's listing gives. It may leave out the extension itself.
	Latest(ctx context.Context, name string) ([]extension.Ref, error)
	// Versions returns the versions of an extension in any order, or none if it is unknown.
	Versions(ctx context.Context, id string) ([]string, error)
	// Describe returns a version with its dependencies, or [extension.ErrUnknown].
	Describe(ctx context.Context, ref extension.Ref) (extension.Extension, error)
}

// A Ruling is about one extension in one namespace.
type Ruling struct {
	Namespace string
	// Version is the newest stable version that is compatible, or Installed if none above it is.
	// It is empty when there is neither.
	Version string
	// Installed is the version that the namespace has now, as core, on the root or as its own.
	Installed string
	// Reason says why the newest stable version is not Version, if it is not, or that it is core.
	Reason string
	// Assumed says that Version, or something it needs, is opaque and was taken to need nothing.
	Assumed bool
}

// Upgrade reports whether the ruling offers a newer version of an installed extension.
func (v Ruling) Upgrade() bool {
	return v.Installed != "" && v.Version != "" && version.Compare(v.Version, v.Installed) > 0
}

// A Judge judges against one inventory. It remembers the catalog's answers, errors included, so make
// one for each index. It is safe for concurrent use.
type Judge struct {
	catalog  Catalog
	site     site
	latest   memo[string, []extension.Ref]
	versions memo[string, []string]
	releases memo[extension.Ref, *release]
	needs    memo[extension.Dependency, *need]
	rules    memo[string, rule]
}

// New returns a judge for one member's core and installed extensions.
func New(catalog Catalog, inventory []extension.Extension) *Judge {
	j := &Judge{catalog: catalog}
	j.site = j.newSite(inventory)
	return j
}

// Newest returns a ruling on the extension for each namespace, in the order given.
func (j *Judge) Newest(ctx context.Context, id string, namespaces ...string) ([]Ruling, error) {
	rulings := make([]Ruling, len(namespaces))
	var ruling Ruling
	forAll := false
	for i, namespace := range namespaces {
		// Most rulings never touch anything that differs between wikis, and then serve for all.
		if !forAll {
			p := &plan{Judge: j, chosen: map[string]choice{}, dead: map[placed]string{}}
			var err error
			if ruling, err = p.newest(ctx, id, namespace); err != nil {
				return nil, fmt.Errorf("judge %s for %s: %w", id, namespace, err)
			}
			forAll = !p.particular
		}
		ruling.Namespace = namespace
		rulings[i] = ruling
	}
	return rulings, nil
}

// offers yields the versions that might provide name, best first: the extension of that id before
// those with the feature, and for each the listed version, then the other stable ones, then the rest.
func (j *Judge) offers(ctx context.Context, name string, withFeatures bool) iter.Seq2[extension.Ref, error] {
	return func(yield func(extension.Ref, error) bool) {
		heads, err := j.latest.get(name, func() ([]extension.Ref, error) {
			refs, err := j.catalog.Latest(ctx, name)
			return ownFirst(name, refs), err
		})
		if err != nil {
			yield(extension.Ref{}, err)
			return
		}
		if !withFeatures {
			heads = heads[:1]
		} else if heads[0].Version == "" && len(heads) > 1 {
			// A listed provider is tried before asking the repositories about what is probably no id.
			heads = slices.Concat(heads[1:], heads[:1])
		}
		for _, head := range heads {
			early := head.Version != "" && version.Stable(head.Version)
			if early && !yield(head, nil) {
				return
			}
			versions, err := j.versions.get(head.ID, func() ([]string, error) {
				versions, err := j.catalog.Versions(ctx, head.ID)
				return stableFirst(versions), err
			})
			if err != nil {
				yield(head, err)
				return
			}
			for _, v := range versions {
				if (!early || v != head.Version) && !yield(extension.Ref{ID: head.ID, Version: v}, nil) {
					return
				}
			}
		}
	}
}

// ownFirst sorts refs behind the one whose id is name, which has no version if it was not listed.
func ownFirst(name string, refs []extension.Ref) []extension.Ref {
	heads := []extension.Ref{{ID: name}}
	for _, ref := range slices.SortedFunc(slices.Values(refs), extension.Ref.Compare) {
		if ref.ID == name {
			heads[0] = ref
		} else {
			heads = append(heads, ref)
		}
	}
	return heads
}

func stableFirst(versions []string) []string {
	var stable, others []string
	for _, v := range version.NewestFirst(versions) {
		if version.Stable(v) {
			stable = append(stable, v)
		} else {
			others = append(others, v)
		}
	}
	return append(stable, others...)
}

// describe returns nil for a version that the catalog does not have.
func (j *Judge) describe(ctx context.Context, ref extension.Ref) (*release, error) {
	return j.releases.get(ref, func() (*release, error) {
		e, err := j.catalog.Describe(ctx, ref)
		if errors.Is(err, extension.ErrUnknown) {
			return nil, nil
		}
		e.Ref = ref
		return j.newRelease(e), err
	})
}

// A memo computes each value once, however many goroutines want it.
type memo[K comparable, V any] struct {
	mutex   sync.Mutex
	entries map[K]*memoEntry[V]
}

type memoEntry[V any] struct {
	once  sync.Once
	value V
	err   error
}

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	m.mutex.Lock()
	entry := m.entries[key]
	if entry == nil {
		if m.entries == nil {
			m.entries = map[K]*memoEntry[V]{}
		}
		entry = &memoEntry[V]{}
		m.entries[key] = entry
	}
	m.mutex.Unlock()
	entry.once.Do(func() { entry.value, entry.err = compute() })
	return entry.value, entry.err
}
