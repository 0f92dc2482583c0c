package api

import (
	"context"
	"fmt"
	"net/http"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/jobs/tasks"
)

// TaskRequest asks for built-in work.
type TaskRequest struct {
	Kind string `json:"kind" example:"prune"`
}

func (s *server) taskRoutes() {
	handle(s, route{id: "list-tasks", method: http.MethodGet, path: "/tasks", summary: "List tasks, newest first"},
		func(ctx context.Context, in *tasks.Filter) (paging.List[tasks.Record], error) {
			return s.Tasks.List(ctx, *in)
		})

	handle(s, route{id: "get-task", method: http.MethodGet, path: "/tasks/{id}", summary: "Show a task and its progress"},
		func(ctx context.Context, in *numbered) (tasks.Record, error) { return s.Tasks.Get(ctx, in.ID) })

	handle(s, route{id: "start-task", method: http.MethodPost, path: "/tasks", status: http.StatusAccepted, summary: "Start a task, or join one that has not begun"},
		func(ctx context.Context, in *struct{ Body TaskRequest }) (tasks.Record, error) {
			return s.Tasks.Start(ctx, in.Body.Kind)
		})
}

// Tasks lists tasks.
func (c *Client) Tasks(ctx context.Context, f tasks.Filter) (paging.List[tasks.Record], error) {
	return call[paging.List[tasks.Record]](ctx, c, request{path: "/tasks", query: queryOf(f)})
}

// Task reads one task.
func (c *Client) Task(ctx context.Context, id int64) (tasks.Record, error) {
	return call[tasks.Record](ctx, c, request{path: fmt.Sprint("/tasks/", id)})
}

// StartTask requests a task.
func (c *Client) StartTask(ctx context.Context, kind string) (tasks.Record, error) {
	return call[tasks.Record](ctx, c, request{method: http.MethodPost, path: "/tasks", body: TaskRequest{kind}})
}
