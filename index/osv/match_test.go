package osv

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/soloist/soloist/index/extension"
)

const (
	v2 = "AV:N/AC:L/Au:N/C:P/I:P/A:P"
	v3 = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"
	v4 = "CVSS:4.0/AV:N/AC:L/AT:N/PR:N/UI:N/VC:N/VI:N/VA:H/SC:N/SI:N/SA:N"
)

// entry writes an affected entry for g:a from events such as "introduced=1 fixed=2".
func entry(events string) string {
	var list []string
	for _, e := range strings.Fields(events) {
		kind, bound, _ := strings.Cut(e, "=")
		list = append(list, fmt.Sprintf("{%q:%q}", kind, bound))
	}
	return `{"package":{"ecosystem":"Maven","name":"g:a"},"ranges":[{"type":"ECOSYSTEM","events":[` + strings.Join(list, ",") + `]}]}`
}

func advisory(id, fields string, entries ...string) string {
	return fmt.Sprintf(`{"id":%q,"modified":"2026-01-01T00:00:00Z",%s"affected":[%s]}`, id, fields, strings.Join(entries, ","))
}

func TestRanges(t *testing.T) {
	listed := `{"package":{"ecosystem":"Maven","name":"g:a"},"versions":["3.0.0"]}`
	commits := strings.Replace(entry("introduced=0 fixed=4abc"), "ECOSYSTEM", "GIT", 1)
	for entries, want := range map[string]string{
		entry("introduced=0 fixed=2"):                                                      "0-alpha>2 1>2 2-rc-1>2",
		entry("introduced=2 last_affected=3"):                                              "2> 3>",
		entry("last_affected=2 introduced=2"):                                              "2>",
		entry("introduced=2 fixed=2"):                                                      "",
		entry("introduced=3 fixed=4 introduced=1 fixed=2"):                                 "1>2 2-rc-1>2 3>4",
		entry("introduced=3 fixed=4 introduced=2 fixed=3"):                                 "2>4 3>4",
		entry("introduced=2 limit=4"):                                                      "2> 3>",
		entry("introduced=3 limit=*"):                                                      "3> 4>",
		entry("introduced=2 fixed=3") + "," + entry("introduced=3 fixed=4"):                "2>4 3>4",
		listed + "," + commits:                                                             "3>",
		listed + "," + strings.Replace(entry("introduced=0 fixed=4"), "g:a", "g:other", 1): "3>",
		listed + "," + strings.Replace(entry("introduced=0 fixed=4"), "Maven", "npm", 1):   "3>",
	} {
		report := scanEveryWay(t, refs("g:a", "0-alpha 1 2-rc-1 2 3 4"), advisory("A", "", entries))
		var got []string
		for _, v := range strings.Fields("0-alpha 1 2-rc-1 2 3 4") {
			for _, f := range report.Findings {
				if f.Extension.Version == v {
					got = append(got, v+">"+f.FixVersion)
				}
			}
		}
		if strings.Join(got, " ") != want || report.Problems != nil {
			t.Errorf("%s: got %v %v, want %s", entries, got, report.Problems, want)
		}
	}
}

func TestTheOrderOfEventsDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		r, want := versionRange{Type: "ECOSYSTEM"}, map[int]bool{}
		for low := random.IntN(3); low < 12; low += random.IntN(3) {
			end := low + 1 + random.IntN(3)
			closing := event{Fixed: strconv.Itoa(end)}
			if random.IntN(2) == 0 {
				closing = event{LastAffected: strconv.Itoa(end - 1)}
			}
			r.Events = append(r.Events, event{Introduced: strconv.Itoa(low)}, closing)
			for ; low < end; low++ {
				want[low] = true
			}
		}
		random.Shuffle(len(r.Events), func(i, j int) { r.Events[i], r.Events[j] = r.Events[j], r.Events[i] })
		for v := range 16 {
			if r.contains(strconv.Itoa(v)) != want[v] {
				t.Fatalf("%+v: %d should be affected: %t", r.Events, v, want[v])
			}
		}
	}
}

func TestScores(t *testing.T) {
	for _, c := range []struct {
		vectors     []vector
		label, want string
	}{
		{[]vector{{"CVSS_V2", v2}}, "", "7.5 high false"},
		{[]vector{{"CVSS_V2", v2}, {"CVSS_V3", strings.Replace(v3, "3.1", "3.0", 1)}}, "", "9.8 critical false"},
		{[]vector{{"CVSS_V3", v3}, {"CVSS_V4", v4}}, "", "8.7 high false"},
		{[]vector{{"CVSS_V3", v3}, {"CVSS_V4", "CVSS:4.0/oops"}}, "", "9.8 critical true"},
		{[]vector{{"Ubuntu", "high"}}, `{"severity":"MODERATE"}`, "0 medium false"},
		{nil, `{"severity":7}`, "0 unknown false"},
	} {
		var f Finding
		flaw := f.rate(c.vectors, json.RawMessage(c.label))
		if got := fmt.Sprint(f.Score, f.Severity, flaw != nil); got != c.want {
			t.Errorf("%v: got %s, want %s", c.vectors, got, c.want)
		}
	}
}

func TestReviews(t *testing.T) {
	reviews, err := ParseReviews([]byte(`{"reviewsMap": {
		"plain":    [{"emitter": "Ann", "result": "SAFE", "filter": null}],
		"matching": [{"result": "SAFE", "filter": "g:a/1\\..*"}, {"result": "UNSAFE", "filter": "g:b/.*"}],
		"filtered": [{"result": "SAFE", "filter": "g:a"}],
		"disputed": [{"result": "SAFE"}, {"result": "UNSAFE"}],
		"bad":      [{"result": "SAFE", "filter": "(?!x)"}],
		"doubtful": [{"result": "SAFE"}, {"result": "MAYBE"}]}}`), refs("g:a", "1.2"))
	if err != nil || len(reviews.Problems) != 2 {
		t.Fatal(err, reviews.Problems)
	}
	for alias, want := range map[string]bool{"plain": true, "matching": true, "filtered": false, "disputed": false, "bad": false, "doubtful": false, "absent": false} {
		if _, safe := reviews.Of(Finding{ID: "CVE-1", Aliases: []string{alias}}); safe != want {
			t.Errorf("%s: safe is %t", alias, safe)
		}
	}
	if _, err := ParseReviews([]byte(`{"error": "down"}`), nil); err == nil {
		t.Error("an error was read as a feed")
	}
}

func FuzzRecordsAdviseOnlyLaterVersions(f *testing.F) {
	f.Add([]byte(advisory("A", `"aliases":["CVE-1"],"severity":[{"type":"CVSS_V4","score":"`+v4+`"}],`, entry("introduced=0 fixed=2 limit=3"))), "1")
	f.Fuzz(func(t *testing.T, data []byte, v string) {
		r, err := parseRecord(data)
		if err != nil {
			return
		}
		hits, _ := r.match(map[string][]extension.Ref{"g:a": {{ID: "g:a", Version: v}}})
		for _, found := range merge(hits) {
			if found.ID == "" || found.Score < 0 || found.Score > 10 || (found.Advised != "" && later(v, found.Advised) == v) {
				t.Errorf("version %q gave %+v", v, found)
			}
		}
	})
}
