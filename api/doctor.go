package api

import (
	"context"
	"net/http"

	"github.com/soloist/soloist/internal/doctor"
)

// doctorRoute is a POST, so that the read token cannot make a member sign in to
// its relay or run a test job.
func (s *server) doctorRoute() {
	handle(s, route{id: "doctor", method: http.MethodPost, path: "/doctor", summary: "Check the cluster, and what this member connects to"},
		func(ctx context.Context, _ *struct{}) (doctor.Report, error) { return s.Doctor(ctx) })
}

// Doctor has the member make its checks.
func (c *Client) Doctor(ctx context.Context) (doctor.Report, error) {
	return call[doctor.Report](ctx, c, request{method: http.MethodPost, path: "/doctor"})
}
