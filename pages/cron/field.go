package cron

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A field describes one position of an expression.
type field struct {
	name     string
	min, max int
	names    []string // for min and upward
	linear   bool     // a range cannot wrap around
}

var (
	seconds    = &field{name: "seconds", max: 59}
	minutes    = &field{name: "minutes", max: 59}
	hours      = &field{name: "hours", max: 23}
	dayOfMonth = &field{name: "day of month", min: 1, max: 31}
	months     = &field{name: "month", min: 1, max: 12, names: monthNames}
	dayOfWeek  = &field{name: "day of week", min: 1, max: 7, names: dayNames}
	years      = &field{name: "year", min: firstYear, max: lastYear, linear: true}

	monthNames = strings.Fields("JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER")
	dayNames   = strings.Fields("SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY")
)

// shortName is how many letters of a name must be given.
const shortName = 3

// expand calls add for each value in a list of values, ranges and steps.
func (f *field) expand(list string, add func(int)) error {
	for item := range strings.SplitSeq(list, ",") {
		low, high, step, err := f.span(item)
		if err != nil {
			return err
		}
		size := f.max - f.min + 1
		if high < low {
			high += size
		}
		for n := low; n <= high; n += step {
			if n > f.max {
				add(n - size)
			} else {
				add(n)
			}
		}
	}
	return nil
}

// span reads one item of a list.
func (f *field) span(item string) (low, high, step int, err error) {
	base, stepText, stepped := strings.Cut(item, "/")
	lowText, highText, ranged := strings.Cut(base, "-")
	low, high, step = f.min, f.max, 1
	maxStep := f.max
	switch {
	case item == "":
		err = errors.New("a comma needs a value on each side, with no space")
	case item == "?":
		err = errors.New(`"?" can only be the whole of a day field`)
	case base == "*" || base == "":
	case ranged:
		low, high, err = f.bounds(lowText, highText)
		maxStep = math.MaxInt16 // Quartz sets no limit here
	default:
		if low, err = f.value(base); !stepped {
			high = low
		}
	}
	if err != nil || !stepped {
		return low, high, step, err
	}
	step, ok := number(stepText, 1, maxStep)
	if !ok {
		err = fmt.Errorf("in %q, the step must be from 1 to %d", item, f.max)
	}
	return low, high, step, err
}

func (f *field) bounds(lowText, highText string) (low, high int, err error) {
	if lowText == "" || highText == "" {
		return 0, 0, fmt.Errorf("the range %q needs a value at each end", lowText+"-"+highText)
	}
	if low, err = f.value(lowText); err != nil {
		return 0, 0, err
	}
	if high, err = f.value(highText); err == nil && f.linear && high < low {
		err = fmt.Errorf("the range %d-%d runs backward", low, high)
	}
	return low, high, err
}

func (f *field) value(text string) (int, error) {
	if n, ok := number(text, f.min, f.max); ok {
		return n, nil
	}
	if f.names == nil {
		return 0, fmt.Errorf("%q is not a number from %d to %d", text, f.min, f.max)
	}
	for i, name := range f.names {
		if len(text) >= shortName && strings.HasPrefix(name, text) {
			return f.min + i, nil
		}
	}
	return 0, fmt.Errorf("%q is not a name or a number from %d (%.3s) to %d (%.3s)",
		text, f.min, f.names[0], f.max, f.names[len(f.names)-1])
}

// number reads plain digits, with no sign.
func number(text string, low, high int) (int, bool) {
	if text == "" || text[0] > '9' { // spares names the allocation of an error
		return 0, false
	}
	n, err := strconv.ParseUint(text, 10, 16)
	return int(n), err == nil && low <= int(n) && int(n) <= high
}

// blame puts the field's name before an error, if there is one.
func (f *field) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", f.name, err)
}
