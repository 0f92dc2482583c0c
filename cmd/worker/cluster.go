package main

import (
	"cmp"
	"context"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/lock"
)

type statusCommand struct{ clientFlags }

func (c *statusCommand) Run(ctx context.Context) error { return c.showCluster(c.client().Cluster(ctx)) }

type pauseCommand struct{ clientFlags }

func (c *pauseCommand) Run(ctx context.Context) error { return c.showCluster(c.client().Pause(ctx)) }

type resumeCommand struct{ clientFlags }

func (c *resumeCommand) Run(ctx context.Context) error { return c.showCluster(c.client().Resume(ctx)) }

type handoverCommand struct {
	Member string `arg:"" optional:"" help:"The member to take the role. Left out: the best other one."`
	To     string `placeholder:"MEMBER" help:"The same, as a flag."`
	clientFlags
}

func (c *handoverCommand) Run(ctx context.Context) error {
	return c.showCluster(c.client().Handover(ctx, cmp.Or(c.Member, c.To)))
}

func (f *clientFlags) showCluster(cluster api.Cluster, err error) error {
	return show(f.outputFlags, cluster, err, func(t *table) {
		if cluster.Singleton == nil {
			t.line("There is no singleton.")
		} else {
			t.line("The singleton is %s, in term %d.", *cluster.Singleton, cluster.Term)
		}
		t.line("")
		t.row("MEMBER", "ROLE", "SCHEDULER", "PRIORITY", "HOST", "PID", "STARTED", "NOTE")
		for _, m := range cluster.Members {
			if m.Chosen && m.Reason == "" {
				m.Reason = "chosen by a handover"
			}
			t.row(m.ID, m.Role, m.Scheduler, m.Priority, m.Host, m.PID, m.StartedAt, m.Reason)
		}
		for i, warning := range cluster.Warnings {
			if i == 0 {
				t.line("")
			}
			t.line("Warning: %s", warning)
		}
	})
}

type termsCommand struct {
	limitFlags
	clientFlags
}

func (c *termsCommand) Run(ctx context.Context) error {
	list, err := collect(c.Limit, func(r paging.Request) (paging.List[lock.TermRecord], error) { return c.client().Terms(ctx, r) })
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("TERM", "MEMBER", "BEGAN", "ENDED", "REASON")
		for _, term := range list.Items {
			t.row(term.Number, term.Member, term.BeganAt, term.EndedAt, term.Reason)
		}
	})
}
