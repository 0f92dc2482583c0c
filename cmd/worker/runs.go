package main

import (
	"context"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs"
)

type runsCommand struct {
	List   runsListCommand   `cmd:"" help:"List runs, newest first."`
	Show   runsShowCommand   `cmd:"" help:"Show a run with its output."`
	Cancel runsCancelCommand `cmd:"" help:"Cancel a queued or running run."`
}

type runsListCommand struct {
	Page  string     `placeholder:"ID" help:"Only the runs of this page."`
	State jobs.State `help:"Only runs in this state: queued, running, succeeded, failed, canceled, lost, skipped or missed."`
	limitFlags
	clientFlags
}

func (c *runsListCommand) Run(ctx context.Context) error {
	list, err := collect(c.Limit, func(r paging.Request) (paging.List[jobs.Run], error) {
		return c.client().Runs(ctx, jobs.Filter{Page: c.Page, State: c.State, Request: r})
	})
	return show(c.outputFlags, list, err, func(t *table) { runRows(t, list.Items...) })
}

func runRows(t *table, runs ...jobs.Run) {
	t.row("RUN", "PAGE", "SCHEDULED", "CAUSE", "STATE", "TOOK", "MEMBER", "REASON")
	for _, r := range runs {
		t.row(r.ID, r.Page, r.ScheduledAt, r.Cause, r.State, took(r.StartedAt, r.FinishedAt), r.Member, r.Reason)
	}
}

type oneRun struct {
	ID int64 `arg:"" help:"The run's id."`
	clientFlags
}

type runsShowCommand struct{ oneRun }

func (c *runsShowCommand) Run(ctx context.Context) error {
	r, err := c.client().Run(ctx, c.ID)
	return show(c.outputFlags, r, err, func(t *table) {
		t.field("Run", r.ID)
		t.field("Page", r.Page)
		t.field("Revision", r.Revision)
		t.field("State", r.State)
		t.field("Reason", r.Reason)
		t.field("Cause", r.Cause)
		t.field("Triggered by", r.TriggeredBy)
		t.field("Scheduled", r.ScheduledAt)
		t.field("Started", r.StartedAt)
		t.field("Finished", r.FinishedAt)
		t.field("Took", took(r.StartedAt, r.FinishedAt))
		t.field("Attempts", r.Attempt)
		t.field("Next attempt", r.RetryAt)
		t.field("Member", r.Member)
		t.field("Term", r.Term)
		if r.Output != "" {
			t.block("\n" + r.Output)
		}
	})
}

type runsCancelCommand struct{ oneRun }

func (c *runsCancelCommand) Run(ctx context.Context) error {
	run, err := c.client().CancelRun(ctx, c.ID)
	return show(c.outputFlags, run, err, func(t *table) {
		if run.State == jobs.Running {
			t.line("Run %d is being stopped by %s.", run.ID, cell(run.Member))
		} else {
			t.line("Run %d is canceled.", run.ID)
		}
	})
}
