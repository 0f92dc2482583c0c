package version

import (
	"cmp"
	"slices"
	"strings"
)

type itemKind int

// In ascending order. Maven nests a list at each dash; since that list always comes last in its
// parent, a marker in a flat list says the same.
const (
	word itemKind = iota
	dash
	number
)

// An item with rank 0 and no text is padding.
type item struct {
	kind itemKind
	rank int    // a word's place; a number's count of digits
	text string // an unknown word; a number's digits, which may not fit an integer
}

const unknownWordRank = 2

// CompareMaven returns -1, 0 or 1 as a is older than, the same as, or newer than b for Maven 3.8.
func CompareMaven(a, b string) int {
	left, right := mavenItems(a), mavenItems(b)
	for ; len(left) > 0 && len(right) > 0; left, right = left[1:], right[1:] {
		l, r := left[0], right[0]
		if c := cmp.Or(cmp.Compare(l.kind, r.kind), cmp.Compare(l.rank, r.rank), cmp.Compare(l.text, r.text)); c != 0 {
			return c
		}
	}
	return mavenSign(left) - mavenSign(right)
}

func mavenSign(items []item) int {
	for _, it := range items {
		if it.rank != 0 {
			return cmp.Compare(it.rank, 0)
		}
	}
	return 0
}

func mavenItems(v string) []item {
	items := make([]item, 0, usualPieces)
	for v = strings.ToLower(v); v != ""; {
		token, separator, rest := cutToken(v)
		joined := separator == 0 && rest != ""
		it := newItem(token, joined)
		// A word that no separator follows starts a list: 1.RC1 is 1-RC-1.
		if it.kind == word && separator == 0 && len(items) > 0 && items[len(items)-1].kind != dash {
			items = append(items, item{kind: dash})
		}
		items = append(items, it)
		if separator == '-' || joined {
			items = append(items, item{kind: dash})
		}
		v = rest
	}
	return dropPadding(items)
}

func newItem(token string, beforeDigit bool) item {
	if token == "" || isDigit(token[0]) {
		digits := strings.TrimLeft(token, "0")
		return item{kind: number, rank: len(digits), text: digits}
	}
	if token == "release" {
		return item{kind: word}
	}
	// Unlike XWiki, Maven reads a, b and m as abbreviations only right before a digit.
	if rank, ok := qualifiers[token]; ok && (len(token) > 1 || beforeDigit) {
		return item{kind: word, rank: rank}
	}
	return item{kind: word, rank: unknownWordRank, text: token}
}

// dropPadding removes the zeros that end each list, and the lists that this leaves empty.
func dropPadding(items []item) []item {
	kept := make([]item, 0, len(items))
	for _, it := range slices.Backward(items) {
		atEnd := len(kept) == 0
		beforeDash := !atEnd && it.kind != dash && kept[len(kept)-1].kind == dash
		if it.rank != 0 || (!atEnd && !beforeDash) {
			kept = append(kept, it)
		}
	}
	slices.Reverse(kept)
	return kept
}
