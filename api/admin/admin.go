// Package admin is the admin page, which every member serves.
//
// It calls the same stores as the REST API and keeps no state of its own, so a
// browser may be sent to any member. Views are rendered here, as HTML. A small
// script reloads them in place, and sends forms without leaving them, so that
// what was typed outlasts a refusal. Every link is relative: a proxy may put
// the page under any path that ends in a slash.
package admin

import (
	"context"
	"embed"
	"html/template"
	"net/http"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/soloist/soloist/index"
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
