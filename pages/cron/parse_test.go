package cron

import (
	"errors"
	"strings"
	"testing"
)

func TestSpellingsOfOneSchedule(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{
		{"0 0 0 ? January-March monday-FRIDAY", "0 0 0 ? 1-3 2-6"},
		{"0 0 0 ? april,Sept Tues,thurs", "0 0 0 ? 4,9 3,5"},
		{"0 0 0 ? JAN/3 MON-FRI/2", "0 0 0 ? 1,4,7,10 2,4,6"},
		{"0 0 0 ? * FridayL", "0 0 0 ? * 6L"},
		{"0 0 0 ? * Monday#2", "0 0 0 ? * 2#2"},
		{"0 0 0 ? * L", "0 0 0 ? * SAT"},
		{"\t0 0  0 L-0 * ? *\n", "0 0 0 L * ?"},
		{"0 0 22-2/2 * * ? */100", "0 0 0,2,22 * * ? 1970,2070,2170"},
	} {
		if *mustParse(t, c[0], "") != *mustParse(t, c[1], "UTC") {
			t.Errorf("%q differs from %q", c[0], c[1])
		}
	}
}

func TestErrorsNameTheField(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		"":                      "want 6 or 7 fields",
		"0 0 0 * * ? * *":       "want 6 or 7 fields",
		"60 0 0 * * ?":          `seconds: "60" is not a number from 0 to 59`,
		"+5 0 0 * * ?":          `seconds: "+5" is not`,
		"0 0/0 * * * ?":         `minutes: in "0/0", the step must be from 1 to 59`,
		"0 0, 30 * * * ?":       "minutes: a comma needs a value",
		"0 0 ? * * ?":           `hours: "?" can only be`,
		"0 0 5- * * ?":          `hours: the range "5-" needs`,
		"0 0 0 L-31 * ?":        `day of month: in "L-31"`,
		"0 0 0 1-5W * ?":        `day of month: in "1-5W"`,
		"0 0 0 5C * ?":          `day of month: "5C"`,
		"0 0 0 1 JANVIER ?":     `month: "JANVIER" is not a name`,
		"0 0 0 ? * 0":           `day of week: "0" is not a name or a number from 1 (SUN) to 7 (SAT)`,
		"0 0 0 ? * 2#6":         `day of week: in "2#6"`,
		"0 0 0 ? * 2#1,3":       "day of week: a list cannot hold L or #",
		"0 0 0 1 * MON":         "day of month and day of week: exactly one",
		"0 0 0 * * ? 2200":      `year: "2200" is not a number from 1970 to 2199`,
		"0 0 0 * * ? 2031-2030": "year: the range 2031-2030 runs backward",
		"@reboot":               `"@reboot" is not Quartz syntax`,

		strings.Repeat("0,", 600) + "0 0 0 * * ?": "the expression has 1211 bytes",
	} {
		_, err := Parse(expression, "")
		if err == nil || !strings.HasPrefix(err.Error(), want) || errors.Is(err, ErrZone) {
			t.Errorf("%.40q: got %v, want %s", expression, err, want)
		}
	}
}

func TestOtherDialectsAreToldWhatToWrite(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		"*/5 * * * *":        `write "0 */5 * * * ?"`,
		"0 */24 * * *":       `write "0 0 0 * * ?"`,
		"30 2 1 * *":         `write "0 30 2 1 * ?"`,
		"0 9 * * 1-5":        `write "0 0 9 ? * MON-FRI"`,
		"0 9 * * 0":          `write "0 0 9 ? * SUN"`,
		"0 9 * * 5-7":        `write "0 0 9 ? * SUN,FRI-SAT"`,
		"0 9 * * */2":        `write "0 0 9 ? * SUN,TUE,THU,SAT"`,
		"0 9 * jan sat":      `write "0 0 9 ? JAN SAT"`,
		"0 9 * * 5L":         `write "0 0 9 ? * FRIL"`,
		"0 9 * * 1#2":        `write "0 0 9 ? * MON#2"`,
		"0 9 ? * 2":          `write "0 0 9 ? * 2"`,
		"0 9 1 * 1":          `to run on both kinds of day, use two pages: "0 0 9 1 * ?" and "0 0 9 ? * MON"`,
		"0 0 3 * * *":        `write "0 0 3 * * ?"`,
		"0 0 3 ? * ? 2030":   `write "0 0 3 * * ? 2030"`,
		"0 0 3 15 * *":       `write "0 0 3 15 * ?"`,
		"0 0 3 * * MON":      `write "0 0 3 ? * MON"`,
		"0 0 3 * * 1-5":      `write "0 0 3 ? * 1-5" (weekday 1 is Sunday)`,
		"@daily":             `write "0 0 0 * * ?"`,
		"@weekly":            `write "0 0 0 ? * SUN"`,
		"@every 10s":         `write "*/10 * * * * ?"`,
		"@every 60s":         `write "0 */1 * * * ?"`,
		"@every 6h":          `write "0 0 */6 * * ?"`,
		"@every 24h":         `write "0 0 0 * * ?"`,
		"@every 7m":          "",
		"@reboot":            "",
		"0 9 */2 * 1":        "",
		"0 9 1 * */2":        "",
		"0 9 * * 8":          "",
		"0 25 * * *":         "",
		"0 0 25 * * *":       "",
		"0 0 0 1 1 ? 2030 x": "",
	} {
		_, err := Parse(expression, "")
		if err == nil {
			t.Errorf("%q was accepted", expression)
		} else if _, got, _ := strings.Cut(err.Error(), "; "); got != want {
			t.Errorf("%q: the advice is %q, want %q", expression, got, want)
		}
	}
}
