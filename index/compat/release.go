package compat

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/version"
)

// A release is what judging needs of an extension version.
type release struct {
	extension.Ref
	provides []extension.Ref // itself, then its features
	needs    []*need
	allowed  []rule
	opaque   bool
	defect   string // what could not be understood; such a release is never chosen
}

// A need is a required dependency. Equal ones are shared, since versions mostly repeat them.
type need struct {
	extension.Dependency
	version.Constraint
}

func (n *need) String() string { return strings.TrimSpace(n.ID + " " + n.Dependency.Constraint) }

// A rule is an entry of the allowed namespaces.
type rule struct {
	text    string
	pattern *regexp.Regexp
}

func (j *Judge) newRelease(e extension.Extension) *release {
	r := &release{Ref: e.Ref, provides: slices.Concat([]extension.Ref{e.Ref}, e.Features), opaque: e.Opaque}
	for _, dependency := range e.Dependencies {
		if dependency.Optional {
			continue
		}
		n, err := j.needs.get(dependency, func() (*need, error) {
			constraint, err := version.ParseConstraint(dependency.Constraint)
			return &need{dependency, constraint}, err
		})
		if err != nil {
			r.defect = fmt.Sprintf("%s needs %s with a bad %v", r, dependency.ID, err)
		}
		r.needs = append(r.needs, n)
	}
	for _, text := range e.AllowedNamespaces {
		allowed, err := j.rules.get(text, func() (rule, error) { return parseRule(text) })
		if err != nil {
			r.defect = fmt.Sprintf("%s has a bad allowed namespace %s: %v", r, text, err)
		}
		r.allowed = append(r.allowed, allowed)
	}
	return r
}

func parseRule(text string) (rule, error) {
	switch {
	case text == "{}" || text == "":
		return rule{text: extension.Root}, nil
	case text[0] == '[' && text[len(text)-1] == ']':
		pattern, err := regexp.Compile("^(?:" + text[1:len(text)-1] + ")$")
		return rule{text, pattern}, err
	}
	return rule{text: text}, nil
}

func (r *release) allows(namespace string) bool {
	return len(r.allowed) == 0 || slices.ContainsFunc(r.allowed, func(allowed rule) bool {
		if allowed.pattern != nil {
			return namespace != extension.Root && allowed.pattern.MatchString(namespace)
		}
		return allowed.text == namespace
	})
}

// versionOf returns the version at which r provides name, or nothing.
func (r *release) versionOf(name string) string {
	for _, provided := range r.provides {
		if provided.ID == name {
			return provided.Version
		}
	}
	return ""
}

func (r *release) satisfies(n *need) bool {
	v := r.versionOf(n.ID)
	return v != "" && n.Allows(v)
}

// A placed release is in a namespace, or is to be.
type placed struct {
	*release
	namespace string
}

// A site is an inventory, by the id or feature that is provided or needed.
type site struct {
	core      map[string][]*release
	installed map[string][]placed
	neededBy  map[string][]dependent
}

type dependent struct {
	placed
	need *need
}

func (j *Judge) newSite(inventory []extension.Extension) site {
	s := site{map[string][]*release{}, map[string][]placed{}, map[string][]dependent{}}
	for _, e := range inventory {
		r := j.newRelease(e)
		if e.Core {
			for _, provided := range r.provides {
				s.core[provided.ID] = append(s.core[provided.ID], r)
			}
			continue
		}
		for _, namespace := range e.Namespaces {
			for _, provided := range r.provides {
				s.installed[provided.ID] = append(s.installed[provided.ID], placed{r, namespace})
			}
			for _, n := range r.needs {
				s.neededBy[n.ID] = append(s.neededBy[n.ID], dependent{placed{r, namespace}, n})
			}
		}
	}
	return s
}
