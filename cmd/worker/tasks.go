package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs/tasks"
)

const barWidth = 30

type tasksCommand struct {
	List  tasksListCommand  `cmd:"" help:"List tasks, newest first."`
	Start tasksStartCommand `cmd:"" help:"Start a task now."`
}

type tasksListCommand struct {
	Kind string `help:"Only tasks of this kind."`
	limitFlags
	clientFlags
}

func (c *tasksListCommand) Run(ctx context.Context) error {
	list, err := collect(c.Limit, func(r paging.Request) (paging.List[tasks.Record], error) {
		return c.client().Tasks(ctx, tasks.Filter{Kind: c.Kind, Request: r})
	})
	return show(c.outputFlags, list, err, func(t *table) { taskRows(t, list.Items...) })
}

func taskRows(t *table, list ...tasks.Record) {
	t.row("TASK", "KIND", "STATE", "MEMBER", "CREATED", "TOOK", "NOTE")
	for _, task := range list {
		t.row(task.ID, task.Kind, task.State, task.Member, task.CreatedAt, took(task.StartedAt, task.FinishedAt), cmp.Or(task.Reason, task.Progress.Note))
	}
}

type tasksStartCommand struct {
	Kind string `arg:"" help:"Such as prune."`
	Wait bool   `help:"Show its progress until it ends, and fail unless it succeeded."`
	clientFlags
}

func (c *tasksStartCommand) Run(ctx context.Context) error {
	client := c.client()
	task, err := client.StartTask(ctx, c.Kind)
	if err == nil && c.Wait {
		id, drawing := task.ID, isTerminal(os.Stderr)
		err = await(ctx, "the task", func() (done bool, err error) {
			if task, err = client.Task(ctx, id); err != nil {
				return false, err
			}
			if drawing {
				fmt.Fprint(os.Stderr, "\r\x1b[K", bar(task))
			}
			id = *cmp.Or(task.RedoneAs, &task.ID)
			return task.FinishedAt != nil && task.RedoneAs == nil, nil
		})
		if drawing {
			fmt.Fprint(os.Stderr, "\r\x1b[K")
		}
	}
	err = show(c.outputFlags, task, err, func(t *table) { taskRows(t, task) })
	if err == nil && c.Wait && task.State != tasks.Succeeded {
		err = fmt.Errorf("task %d %s: %s", task.ID, task.State, task.Reason)
	}
	return err
}

func bar(task tasks.Record) string {
	p, filled := task.Progress, 0
	if p.Total > 0 {
		filled = int(barWidth * min(p.Done, p.Total) / p.Total)
	}
	return fmt.Sprintf("[%-*s] %.45s", barWidth, strings.Repeat("#", filled), printable(cmp.Or(p.Note, string(task.State))))
}
