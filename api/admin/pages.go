package admin

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/pages"
)

const (
	pageRuns      = 10
	pageRevisions = 3
	maxTroubled   = 100
)

// pageList is a stretch of pages, with how each is doing.
type pageList struct {
	listing[pages.Filter, jobs.ScheduledPage]
	Recent    map[string][]jobs.Mark
	Standings map[string]jobs.Standing
}

// troubleList is the pages that are failing or overdue.
type troubleList struct {
	Troubled []jobs.Standing
	More     bool
	Recent   map[string][]jobs.Mark
}

// pageDetail is one page. A deleted one has only its ID and its history.
type pageDetail struct {
	jobs.ScheduledPage
	Deleted   bool
	Standing  jobs.Standing
	YAML      string
	Chart     durations
	Runs      []jobs.Run
	Latest    jobs.Run // of those that have output
	Revisions paging.List[pages.Revision]

	Asked, BadTime string
	Why            jobs.Explanation
}

// revisionList is a stretch of one page's revisions.
type revisionList struct {
	listing[paging.Request, pages.Revision]
	ID string
}

func pageLink(id string) string { return "page?id=" + url.QueryEscape(id) }

func (s *site) pageRoutes() {
	show(s, view{Path: "/pages", Section: "Pages"}, s.listPages)
	show(s, view{Path: "/page", Section: "Pages"}, s.openPage)
	show(s, view{Path: "/troubled", Section: "Pages"}, func(ctx context.Context, _ request) (troubleList, error) {
		return s.troubled(ctx, maxTroubled)
	})
	show(s, view{Path: "/revisions", Section: "Pages"}, s.listRevisions)

	s.form("/set-status", func(ctx context.Context, r request) (outcome, error) {
		status := pages.Status(r.Get("status"))
		if statusWords[status] == "" {
			return outcome{}, fault.Fieldf("status", "%.40q is not one of normal, paused and none", status)
		}
		_, err := s.Pages.SetStatus(ctx, pages.Edit{By: r.actor}, r.Get("id"), status)
		return outcome{Message: fmt.Sprintf("%s is %s.", r.Get("id"), statusWords[status])}, err
	})
	s.form("/delete-page", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: fmt.Sprintf("Deleted %s. Its history stays.", r.Get("id")), Location: "pages"},
			s.Pages.Delete(ctx, pages.Edit{By: r.actor}, r.Get("id"))
	})
}

func (s *site) troubled(ctx context.Context, limit int) (l troubleList, err error) {
	if l.Troubled, l.More, err = s.Ledger.Troubled(ctx, limit); err != nil || len(l.Troubled) == 0 {
		return l, err
	}
	ids := make([]string, len(l.Troubled))
	for i, standing := range l.Troubled {
		ids[i] = standing.Page
	}
	l.Recent, err = s.Ledger.Recent(ctx, stripRuns, ids...)
	return l, err
}

func (s *site) scheduledPages(ctx context.Context, f pages.Filter) (l paging.List[jobs.ScheduledPage], err error) {
	found, err := s.Pages.List(ctx, f)
	if err != nil {
		return l, err
	}
	l.Next = found.Next
	l.Items, err = s.Ledger.Describe(ctx, found.Items...)
	return l, err
}

func (s *site) listPages(ctx context.Context, r request) (l pageList, err error) {
	if l.listing, err = list(ctx, r, s.scheduledPages); err != nil {
		return l, err
	}
	ids := make([]string, len(l.Items))
	for i, page := range l.Items {
		ids[i] = page.ID
	}
	if l.Recent, err = s.Ledger.Recent(ctx, stripRuns, ids...); err != nil {
		return l, err
	}
	standings, err := s.Ledger.Standings(ctx, ids...)
	l.Standings = make(map[string]jobs.Standing, len(standings))
	for _, standing := range standings {
		l.Standings[standing.Page] = standing
	}
	return l, err
}

func (s *site) listRevisions(ctx context.Context, r request) (revisionList, error) {
	id := r.Get("id")
	found, err := list(ctx, r, func(ctx context.Context, f paging.Request) (paging.List[pages.Revision], error) {
		return s.Pages.Revisions(ctx, id, f)
	})
	return revisionList{found, id}, err
}

func (s *site) openPage(ctx context.Context, r request) (d pageDetail, err error) {
	d.ID = r.Get("id")
	if d.Revisions, err = s.Pages.Revisions(ctx, d.ID, paging.Request{Limit: pageRevisions}); err != nil {
		return d, err
	}
	err = s.addDefinition(ctx, &d)
	if d.Deleted = errors.Is(err, fault.NotFound); err != nil && !d.Deleted {
		return d, err
	}
	if err := s.addHistory(ctx, &d); err != nil {
		return d, err
	}
	if d.Asked = r.trimmed("at"); d.Asked == "" {
		return d, nil
	}
	d.Why, err = s.Ledger.Why(ctx, d.ID, d.Asked)
	if field, ok := errors.AsType[fault.Field](err); ok {
		d.BadTime, err = field.Message, nil
	}
	return d, err
}

func (s *site) addDefinition(ctx context.Context, d *pageDetail) error {
	page, err := s.Pages.Get(ctx, d.ID)
	if err != nil {
		return err
	}
	described, err := s.Ledger.Describe(ctx, page)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := pages.WriteYAML(&text, page.Definition); err != nil {
		return err
	}
	d.ScheduledPage, d.YAML = described[0], strings.TrimPrefix(text.String(), "---\n")
	standings, err := s.Ledger.Standings(ctx, d.ID)
	if len(standings) > 0 {
		d.Standing = standings[0]
	}
	return err
}

func (s *site) addHistory(ctx context.Context, d *pageDetail) error {
	runs, err := s.Ledger.List(ctx, jobs.Filter{Page: d.ID, Request: paging.Request{Limit: pageRuns}})
	if err != nil {
		return err
	}
	d.Runs = runs.Items
	if i := slices.IndexFunc(d.Runs, func(run jobs.Run) bool { return run.Output != "" }); i >= 0 {
		// A list has only the beginning of an output, and an error stands at its end.
		if d.Latest, err = s.Ledger.Get(ctx, d.Runs[i].ID); err != nil {
			return err
		}
	}
	marks, err := s.Ledger.Recent(ctx, chartRuns, d.ID)
	d.Chart = chartDurations(marks[d.ID])
	return err
}
