package version

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func rows(t *testing.T, name string) []string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

// The files in testdata hold what Maven 3.8.7 and XWiki's DefaultVersion computed.
func TestOrdersAgreeWithTheOriginals(t *testing.T) {
	check := func(name string, compare func(a, b string) int, a, b, want string) {
		if got := compare(a, b); strconv.Itoa(got) != want || compare(b, a) != -got {
			t.Errorf("%s: %s against %s = %d, want %s", name, a, b, got, want)
		}
	}
	for _, line := range rows(t, "maven-versions.jsonl") {
		var row struct {
			A, B string
			Cmp  json.Number
		}
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		check("Maven", CompareMaven, row.A, row.B, row.Cmp.String())
	}
	for _, line := range rows(t, "xwiki-versions.tsv")[1:] {
		row := strings.Split(line, "\t")
		check("XWiki", Compare, row[0], row[1], row[2])
		check("Maven", CompareMaven, row[0], row[1], row[3])
	}
}

func TestStable(t *testing.T) {
	for v, want := range map[string]bool{
		"1.0": true, "31.1-jre": true, "1.0.Final": true, "1.0-sp1": true,
		"1.0-SNAPSHOT": false, "15.0-rc-1": false, "2.0M1": false, "1.0a": false, "2.0-beta9": false,
	} {
		if Stable(v) != want {
			t.Errorf("Stable(%q) = %t", v, !want)
		}
	}
}

func TestNumericVersionsSortAsTheirNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		a := []int{random.IntN(3), random.IntN(12), random.IntN(12)}
		b := []int{random.IntN(3), random.IntN(12), random.IntN(12)}
		left, right := fmt.Sprintf("%d.%d.%d", a[0], a[1], a[2]), fmt.Sprintf("%d.0%d.%d.0", b[0], b[1], b[2])
		want := slices.Compare(a, b)
		atLeast, err := ParseConstraint(right)
		if err != nil || Compare(left, right) != want || CompareMaven(left, right) != want || atLeast.Allows(left) != (want >= 0) {
			t.Fatalf("%s against %s: want %d (%v)", left, right, want, err)
		}
	}
}

func TestNewestFirst(t *testing.T) {
	got := NewestFirst([]string{"1.9", "1.10-rc-1", "1.10", "1.9"})
	if want := []string{"1.10", "1.10-rc-1", "1.9"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestConstraints(t *testing.T) {
	for constraint, want := range map[string]string{
		"":                       "1 2-rc-1 2 3 4",
		" 2.0 ":                  "2 3 4",
		"[2.0]":                  "2",
		"[1,2)":                  "1 2-rc-1",
		"( 2 , 4 ]":              "3 4",
		"(,1], [4,)":             "1 4",
		"{[1,3]}, {(,1),[2.0,)}": "2 3",
	} {
		c, err := ParseConstraint(constraint)
		if err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc(strings.Fields("1 2-rc-1 2 3 4"), func(v string) bool { return !c.Allows(v) })
		if strings.Join(got, " ") != want {
			t.Errorf("%q allows %v, want %s", constraint, got, want)
		}
	}
	for _, bad := range []string{"[1", "1]", "(1)", "[]", "[2,1]", "[1,2,3]", "{[1,2]", "{}", "{[1]}x", "1,2", "[[1]", "${x}"} {
		if _, err := ParseConstraint(bad); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("%q: got %v, want an error that quotes it", bad, err)
		}
	}
}

func FuzzOrdersAndConstraints(f *testing.F) {
	f.Add("1.0-rc-1", "1..RELEASE-")
	f.Add("{[1,2)},{(,3]}", "99999999999a")
	f.Fuzz(func(t *testing.T, a, b string) {
		for _, compare := range []func(a, b string) int{Compare, CompareMaven} {
			if compare(a, a) != 0 || compare(a, b) != -compare(b, a) {
				t.Errorf("%q and %q are not ordered one way", a, b)
			}
		}
		if c, err := ParseConstraint(a); err == nil && !strings.ContainsAny(a, "[(") && !c.Allows(strings.TrimSpace(a)) {
			t.Errorf("%q does not allow itself", a)
		}
	})
}
