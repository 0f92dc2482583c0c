package api

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/pages"
)

// Verb is a change of a page's status.
type Verb string

// The verbs.
const (
	Schedule   Verb = "schedule"
	Pause      Verb = "pause"
	Resume     Verb = "resume"
	Unschedule Verb = "unschedule"
)

var statusAfter = map[Verb]pages.Status{Schedule: pages.Normal, Pause: pages.Paused, Resume: pages.Normal, Unschedule: pages.Unscheduled}

// Applied is what an apply changed, or would: the given pages in order, then
// the pruned ones.
type Applied struct {
	Items []pages.Change `json:"items" nullable:"false"`
}

// FireTimes are the next ticks of an expression.
type FireTimes struct {
	Next []time.Time `json:"next" nullable:"false"`
}

// PageTarget names the page that a request edits. It is exported for huma to fill.
type PageTarget struct {
	ID      string `path:"id"`
	IfMatch string `header:"If-Match" doc:"An ETag. The edit fails with 412 if the page has changed since."`
}

func (t PageTarget) edit(ctx context.Context) pages.Edit {
	return pages.Edit{By: actor(ctx), IfMatch: t.IfMatch}
}

type pageReply struct {
	Status int
	ETag   string `header:"ETag"`
	Body   jobs.ScheduledPage
}

func (s *server) pageRoutes() {
	handle(s, route{id: "list-pages", method: http.MethodGet, path: "/pages", summary: "List pages, by id"}, s.listPages)

	handle(s, route{
		id: "apply-pages", method: http.MethodPost, path: "/pages", summary: "Create or replace pages, all or none",
		maxBody: pages.MaxFileBytes, rawBody: schemaOf[[]pages.Definition](s),
	}, func(ctx context.Context, in *struct {
		pages.ApplyOptions
		RawBody []byte
	}) (Applied, error) {
		definitions, err := pages.ParseJSON(in.RawBody)
		if err != nil {
			return Applied{}, err
		}
		changes, err := s.Pages.Apply(ctx, actor(ctx), definitions, in.ApplyOptions)
		return Applied{append([]pages.Change{}, changes...)}, err
	})

	handleFull(s, route{id: "get-page", method: http.MethodGet, path: "/pages/{id}", summary: "Show a page"},
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
		}) (*pageReply, error) {
			page, err := s.Pages.Get(ctx, in.ID)
			return s.replyPage(ctx, http.StatusOK, page, err)
		})

	handleFull(s, route{
		id: "put-page", method: http.MethodPut, path: "/pages/{id}", summary: "Create or replace a page", rawBody: schemaOf[pages.Definition](s),
	}, s.putPage)

	handleFull(s, route{id: "delete-page", method: http.MethodDelete, path: "/pages/{id}", summary: "Delete a page; its history stays"},
		func(ctx context.Context, in *PageTarget) (*struct{}, error) {
			return nil, s.Pages.Delete(ctx, in.edit(ctx), in.ID)
		})

	for verb, status := range statusAfter {
		handleFull(s, route{id: string(verb) + "-page", method: http.MethodPost, path: "/pages/{id}/" + string(verb), summary: "Set the status to " + string(status)},
			func(ctx context.Context, in *PageTarget) (*pageReply, error) {
				page, err := s.Pages.SetStatus(ctx, in.edit(ctx), in.ID, status)
				return s.replyPage(ctx, http.StatusOK, page, err)
			})
	}

	handle(s, route{id: "list-revisions", method: http.MethodGet, path: "/pages/{id}/revisions", summary: "List who changed what, newest first"},
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
			paging.Request
		}) (paging.List[pages.Revision], error) {
			return s.Pages.Revisions(ctx, in.ID, in.Request)
		})

	handle(s, route{id: "get-fire-times", method: http.MethodGet, path: "/cron", summary: "Compute the next fire times of an expression"},
		func(_ context.Context, in *struct {
			Expression string    `query:"expression" required:"true"`
			TimeZone   string    `query:"time_zone" default:"UTC"`
			After      time.Time `query:"after" doc:"Left out: now."`
			Count      int       `query:"count" minimum:"1" maximum:"1000" default:"5"`
		}) (FireTimes, error) {
			schedule, err := pages.ParseCron("expression", in.Expression, in.TimeZone)
			if err != nil {
				return FireTimes{}, err
			}
			return FireTimes{pages.Upcoming(schedule, cmp.Or(in.After, time.Now()), in.Count)}, nil
		})
}

func (s *server) listPages(ctx context.Context, in *pages.Filter) (paging.List[jobs.ScheduledPage], error) {
	list, err := s.Pages.List(ctx, *in)
	if err != nil {
		return paging.List[jobs.ScheduledPage]{}, err
	}
	items, err := s.ledger.Describe(ctx, list.Items...)
	return paging.List[jobs.ScheduledPage]{Items: items, Next: list.Next}, err
}

func (s *server) putPage(ctx context.Context, in *struct {
	PageTarget
	RawBody []byte
}) (*pageReply, error) {
	definitions, err := pages.ParseJSON(in.RawBody)
	if err != nil {
		return nil, err
	}
	if len(definitions) != 1 {
		return nil, fault.New(fault.Invalid, "the body must be one page; POST /pages takes several")
	}
	d := definitions[0]
	if d.ID = cmp.Or(d.ID, in.ID); d.ID != in.ID {
		return nil, fault.Fieldf("id", "is %.200q in the body and %.200q in the path", d.ID, in.ID)
	}
	page, outcome, err := s.Pages.Put(ctx, in.edit(ctx), d)
	if outcome == pages.Created {
		return s.replyPage(ctx, http.StatusCreated, page, err)
	}
	return s.replyPage(ctx, http.StatusOK, page, err)
}

func (s *server) replyPage(ctx context.Context, status int, page pages.Page, err error) (*pageReply, error) {
	if err != nil {
		return nil, err
	}
	described, err := s.ledger.Describe(ctx, page)
	return &pageReply{Status: status, ETag: page.ETag(), Body: described[0]}, err
}

func pagePath(id string) string { return "/pages/" + url.PathEscape(id) }

// Pages lists pages.
func (c *Client) Pages(ctx context.Context, f pages.Filter) (paging.List[jobs.ScheduledPage], error) {
	return call[paging.List[jobs.ScheduledPage]](ctx, c, request{path: "/pages", query: queryOf(f)})
}

// Page reads one page.
func (c *Client) Page(ctx context.Context, id string) (jobs.ScheduledPage, error) {
	return call[jobs.ScheduledPage](ctx, c, request{path: pagePath(id)})
}

// Revisions lists the changes to a page.
func (c *Client) Revisions(ctx context.Context, id string, r paging.Request) (paging.List[pages.Revision], error) {
	return call[paging.List[pages.Revision]](ctx, c, request{path: pagePath(id) + "/revisions", query: queryOf(r)})
}

// Apply creates or replaces all the pages, or none.
func (c *Client) Apply(ctx context.Context, definitions []pages.Definition, options pages.ApplyOptions) (Applied, error) {
	return call[Applied](ctx, c, request{method: http.MethodPost, path: "/pages", query: queryOf(options), body: definitions})
}

// PutPage creates or replaces one page. With an ETag, it fails if the page has changed.
func (c *Client) PutPage(ctx context.Context, d pages.Definition, etag string) (jobs.ScheduledPage, error) {
	return call[jobs.ScheduledPage](ctx, c, request{method: http.MethodPut, path: pagePath(d.ID), header: http.Header{"If-Match": {etag}}, body: d})
}

// SetStatus schedules, pauses, resumes or unschedules a page.
func (c *Client) SetStatus(ctx context.Context, id string, verb Verb) (jobs.ScheduledPage, error) {
	return call[jobs.ScheduledPage](ctx, c, request{method: http.MethodPost, path: pagePath(id) + "/" + string(verb)})
}

// DeletePage deletes a page.
func (c *Client) DeletePage(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: pagePath(id)})
	return err
}
