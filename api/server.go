// Package api is the REST API of a member and its Go client, with the admin page
// mounted beside it.
//
// Every route reads and writes the database, never a member's memory, so each
// answers the same on every member, and what it acknowledged is committed.
// Errors are RFC 9457 problem details. While the database is away, routes
// answer 503.
package api

import (
	"context"
	"log/slog"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"
	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/doctor"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
	"github.com/soloist/soloist/pages"
)

const (
	prefix       = "/api/v1"
	readyTimeout = 2 * time.Second
	// bulkTimeout is for a request that carries many items.
	bulkTimeout = 5 * time.Minute
)

// Config is what the routes work with.
type Config struct {
	Pool    *pgxpool.Pool
	Pages   pages.Store
	Tasks   *tasks.Service
	Mail    *mail.Service
	Index   *index.Service
	Tokens  Tokens
	Version string
	Log     *slog.Logger
	// Metrics, if not nil, is served at /metrics to the full and the read token.
	Metrics http.Handler
	// Doctor makes this member's checks.
	Doctor func(context.Context) (doctor.Report, error)
	// Warnings each say what needs an operator's attention, for the status.
	Warnings []func(context.Context) ([]string, error)
}

type server struct {
	Config
	huma    huma.API
	cluster lock.Cluster
	ledger  jobs.Ledger
}

// NewHandler returns all the routes of a member.
func NewHandler(config Config) http.Handler {
	s := &server{Config: config, cluster: lock.Cluster{Pool: config.Pool}, ledger: jobs.Ledger{Pool: config.Pool}}
	router := chi.NewRouter()
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		writeProblem(w, http.StatusNotFound, "there is no such route; /openapi.json lists them, and an id in a path is percent-encoded")
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		writeProblem(w, http.StatusMethodNotAllowed, "this route does not take "+r.Method+"; /openapi.json lists the methods")
	})
	router.Get("/healthz", alive)
	router.Get("/readyz", s.ready)
	s.mountAdmin(router)
	router.Group(func(router chi.Router) {
		router.Use(s.authenticate)
		if config.Metrics != nil {
			router.Get("/metrics", s.metrics)
		}
		s.huma = humachi.New(router, humaConfig(config.Version))
		s.clusterRoutes()
		s.pageRoutes()
		s.runRoutes()
		s.whyRoute()
		s.taskRoutes()
		s.mailRoutes()
		s.indexRoutes()
		s.doctorRoute()
	})
	return router
}

func humaConfig(version string) huma.Config {
	config := huma.DefaultConfig("Soloist", version)
	config.DocsPath = "" // it would load scripts from a CDN
	config.SchemasPath, config.CreateHooks = "", nil
	config.RejectUnknownQueryParameters = true
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}}
	return config
}

func (s *server) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
	defer cancel()
	if s.Pool.Ping(ctx) != nil {
		writeProblem(w, http.StatusServiceUnavailable, "the database does not answer")
		return
	}
	_, _ = w.Write([]byte("ok\n"))
}

func (s *server) metrics(w http.ResponseWriter, r *http.Request) {
	if callerOf(r.Context()).access < readAccess {
		writeProblem(w, http.StatusForbidden, appTokenLimit)
		return
	}
	s.Metrics.ServeHTTP(w, r)
}

// route describes one operation under the prefix.
type route struct {
	id, method, path, summary string
	status                    int // of a success; 200 if 0
	// forApp lets the app's token use it. The read token may use every GET.
	forApp bool
	// maxBody, if set, replaces the limit of 1 MiB, and allows more time.
	maxBody int64
	// rawBody documents a body that the handler takes as RawBody and parses itself.
	rawBody *huma.Schema
}

// reply is a response with nothing but a body.
type reply[T any] struct{ Body T }

// handle adds a route whose handler returns the body.
func handle[I, O any](s *server, r route, handler func(context.Context, *I) (O, error)) {
	handleFull(s, r, func(ctx context.Context, input *I) (*reply[O], error) {
		body, err := handler(ctx, input)
		return &reply[O]{body}, err
	})
}

// handleFull adds a route whose handler also sets headers or the status.
func handleFull[I, O any](s *server, r route, handler func(context.Context, *I) (*O, error)) {
	timeout := postgres.Timeout
	if r.maxBody > 0 {
		timeout = bulkTimeout
	}
	huma.Register(s.huma, huma.Operation{
		OperationID: r.id, Method: r.method, Path: prefix + r.path, Summary: r.summary, DefaultStatus: r.status,
		MaxBodyBytes: r.maxBody, BodyReadTimeout: timeout, Middlewares: huma.Middlewares{s.authorize(r)},
	}, func(ctx context.Context, input *I) (*O, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		output, err := handler(ctx, input)
		if err != nil {
			return nil, s.problem(r.id, err)
		}
		return output, nil
	})
	if r.rawBody != nil {
		item := s.huma.OpenAPI().Paths[prefix+r.path]
		operation := item.Post
		if r.method == http.MethodPut {
			operation = item.Put
		}
		operation.RequestBody.Content = map[string]*huma.MediaType{"application/json": {Schema: r.rawBody}}
	}
}

// schemaOf is for route.rawBody.
func schemaOf[T any](s *server) *huma.Schema {
	return s.huma.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
}
