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
		WITH changed AS (
		    UPDATE soloist.maintenance m SET paused = $1, changed_at = clock_timestamp(), changed_by = $2
		    FROM (SELECT * FROM soloist.maintenance FOR UPDATE) was
		    WHERE was.paused <> $1
		    RETURNING was.changed_at AS since, was.changed_by AS who, m.changed_at AS until, pg_notify($3, '')
		)
		INSERT INTO soloist.pauses SELECT since, who, until, $2 FROM changed WHERE NOT $1
		ON CONFLICT DO NOTHING`, paused, by, runsChannel)
	return err
}

// prunePauses is a Pruner. Pauses are too few to need batches.
func (l Ledger) prunePauses(ctx context.Context, keep time.Duration, _ int) (int64, error) {
	deleted, err := l.Pool.Exec(ctx, "DELETE FROM soloist.pauses WHERE ended_at < now() - $1::interval", keep)
	return deleted.RowsAffected(), err
}

// Maintenance reads whether the cluster is paused.
func (l Ledger) Maintenance(ctx context.Context) (m Maintenance, err error) {
	err = m.scan(l.Pool.QueryRow(ctx, maintenanceQuery))
	return m, err
}

// Warnings says what keeps pages from running, other than a pause.
func (l Ledger) Warnings(ctx context.Context) (warnings []string, err error) {
	var refusing *string
	err = l.Pool.QueryRow(ctx, `
		SELECT (SELECT member FROM (SELECT member, reason FROM soloist.runs WHERE state = 'queued' ORDER BY state, id LIMIT 1000) oldest
		        WHERE reason = $1 LIMIT 1)`, refusedReason).Scan(&refusing)
	if err != nil {
		return nil, err
	}
	if refusing != nil {
		warnings = append(warnings, fmt.Sprintf("runs wait because the app of member %q refuses connections; start it, or check --app-url", *refusing))
	}
	invalid, err := postgres.Column[string](ctx, l.Pool, "SELECT page FROM soloist.schedules WHERE invalid ORDER BY page LIMIT $1", maxNamedInvalid)
	for _, id := range invalid {
		warnings = append(warnings, pages.Subject(id)+" is invalid and will not run; worker pages show gives its error")
	}
	return warnings, err
}
