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

func listIndexed[F, T any](s *site, fetch func(context.Context, F) (paging.List[T], error)) func(context.Context, request) (indexed[F, T], error) {
	return func(ctx context.Context, r request) (l indexed[F, T], err error) {
		// The state first: a scan that ends in between cannot vouch for the list from before it.
		if l.Index, err = s.Index.Overview(ctx); err == nil {
			l.listing, err = list(r, func(f F) (paging.List[T], error) { return fetch(ctx, f) })
		}
		return l, err
	}
}

func (s *site) indexRoutes() {
	view(s, "/extensions", screen{Name: "extensions", Section: "Extensions"}, listIndexed(s, s.Index.Search))
	view(s, "/upgrades", screen{Name: "upgrades", Section: "Extensions"}, listIndexed(s, s.Index.Upgrades))
	view(s, "/sources", screen{Name: "sources", Section: "Extensions"}, func(ctx context.Context, _ request) (index.Overview, error) {
		return s.Index.Overview(ctx)
	})
	view(s, "/findings", screen{Name: "findings", Section: "Findings"},
		listIndexed(s, func(ctx context.Context, q index.FindingQuery) (paging.List[index.Vulnerability], error) {
			q.State = cmp.Or(q.State, index.Open)
			return s.Index.Vulnerabilities(ctx, q)
		}))
	view(s, "/dismissals", screen{Name: "dismissals", Section: "Findings"}, listIndexed(s, s.Index.Dismissals))

	s.action("/dismiss", func(ctx context.Context, r request) (outcome, error) {
		_, err := s.Index.Dismiss(ctx, r.Get("id"), r.Get("extension"), r.trimmed("reason"), r.actor)
		return outcome{Message: "Dismissed " + r.Get("id") + "."}, err
	})
	s.action("/reopen", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: "Reopened " + r.Get("id") + "."}, s.Index.Reopen(ctx, r.Get("id"), r.Get("extension"))
	})
}
