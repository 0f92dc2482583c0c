package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const maxNamedPages = 10

// Cluster is who leads, who is there, and what needs attention.
type Cluster struct {
	lock.Status
	Paused bool `json:"paused" doc:"In maintenance, no run starts."`
}

// Handover says who should take the role.
type Handover struct {
	To string `json:"to,omitempty" doc:"A member id. Left out: the best other member."`
}

func (s *server) clusterRoutes() {
	handle(s, route{id: "get-cluster", method: http.MethodGet, path: "/cluster", summary: "Show the singleton, the members and any warnings"},
		func(ctx context.Context, _ *struct{}) (Cluster, error) {
			cluster, err := s.status(ctx)
			if err != nil {
				return cluster, err
			}
			troubles, err := s.pageWarnings(ctx)
			cluster.Warnings = append(cluster.Warnings, troubles...)
			return cluster, err
		})

	handle(s, route{id: "list-terms", method: http.MethodGet, path: "/cluster/terms", summary: "List the terms, newest first"},
		func(ctx context.Context, in *paging.Request) (paging.List[lock.TermRecord], error) {
			return s.cluster.Terms(ctx, *in)
		})

	handle(s, route{id: "handover", method: http.MethodPost, path: "/cluster/handover", summary: "Move the role, and wait until it has moved"},
		func(ctx context.Context, in *struct{ Body *Handover }) (Cluster, error) {
			if err := s.cluster.Handover(ctx, cmp.Or(in.Body, &Handover{}).To); err != nil {
				return Cluster{}, err
			}
			return s.status(ctx)
		})

	for verb, summary := range map[string]string{"pause": "Start no run until resumed", "resume": "End a pause"} {
		handle(s, route{id: verb + "-cluster", method: http.MethodPost, path: "/cluster/" + verb, summary: summary},
			func(ctx context.Context, _ *struct{}) (Cluster, error) {
				if err := s.ledger.SetPaused(ctx, verb == "pause", actor(ctx)); err != nil {
					return Cluster{}, err
				}
				return s.status(ctx)
			})
	}
}

func (s *server) status(ctx context.Context) (Cluster, error) {
	status, err := s.cluster.Status(ctx)
	if err != nil {
		return Cluster{}, err
	}
	maintenance, err := s.ledger.Maintenance(ctx)
	if err != nil {
		return Cluster{}, err
	}
	if maintenance.Paused {
		status.Warnings = append(status.Warnings, fmt.Sprintf("no run will start: %s paused the cluster at %s; end that with worker resume",
			maintenance.ChangedBy, maintenance.ChangedAt.Format(time.RFC3339)))
	}
	for _, more := range append(slices.Clip(s.Warnings), s.ledger.Warnings) {
		warnings, err := more(ctx)
		if err != nil {
			return Cluster{}, err
		}
		status.Warnings = append(status.Warnings, warnings...)
	}
	return Cluster{Status: status, Paused: maintenance.Paused}, nil
}

// pageWarnings is apart from status, since the admin page shows these pages its own way.
func (s *server) pageWarnings(ctx context.Context) (warnings []string, err error) {
	troubled, more, err := s.ledger.Troubled(ctx, maxNamedPages)
	for _, page := range troubled {
		trouble := "is overdue; worker pages why explains"
		if page.FailingSince != nil {
			trouble = fmt.Sprint("is failing; see worker runs show ", page.FailedRun)
		}
		warnings = append(warnings, pages.Subject(page.Page)+" "+trouble)
	}
	if more {
		warnings = append(warnings, "more pages are failing or overdue; the admin page lists them")
	}
	return warnings, err
}

// Cluster reads the status.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	return call[Cluster](ctx, c, request{path: "/cluster"})
}

// Terms lists the log of terms.
func (c *Client) Terms(ctx context.Context, r paging.Request) (paging.List[lock.TermRecord], error) {
	return call[paging.List[lock.TermRecord]](ctx, c, request{path: "/cluster/terms", query: queryOf(r)})
}

// Handover moves the role to a member or, given "", to any other.
func (c *Client) Handover(ctx context.Context, to string) (Cluster, error) {
	return call[Cluster](ctx, c, request{method: http.MethodPost, path: "/cluster/handover", body: Handover{to}})
}

// Pause keeps every run from starting.
func (c *Client) Pause(ctx context.Context) (Cluster, error) {
	return call[Cluster](ctx, c, request{method: http.MethodPost, path: "/cluster/pause"})
}

// Resume ends a pause.
func (c *Client) Resume(ctx context.Context) (Cluster, error) {
	return call[Cluster](ctx, c, request{method: http.MethodPost, path: "/cluster/resume"})
}
