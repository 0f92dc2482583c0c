package pages

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"math"
	"reflect"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
)

// Store reads and edits pages.
type Store struct {
	Pool *pgxpool.Pool
	// Allow refuses an action that this member would not run. It may be nil.
	Allow func(Action) error
	// Owners save a new status where a mirrored page lives, by the page's Owner.
	Owners map[string]func(context.Context, Page, Status) error
}

// Columns is the select list that Row.Fields receives, for a table named p.
const Columns = `p.id, p.name, p.cron, p.time_zone, p.status, p.action, p.overlap, p.missed, p.timeout, p.retries,
	p.set_name, p.owner, p.hold, p.revision, p.updated_at, p.updated_by`

// Row receives a page from a query that may read other things beside it.
type Row struct {
	page    Page
	action  []byte
	timeout time.Duration
}

// Fields are the scan targets for Columns.
func (r *Row) Fields() []any {
	p := &r.page
	return []any{&p.ID, &p.Name, &p.Cron, &p.TimeZone, &p.Status, &r.action, &p.Overlap, &p.Missed, &r.timeout, &p.Retries,
		&p.Set, &p.Owner, &p.Hold, &p.Revision, &p.UpdatedAt, &p.UpdatedBy}
}

// Page checks what was scanned, as strictly as an edit through the Store.
func (r *Row) Page() Page {
	page := r.page
	page.Timeout = timeoutOf(r.timeout)
	tokens := json.NewDecoder(bytes.NewReader(r.action))
	tokens.UseNumber()
	malformed := new(decoder).decode(jsonNode(tokens), reflect.ValueOf(&page.Action).Elem(), "action")
	schedule, err := page.normalize()
	if err = cmp.Or(malformed, err); err != nil {
		page.Error = err.Error()
	} else if page.Hold == "" {
		page.Schedule = schedule
	}
	return page
}

func query(ctx context.Context, db postgres.DB, sql string, args ...any) ([]Page, error) {
	rows, _ := db.Query(ctx, sql, args...)
	return pgx.CollectRows(rows, func(scanner pgx.CollectableRow) (Page, error) {
		var row Row
		if err := scanner.Scan(row.Fields()...); err != nil {
			return Page{}, err
		}
		return row.Page(), nil
	})
}

// NotFound is the error for a page that does not exist.
func NotFound(id string) error { return fault.New(fault.NotFound, "there is no %s", Subject(id)) }

// Get reads one page.
func (s Store) Get(ctx context.Context, id string) (Page, error) {
	return get(ctx, s.Pool, id, "")
}

func get(ctx context.Context, db postgres.DB, id, locking string) (Page, error) {
	found, err := query(ctx, db, "SELECT "+Columns+" FROM soloist.pages p WHERE id = $1 "+locking, id)
	if err != nil || len(found) == 0 {
		return Page{}, cmp.Or(err, NotFound(id))
	}
	return found[0], nil
}

// Filter narrows a list of pages.
type Filter struct {
	Status Status `query:"status" enum:"normal,paused,none"`
	Set    string `query:"set" doc:"Only pages that this named set applied."`
	Query  string `query:"q" doc:"Text in the id or the name, in any letter case."`
	paging.Request
}

// List reads pages in the order of their ids.
func (s Store) List(ctx context.Context, f Filter) (paging.List[Page], error) {
	return paging.Fetch(f.Request, "", func(p Page) string { return p.ID }, func(after string, limit int) ([]Page, error) {
		search := paging.Search{
			Table: "soloist.pages", Key: "id", Where: "id > $1 AND ($2 = '' OR status = $2) AND ($3 = '' OR set_name = $3)",
			Match: "($4 = '' OR strpos(search, lower($4)) > 0)", Limit: "$5",
		}
		if utf8.RuneCountInString(f.Query) >= 3 {
			search.Indexed = `soloist.trigrams(search) COLLATE "C" @> soloist.trigrams(lower($4))`
		}
		return query(ctx, s.Pool, "SELECT "+Columns+" FROM "+search.SQL()+" found JOIN soloist.pages p USING (id) ORDER BY id",
			after, f.Status, f.Set, f.Query, limit)
	})
}

// Revision is one change to a page.
type Revision struct {
	Revision  int64         `json:"revision"`
	ChangedAt time.Time     `json:"changed_at"`
	ChangedBy string        `json:"changed_by"`
	Outcome   Outcome       `json:"outcome" enum:"created,updated,deleted"`
	Changes   []FieldChange `json:"changes,omitempty"`
	Page      *Definition   `json:"page" doc:"The page after the change, or null for a deletion."`
}

// Revisions lists the changes to a page, newest first. A deleted page has them too.
func (s Store) Revisions(ctx context.Context, id string, request paging.Request) (paging.List[Revision], error) {
	list, err := paging.Fetch(request, math.MaxInt64, func(r Revision) int64 { return r.Revision }, func(before int64, limit int) ([]Revision, error) {
		// The row beyond the limit, which paging asks for, is what the last is compared with.
		rows, _ := s.Pool.Query(ctx, `
			SELECT r.revision, r.changed_at, r.changed_by, r.content IS NULL, `+Columns+`
			FROM soloist.revisions r, jsonb_populate_record(NULL::soloist.pages, $4::jsonb || coalesce(r.content, '{}')) p
			WHERE r.page = $1 AND r.revision < $2 ORDER BY r.revision DESC LIMIT $3`, id, before, limit, blankRow)
		revisions, err := pgx.CollectRows(rows, scanRevision)
		for i := range revisions {
			r := &revisions[i]
			switch older := revisions[min(i+1, len(revisions)-1)]; {
			case r.Page == nil:
				r.Outcome = Deleted
			case r.Revision == 1 || older.Page == nil:
				r.Outcome = Created
			default:
				r.Outcome, r.Changes = Updated, diff(*older.Page, *r.Page)
			}
		}
		return revisions, err
	})
	if err == nil && len(list.Items) == 0 && request.Cursor == "" {
		err = NotFound(id)
	}
	return list, err
}

// blankRow stands in for the content that a deletion lacks.
const blankRow = `{"id": "", "name": "", "cron": "", "time_zone": "", "status": "", "action": {}, "overlap": "", "missed": "",
	"timeout": "0", "retries": 0, "set_name": "", "owner": "", "hold": "", "revision": 0, "updated_at": "epoch", "updated_by": ""}`

func scanRevision(scanner pgx.CollectableRow) (Revision, error) {
	var (
		r       Revision
		deleted bool
		row     Row
	)
	err := scanner.Scan(append([]any{&r.Revision, &r.ChangedAt, &r.ChangedBy, &deleted}, row.Fields()...)...)
	if err == nil && !deleted {
		r.Page = new(row.Page().Definition)
	}
	return r, err
}

// PruneRevisions deletes up to limit revisions older than keep, but for the
// last ten of each page that still exists.
func (s Store) PruneRevisions(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	deleted, err := s.Pool.Exec(ctx, `
		DELETE FROM soloist.revisions WHERE ctid = ANY (ARRAY(
		    SELECT ctid FROM soloist.revisions r
		    WHERE changed_at < now() - $1::interval
		      AND NOT EXISTS (SELECT FROM soloist.pages p WHERE p.id = r.page AND r.revision > p.revision - 10)
		    LIMIT $2))`, keep, limit)
	return deleted.RowsAffected(), err
}
