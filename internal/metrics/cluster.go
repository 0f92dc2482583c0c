package metrics

import (
	"context"
	"time"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
)

func (m *Metrics) election(ctx context.Context, s scrape) error {
	status, err := lock.Cluster{Pool: m.Pool}.Status(ctx)
	if err != nil {
		return err
	}
	s.gauge("term", "The number of the latest term.").set(float64(status.Term))
	s.gauge("no_singleton", "Whether the cluster is without a singleton.").is(status.Singleton == nil)
	roles := map[lock.Role]int{lock.Singleton: 0, lock.Standby: 0, lock.Unready: 0, lock.Unreachable: 0}
	for _, member := range status.Members {
		roles[member.Role]++
	}
	members := s.gauge("members", "Members, by role.", "role")
	for role, n := range roles {
		members.count(n, string(role))
	}
	return nil
}

func (m *Metrics) pages(ctx context.Context, s scrape) error {
	ledger := jobs.Ledger{Pool: m.Pool}
	counts, err := ledger.Count(ctx)
	if err != nil {
		return err
	}
	s.gauge("paused", "Whether the cluster is paused.").is(counts.Paused)
	s.gauge("pages", "Pages, in any status.").count(counts.Pages)
	s.gauge("pages_failing", "Pages that are failing and not paused.").count(counts.Failing)
	s.gauge("pages_invalid", "Pages that cannot run as they are stored.").count(counts.Invalid)
	open := s.gauge("open_runs", "Runs that have not ended.", "state")
	for _, state := range []jobs.State{jobs.Queued, jobs.Running} {
		open.count(counts.Runs[state], string(state))
	}
	recent := s.gauge("recent_runs", "Runs that ended without success in the last 15 minutes, by outcome.", "state")
	for _, state := range []jobs.State{jobs.Failed, jobs.Canceled, jobs.Lost, jobs.Skipped, jobs.Missed} {
		recent.count(counts.Runs[state], string(state))
	}

	sample, err := ledger.Sample(ctx, MaxPages)
	var (
		success = s.gauge("page_last_success_timestamp_seconds", "When the page last succeeded; 0 for never.", "page")
		failing = s.gauge("page_failing", "Whether the page is failing and not paused.", "page")
		overdue = s.gauge("page_overdue", "Whether the page should have succeeded by now, going by its schedule.", "page")
	)
	for _, page := range sample {
		success.at(page.LastSuccess, page.Page)
		failing.is(page.Troubled() && page.FailingSince != nil, page.Page)
		overdue.is(page.OverdueSince != nil, page.Page)
	}
	return err
}

func (m *Metrics) tasks(ctx context.Context, s scrape) error {
	kinds, err := m.Tasks.Summarize(ctx)
	var (
		open     = s.gauge("open_tasks", "Tasks that have not ended.", "kind", "state")
		success  = s.gauge("task_last_success_timestamp_seconds", "When a task of the kind last succeeded; 0 for none within --keep.", "kind")
		failing  = s.gauge("task_failing", "Whether a task of the kind has failed for good since then.", "kind")
		interval = s.gauge("task_interval_seconds", "How often the kind is due; 0 if it has no timer.", "kind")
	)
	for _, k := range kinds {
		open.count(k.Queued, k.Kind, "queued")
		open.count(k.Running, k.Kind, "running")
		success.at(k.LastSuccess, k.Kind)
		failing.is(k.Failing, k.Kind)
		interval.set(k.Every.Seconds(), k.Kind)
	}
	return err
}

func (m *Metrics) index(ctx context.Context, s scrape) error {
	o, err := m.Index.Overview(ctx)
	if err != nil {
		return err
	}
	s.gauge("index_complete", "Whether there is an index, and nothing was missing from it.").is(o.State == index.Complete)
	s.gauge("scan_complete", "Whether the last scan is fresh and covers every extension.").is(o.Scan.State == index.Complete)
	if o.IndexedAt != nil {
		s.gauge("index_age_seconds", "Time since the last index.").set(time.Since(*o.IndexedAt).Seconds())
	}
	// With no scan, a count of 0 would read as clean.
	if o.Scan.ScannedAt != nil {
		s.gauge("scan_age_seconds", "Time since the last scan.").set(time.Since(*o.Scan.ScannedAt).Seconds())
		findings := s.gauge("findings", "Open findings of the last scan, by severity.", "severity")
		for severity := osv.Unknown; severity <= osv.Critical; severity++ {
			findings.count(o.Scan.Open[severity.String()], severity.String())
		}
	}
	return nil
}

func (m *Metrics) mail(ctx context.Context, s scrape) error {
	b, err := m.Mail.Backlog(ctx)
	if err != nil {
		return err
	}
	backlog := s.gauge("mail_backlog", "What waits at each stage of the mail.", "stage")
	backlog.count(b.Events, "events")
	backlog.count(b.Notifications, "notifications")
	backlog.count(b.Unsent, "mails")
	s.gauge("mail_delay_seconds", "How long the oldest of that has been due.").set(b.Delay.Seconds())
	s.gauge("mails_failed", "Mails that were given up, and are kept for a retry.").count(b.Failed)
	return nil
}
