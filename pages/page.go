// Package pages stores job definitions. The stored page decides what runs;
// whatever a member holds in memory is a cache.
//
// Every change, through this package or by plain SQL, makes a revision and a
// notification on Channel in the same commit. A request is applied whole or not
// at all. SQL can store a page that this package would refuse: such a page is
// read with its Error set, and affects no other.
package pages

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/pages/cron"
)

// Channel carries the id of each page that changed, or "" for many.
const Channel = "soloist_pages"

// Limits of a page.
const (
	MaxIDBytes     = 1024
	MaxNameBytes   = 1024
	MaxActionBytes = 256 << 10
	MaxRetries     = 100
	MaxTimeout     = 366 * 24 * time.Hour
)

// Status says whether a page's ticks run. A trigger runs it in any status.
type Status string

// The statuses, named as XWiki names them.
const (
	Normal      Status = "normal"
	Paused      Status = "paused"
	Unscheduled Status = "none"
)

// Overlap says what a tick does when a run of its page is under way.
type Overlap string

// The overlap policies.
const (
	OverlapSkip  Overlap = "skip"
	OverlapWait  Overlap = "wait"
	OverlapAllow Overlap = "allow"
)

// Missed says what becomes of ticks that are long overdue.
type Missed string

// The policies for missed ticks.
const (
	MissedOnce Missed = "once"
	MissedSkip Missed = "skip"
	MissedAll  Missed = "all"
)

// Definition is a page as its author writes it.
type Definition struct {
	ID       string  `json:"id" doc:"Any text."`
	Name     string  `json:"name,omitempty"`
	Cron     string  `json:"cron" doc:"In Quartz's syntax." example:"0 30 2 * * ?"`
	TimeZone string  `json:"time_zone,omitempty" default:"UTC"`
	Status   Status  `json:"status,omitempty" enum:"normal,paused,none" doc:"Left out: normal when new, else unchanged."`
	Action   Action  `json:"action"`
	Overlap  Overlap `json:"overlap,omitempty" enum:"skip,wait,allow" default:"skip"`
	Missed   Missed  `json:"missed,omitempty" enum:"once,skip,all" default:"once"`
	Timeout  Timeout `json:"timeout,omitempty" doc:"Of one attempt: 90s, 1h30m or none. The default is 1h."`
	Retries  int     `json:"retries" required:"false" minimum:"0" maximum:"100"`
}

// Page is a stored definition.
type Page struct {
	Definition
	Set       string    `json:"set,omitempty" doc:"The named set that applied it last."`
	Owner     string    `json:"owner,omitempty" doc:"Where the page is mirrored from. Its name, cron, status and action are decided there."`
	Hold      string    `json:"hold,omitempty" doc:"Why its owner keeps it from running, whatever its status."`
	Revision  int64     `json:"revision"`
	UpdatedAt time.Time `json:"updated_at"`
	UpdatedBy string    `json:"updated_by"`
	Error     string    `json:"error,omitempty" doc:"Why this page cannot run. Only an edit by SQL or in its owner can cause one."`

	// Schedule is nil when Error or Hold is set.
	Schedule *cron.Schedule `json:"-"`
}

// Subject names a page in a message.
func Subject(id string) string {
	if id == "" {
		return "page with no id"
	}
	return fmt.Sprintf("page %.200q", id)
}

// normalize fills in defaults, tidies what people mistype, and checks the
// result. Status stays empty when left out.
func (d *Definition) normalize() (*cron.Schedule, error) {
	d.Name = strings.TrimSpace(d.Name)
	d.Cron = strings.Join(strings.Fields(d.Cron), " ")
	if d.Action.XWiki != nil {
		// XWiki reads cron in its JVM's zone, and cannot stop a job that a timeout gave up on.
		if strings.TrimSpace(d.TimeZone) == "" {
			return nil, fault.Fieldf("time_zone", "is required with an xwiki action; give the zone of XWiki's JVM")
		}
		d.Timeout = cmp.Or(d.Timeout, NoTimeout)
	}
	d.TimeZone = cmp.Or(strings.TrimSpace(d.TimeZone), "UTC")
	err := cmp.Or(
		checkID(d.ID),
		checkText("name", d.Name, MaxNameBytes),
		choose("status", &d.Status, "", Normal, Paused, Unscheduled),
		choose("overlap", &d.Overlap, OverlapSkip, OverlapSkip, OverlapWait, OverlapAllow),
		choose("missed", &d.Missed, MissedOnce, MissedOnce, MissedSkip, MissedAll),
		d.Timeout.normalize(),
		d.Action.normalize(),
	)
	if err != nil {
		return nil, err
	}
	if d.Retries < 0 || d.Retries > MaxRetries {
		return nil, fault.Fieldf("retries", "%d is not from 0 to %d", d.Retries, MaxRetries)
	}
	return ParseCron("cron", d.Cron, d.TimeZone)
}

// ParseCron is cron.Parse with its error set against field or time_zone.
func ParseCron(field, expression, zone string) (*cron.Schedule, error) {
	schedule, err := cron.Parse(expression, zone)
	if errors.Is(err, cron.ErrZone) {
		field = "time_zone"
	}
	if err != nil {
		return nil, fault.Fieldf(field, "%v", err)
	}
	return schedule, nil
}

func checkID(id string) error {
	switch {
	case id == "":
		return fault.Fieldf("id", "is required")
	case id == "." || id == "..":
		return fault.Fieldf("id", "%q cannot stand in a URL's path", id)
	case id != strings.TrimSpace(id):
		return fault.Fieldf("id", "begins or ends with a space")
	case strings.ContainsFunc(id, unicode.IsControl):
		return fault.Fieldf("id", "holds a control character")
	}
	return checkText("id", id, MaxIDBytes)
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return fault.Fieldf(field, "has %d bytes; the limit is %d", len(text), limit)
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return fault.Fieldf(field, "is not UTF-8 text")
	}
	return nil
}

func choose[T ~string](field string, value *T, fallback T, choices ...T) error {
	written := *value
	*value = cmp.Or(T(strings.ToLower(strings.TrimSpace(string(written)))), fallback)
	if *value == fallback || slices.Contains(choices, *value) {
		return nil
	}
	return fault.Fieldf(field, "%.40q is not one of %v", written, choices)
}

// FieldChange is one field's value before and after an edit, as JSON text.
type FieldChange struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

func diff(from, to Definition) []FieldChange {
	var changes []FieldChange
	a, b := reflect.ValueOf(from), reflect.ValueOf(to)
	for i := range a.NumField() {
		if before, after := a.Field(i).Interface(), b.Field(i).Interface(); !reflect.DeepEqual(before, after) {
			changes = append(changes, FieldChange{fieldName(a.Type().Field(i)), jsonText(before), jsonText(after)})
		}
	}
	return changes
}
