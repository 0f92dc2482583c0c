package admin

import (
	"context"
	"time"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const (
	overviewTerms    = 6
	overviewTroubles = 8
	overviewRuns     = 5
)

// overview is the first view: who leads, and what is wrong.
type overview struct {
	lock.Status
	troubleList
	Paused   bool
	Running  paging.List[jobs.Run]
	Terms    []lock.TermRecord
	Timeline timeline
	Scan     index.ScanState
	NoPages  bool
}

func (s *site) clusterRoutes() {
	show(s, view{Path: "/", Section: "Overview"}, s.overview)

	show(s, view{Path: "/terms", Section: "Overview"}, listOnly(s.Cluster.Terms))

	s.form("/handover", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: "The role has moved."}, s.Cluster.Handover(ctx, r.Get("to"))
	})
	s.form("/pause", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: "Paused the cluster. No run will start."}, s.Ledger.SetPaused(ctx, true, r.actor)
	})
	s.form("/resume", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: "Resumed the cluster."}, s.Ledger.SetPaused(ctx, false, r.actor)
	})
}

func (s *site) overview(ctx context.Context, _ request) (o overview, err error) {
	if o.Status, o.Paused, err = s.Status(ctx); err != nil {
		return o, err
	}
	if o.troubleList, err = s.troubled(ctx, overviewTroubles); err != nil {
		return o, err
	}
	if o.Running, err = s.Ledger.List(ctx, jobs.Filter{State: jobs.Running, Request: paging.Request{Limit: overviewRuns}}); err != nil {
		return o, err
	}
	if o.Scan, err = s.Index.Scan(ctx); err != nil {
		return o, err
	}
	first, err := s.Pages.List(ctx, pages.Filter{Request: paging.Request{Limit: 1}})
	if err != nil {
		return o, err
	}
	o.NoPages = len(first.Items) == 0
	terms, err := s.Cluster.Terms(ctx, paging.Request{Limit: overviewTerms})
	o.Terms, o.Timeline = terms.Items, chartTerms(terms.Items, time.Now())
	return o, err
}
