// Package version orders versions as XWiki and as Maven do, and reads XWiki's constraints.
//
// The two orders differ, for example on 1.0.RELEASE against 1.0-jre. The index uses XWiki's
// ([Compare]); advisories are written in Maven's ([CompareMaven]). Every string is a version.
// Both orders are antisymmetric, but neither is transitive on odd mixes of words and numbers,
// because the originals are not.
package version

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

type pieceKind int

// In ascending order.
const (
	qualifier pieceKind = iota
	integer
	text
)

type piece struct {
	kind  pieceKind
	value int
	text  string
}

// usualPieces sizes a buffer that keeps ordinary comparisons off the heap.
const usualPieces = 8

var qualifiers = map[string]int{
	"alpha": -5, "a": -5, "beta": -4, "b": -4, "milestone": -3, "m": -3,
	"rc": -2, "cr": -2, "snapshot": -1, "ga": 0, "final": 0, "sp": 1,
}

// Compare returns -1, 0 or 1 as a is older than, the same as, or newer than b in XWiki's order.
func Compare(a, b string) int {
	var bufferA, bufferB [usualPieces]piece
	left, right := split(bufferA[:0], a), split(bufferB[:0], b)
	inText := false
	for ; len(left) > 0 && len(right) > 0; left, right = left[1:], right[1:] {
		l, r := left[0], right[0]
		if l.isText() != r.isText() {
			if l.isText() == inText {
				return sign(leadingRun(left))
			}
			return -sign(leadingRun(right))
		}
		if c := cmp.Or(cmp.Compare(l.kind, r.kind), cmp.Compare(l.value, r.value), cmp.Compare(l.text, r.text)); c != 0 {
			return c
		}
		inText = l.isText()
	}
	return sign(left) - sign(right)
}

// Stable reports whether v is a release: no alpha, beta, milestone, candidate or snapshot.
func Stable(v string) bool {
	var buffer [usualPieces]piece
	return !slices.ContainsFunc(split(buffer[:0], v), func(p piece) bool { return p.value < 0 })
}

// NewestFirst returns a sorted copy of versions, in XWiki's order and without repeats. The result
// does not depend on the order given.
func NewestFirst(versions []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(versions)))
	slices.SortStableFunc(sorted, func(a, b string) int { return Compare(b, a) })
	return sorted
}

func split(pieces []piece, v string) []piece {
	for v = strings.ToLower(v); v != ""; {
		var token string
		token, _, v = cutToken(v)
		pieces = append(pieces, newPiece(token))
	}
	for len(pieces) > 0 && sign(pieces[len(pieces)-1:]) == 0 {
		pieces = pieces[:len(pieces)-1]
	}
	return pieces
}

// cutToken takes a run of digits or of other characters off v, and the separator after it, if any.
func cutToken(v string) (token string, separator byte, rest string) {
	for i := range len(v) {
		if v[i] == '.' || v[i] == '-' {
			return v[:i], v[i], v[i+1:]
		}
		if isDigit(v[i]) != isDigit(v[0]) {
			return v[:i], 0, v[i:]
		}
	}
	return v, 0, ""
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func newPiece(token string) piece {
	if token == "" {
		return piece{kind: integer}
	}
	if isDigit(token[0]) {
		if n, err := strconv.ParseInt(token, 10, 32); err == nil {
			return piece{kind: integer, value: int(n)}
		}
		return piece{kind: text, text: strings.TrimLeft(token, "0")}
	}
	if rank, ok := qualifiers[token]; ok {
		return piece{kind: qualifier, value: rank}
	}
	return piece{kind: text, text: token}
}

func (p piece) isText() bool { return p.kind == text }

// leadingRun returns the first pieces, as long as they are all text or all not.
func leadingRun(pieces []piece) []piece {
	for i, p := range pieces {
		if p.isText() != pieces[0].isText() {
			return pieces[:i]
		}
	}
	return pieces
}

// sign compares pieces with the zeros that pad a shorter version.
func sign(pieces []piece) int {
	for _, p := range pieces {
		if p.isText() {
			return 1
		}
		if p.value != 0 {
			return cmp.Compare(p.value, 0)
		}
	}
	return 0
}
