package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/pages"
)

const (
	previewTicks = 5
	maxReported  = 200
)

// editor is the form of one page. Its action is YAML, which holds any header,
// body or argument exactly.
type editor struct {
	pages.Page
	ActionYAML string
	Preview    preview
}

// preview is the next fire times of an expression, or what is wrong with it.
type preview struct {
	Ticks   []time.Time // on the clock of its zone
	Problem string
}

func previewOf(expression, zone string) (p preview) {
	schedule, err := pages.ParseCron("cron", expression, zone)
	if err != nil {
		return preview{Problem: err.Error()}
	}
	for _, tick := range pages.Upcoming(schedule, time.Now(), previewTicks) {
		p.Ticks = append(p.Ticks, tick.In(schedule.Location()))
	}
	return p
}

func (s *site) editorRoutes() {
	show(s, view{Path: "/edit", Section: "Pages", Still: true}, s.openEditor)
	s.router.Get("/preview", func(w http.ResponseWriter, r *http.Request) {
		who, ok := s.session(r)
		if !ok {
			s.render(w, http.StatusUnauthorized, who, part{"preview", preview{Problem: "You are signed out. Sign in again in another tab."}})
			return
		}
		s.render(w, http.StatusOK, who, part{"preview", previewOf(r.FormValue("cron"), r.FormValue("time_zone"))})
	})
	s.form("/save-page", s.savePage)

	show(s, view{Path: "/apply", Section: "Pages", Still: true}, func(context.Context, request) (struct{}, error) { return struct{}{}, nil })
	s.form("/apply", s.apply)
}

func (s *site) openEditor(ctx context.Context, r request) (e editor, err error) {
	e.Definition = pages.Definition{Cron: "0 0 3 * * ?", TimeZone: "UTC", Action: pages.Action{HTTP: &pages.HTTPAction{Method: http.MethodPost}}}
	if r.Has("id") {
		if e.Page, err = s.Pages.Get(ctx, r.Get("id")); err != nil {
			return e, err
		}
	}
	e.Preview = previewOf(e.Cron, e.TimeZone)
	e.ActionYAML, err = actionYAML(e.Action)
	return e, err
}

// actionYAML is the action's part of a page's file.
func actionYAML(action pages.Action) (string, error) {
	var (
		file, text strings.Builder
		page       struct{ Action yaml.Node }
	)
	if err := pages.WriteYAML(&file, pages.Definition{Action: action}); err != nil {
		return "", err
	}
	if err := yaml.Unmarshal([]byte(file.String()), &page); err != nil {
		return "", err
	}
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&page.Action), encoder.Close())
	return text.String(), err
}

// definitionOf reads the form as a file, so that one parser judges both.
func definitionOf(r request) (pages.Definition, error) {
	var action yaml.Node
	if err := yaml.Unmarshal([]byte(r.Get("action")), &action); err != nil {
		return pages.Definition{}, fault.Fieldf("action", "%v", err)
	}
	fields := map[string]*yaml.Node{}
	if len(action.Content) > 0 {
		fields["action"] = action.Content[0]
	}
	for _, name := range []string{"id", "name", "cron", "time_zone", "status", "overlap", "missed", "timeout", "retries"} {
		if value := r.trimmed(name); value != "" {
			fields[name] = &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
		}
	}
	file, err := yaml.Marshal(fields)
	if err != nil {
		return pages.Definition{}, fault.New(fault.Invalid, "cannot read the form: %v", err)
	}
	definitions, err := pages.Parse(file)
	if err != nil {
		return pages.Definition{}, err
	}
	return definitions[0], nil
}

func (s *site) savePage(ctx context.Context, r request) (outcome, error) {
	d, err := definitionOf(r)
	if err != nil {
		return outcome{}, err
	}
	edit := pages.Edit{By: r.actor, IfMatch: r.Get("etag")}
	if edit.IfMatch == "" {
		if _, err := s.Pages.Get(ctx, d.ID); !errors.Is(err, fault.NotFound) {
			return outcome{}, cmp.Or(err, fault.Fieldf("id", "%s exists already; edit that one, or choose another id", pages.Subject(d.ID)))
		}
	}
	_, result, err := s.Pages.Put(ctx, edit, d)
	return outcome{Message: fmt.Sprintf("%s was %s.", d.ID, result), Location: pageLink(d.ID)}, err
}

func (s *site) apply(ctx context.Context, r request) (outcome, error) {
	definitions, err := pages.Parse([]byte(r.Get("file")))
	if err != nil {
		return outcome{}, err
	}
	if len(definitions) == 0 {
		return outcome{}, fault.Fieldf("file", "holds no page")
	}
	options := pages.ApplyOptions{Set: r.trimmed("set"), Prune: r.Has("prune"), DryRun: r.Has("dry_run")}
	changes, err := s.Pages.Apply(ctx, r.actor, definitions, options)
	done := outcome{Message: "Applied " + plural.Count(len(definitions), "page", "pages") + ".", Report: describe(changes)}
	if options.DryRun {
		done.Message, done.Report = "", "Nothing has changed yet. Applying would give:\n\n"+done.Report
	}
	return done, err
}

// describe names every deletion, however many other changes there are.
func describe(changes []pages.Change) string {
	var text strings.Builder
	hidden := 0
	for i, c := range changes {
		if i >= maxReported && c.Outcome != pages.Deleted {
			hidden++
			continue
		}
		fmt.Fprintf(&text, "%-9s  %s\n", c.Outcome, c.ID)
		for _, f := range c.Changes {
			fmt.Fprintf(&text, "           %s: %.200s → %.200s\n", f.Field, f.From, f.To)
		}
		if len(c.Next) > 0 {
			fmt.Fprintf(&text, "           next fires at %s\n", c.Next[0].Format(time.DateTime+" MST"))
		}
	}
	if hidden > 0 {
		fmt.Fprintf(&text, "and %s more\n", plural.Count(hidden, "page", "pages"))
	}
	return text.String()
}
