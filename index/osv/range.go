package osv

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/soloist/soloist/index/version"
)

type versionRange struct {
	Type   string
	Events []event
}

type event struct {
	Introduced   string
	Fixed        string
	LastAffected string `json:"last_affected"`
	Limit        string
}

// ordered reports whether the bounds are versions. Those of a GIT range are commits.
func (r versionRange) ordered() bool { return r.Type == "ECOSYSTEM" || r.Type == "SEMVER" }

func (r versionRange) check() error {
	switch {
	case r.Type == "GIT":
		return nil
	case !r.ordered():
		return fmt.Errorf("has the unknown type %q", r.Type)
	case !slices.ContainsFunc(r.Events, func(e event) bool { return e.Introduced != "" }):
		return errors.New(`has no "introduced" event`)
	}
	for _, e := range r.Events {
		if e.bound() == "" || e.bound() != e.Introduced+e.Fixed+e.LastAffected+e.Limit {
			return errors.New("has an event that does not hold exactly one bound")
		}
	}
	return nil
}

func (e event) bound() string { return cmp.Or(e.Introduced, e.Fixed, e.LastAffected, e.Limit) }

func compareEvents(a, b event) int {
	// An introduction at "0" precedes every version, even 0-alpha.
	switch aFirst, bFirst := a.Introduced == "0", b.Introduced == "0"; {
	case aFirst && bFirst:
		return 0
	case aFirst:
		return -1
	case bFirst:
		return 1
	}
	return version.CompareMaven(a.bound(), b.bound())
}

// contains plays the events up to v in version order, whatever order they were written in.
func (r versionRange) contains(v string) bool {
	var passed []event
	limited, belowLimit := false, false
	for _, e := range r.Events {
		c := version.CompareMaven(e.bound(), v)
		switch {
		case e.Limit != "":
			limited, belowLimit = true, belowLimit || e.Limit == "*" || c > 0
		case e.bound() == "":
		case e.Introduced == "0" || c < 0 || (c == 0 && e.LastAffected == ""):
			passed = append(passed, e)
		}
	}
	if !r.ordered() || (limited && !belowLimit) {
		return false
	}
	slices.SortStableFunc(passed, compareEvents)
	inside := false
	for len(passed) > 0 {
		opened := 0
		for first := passed[0]; len(passed) > 0 && compareEvents(first, passed[0]) == 0; passed = passed[1:] {
			if passed[0].Introduced != "" {
				opened++
			} else {
				opened--
			}
		}
		// A start and an end at one version cancel: two ranges meet there, or one ends where it starts.
		if opened != 0 {
			inside = opened > 0
		}
	}
	return inside
}
