// Package admin is the admin page, which every member serves.
//
// It calls the same stores as the REST API and keeps no state of its own, so a
// browser may be sent to any member. Views are rendered here, as HTML. A small
// script reloads them in place, and sends forms without leaving them, so that
// what was typed outlasts a refusal. Every link is relative: a proxy may put
// the page under any path that ends in a slash.
package admin

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"html/template"
	"net/http"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
	"github.com/soloist/soloist/pages"
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

//go:embed templates assets
var files embed.FS

// Config is what the views work with.
type Config struct {
	Cluster lock.Cluster
	Ledger  jobs.Ledger
	Pages   pages.Store
	Tasks   *tasks.Service
	Mail    *mail.Service
	Index   *index.Service
	Version string

	// The tokens that may sign in. An empty one admits nobody.
	FullToken, ReadToken string
	// Status is the cluster's, with the warnings of every part.
	Status func(context.Context) (status lock.Status, paused bool, err error)
	// Problem gives an error the status and the words that the API gives it.
	Problem func(operation string, err error) (status int, detail string)
}

type site struct {
	Config
	router chi.Router
	// The templates as each kind of session sees them, parsed when first needed.
	forEditors, forReaders func() *template.Template
}

// Mount adds the admin page's routes.
func Mount(router chi.Router, config Config) {
	s := &site{Config: config, forEditors: parseTemplates(true), forReaders: parseTemplates(false)}
	crossOrigin := http.NewCrossOriginProtection()
	s.router = router.With(harden, crossOrigin.Handler)
	s.router.Get("/assets/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "assets/"+chi.URLParam(r, "name"))
	})
	s.sessionRoutes()
	s.clusterRoutes()
	s.pageRoutes()
	s.editorRoutes()
	s.runRoutes()
	s.taskRoutes()
	s.indexRoutes()
	s.mailRoutes()
}

func parseTemplates(canEdit bool) func() *template.Template {
	return sync.OnceValue(func() *template.Template {
		access := template.FuncMap{"canEdit": func() bool { return canEdit }}
		return template.Must(template.New("").Funcs(formats).Funcs(access).ParseFS(files, "templates/*"))
	})
}

func harden(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		next.ServeHTTP(w, r)
	})
}

// screen names a view. Its template has the same name, as has its path.
type screen struct {
	Name    string
	Section string // of the navigation
	Still   bool   // it does not refresh
}

// frame is what surrounds every view.
type frame struct {
	screen
	Subject   string
	Version   string
	Session   session
	Known     bool // the database answered, so the next two mean something
	Singleton *string
	Pause     jobs.Maintenance
}

// failure is an error as its reader sees it.
type failure struct {
	Status int    `json:"-"`
	Detail string `json:"message"`
	Field  string `json:"field,omitempty"`
}

func (s *site) failure(operation string, err error) failure {
	var f failure
	f.Status, f.Detail = s.Problem(operation, err)
	field, _ := errors.AsType[fault.Field](err)
	if fields, _ := errors.AsType[fault.Fields](err); len(fields) > 0 {
		field = fields[0]
	}
	f.Field = field.Name
	return f
}

// view adds a route that shows what load returns.
func view[T any](s *site, path string, screen screen, load func(context.Context, request) (T, error)) {
	s.router.Get(path, func(w http.ResponseWriter, r *http.Request) {
		who, ok := s.session(r)
		if !ok {
			s.render(w, http.StatusUnauthorized, who, part{"sign-in", nil})
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), postgres.Timeout)
		defer cancel()
		asked := request{Values: r.URL.Query(), session: who}
		f := frame{screen: screen, Subject: asked.Get("id"), Version: s.Version, Session: who}
		var data T
		err := s.fillFrame(ctx, &f)
		if err == nil {
			data, err = load(ctx, asked)
		}
		status, body := http.StatusOK, part{screen.Name, data}
		if err != nil {
			failed := s.failure("view "+screen.Name, err)
			status, body = failed.Status, part{"failure", failed}
		}
		s.render(w, status, who, part{"top", f}, body, part{"bottom", f})
	})
}

func (s *site) fillFrame(ctx context.Context, f *frame) error {
	status, err := s.Cluster.Status(ctx)
	if err == nil {
		f.Pause, _, err = s.Ledger.Health(ctx)
	}
	f.Singleton, f.Known = status.Singleton, err == nil
	return err
}

// part is a template with its data.
type part struct {
	name string
	data any
}

func (s *site) render(w http.ResponseWriter, status int, who session, parts ...part) {
	templates := s.forReaders
	if who.CanEdit {
		templates = s.forEditors
	}
	var page bytes.Buffer
	for _, p := range parts {
		if err := templates().ExecuteTemplate(&page, p.name, p.data); err != nil {
			failed := s.failure("render "+p.name, err)
			http.Error(w, failed.Detail, failed.Status)
			return
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // the browser may be gone
}

// outcome is what an action did. Without a location the browser stays where it is.
type outcome struct {
	Message  string `json:"message"`
	Location string `json:"location,omitempty"`
	Report   string `json:"report,omitempty"` // shown in the form
}

// action adds a route that changes something. Its query and its form are read alike.
func (s *site) action(path string, do func(context.Context, request) (outcome, error)) {
	s.router.Post(path, func(w http.ResponseWriter, r *http.Request) {
		who, ok := s.session(r)
		switch {
		case !ok:
			reply(w, http.StatusUnauthorized, failure{Detail: "You are signed out. Sign in again in another tab, and this form will work as it is."})
			return
		case !who.CanEdit:
			reply(w, http.StatusForbidden, failure{Detail: "The read token changes nothing; sign in with the full token."})
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), actionTimeout)
		defer cancel()
		var done outcome
		err := parseForm(r)
		if err == nil {
			done, err = do(ctx, request{Values: r.Form, session: who, actor: cmp.Or(who.Name, "admin page at "+remoteHost(r))})
		}
		if err != nil {
			failed := s.failure("action "+path, err)
			reply(w, failed.Status, failed)
			return
		}
		reply(w, http.StatusOK, done)
	})
}

func reply[T outcome | failure](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the browser may be gone
}
