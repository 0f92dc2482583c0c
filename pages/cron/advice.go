package cron

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const unixFields = 5

var (
	unixDayOfWeek = &field{min: 0, max: 7, names: dayNames}

	macros = map[string]string{
		"@YEARLY":   "0 0 0 1 1 ?",
		"@ANNUALLY": "0 0 0 1 1 ?",
		"@MONTHLY":  "0 0 0 1 * ?",
		"@WEEKLY":   "0 0 0 ? * SUN",
		"@DAILY":    "0 0 0 * * ?",
		"@MIDNIGHT": "0 0 0 * * ?",
		"@HOURLY":   "0 0 * * * ?",
	}
)

// advise says what to write in place of fields that did not parse, or nothing
// if it cannot tell what they mean. It offers only expressions that parse.
func advise(fields []string) string {
	var meant []string
	note := ""
	switch {
	case len(fields) == 1:
		meant = []string{macros[fields[0]]}
	case len(fields) == 2 && fields[0] == "@EVERY":
		meant = []string{fromInterval(fields[1])}
	case len(fields) == unixFields:
		meant = fromUnix(fields)
	case len(fields) > atDayOfWeek:
		meant = withOneDayField(fields)
		// Six fields and no "?" may be Spring's dialect, which counts as Unix does.
		if strings.ContainsAny(fields[atDayOfWeek], "1234567") {
			note = " (weekday 1 is Sunday)"
		}
	}
	for _, expression := range meant {
		if _, err := parse(split(expression)); err != nil {
			return ""
		}
	}
	switch len(meant) {
	case 1:
		return fmt.Sprintf("write %q%s", meant[0], note)
	case 2:
		return fmt.Sprintf("to run on both kinds of day, use two pages: %q and %q%s", meant[0], meant[1], note)
	default:
		return ""
	}
}

// withOneDayField returns an expression for each day field that says anything.
func withOneDayField(fields []string) []string {
	with := func(ofMonth, ofWeek string) string {
		changed := slices.Clone(fields)
		changed[atDayOfMonth], changed[atDayOfWeek] = ofMonth, ofWeek
		return strings.Join(changed, " ")
	}
	ofMonth, ofWeek := fields[atDayOfMonth], fields[atDayOfWeek]
	anyDate, anyWeekday := ofMonth == "*" || ofMonth == "?", ofWeek == "*" || ofWeek == "?"
	switch {
	case anyDate && anyWeekday:
		return []string{with("*", "?")}
	case anyWeekday:
		return []string{with(ofMonth, "?")}
	case anyDate:
		return []string{with("?", ofWeek)}
	case strings.HasPrefix(ofMonth, "*") || strings.HasPrefix(ofWeek, "*"):
		return nil // Unix then wants both to match, which Quartz cannot say
	default:
		return []string{with(ofMonth, "?"), with("?", ofWeek)}
	}
}

func fromUnix(unix []string) []string {
	fields := append([]string{"0"}, unix...)
	// Unix lets a step exceed its field, as in */24 for hours.
	for at, f := range map[int]*field{atMinutes: minutes, atHours: hours} {
		if step, ok := strings.CutPrefix(fields[at], "*/"); ok && step == strconv.Itoa(f.max+1) {
			fields[at] = "0"
		}
	}
	// Whoever wrote a "?" was counting weekdays as Quartz does.
	if ofWeek := fields[atDayOfWeek]; ofWeek != "*" && !slices.Contains(fields, "?") {
		var d days
		starred := strings.HasPrefix(ofWeek, "*") && fields[atDayOfMonth] != "*"
		if starred || d.parseDayOfWeek(unixDayOfWeek, ofWeek) != nil {
			return nil
		}
		fields[atDayOfWeek] = d.weekdayNames()
	}
	return withOneDayField(fields)
}

// weekdayNames writes the day-of-week field so that nobody has to count.
func (d *days) weekdayNames() string {
	var items []string
	for rest := d.weekdays; rest != 0; {
		first := rest.first()
		last := (^rest).from(first).first() - 1
		item := dayNames[first][:shortName]
		if last > first {
			item += "-" + dayNames[last][:shortName]
		}
		items, rest = append(items, item), rest.from(last+1)
	}
	names := strings.Join(items, ",")
	switch d.week {
	case 0:
		return names
	case lastWeek:
		return names + "L"
	default:
		return names + "#" + strconv.Itoa(d.week)
	}
}

// fromInterval translates the intervals that divide a minute, an hour or a day.
func fromInterval(text string) string {
	interval, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || interval <= 0 {
		return ""
	}
	if interval == 24*time.Hour {
		return macros["@DAILY"]
	}
	for _, f := range []struct {
		unit, whole time.Duration
		format      string
	}{
		{time.Hour, 24 * time.Hour, "0 0 */%d * * ?"},
		{time.Minute, time.Hour, "0 */%d * * * ?"},
		{time.Second, time.Minute, "*/%d * * * * ?"},
	} {
		if interval%f.unit == 0 && f.whole%interval == 0 {
			return fmt.Sprintf(f.format, interval/f.unit)
		}
	}
	return ""
}
