package xwiki

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/soloist/soloist/pages"
	"github.com/soloist/soloist/pages/cron"
)

const (
	jobClass    = "XWiki.SchedulerJobClass"
	jobTemplate = "XWiki.SchedulerJobTemplate"
)

// wikiStatus is how XWiki spells each status. It takes any other text for None.
var wikiStatus = map[pages.Status]string{pages.Normal: "Normal", pages.Paused: "Paused", pages.Unscheduled: "None"}

// job is the first job object of a wiki page, as XWiki stores it.
type job struct{ Page, Name, Cron, Status string }

// isBlank is true of a job that nobody has set up. It is no page of ours, where it would be invalid.
func (j job) isBlank() bool {
	return strings.TrimSpace(j.Cron) == "" && j.Status != wikiStatus[pages.Normal] && j.Status != wikiStatus[pages.Paused]
}

// definition has no time zone yet.
func (j job) definition(wiki string) pages.Definition {
	reference := wiki + ":" + j.Page
	d := pages.Definition{
		ID: pageID(reference), Name: shorten(j.Name, pages.MaxNameBytes), Cron: asQuartzReads(j.Cron), Status: pages.Unscheduled,
		Action: pages.Action{XWiki: &pages.XWikiAction{Page: reference}}, Timeout: pages.NoTimeout,
	}
	for status, spelling := range wikiStatus {
		if j.Status == spelling {
			d.Status = status
		}
	}
	return d
}

// pageID is the reference itself, unless an id cannot hold that.
func pageID(reference string) string {
	const suffixBytes = 17
	id := strings.Join(strings.FieldsFunc(reference, unicode.IsControl), " ")
	if shorten(id, pages.MaxIDBytes) == reference {
		return reference
	}
	sum := sha256.Sum256([]byte(reference))
	return fmt.Sprintf("%s~%x", shorten(id, pages.MaxIDBytes-suffixBytes), sum[:suffixBytes/2])
}

func shorten(text string, limit int) string {
	return strings.TrimSpace(strings.ToValidUTF8(text[:min(len(text), limit)], ""))
}

func wikiOf(reference string) string {
	wiki, _, _ := strings.Cut(reference, ":")
	return wiki
}

const (
	monthField   = 4
	weekdayField = 5
	cronFields   = 7
)

var (
	// After the three letters of a name, Quartz looks for these and nothing else.
	quartzNames = map[int]*regexp.Regexp{
		monthField:   regexp.MustCompile(`(?i)^[a-z]{3}(?:-[a-z]{3}|-.*)?`),
		weekdayField: regexp.MustCompile(`(?i)^[a-z]{3}(?:-[a-z]{3}|[-#].*|L)?`),
	}
	zeroStep = regexp.MustCompile(`^(\*|\d+)(?:-\d+)?/0+$`)
)

// asQuartzReads drops the parts of an expression that Quartz passes over, and
// that we would follow or refuse: JAN/3 fires in January alone.
func asQuartzReads(expression string) string {
	fields := strings.Fields(expression)
	fields = fields[:min(len(fields), cronFields)]
	for i, field := range fields {
		items := strings.FieldsFunc(field, func(r rune) bool { return r == ',' })
		for n, item := range items {
			if names := quartzNames[i]; names != nil && names.MatchString(item) {
				items[n] = names.FindString(item)
			} else {
				items[n] = zeroStep.ReplaceAllString(item, "$1")
			}
		}
		if len(items) > 0 {
			fields[i] = strings.Join(items, ",")
		}
	}
	return strings.Join(fields, " ")
}

var javaOffset = regexp.MustCompile(`^(?:GMT|UTC|UT)?([+-])0?(\d\d?):00$`)

// Zone gives the IANA name for a zone as a JVM or an operator names it.
func Zone(name string) (string, error) {
	name = strings.TrimSpace(name)
	if found := javaOffset.FindStringSubmatch(name); found != nil {
		// These zones count westward.
		name = "Etc/GMT" + map[string]string{"+": "-", "-": "+"}[found[1]] + found[2]
	} else if name == "Z" {
		name = "UTC"
	}
	_, err := cron.Parse("0 0 0 * * ?", name)
	return name, err
}
