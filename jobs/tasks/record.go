package tasks

import (
	"context"
	"math"
	"time"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
)

// State is where a task stands, in the words that runs use.
type State string

// The states.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Lost      State = "lost"
)

// Record is a task as operators see it.
type Record struct {
	ID         int64      `json:"id"`
	Kind       string     `json:"kind"`
	State      State      `json:"state" enum:"queued,running,succeeded,failed,lost"`
	Member     *string    `json:"member" doc:"Where it ran or, before that, the member that was asked."`
	Attempt    int        `json:"attempt"`
	CreatedAt  time.Time  `json:"created_at"`
	StartedAt  *time.Time `json:"started_at"`
	FinishedAt *time.Time `json:"finished_at"`
	Progress   Progress   `json:"progress"`
	Reason     string     `json:"reason" doc:"Why the last attempt did not succeed."`
	RedoneAs   *int64     `json:"redone_as,omitempty" doc:"The task that took the place of a lost one."`
}

const selectRecords = `
	SELECT id, kind, attempt, created_at, finalized_at AS finished_at,
	       CASE WHEN state = 'completed' THEN 'succeeded' WHEN metadata ? 'lost' THEN 'lost' WHEN finalized_at IS NOT NULL THEN 'failed'
	            WHEN ` + begun + ` THEN 'running' ELSE 'queued' END AS state,
	       coalesce(metadata->>'member', nullif(args->>'asked', '')) AS member,
	       (metadata->>'started_at')::timestamptz AS started_at,
	       coalesce(metadata->'progress', '{}') AS progress,
	       coalesce(metadata->>'lost', CASE WHEN state <> 'completed' THEN errors[cardinality(errors)]->>'error' END, '') AS reason,
	       (metadata->>'redone_as')::bigint AS redone_as
	FROM soloist.river_job `

// Get reads one task.
func (s *Service) Get(ctx context.Context, id int64) (Record, error) {
	return postgres.One[Record](ctx, s.Pool, fault.New(fault.NotFound, "there is no task %d", id), selectRecords+"WHERE id = $1", id)
}

// Filter narrows a list of tasks.
type Filter struct {
	Kind string `query:"kind"`
	paging.Request
}

// List reads tasks, newest first.
func (s *Service) List(ctx context.Context, f Filter) (paging.List[Record], error) {
	return paging.Fetch(f.Request, math.MaxInt64, func(r Record) int64 { return r.ID }, func(before int64, limit int) ([]Record, error) {
		return postgres.All[Record](ctx, s.Pool, selectRecords+"WHERE id < $1 AND ($2 = '' OR kind = $2) ORDER BY id DESC LIMIT $3", before, f.Kind, limit)
	})
}
