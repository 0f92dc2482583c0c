package jobs

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages"
)

const (
	maintenanceQuery = "SELECT paused, changed_at, changed_by FROM soloist.maintenance"
	maxNamedInvalid  = 10
)

// Maintenance says whether the cluster is paused. While it is, no run starts.
type Maintenance struct {
	Paused    bool
	ChangedAt time.Time
	ChangedBy string
}

func (m *Maintenance) scan(row pgx.Row) error { return row.Scan(&m.Paused, &m.ChangedAt, &m.ChangedBy) }

// SetPaused pauses or resumes the cluster. The ticks in between follow each
// page's missed.
func (l Ledger) SetPaused(ctx context.Context, paused bool, by string) error {
	_, err := l.Pool.Exec(ctx, `
		UPDATE soloist.maintenance SET paused = $1, changed_at = clock_timestamp(), changed_by = $2
		WHERE paused <> $1 RETURNING pg_notify($3, '')`, paused, by, runsChannel)
	return err
}

// Health reads maintenance, and says what keeps pages from running.
func (l Ledger) Health(ctx context.Context) (m Maintenance, warnings []string, err error) {
	if err := m.scan(l.Pool.QueryRow(ctx, maintenanceQuery)); err != nil {
		return m, nil, err
	}
	if m.Paused {
		warnings = append(warnings, fmt.Sprintf("no run will start: %s paused the cluster at %s; end that with worker resume",
			m.ChangedBy, m.ChangedAt.Format(time.RFC3339)))
	}
	invalid, err := postgres.Column[string](ctx, l.Pool, "SELECT page FROM soloist.schedules WHERE invalid ORDER BY page LIMIT $1", maxNamedInvalid)
	for _, id := range invalid {
		warnings = append(warnings, pages.Subject(id)+" is invalid and will not run; worker pages show gives its error")
	}
	return m, warnings, err
}
