package xwiki

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/pages"
)

func TestAPageFiresAsQuartzWouldFireIt(t *testing.T) {
	t.Parallel()
	x := xwikitest.Start(t)
	random := rand.New(rand.NewPCG(6, 6))
	pick := func(choices string) string {
		list := strings.Split(choices, " ")
		return list[random.IntN(len(list))]
	}
	const (
		month = "JAN feb MARCH June SEPT DEC"
		day   = "MON tue Wednesday THURS FRIDAY SUN"
	)
	expressions := []string{"0 0 0 1 JAN/3 ?", "0 0/0 1 * * ?", "*/0 1 1 * * ?", "0 5-9/0 1 * * ?", "0 1,,2, 1 * * ?", "0 0 0 * * ? * nightly", "0 0 0 1 1/3 ?"}
	for range 300 {
		expressions = append(expressions,
			"0 0 0 1 "+pick(month)+pick(" -"+pick(month))+pick(" /2 /3")+pick(" ,5 ,"+pick(month))+" ?",
			"0 0 0 ? * "+pick(day)+pick(" L #2 /2 -"+pick(day)+" -"+pick(day)+"/2 ,"+pick(day)))
	}
	for i, want := range x.FireTimes(expressions) {
		schedule, err := pages.ParseCron("cron", asQuartzReads(expressions[i]), "UTC")
		if want == nil || err != nil {
			t.Fatalf("%q: Quartz gives %v, and we %v", expressions[i], want, err)
		}
		for n, tick := range pages.Upcoming(schedule, time.Unix(0, 0), len(want)) {
			if tick.UnixMilli() != want[n] {
				t.Fatalf("%q: tick %d is %v, and Quartz's %v", expressions[i], n, tick, time.UnixMilli(want[n]).UTC())
			}
		}
	}
}

func TestEveryPageNameHasAnIDOfItsOwn(t *testing.T) {
	t.Parallel()
	name := rapid.Custom(func(t *rapid.T) string {
		return "xwiki:" + strings.Repeat("é", rapid.SampledFrom([]int{0, 505, 700}).Draw(t, "length")) + rapid.StringMatching(`[a \n\té]{0,6}`).Draw(t, "end")
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := name.Draw(t, "a"), name.Draw(t, "b")
		id := pageID(a)
		if len(id) > pages.MaxIDBytes || !utf8.ValidString(id) || id != strings.TrimSpace(id) || strings.ContainsFunc(id, unicode.IsControl) {
			t.Fatalf("%q is no id", id)
		}
		if (id == pageID(b)) != (a == b) {
			t.Fatalf("ids %q and %q", id, pageID(b))
		}
	})
}

func TestJavasZonesHaveIANANames(t *testing.T) {
	t.Parallel()
	for java, want := range map[string]string{"Europe/Paris": "Europe/Paris", "Z": "UTC", "GMT+02:00": "Etc/GMT-2", "-11:00": "Etc/GMT+11", "GMT+05:30": "", "Mars": ""} {
		if got, err := Zone(java); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%s gave %s, %v", java, got, err)
		}
	}
}
