package api

import (
	"context"

	"github.com/go-chi/chi/v5"

	"github.com/soloist/soloist/api/admin"
	"github.com/soloist/soloist/lock"
)

// mountAdmin gives the admin page what the routes work with. It has a sign-in
// of its own, whose cookie the API does not take.
func (s *server) mountAdmin(router chi.Router) {
	admin.Mount(router, admin.Config{
		Cluster: s.cluster, Ledger: s.ledger, Pages: s.Pages, Tasks: s.Tasks, Mail: s.Mail, Index: s.Index,
		Version: s.Version, FullToken: s.Tokens.Full, ReadToken: s.Tokens.Read,
		Status: func(ctx context.Context) (lock.Status, bool, error) {
			cluster, err := s.status(ctx)
			return cluster.Status, cluster.Paused, err
		},
		Problem: func(operation string, err error) (int, string) {
			problem := s.problem(operation, err)
			return problem.Status, problem.Detail
		},
	})
}
