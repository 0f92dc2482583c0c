package pages

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// Past is a page as it stood at some moment.
type Past struct {
	// Page is nil if it did not exist then, or if that revision has been pruned.
	Page   *Page
	Pruned bool
	// Since and By name the change that gave it the status and hold it had then,
	// or that deleted it. Before its first revision they name that one.
	Since time.Time
	By    string
}

// At reads a page from its revisions.
func (s Store) At(ctx context.Context, id string, moment time.Time) (past Past, err error) {
	var (
		row     Row
		deleted bool
		first   int64
	)
	err = s.Pool.QueryRow(ctx, `
		SELECT since.changed_at, since.changed_by, r.content IS NULL, `+Columns+`
		FROM (SELECT * FROM soloist.revisions WHERE page = $1 AND changed_at <= $2 ORDER BY revision DESC LIMIT 1) r,
		     jsonb_populate_record(NULL::soloist.pages, $3::jsonb || coalesce(r.content, '{}')) p,
		     LATERAL (SELECT * FROM soloist.revisions WHERE page = $1 AND revision > coalesce((
		                  SELECT max(revision) FROM soloist.revisions
		                  WHERE page = $1 AND revision < r.revision
		                    AND (content->'status', content->'hold') IS DISTINCT FROM (r.content->'status', r.content->'hold')), 0)
		              ORDER BY revision LIMIT 1) since`, id, moment, blankRow,
	).Scan(append([]any{&past.Since, &past.By, &deleted}, row.Fields()...)...)
	if err == nil && !deleted {
		past.Page = new(row.Page())
	}
	if !errors.Is(err, pgx.ErrNoRows) {
		return past, err
	}
	err = s.Pool.QueryRow(ctx, "SELECT revision, changed_at, changed_by FROM soloist.revisions WHERE page = $1 ORDER BY revision LIMIT 1", id).
		Scan(&first, &past.Since, &past.By)
	if errors.Is(err, pgx.ErrNoRows) {
		err = NotFound(id)
	}
	past.Pruned = first > 1
	return past, err
}
