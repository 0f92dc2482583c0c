package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/pages"
)

type pagesCommand struct {
	List       pagesListCommand      `cmd:"" help:"List pages."`
	Show       pagesShowCommand      `cmd:"" help:"Show a page."`
	Revisions  pagesRevisionsCommand `cmd:"" help:"List who changed what in a page, and when."`
	Why        pagesWhyCommand       `cmd:"" help:"Say why a page did or did not run at some time."`
	Apply      pagesApplyCommand     `cmd:"" help:"Create or replace pages from files, all or none."`
	Export     pagesExportCommand    `cmd:"" help:"Print pages in the form that apply reads."`
	Delete     pagesDeleteCommand    `cmd:"" help:"Delete a page. Its history stays."`
	Schedule   pagesStatusCommand    `cmd:"" help:"Let a page's ticks run."`
	Pause      pagesStatusCommand    `cmd:"" help:"Stop a page's ticks for now."`
	Resume     pagesStatusCommand    `cmd:"" help:"Let a paused page's ticks run again."`
	Unschedule pagesStatusCommand    `cmd:"" help:"Keep a page for triggers only."`
	Trigger    pagesTriggerCommand   `cmd:"" help:"Run a page now."`
}

// onePage is the start of each command about one page.
type onePage struct {
	ID string `arg:"" help:"The page's id."`
	clientFlags
}

// somePages is the start of each command about a list of them.
type somePages struct {
	Status pages.Status `help:"Only pages with this status: normal, paused or none."`
	Set    string       `help:"Only pages that this named set applied."`
	Search string       `placeholder:"TEXT" help:"Only pages with this text in their id or name."`
	clientFlags
}

func (c *somePages) fetch(ctx context.Context) (paging.List[jobs.ScheduledPage], error) {
	return collect(0, func(r paging.Request) (paging.List[jobs.ScheduledPage], error) {
		return c.client().Pages(ctx, pages.Filter{Status: c.Status, Set: c.Set, Query: c.Search, Request: r})
	})
}

type pagesListCommand struct{ somePages }

func (c *pagesListCommand) Run(ctx context.Context) error {
	list, err := c.fetch(ctx)
	return show(c.outputFlags, list, err, func(t *table) { pageRows(t, list.Items...) })
}

func pageRows(t *table, list ...jobs.ScheduledPage) {
	t.row("PAGE", "STATUS", "CRON", "ZONE", "NEXT", "PREVIOUS", "LAST RUN")
	for _, p := range list {
		var last string
		if p.Error != "" {
			last = "invalid page: " + p.Error
		} else if p.Hold != "" {
			last = "held: " + p.Hold
		} else if p.LastRun != nil {
			last = string(p.LastRun.State)
		}
		t.row(p.ID, p.Status, p.Cron, p.TimeZone, p.NextFireAt, p.PreviousFireAt, last)
	}
}

type pagesShowCommand struct{ onePage }

func (c *pagesShowCommand) Run(ctx context.Context) error {
	page, err := c.client().Page(ctx, c.ID)
	var definition strings.Builder
	err = cmp.Or(err, pages.WriteYAML(&definition, page.Definition))
	return show(c.outputFlags, page, err, func(t *table) {
		t.field("Error", page.Error)
		t.field("Held", page.Hold)
		t.field("Mirrored from", page.Owner)
		t.row("Next fire time:", page.NextFireAt)
		t.row("Previous fire time:", page.PreviousFireAt)
		if run := page.LastRun; run != nil {
			t.row("Last run:", fmt.Sprintf("%d, %s", run.ID, run.State))
		}
		t.row("Revision:", fmt.Sprintf("%d, by %s at %s", page.Revision, page.UpdatedBy, cell(page.UpdatedAt)))
		t.field("Set", page.Set)
		t.block(definition.String())
	})
}

type pagesRevisionsCommand struct {
	onePage
	limitFlags
}

func (c *pagesRevisionsCommand) Run(ctx context.Context) error {
	list, err := collect(c.Limit, func(r paging.Request) (paging.List[pages.Revision], error) { return c.client().Revisions(ctx, c.ID, r) })
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("REVISION", "WHEN", "WHO", "WHAT")
		for _, r := range list.Items {
			t.row(r.Revision, r.ChangedAt, r.ChangedBy, cmp.Or(describeChanges(r.Changes), string(r.Outcome)))
		}
	})
}

func describeChanges(changes []pages.FieldChange) string {
	texts := make([]string, len(changes))
	for i, c := range changes {
		texts[i] = fmt.Sprintf("%s: %.200s -> %.200s", c.Field, c.From, c.To)
	}
	return strings.Join(texts, "; ")
}

type pagesExportCommand struct {
	IDs []string `arg:"" optional:"" name:"id" sep:"none" help:"The pages. Left out: all that the flags select."`
	somePages
}

func (c *pagesExportCommand) Run(ctx context.Context) (err error) {
	var list paging.List[jobs.ScheduledPage]
	if len(c.IDs) == 0 {
		list, err = c.fetch(ctx)
	}
	for _, id := range c.IDs {
		page, failure := c.client().Page(ctx, id)
		list.Items, err = append(list.Items, page), cmp.Or(err, failure)
	}
	if err != nil {
		return err
	}
	definitions := make([]pages.Definition, len(list.Items))
	var invalid []error
	for i, page := range list.Items {
		if definitions[i] = page.Definition; page.Error != "" {
			invalid = append(invalid, fmt.Errorf("%s is invalid, and was exported as far as it could be read: %s", pages.Subject(page.ID), page.Error))
		}
	}
	if c.JSON {
		return cmp.Or(show(c.outputFlags, definitions, nil, nil), errors.Join(invalid...))
	}
	out := bufio.NewWriter(os.Stdout)
	for _, d := range definitions {
		err = cmp.Or(err, pages.WriteYAML(out, d))
	}
	return cmp.Or(err, out.Flush(), errors.Join(invalid...))
}

type pagesDeleteCommand struct{ onePage }

func (c *pagesDeleteCommand) Run(ctx context.Context) error {
	err := c.client().DeletePage(ctx, c.ID)
	return show(c.outputFlags, pages.Change{ID: c.ID, Outcome: pages.Deleted}, err, func(t *table) { t.line("Deleted %s.", pages.Subject(c.ID)) })
}

type pagesStatusCommand struct{ onePage }

func (c *pagesStatusCommand) Run(ctx context.Context, command *kong.Context) error {
	page, err := c.client().SetStatus(ctx, c.ID, api.Verb(command.Selected().Name))
	return show(c.outputFlags, page, err, func(t *table) { pageRows(t, page) })
}

type pagesTriggerCommand struct {
	onePage
	Wait bool   `help:"Wait for the run, print its output, and fail unless it succeeded."`
	Key  string `help:"An idempotency key: a repeat with the same one gives the same run."`
}

func (c *pagesTriggerCommand) Run(ctx context.Context) error {
	client := c.client()
	run, err := client.Trigger(ctx, c.ID, c.Key)
	if err != nil || !c.Wait {
		return show(c.outputFlags, run, err, func(t *table) { runRows(t, run) })
	}
	id := run.ID
	err = await(ctx, fmt.Sprint("run ", id), func() (done bool, err error) {
		run, err = client.Run(ctx, id)
		return !run.State.Open(), err
	})
	if err == nil && !c.JSON && !isTerminal(os.Stdout) {
		_, err = os.Stdout.WriteString(run.Output)
	} else {
		err = show(c.outputFlags, run, err, func(t *table) { t.block(run.Output) })
	}
	if err == nil && run.State != jobs.Succeeded {
		err = fmt.Errorf("run %d %s: %s", id, run.State, run.Reason)
	}
	return err
}
