package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
)

// numbered is the input of a route whose path has a numeric id.
type numbered struct {
	ID int64 `path:"id"`
}

func (s *server) runRoutes() {
	handle(s, route{id: "trigger-page", method: http.MethodPost, path: "/pages/{id}/trigger", status: http.StatusAccepted, summary: "Run a page now"},
		func(ctx context.Context, in *struct {
			ID  string `path:"id"`
			Key string `header:"Idempotency-Key" maxLength:"255" doc:"A repeat with the same key returns the same run."`
		}) (jobs.Run, error) {
			page, err := s.Pages.Get(ctx, in.ID)
			if err != nil {
				return jobs.Run{}, err
			}
			return s.ledger.Trigger(ctx, page, actor(ctx), in.Key)
		})

	handle(s, route{id: "list-runs", method: http.MethodGet, path: "/runs", summary: "List runs, newest first"},
		func(ctx context.Context, in *jobs.Filter) (paging.List[jobs.Run], error) {
			return s.ledger.List(ctx, *in)
		})

	handle(s, route{id: "get-run", method: http.MethodGet, path: "/runs/{id}", summary: "Show a run with its output"},
		func(ctx context.Context, in *numbered) (jobs.Run, error) { return s.ledger.Get(ctx, in.ID) })

	handle(s, route{id: "cancel-run", method: http.MethodPost, path: "/runs/{id}/cancel", summary: "Cancel a queued run, or have a running one stopped"},
		func(ctx context.Context, in *numbered) (jobs.Run, error) {
			return s.ledger.Cancel(ctx, in.ID, actor(ctx))
		})
}

// Trigger queues a run of a page. The key may be empty.
func (c *Client) Trigger(ctx context.Context, id, key string) (jobs.Run, error) {
	return call[jobs.Run](ctx, c, request{method: http.MethodPost, path: pagePath(id) + "/trigger", header: http.Header{"Idempotency-Key": {key}}})
}

// Runs lists runs.
func (c *Client) Runs(ctx context.Context, f jobs.Filter) (paging.List[jobs.Run], error) {
	return call[paging.List[jobs.Run]](ctx, c, request{path: "/runs", query: queryOf(f)})
}

// Run reads one run.
func (c *Client) Run(ctx context.Context, id int64) (jobs.Run, error) {
	return call[jobs.Run](ctx, c, request{path: fmt.Sprint("/runs/", id)})
}

// CancelRun cancels a run. A running one ends a moment later.
func (c *Client) CancelRun(ctx context.Context, id int64) (jobs.Run, error) {
	return call[jobs.Run](ctx, c, request{method: http.MethodPost, path: fmt.Sprint("/runs/", id, "/cancel")})
}
