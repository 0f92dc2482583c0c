package pages

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/soloist/soloist/internal/fault"
)

// Action is what a run does: exactly one of its fields. This package checks its
// form. Whether a member allows it is for package action to say.
type Action struct {
	HTTP    *HTTPAction    `json:"http,omitempty"`
	Command *CommandAction `json:"command,omitempty"`
	SQL     string         `json:"sql,omitempty" doc:"One or more statements."`
	XWiki   *XWikiAction   `json:"xwiki,omitempty"`
}

// HTTPAction sends one request. A 2xx reply is a success.
type HTTPAction struct {
	Method  string `json:"method,omitempty" default:"POST"`
	URL     string `json:"url" doc:"A path on the member's app, or a URL on an allowed origin."`
	Headers Values `json:"headers,omitempty"`
	Body    string `json:"body,omitempty"`
}

// CommandAction runs a program, with no shell. Exit status 0 is a success.
type CommandAction struct {
	Argv []string `json:"argv" doc:"A program in the commands folder, and its arguments."`
	Env  Values   `json:"env,omitempty"`
}

// XWikiAction runs a job page inside the XWiki beside the singleton.
type XWikiAction struct {
	Page string `json:"page" doc:"The job page's reference." example:"xwiki:Scheduler.Cleanup"`
}

// Values are headers or environment variables. ${name} in a value is a secret.
type Values map[string]string

// Names lists the keys in order.
func (v Values) Names() []string { return slices.Sorted(maps.Keys(v)) }

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (a *Action) normalize() error {
	switch {
	case a.HTTP != nil && *a == Action{HTTP: a.HTTP}:
		return a.HTTP.normalize()
	case a.Command != nil && *a == Action{Command: a.Command}:
		return a.Command.normalize()
	case strings.TrimSpace(a.SQL) != "" && *a == Action{SQL: a.SQL}:
		return checkText("action.sql", a.SQL, MaxActionBytes)
	case a.XWiki != nil && *a == Action{XWiki: a.XWiki}:
		return a.XWiki.normalize()
	}
	return fault.Fieldf("action", "needs exactly one of http, command, sql and xwiki")
}

func (x *XWikiAction) normalize() error {
	if wiki, name, _ := strings.Cut(x.Page, ":"); wiki == "" || !strings.Contains(name, ".") {
		return fault.Fieldf("action.xwiki.page", "%.80q is not a reference such as xwiki:Scheduler.Cleanup", x.Page)
	}
	return checkText("action.xwiki.page", x.Page, MaxActionBytes)
}

func (h *HTTPAction) normalize() error {
	h.Method = cmp.Or(strings.ToUpper(strings.TrimSpace(h.Method)), http.MethodPost)
	if methods := []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}; !slices.Contains(methods, h.Method) {
		return fault.Fieldf("action.http.method", "%.40q is not one of %v", h.Method, methods)
	}
	if h.URL = strings.TrimSpace(h.URL); h.URL == "" {
		return fault.Fieldf("action.http.url", "is required")
	}
	seen := map[string]bool{}
	for _, name := range h.Headers.Names() {
		field, lower := "action.http.headers."+name, strings.ToLower(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return fault.Fieldf("action.http.headers", "%.80q is not a header name", name)
		case !httpguts.ValidHeaderFieldValue(h.Headers[name]):
			return fault.Fieldf(field, "holds a line break or another control character")
		case seen[lower]:
			return fault.Fieldf(field, "is given twice")
		case strings.HasPrefix(lower, "soloist-"), lower == "idempotency-key", lower == "content-length", lower == "transfer-encoding":
			return fault.Fieldf(field, "is set by the worker")
		}
		seen[lower] = true
	}
	return cmp.Or(
		checkText("action.http.url", h.URL, MaxActionBytes),
		checkText("action.http.body", h.Body, MaxActionBytes),
		h.Headers.normalize("action.http.headers"),
	)
}

func (c *CommandAction) normalize() error {
	if len(c.Argv) == 0 || c.Argv[0] == "" {
		return fault.Fieldf("action.command.argv", "needs a program, as in [backup, --full]")
	}
	for _, name := range c.Env.Names() {
		if !variableName.MatchString(name) {
			return fault.Fieldf("action.command.env", "%.80q is not a variable name", name)
		}
	}
	return cmp.Or(
		checkText("action.command.argv", strings.Join(c.Argv, " "), MaxActionBytes),
		c.Env.normalize("action.command.env"),
	)
}

func (v *Values) normalize(field string) error {
	if len(*v) == 0 {
		*v = nil
	}
	var all strings.Builder
	for name, value := range *v {
		all.WriteString(name + " " + value + " ")
	}
	return checkText(field, all.String(), MaxActionBytes)
}
