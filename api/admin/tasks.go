package admin

import (
	"context"
	"fmt"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs/tasks"
)

type taskList struct {
	listing[tasks.Filter, tasks.Record]
	Kinds []string
}

func (s *site) taskRoutes() {
	view(s, "/tasks", screen{Name: "tasks", Section: "Tasks"}, func(ctx context.Context, r request) (taskList, error) {
		found, err := list(r, func(f tasks.Filter) (paging.List[tasks.Record], error) { return s.Tasks.List(ctx, f) })
		return taskList{found, s.Tasks.Kinds()}, err
	})
	s.action("/start-task", func(ctx context.Context, r request) (outcome, error) {
		task, err := s.Tasks.Start(ctx, r.Get("kind"))
		return outcome{Message: fmt.Sprintf("Requested %s, as task %d.", task.Kind, task.ID), Location: "tasks"}, err
	})
}
