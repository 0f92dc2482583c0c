package admin

import (
	"context"
	"fmt"

	"github.com/soloist/soloist/jobs/tasks"
)

type taskList struct {
	listing[tasks.Filter, tasks.Record]
	Kinds []string
}

func (s *site) taskRoutes() {
	show(s, view{Path: "/tasks", Section: "Tasks"}, func(ctx context.Context, r request) (taskList, error) {
		found, err := list(ctx, r, s.Tasks.List)
		return taskList{found, s.Tasks.Kinds()}, err
	})
	s.form("/start-task", func(ctx context.Context, r request) (outcome, error) {
		task, err := s.Tasks.Start(ctx, r.Get("kind"))
		return outcome{Message: fmt.Sprintf("Requested %s, as task %d.", task.Kind, task.ID), Location: "tasks"}, err
	})
}
