package admin

import (
	"cmp"
	"context"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/paging"
)

// indexed is a list that can be believed only as far as the index can.
type indexed[F, T any] struct {
	listing[F, T]
	Index index.Overview
}

func listIndexed[F, T any](s *site, fetch func(context.Context, F) (paging.List[T], error)) loader[indexed[F, T]] {
	return func(ctx context.Context, r request) (l indexed[F, T], err error) {
		// The state first: a scan that ends in between cannot vouch for the list from before it.
		if l.Index, err = s.Index.Overview(ctx); err == nil {
			l.listing, err = list(ctx, r, fetch)
		}
		return l, err
	}
}

func (s *site) indexRoutes() {
	show(s, view{Path: "/extensions", Section: "Extensions"}, listIndexed(s, s.Index.Search))
	show(s, view{Path: "/upgrades", Section: "Extensions"}, listIndexed(s, s.Index.Upgrades))
	show(s, view{Path: "/sources", Section: "Extensions"}, func(ctx context.Context, _ request) (index.Overview, error) {
		return s.Index.Overview(ctx)
	})
	show(s, view{Path: "/findings", Section: "Findings"},
		listIndexed(s, func(ctx context.Context, q index.FindingQuery) (paging.List[index.Vulnerability], error) {
			q.State = cmp.Or(q.State, index.Open)
			return s.Index.Vulnerabilities(ctx, q)
		}))
	show(s, view{Path: "/dismissals", Section: "Findings"}, listIndexed(s, s.Index.Dismissals))

	s.form("/dismiss", func(ctx context.Context, r request) (outcome, error) {
		_, err := s.Index.Dismiss(ctx, r.Get("id"), r.Get("extension"), r.trimmed("reason"), r.actor)
		return outcome{Message: "Dismissed " + r.Get("id") + "."}, err
	})
	s.form("/reopen", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: "Reopened " + r.Get("id") + "."}, s.Index.Reopen(ctx, r.Get("id"), r.Get("extension"))
	})
}
