package version

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Constraint is a set of versions, in XWiki's order. The zero value allows every version.
type Constraint struct {
	all [][]interval // a version must be in one interval of each group
}

// An interval is open on a side whose bound is empty.
type interval struct {
	low, high         string
	withLow, withHigh bool
}

// ParseConstraint reads a constraint as XWiki writes it:
//
//	1.0                 1.0 or newer
//	[1.0]               exactly 1.0
//	[1,2),[3,)          either range
//	{[1,3)},{[2,4)}     both groups
//
// An empty constraint allows every version.
func ParseConstraint(s string) (Constraint, error) {
	rest := strings.TrimSpace(s)
	if !strings.ContainsAny(rest, "[](){},") {
		return Constraint{all: [][]interval{{{low: rest, withLow: true}}}}, nil
	}
	if rest[0] != '{' {
		rest = "{" + rest + "}"
	}
	var c Constraint
	for rest != "" {
		group, after, closed := strings.Cut(rest, "}")
		if !closed || rest[0] != '{' {
			return Constraint{}, fmt.Errorf("version constraint %q: each group must be inside { and }", s)
		}
		intervals, err := parseIntervals(strings.TrimSpace(group[1:]))
		if err != nil {
			return Constraint{}, fmt.Errorf("version constraint %q: %w", s, err)
		}
		c.all = append(c.all, intervals)
		rest = skipComma(after)
	}
	return c, nil
}

func parseIntervals(s string) ([]interval, error) {
	var intervals []interval
	for {
		end := strings.IndexAny(s, "])")
		if end < 0 || (s[0] != '[' && s[0] != '(') || strings.ContainsAny(s[1:end], "[({") {
			return nil, errors.New("a range starts with [ or ( and ends with ] or )")
		}
		low, high, two := strings.Cut(s[1:end], ",")
		if !two {
			high = low
		}
		in := interval{strings.TrimSpace(low), strings.TrimSpace(high), s[0] == '[', s[end] == ']'}
		switch {
		case strings.Contains(high, ","):
			return nil, errors.New("a range has at most two bounds")
		case !two && (in.low == "" || !in.withLow || !in.withHigh):
			return nil, errors.New("an exact version is written as [1.0]")
		case in.low != "" && in.high != "" && Compare(in.low, in.high) > 0:
			return nil, fmt.Errorf("the lower bound %s is above the upper bound %s", in.low, in.high)
		}
		intervals = append(intervals, in)
		if s = skipComma(s[end+1:]); s == "" {
			return intervals, nil
		}
	}
}

func skipComma(s string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(s), ","))
}

// Allows reports whether v satisfies the constraint.
func (c Constraint) Allows(v string) bool {
	for _, group := range c.all {
		if !slices.ContainsFunc(group, func(in interval) bool { return in.contains(v) }) {
			return false
		}
	}
	return true
}

func (in interval) contains(v string) bool {
	return (in.low == "" || before(in.low, v, in.withLow)) && (in.high == "" || before(v, in.high, in.withHigh))
}

func before(a, b string, orEqual bool) bool {
	c := Compare(a, b)
	return c < 0 || (orEqual && c == 0)
}
