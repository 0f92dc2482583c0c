package compat

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/version"
)

// maxSteps bounds the versions tried for one ruling. Reaching it is an error.
const maxSteps = 100_000

// A plan is a search for versions that can be installed together. A failure names the choices that
// caused it, and the search jumps back to the last of them: retrying the unrelated choices in
// between would take exponential time.
type plan struct {
	*Judge
	chosen     map[string]choice // by id or feature
	dead       map[placed]string // fails whatever else is chosen, and why
	steps      int
	assumed    bool // the solution holds an opaque release
	particular bool // the search met something that differs between namespaces
}

// A choice is a release in the plan. One that is kept is installed already.
type choice struct {
	placed
	kept bool
}

// A goal is a need that is still open, in a list whose tail other branches share.
type goal struct {
	need *need
	by   placed
	next *goal
}

type failure struct {
	reason string
	blame  []*release
}

func (p *plan) newest(ctx context.Context, id, namespace string) (Ruling, error) {
	if core := p.site.core[id]; core != nil {
		v := core[0].versionOf(id)
		return Ruling{Version: v, Installed: v, Reason: fmt.Sprintf("%s is part of the core, and changes only with the app", id)}, nil
	}
	var ruling Ruling
	if current, ok := p.installed(id, namespace); ok {
		if current.ID != id {
			return Ruling{Reason: fmt.Sprintf("%s is provided by the installed %s", id, current)}, nil
		}
		ruling.Version, ruling.Installed, namespace = current.Version, current.Version, current.namespace
	}
	for ref, err := range p.offers(ctx, id, false) {
		if err != nil {
			return Ruling{}, err
		}
		if !version.Stable(ref.Version) || (ruling.Installed != "" && version.Compare(ref.Version, ruling.Installed) <= 0) {
			break
		}
		r, err := p.describe(ctx, ref)
		if err != nil {
			return Ruling{}, err
		}
		if r == nil {
			ruling.Reason = cmp.Or(ruling.Reason, fmt.Sprintf("no repository describes %s", ref))
			continue
		}
		failed, err := p.try(ctx, choice{placed: placed{r, namespace}}, nil)
		if err != nil {
			return Ruling{}, err
		}
		if failed == nil {
			ruling.Version, ruling.Assumed = ref.Version, p.assumed
			break
		}
		ruling.Reason = cmp.Or(ruling.Reason, failed.reason)
	}
	if ruling.Version == "" {
		ruling.Reason = cmp.Or(ruling.Reason, fmt.Sprintf("no repository has a stable version of %s", id))
	}
	return ruling, nil
}

// try adds a choice to the plan, and solves its needs and then the rest. It leaves the plan as it was.
func (p *plan) try(ctx context.Context, c choice, rest *goal) (*failure, error) {
	if p.steps++; p.steps > maxSteps {
		return nil, fmt.Errorf("gave up after trying %d versions of its dependencies", maxSteps)
	}
	if !c.kept {
		if failed := p.refuse(c.placed); failed != nil {
			return failed, nil
		}
		for _, n := range slices.Backward(c.needs) {
			rest = &goal{n, c.placed, rest}
		}
	}
	for _, provided := range c.provides {
		if other, taken := p.chosen[provided.ID]; !taken {
			p.chosen[provided.ID] = c
			defer delete(p.chosen, provided.ID)
		} else if other.Ref == c.Ref {
			p.chosen[provided.ID] = c
			defer func() { p.chosen[provided.ID] = other }()
		}
	}
	failed, err := p.solve(ctx, rest)
	switch {
	case err != nil || c.kept:
	case failed == nil:
		p.assumed = p.assumed || c.opaque
	case len(failed.blame) == 1 && failed.blame[0] == c.release:
		p.dead[c.placed] = failed.reason
	}
	return failed, err
}

// solve meets the goals, or says why it cannot.
func (p *plan) solve(ctx context.Context, g *goal) (*failure, error) {
	for ; g != nil; g = g.next {
		if core := p.site.core[g.need.ID]; core != nil {
			if !slices.ContainsFunc(core, func(r *release) bool { return r.satisfies(g.need) }) {
				return g.fail("the core has " + core[0].versionOf(g.need.ID)), nil
			}
			continue
		}
		c, planned := p.chosen[g.need.ID]
		if !planned {
			return p.choose(ctx, g)
		}
		if !c.satisfies(g.need) {
			return g.fail(fmt.Sprintf("%s is needed too", c), c.release), nil
		}
		if !sees(g.by.namespace, c.namespace) {
			return p.choose(ctx, g) // the root cannot use a wiki's copy, and needs one of its own
		}
	}
	return nil, ctx.Err()
}

// choose tries each way to meet a goal, until the goals after it can be met too.
func (p *plan) choose(ctx context.Context, g *goal) (*failure, error) {
	all := &failure{blame: []*release{g.by.release}}
	for c, err := range p.choices(ctx, g) {
		if err != nil {
			return nil, err
		}
		failed, err := p.try(ctx, c, g.next)
		if failed == nil || !slices.Contains(failed.blame, c.release) {
			return failed, err
		}
		all.reason = cmp.Or(all.reason, failed.reason)
		for _, blamed := range failed.blame {
			if blamed != c.release && !slices.Contains(all.blame, blamed) {
				all.blame = append(all.blame, blamed)
			}
		}
	}
	if all.reason != "" {
		return all, nil
	}
	if current, ok := p.installed(g.need.ID, g.by.namespace); ok {
		return g.fail(fmt.Sprintf("%s is installed and no newer version fits", current)), nil
	}
	return g.fail("no repository has such a version"), nil
}

// choices yields what satisfies a goal: what is installed, then what the catalog offers.
func (p *plan) choices(ctx context.Context, g *goal) iter.Seq2[choice, error] {
	return func(yield func(choice, error) bool) {
		current, present := p.installed(g.need.ID, g.by.namespace)
		if present && current.satisfies(g.need) && !yield(choice{current, true}, nil) {
			return
		}
		for ref, err := range p.offers(ctx, g.need.ID, true) {
			var r *release
			if err == nil && (ref.ID != g.need.ID || g.need.Allows(ref.Version)) {
				r, err = p.describe(ctx, ref)
			}
			if err != nil {
				yield(choice{}, err)
				return
			}
			if r == nil || !r.satisfies(g.need) {
				continue
			}
			c := choice{placed: placed{r, g.by.namespace}}
			if present {
				if version.Compare(r.versionOf(g.need.ID), current.versionOf(g.need.ID)) < 0 || r.Ref == current.Ref {
					continue
				}
				c.namespace = current.namespace
			} else if !r.allows(c.namespace) && r.allows(extension.Root) {
				c.namespace = extension.Root
			}
			if !yield(c, nil) {
				return
			}
		}
	}
}

// refuse says why a release cannot join the plan, its own needs aside.
func (p *plan) refuse(c placed) *failure {
	fail := func(reason string, others ...*release) *failure { return &failure{reason, append(others, c.release)} }
	if reason := cmp.Or(c.defect, p.dead[c]); reason != "" {
		return fail(reason)
	}
	p.particular = p.particular || len(c.allowed) > 0
	if !c.allows(c.namespace) {
		return fail(fmt.Sprintf("%s is not allowed in %s", c, c.namespace))
	}
	if other, planned := p.chosen[c.ID]; planned && other.Ref != c.Ref {
		return fail(fmt.Sprintf("%s and %s are both needed", other, c), other.release)
	}
	for _, provided := range c.provides {
		if p.site.core[provided.ID] != nil {
			return fail(fmt.Sprintf("%s would replace %s, which is part of the core", c, provided.ID))
		}
		for _, d := range p.site.neededBy[provided.ID] {
			if d.need.Allows(provided.Version) || c.versionOf(d.ID) != "" {
				continue
			}
			p.particular = true
			if replacement, planned := p.chosen[d.ID]; sees(d.namespace, c.namespace) && (!planned || replacement.kept) {
				return fail(fmt.Sprintf("%s would break the installed %s, which needs %s", c, d.release, d.need))
			}
		}
	}
	return nil
}

// installed returns what provides name to a namespace now.
func (p *plan) installed(name, namespace string) (placed, bool) {
	for _, current := range p.site.installed[name] {
		p.particular = p.particular || current.namespace != extension.Root
		if sees(namespace, current.namespace) {
			return current, true
		}
	}
	return placed{}, false
}

// sees reports whether a namespace can use what is installed in another.
func sees(namespace, other string) bool { return other == extension.Root || other == namespace }

func (g *goal) fail(obstacle string, others ...*release) *failure {
	return &failure{fmt.Sprintf("%s needs %s, but %s", g.by, g.need, obstacle), append(others, g.by.release)}
}
