package admin

import (
	"context"
	"fmt"

	"github.com/soloist/soloist/jobs"
)

func (s *site) runRoutes() {
	show(s, view{Path: "/runs", Section: "Runs"}, listOnly(s.Ledger.List))
	show(s, view{Path: "/run", Section: "Runs"}, func(ctx context.Context, r request) (jobs.Run, error) {
		id, err := r.number("id")
		if err != nil {
			return jobs.Run{}, err
		}
		return s.Ledger.Get(ctx, id)
	})

	s.form("/trigger", func(ctx context.Context, r request) (outcome, error) {
		page, err := s.Pages.Get(ctx, r.Get("id"))
		if err != nil {
			return outcome{}, err
		}
		run, err := s.Ledger.Trigger(ctx, page, r.actor, "")
		return outcome{Message: fmt.Sprintf("Queued run %d.", run.ID), Location: fmt.Sprint("run?id=", run.ID)}, err
	})
	s.form("/cancel", func(ctx context.Context, r request) (outcome, error) {
		id, err := r.number("id")
		if err == nil {
			_, err = s.Ledger.Cancel(ctx, id, r.actor)
		}
		return outcome{Message: fmt.Sprintf("Asked run %d to stop.", id)}, err
	})
}
