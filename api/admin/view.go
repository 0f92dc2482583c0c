package admin

import (
	"bytes"
	"context"
	"net/http"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs"
)

// view is one address of the admin page.
type view struct {
	Path    string // also the name of its template
	Section string // of the navigation
	Still   bool   // it does not refresh
}

// loader reads what a view shows.
type loader[T any] func(context.Context, request) (T, error)

// frame is what surrounds every view.
type frame struct {
	view
	Subject   string
	Version   string
	Session   session
	Known     bool // the database answered, so the next two mean something
	Singleton *string
	Pause     jobs.Maintenance
}

// show adds the route of a view.
func show[T any](s *site, v view, load loader[T]) {
	s.router.Get(v.Path, func(w http.ResponseWriter, r *http.Request) {
		who, ok := s.session(r)
		if !ok {
			s.render(w, http.StatusUnauthorized, who, part{"sign-in", nil})
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), postgres.Timeout)
		defer cancel()
		asked := request{Values: r.URL.Query()}
		f := frame{view: v, Subject: asked.Get("id"), Version: s.Version, Session: who}
		var data T
		err := s.fillFrame(ctx, &f)
		if err == nil {
			data, err = load(ctx, asked)
		}
		status, body := http.StatusOK, part{v.Path, data}
		if err != nil {
			p := s.problem("view "+v.Path, err)
			if p.Status == http.StatusServiceUnavailable {
				p.Detail = "the database does not answer" // and, unlike after a form, no change is in doubt
			}
			status, body = p.Status, part{"problem", p}
		}
		s.render(w, status, who, part{"top", f}, body, part{"bottom", f})
	})
}

func (s *site) fillFrame(ctx context.Context, f *frame) error {
	status, err := s.Cluster.Status(ctx)
	if err == nil {
		f.Pause, err = s.Ledger.Maintenance(ctx)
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
	var html bytes.Buffer
	for _, part := range parts {
		if err := templates().ExecuteTemplate(&html, part.name, part.data); err != nil {
			p := s.problem("render "+part.name, err)
			http.Error(w, p.Detail, p.Status)
			return
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser may be gone
}
