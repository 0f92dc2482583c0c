package tasks

import (
	"context"
	"time"

	"github.com/soloist/soloist/internal/postgres"
)

// Summary is how one kind of task stands in the whole cluster.
type Summary struct {
	Kind            string
	Every           time.Duration // by this member's flags; 0 for no timer
	Queued, Running int
	LastSuccess     *time.Time
	Failing         bool // one has failed for good since the last success
}

// Summarize describes each kind that is registered.
func (s *Service) Summarize(ctx context.Context) ([]Summary, error) {
	names, intervals := make([]string, len(s.kinds)), make([]time.Duration, len(s.kinds))
	for i, kind := range s.kinds {
		names[i], intervals[i] = kind.Name, kind.Every
	}
	return postgres.All[Summary](ctx, s.Pool, `
		SELECT kind, every, count(*) FILTER (WHERE state = 'queued') AS queued, count(*) FILTER (WHERE state = 'running') AS running,
		       max(finished_at) FILTER (WHERE state = 'succeeded') AS last_success,
		       (max(finished_at) FILTER (WHERE state = 'failed') = max(finished_at) FILTER (WHERE state <> 'lost')) IS TRUE AS failing
		FROM unnest($1::text[], $2::interval[]) registered (kind, every) LEFT JOIN (`+selectRecords+`) records USING (kind)
		GROUP BY kind, every`, names, intervals)
}
