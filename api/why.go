package api

import (
	"context"
	"net/http"
	"net/url"

	"github.com/soloist/soloist/jobs"
)

func (s *server) whyRoute() {
	handle(s, route{id: "explain-page", method: http.MethodGet, path: "/pages/{id}/why", summary: "Say why a page did or did not run at some time"},
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
			At string `query:"at" required:"true" doc:"RFC 3339, or on the page's clock: 2027-01-31 03:00, or 03:00 for the last time that it was."`
		}) (jobs.Explanation, error) {
			return s.ledger.Why(ctx, in.ID, in.At)
		})
}

// Why explains one moment of a page.
func (c *Client) Why(ctx context.Context, id, at string) (jobs.Explanation, error) {
	return call[jobs.Explanation](ctx, c, request{path: pagePath(id) + "/why", query: url.Values{"at": {at}}})
}
