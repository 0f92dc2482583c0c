package main

import (
	"context"

	"github.com/soloist/soloist/internal/metrics"
	"github.com/soloist/soloist/internal/postgres"
)

// wireMonitoring adds what operators watch a member by: metrics, notices and the
// doctor. It comes after the parts that they report on.
func (n *node) wireMonitoring() {
	m := metrics.New(metrics.Config{
		Pool: n.pool, Tasks: n.tasks, Mail: n.api.Mail, Index: n.api.Index.Store, Member: n.member.ID(), Version: version(), Log: n.log,
	})
	n.jobs.Observe(m)
	n.api.Metrics, n.api.Doctor = m.Handler(), n.flags.examine
	n.duties = append(n.duties, m.Lead, n.jobs.Notices(n.flags.Notify.Add))
	n.services = append(n.services, n.publishSettings)
}

func (n *node) publishSettings(ctx context.Context) {
	select {
	case <-n.member.Joined():
	case <-ctx.Done():
	}
	postgres.Persist(ctx, n.log, "publish this member's flags", func(ctx context.Context) error {
		return n.flags.settings().Publish(ctx, n.pool, n.member.Incarnation())
	})
}
