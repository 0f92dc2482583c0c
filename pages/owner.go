package pages

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/postgres"
)

// Mirrored is the part of a page that an owner outside writes. The other
// settings are ours, and outlast the owner's edits.
type Mirrored struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Cron     string `json:"cron"`
	TimeZone string `json:"time_zone"`
	Status   Status `json:"status"`
	Action   Action `json:"action"`
	// Hold keeps the page from running, and says why. Its ticks meanwhile are not made up.
	Hold string `json:"hold"`
	// Revision is the one that was read, or 0 for a page that is new to the owner.
	Revision int64 `json:"revision"`
}

// ListMirrored reads an owner's pages. An action that SQL has spoiled reads as empty.
func ListMirrored(ctx context.Context, db postgres.DB, owner string) ([]Mirrored, error) {
	rows, _ := db.Query(ctx, "SELECT id, name, cron, time_zone, status, action, hold, revision FROM soloist.pages WHERE owner = $1", owner)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m Mirrored, err error) {
		var action []byte
		err = row.Scan(&m.ID, &m.Name, &m.Cron, &m.TimeZone, &m.Status, &action, &m.Hold, &m.Revision)
		if json.Unmarshal(action, &m.Action) != nil {
			m.Action = Action{}
		}
		return m, err
	})
}

// Mirror writes and removes an owner's pages unchecked: one that is invalid
// shows its error. A new page has no timeout. It adopts a page that has the same
// id and action and no owner, and returns the ids that it left alone: those of
// any other page, and of pages edited since they were read.
func Mirror(ctx context.Context, tx pgx.Tx, owner string, write []Mirrored, remove []string) (left []string, err error) {
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock("+editLock+"), "+boundRowWaits); err != nil {
		return nil, err
	}
	if _, err := tx.Exec(ctx, "SELECT set_config('soloist.actor', $1, true)", owner); err != nil {
		return nil, err
	}
	return postgres.Column[string](ctx, tx, `
		WITH given AS (
		    SELECT * FROM json_to_recordset($2) AS given (id text, name text, cron text, time_zone text, status text,
		                                                  action jsonb, hold text, revision bigint)
		), updated AS (
		    UPDATE soloist.pages p
		    SET (owner, name, cron, time_zone, status, action, hold) = ($1, g.name, g.cron, g.time_zone, g.status, g.action, g.hold)
		    FROM given g
		    WHERE p.id = g.id AND (p.revision = g.revision OR p.owner = '' AND p.action = g.action)
		    RETURNING p.id
		), inserted AS (
		    INSERT INTO soloist.pages (owner, id, name, cron, time_zone, status, action, hold, timeout)
		    SELECT $1, id, name, cron, time_zone, status, action, hold, '0' FROM given g
		    WHERE NOT EXISTS (SELECT FROM soloist.pages p WHERE p.id = g.id)
		    RETURNING id
		), removed AS (
		    DELETE FROM soloist.pages WHERE owner = $1 AND id = ANY ($3)
		)
		SELECT id FROM given EXCEPT SELECT id FROM updated EXCEPT SELECT id FROM inserted`,
		owner, jsonText(append([]Mirrored{}, write...)), remove)
}

// protect refuses a definition that changes what the page's owner decides.
func (p Page) protect(d *Definition) error {
	if p.Owner == "" {
		return nil
	}
	d.Name = cmp.Or(d.Name, p.Name)
	if d.Name != p.Name || d.Cron != p.Cron || d.Status != p.Status || !reflect.DeepEqual(d.Action, p.Action) {
		return fault.New(fault.Conflict, "%s is mirrored from %s, which decides its name, cron, status and action; change those there",
			Subject(p.ID), p.Owner)
	}
	return nil
}

// tellOwner saves a status at the page's owner, if it has one, and returns the
// edit that is left to do here.
func (s Store) tellOwner(ctx context.Context, edit Edit, id string, status Status) (Edit, error) {
	page, err := s.Get(ctx, id)
	if err != nil && !errors.Is(err, fault.NotFound) {
		return edit, err
	}
	if page.Owner == "" {
		return edit, nil
	}
	if err := edit.match(ctx, s.Pool, id); err != nil {
		return edit, err
	}
	tell := s.Owners[page.Owner]
	if tell == nil {
		return edit, fault.New(fault.Conflict, "%s is mirrored from %s, and this member is not attached to it", Subject(id), page.Owner)
	}
	if err := tell(ctx, page, status); err != nil {
		return edit, fault.New(fault.Conflict, "cannot save the status of %s in %s: %v", Subject(id), page.Owner, err)
	}
	// The mirror may be first to bring the new status here, and so move the revision.
	return Edit{By: edit.By}, nil
}

// allowDelete lets a mirrored page go only once its owner is detached, since it would come back.
func (s Store) allowDelete(ctx context.Context, tx pgx.Tx, id string) error {
	page, err := get(ctx, tx, id, "")
	if err == nil && s.Owners[page.Owner] != nil {
		return fault.New(fault.Conflict, "%s is mirrored from %s; delete it there, or unschedule it", Subject(id), page.Owner)
	}
	return err
}
