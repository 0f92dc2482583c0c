package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

type outputFlags struct {
	JSON bool `help:"Print JSON."`
}

// show prints the result of a call: as JSON, or as the table that fill writes.
func show[T any](flags outputFlags, result T, err error, fill func(*table)) error {
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	if flags.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return cmp.Or(encoder.Encode(result), out.Flush())
	}
	t := &table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	fill(t)
	return cmp.Or(t.w.Flush(), out.Flush())
}

// table aligns rows. A line or a block ends a stretch of alignment.
type table struct{ w *tabwriter.Writer }

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, value := range cells {
		texts[i] = cell(value)
	}
	_, _ = fmt.Fprintln(t.w, strings.Join(texts, "\t")) // Flush reports it
}

// field is a row of a name and a value, left out when there is no value.
func (t *table) field(name string, value any) {
	if cell(value) != "-" {
		t.row(name+":", value)
	}
}

func (t *table) line(format string, args ...any) {
	_, _ = fmt.Fprintln(t.w, printable(fmt.Sprintf(format, args...)))
}

// block prints text of several lines.
func (t *table) block(text string) {
	for line := range strings.Lines(text) {
		t.line("%s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
	}
}

func cell(value any) string {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return "-"
		}
		value = v.Elem().Interface()
	}
	if t, ok := value.(time.Time); ok {
		return t.Local().Format(time.RFC3339)
	}
	return cmp.Or(printable(fmt.Sprint(value)), "-")
}

// printable keeps text from a page or an app from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// took is the time between two moments, or nothing while one is unknown.
func took(from, to *time.Time) string {
	if from == nil || to == nil {
		return ""
	}
	return to.Sub(*from).Round(time.Millisecond).String()
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
