package compat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/version"
)

// parse reads "id/version" and then words: >id:constraint needs, ?id optional, +feature/version,
// !allowed, @namespace, core and opaque.
func parse(lines ...string) []extension.Extension {
	var all []extension.Extension
	for _, line := range lines {
		words := strings.Fields(line)
		e := extension.Extension{Core: slices.Contains(words, "core"), Opaque: slices.Contains(words, "opaque")}
		e.ID, e.Version, _ = strings.Cut(words[0], "/")
		for _, word := range words[1:] {
			switch rest := word[1:]; word[0] {
			case '>', '?':
				id, constraint, _ := strings.Cut(rest, ":")
				e.Dependencies = append(e.Dependencies, extension.Dependency{ID: id, Constraint: constraint, Optional: word[0] == '?'})
			case '+':
				id, v, _ := strings.Cut(rest, "/")
				e.Features = append(e.Features, extension.Ref{ID: id, Version: v})
			case '!':
				e.AllowedNamespaces = append(e.AllowedNamespaces, rest)
			case '@':
				e.Namespaces = append(e.Namespaces, rest)
			}
		}
		all = append(all, e)
	}
	return all
}

// A shelf is a catalog whose versions are given oldest first.
type shelf struct {
	all    []extension.Extension
	asked  []string
	broken string
}

func (s *shelf) Latest(_ context.Context, name string) (refs []extension.Ref, _ error) {
	seen := map[string]bool{}
	for _, e := range slices.Backward(s.all) {
		if !seen[e.ID] && (e.ID == name || slices.ContainsFunc(e.Features, func(f extension.Ref) bool { return f.ID == name })) {
			refs = append(refs, e.Ref)
		}
		seen[e.ID] = true
	}
	return refs, nil
}

func (s *shelf) Versions(_ context.Context, id string) (versions []string, _ error) {
	s.asked = append(s.asked, id)
	for _, e := range s.all {
		if e.ID == id {
			versions = append(versions, e.Version)
		}
	}
	return versions, nil
}

func (s *shelf) Describe(_ context.Context, ref extension.Ref) (extension.Extension, error) {
	s.asked = append(s.asked, ref.String())
	if ref.ID == s.broken {
		return extension.Extension{}, errors.New("repository is down")
	}
	return s.all[slices.IndexFunc(s.all, func(e extension.Extension) bool { return e.Ref == ref })], nil
}

func TestRulings(t *testing.T) {
	namespaces := []string{extension.Root, "wiki:a", "wiki:b"}
	for name, c := range map[string]struct{ catalog, site, want, reason string }{
		"newest stable":           {"x/1; x/2; x/3-rc-1", "", "2 2 2", ""},
		"nothing stable":          {"x/1-rc-1", "", "- - -", "no repository has a stable version"},
		"older one fits the core": {"x/1 >p:14; x/2 >p:16", "p/15 core", "1 1 1", "x/2 needs p 16, but the core has 15"},
		"itself core":             {"x/2", "x/1 core", "1 1 1", "part of the core"},
		"replaces the core":       {"x/1 +p/1", "p/1 core", "- - -", "would replace p"},
		"missing dependency":      {"y/1 >z; x/1 >y", "", "- - -", "y/1 needs z, but no repository"},
		"optional dependency":     {"x/1 ?y", "", "1 1 1", ""},
		"root only":               {"x/1 !{}", "", "1 - -", "not allowed in wiki:b"},
		"pattern matches whole":   {"x/1 ![wiki:a|wiki]", "", "- 1 -", "not allowed"},
		"exact namespace":         {"x/1 !wiki:a", "", "- 1 -", "not allowed"},
		"dependency goes to root": {"z/1 >y; y/1 >z !{root}; x/1 >z >y", "", "1 1 1", ""},
		"root needs a wiki's":     {"z/1 !wiki:a; y/1 >z !{root}; x/1 >z >y", "", "- - -", "not allowed"},
		"feature in the core":     {"x/1 >old:2", "new/9 +old/2 core", "1 1 1", ""},
		"feature in the catalog":  {"new/1 +old/1; new/2 +old/2; x/1 >old:[1]", "", "1 1 1", ""},
		"replaced by a feature":   {"x/1", "y/1 +x/1 @{root}", "- - -", "provided by the installed y/1"},
		"installed in one wiki":   {"x/1 >y", "y/1 @wiki:a", "- 1 -", "no repository"},
		"upgrades a dependency":   {"y/2; x/1 >y:2", "y/1 @{root}", "1 1 1", ""},
		"never downgrades":        {"y/1; x/1 >y:[1]", "y/2 @wiki:b", "1 1 -", "y/2 is installed"},
		"breaks a dependent":      {"x/1; x/2; x/3", "x/1 @wiki:b; z/1 >x:[1,3) @wiki:b", "2 3 2", "would break the installed z/1"},
		"upgrades in step":        {"y/2; x/2 >y:[2]", "x/1 >y:[1] @{root}; y/1 @{root}", "2 2 2", ""},
		"cycle":                   {"y/1 >x; x/1 >y", "", "1 1 1", ""},
		"diamond":                 {"b/1; b/2; c/1 >b:[1]; x/1 >b >c", "", "1 1 1", ""},
		"impossible diamond":      {"b/1; b/2; c/1 >b:[1]; x/1 >b:2 >c", "", "- - -", "c/1 needs b [1], but b/2 is needed too"},
		"bad constraint":          {"x/1; x/2 >y:[1", "", "1 1 1", `bad version constraint "[1"`},
		"bad pattern":             {"x/1 ![(]", "", "- - -", "bad allowed namespace"},
	} {
		split := func(s string) []string { return strings.FieldsFunc(s, func(r rune) bool { return r == ';' }) }
		rulings, err := New(&shelf{all: parse(split(c.catalog)...)}, parse(split(c.site)...)).Newest(t.Context(), "x", namespaces...)
		if err != nil {
			t.Fatal(name, err)
		}
		var got []string
		for _, ruling := range rulings {
			got = append(got, cmp.Or(ruling.Version, "-"))
		}
		if reason := rulings[2].Reason; strings.Join(got, " ") != c.want || !strings.Contains(reason, c.reason) || (reason == "") != (c.reason == "") {
			t.Errorf("%s: got %v, %q; want %s, %q", name, got, reason, c.want, c.reason)
		}
	}
}

func TestAnUpgradeAsksOnlyForWhatItNeeds(t *testing.T) {
	catalog := &shelf{all: parse("y/1", "y/2 opaque", "x/1", "x/2 >y")}
	rulings, err := New(catalog, parse("x/1 @wiki:a")).Newest(t.Context(), "x", "wiki:a", "wiki:b")
	if err != nil || !rulings[0].Upgrade() || rulings[1].Upgrade() || !rulings[0].Assumed {
		t.Errorf("got %+v, %v", rulings, err)
	}
	if want := []string{"x/2", "y/2"}; !slices.Equal(catalog.asked, want) {
		t.Errorf("asked for %v, want %v", catalog.asked, want)
	}
}

func TestAFailingCatalogIsNoRuling(t *testing.T) {
	_, err := New(&shelf{all: parse("y/1", "x/1", "x/2 >y"), broken: "y"}, nil).Newest(t.Context(), "x", extension.Root)
	if err == nil || !strings.Contains(err.Error(), "repository is down") {
		t.Errorf("got %v", err)
	}
}

func TestADeepFailureIsNotRetriedForEveryCombination(t *testing.T) {
	var lines []string
	for depth := range 12 {
		for v := range 10 {
			lines = append(lines, fmt.Sprintf("free%d/%d", depth, v+1), fmt.Sprintf("e%d/%d >free%d >e%d", depth, v+1, depth, depth+1))
		}
	}
	rulings, err := New(&shelf{all: parse(lines...)}, nil).Newest(t.Context(), "e0", extension.Root)
	if err != nil || !strings.Contains(rulings[0].Reason, "e11/10 needs e12") {
		t.Errorf("got %+v, %v", rulings, err)
	}
}

func TestRulingsAgreeWithTryingEveryCombination(t *testing.T) {
	const ids, versions = 4, 3
	random := rand.New(rand.NewPCG(3, 4))
	constraints := []string{"", "2", "[1]", "[2]", "[1,2]", "[3]", "4"}
	for range 500 {
		var lines []string
		for i := range ids * versions {
			line := fmt.Sprintf("%d/%d", i/versions, i%versions+1)
			for range random.IntN(4) {
				line += fmt.Sprintf(" >%d:%s", random.IntN(ids), constraints[random.IntN(len(constraints))])
			}
			lines = append(lines, line)
		}
		all, want := parse(lines...), ""
		for combination := range 1 << (2 * ids) { // two bits for each id: its version, or 0 for absent
			pick := func(id int) int { return combination >> (2 * id) & 3 }
			sound := pick(0) > 0
			for i, e := range all {
				for _, d := range e.Dependencies {
					constraint, _ := version.ParseConstraint(d.Constraint)
					v := pick(int(d.ID[0] - '0'))
					sound = sound && (pick(i/versions) != i%versions+1 || (v > 0 && constraint.Allows(strconv.Itoa(v))))
				}
			}
			if sound {
				want = max(want, strconv.Itoa(pick(0)))
			}
		}
		rulings, err := New(&shelf{all: all}, nil).Newest(t.Context(), "0", extension.Root)
		if err != nil || rulings[0].Version != want {
			t.Fatalf("%q: got %+v, %v; want %q", lines, rulings, err, want)
		}
	}
}

// A generated catalog has ten versions of everything, of which only the oldest fits the core.
type generated struct{}

func (generated) Latest(_ context.Context, name string) ([]extension.Ref, error) {
	return []extension.Ref{{ID: name, Version: "10"}}, nil
}

func (generated) Versions(context.Context, string) ([]string, error) {
	return strings.Fields("1 2 3 4 5 6 7 8 9 10"), nil
}

func (generated) Describe(_ context.Context, ref extension.Ref) (extension.Extension, error) {
	line := fmt.Sprintf("%s >platform:%s >%s-api:[%[2]s]", ref, ref.Version, ref.ID)
	if strings.HasSuffix(ref.ID, "-api") {
		line = ref.String()
	} else if strings.HasSuffix(ref.ID, "0") {
		line += " ![wiki:.*]"
	}
	return parse(line)[0], nil
}

func BenchmarkJudge50000VersionsFor200Wikis(b *testing.B) {
	var wikis []string
	for i := range 200 {
		wikis = append(wikis, extension.Wiki(strconv.Itoa(i)))
	}
	for b.Loop() {
		judge := New(generated{}, parse("platform/1 core"))
		for i := range 5000 {
			rulings, err := judge.Newest(b.Context(), fmt.Sprintf("org.example.contrib.application-%d", i), wikis...)
			if err != nil || rulings[199].Version != "1" {
				b.Fatal(rulings, err)
			}
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc)/1e6, "live-MB")
		runtime.KeepAlive(judge)
	}
}
