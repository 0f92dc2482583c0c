package pages

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/soloist/soloist/internal/pgtest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line still wins
	pgtest.Main(m)
}

func parseAndCheck(file string) ([]Definition, error) {
	definitions, err := Parse([]byte(file))
	if err == nil {
		_, err = Store{}.check(definitions)
	}
	return definitions, err
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "id: é😀\ncron: 0 30 2 * * ?\nstatus: paused\ntimeout: 90m\naction:\n  http: {method: PUT, url: /x}\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	const asJSON = "{\n\t\"id\": \"\\u00e9\\ud83d\\ude00\", \"cron\": \"0 30 2 * * ?\", \"status\": \"paused\", \"timeout\": \"1h30m\",\n" +
		"\t\"action\": {\"http\": {\"method\": \"PUT\", \"url\": \"\\/x\", \"headers\": {}}}, \"revision\": 7, \"last_run\": {\"id\": 1}}"
	want := []Definition{{
		ID: "é😀", Cron: "0 30 2 * * ?", TimeZone: "UTC", Status: Paused, Overlap: OverlapSkip, Missed: MissedOnce, Timeout: "1h30m",
		Action: Action{HTTP: &HTTPAction{Method: "PUT", URL: "/x"}},
	}}
	for name, file := range map[string]string{
		"clean":           clean,
		"CRLF and a BOM":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          utf16,
		"empty documents": "---\n# nothing\n---\n\n" + clean + "---\n",
		"case and spaces": "ID: ' é😀 '\nCron: ' 0  30 2 * * ? '\nStatus: PAUSED\ntimeout: 1H 30m\nretries:\nAction:\n  HTTP: {method: put, URL: '/x '}\n",
		"a merged list":   "- <<: {cron: '0 30 2 * * ?', status: normal, timeout: 90m}\n  id: é😀\n  status: paused\n  action: {http: {method: PUT, url: /x}}\n",
		"JSON":            asJSON,
		"JSON with a BOM": "\ufeff[" + asJSON + "]",
	} {
		got, err := parseAndCheck(file)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestAFaultNamesThePageAndTheField(t *testing.T) {
	const page, action = "id: a\ncron: 0 0 0 * * ?\n", "action: {sql: SELECT 1}\n"
	for file, want := range map[string]string{
		"timezone: UTC\n" + page + action:                                     `page "a": timezone: unknown field; the fields here are id, name, cron, time_zone`,
		page + "action: {http: {uri: /x}}":                                    `page "a": action.http.uri: unknown field`,
		page + action + "time_zone: Mars/Base":                                `page "a": time_zone: unknown time zone`,
		"id: a\ncron: 0 9 * * 1-5\n" + action:                                 `"0 0 9 ? * MON-FRI"`,
		"id: a\ncron: */5 * * * * ?\n" + action:                               `needs quotes`,
		"id: a\n" + action:                                                    `page "a": cron: `,
		"cron: 0 0 0 * * ?\n" + action:                                        `page with no id: id: is required`,
		page:                                                                  `action: needs exactly one`,
		page + "action: {sql: x, http: {url: /x}}":                            `action: needs exactly one`,
		page + action + page + action:                                         `id: is given twice; pages in one file need ---`,
		page + action + "---\n" + page + action:                               `page "a": id: an earlier page has the same id`,
		page + action + "timeout: 30":                                         `timeout: "30" is not a time`,
		page + action + "timeout: 0s":                                         `timeout: "0s" is not a time`,
		page + action + "retries: many":                                       `retries: must be a whole number`,
		page + action + "retries: -1":                                         `retries: -1 is not from 0`,
		page + action + "overlap: queue":                                      `overlap: "queue" is not one of [skip wait allow]`,
		page + "action: {command: {argv: backup --full}}":                     `action.command.argv: must be a list`,
		page + "action: {http: {url: /x, body: {a: 1}}}":                      `action.http.body: must be text`,
		page + `action: {http: {url: /x, headers: {A: "b\nC: d"}}}`:           `action.http.headers.A: holds a line break`,
		page + "action: {http: {url: /x, headers: {soloist-run: 1}}}":         `is set by the worker`,
		page + `action: {sql: "a\0b"}`:                                        `action.sql: is not UTF-8 text`,
		page + "action: {sql: " + strings.Repeat("x", MaxActionBytes+1) + "}": `the limit is 262144`,
		`{"id": "a", "id": "b"}`:                                              `id: is given twice`,
		"{\"id\": \"caf\xe9\"}":                                               `save it as UTF-8`,
		"just words":                                                          `must be a mapping`,
		"- &a {<<: *a}":                                                       `nested more than`,
	} {
		if _, err := parseAndCheck(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", file, err, want)
		}
	}
}

func TestAliasesCannotBlowAFileUp(t *testing.T) {
	file := "- {id: a, name: &big " + strings.Repeat("x", 1<<20) + "}\n" + strings.Repeat("- {id: b, name: *big}\n", 300)
	if _, err := Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("got %v", err)
	}
}

func checkRoundTrip(t interface{ Fatalf(string, ...any) }, d Definition) {
	var exported strings.Builder
	if err := WriteYAML(&exported, d); err != nil {
		t.Fatalf("%v", err)
	}
	asJSON, _ := json.Marshal(d)
	for _, file := range []string{exported.String(), string(asJSON)} {
		got, err := parseAndCheck(file)
		if diff := cmp.Diff([]Definition{d}, got); err != nil || diff != "" {
			t.Fatalf("%v\n%s\n%s", err, file, diff)
		}
	}
}

func TestExportRoundTrips(t *testing.T) {
	awkward := rapid.SampledFrom([]string{"\n", "\r\n", " ", "\t", "null", "~", "<<", "#", ": ", "007", "1e3", "true", "- ", "'", `"`, "\u2028", "\ufeff", "é", "---", "x"})
	text := rapid.Map(rapid.SliceOfN(rapid.OneOf(awkward, awkward, rapid.String()), 0, 4), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			d := Definition{
				ID: "p" + fmt.Sprint(rapid.Int().Draw(t, "id")), Name: text.Draw(t, "name"), Cron: "*/5 * * * * ?", Retries: rapid.IntRange(0, 3).Draw(t, "retries"),
				Timeout: Timeout(fmt.Sprintf("%dms", rapid.IntRange(1, 1e8).Draw(t, "timeout"))),
			}
			switch rapid.IntRange(0, 2).Draw(t, "action") {
			case 0:
				d.Action.SQL = text.Draw(t, "sql")
			case 1:
				d.Action.HTTP = &HTTPAction{URL: "/", Body: text.Draw(t, "body")}
			default:
				d.Action.Command = &CommandAction{Argv: []string{"x", text.Draw(t, "argument")}, Env: Values{"A": text.Draw(t, "value")}}
			}
			if _, err := d.normalize(); err == nil {
				checkRoundTrip(t, d)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("id: a\ncron: 0 0 0 * * ?\naction: {sql: x}\n")
	f.Add("- &a {id: a, cron: '0 0 0 * * ?', action: {command: {argv: [x, 1], env: {A: b}}}}\n- {<<: *a, id: b}")
	f.Add(`[{"id": "a", "cron": "* * * * * ?", "timeout": "none", "action": {"http": {"url": "/", "headers": {"A": "b"}}}}]`)
	f.Fuzz(func(t *testing.T, file string) {
		if definitions, err := parseAndCheck(file); err == nil {
			for _, d := range definitions {
				checkRoundTrip(t, d)
			}
		}
	})
}
