package pages

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/pages/cron"
)

const (
	// applyBatch keeps each pause inside the transaction short, and memory flat.
	applyBatch       = 2000
	previewTicks     = 3
	lockNotAvailable = "55P03"
	// editLock admits one edit at a time in the cluster, which settles the races
	// of creating a page, and keeps two large edits from deadlocking.
	editLock      = "1399811183, 4"
	boundRowWaits = "set_config('lock_timeout', '2s', true)"
)

// Outcome is what an edit did to a page.
type Outcome string

// The outcomes.
const (
	Created   Outcome = "created"
	Updated   Outcome = "updated"
	Unchanged Outcome = "unchanged"
	Deleted   Outcome = "deleted"
)

// Change is what Apply did to one page, or would do.
type Change struct {
	ID      string        `json:"id"`
	Outcome Outcome       `json:"outcome" enum:"created,updated,unchanged,deleted"`
	Changes []FieldChange `json:"changes,omitempty"`
	Next    []time.Time   `json:"next,omitempty" doc:"In a dry run, the next fire times."`
}

// ApplyOptions widen or hold back an Apply.
type ApplyOptions struct {
	Set    string `query:"set" maxLength:"200" doc:"A name for these pages together, for a later prune."`
	Prune  bool   `query:"prune" doc:"Delete the pages that this set applied before and no longer has."`
	DryRun bool   `query:"dry_run" doc:"Change nothing, and say what would change."`
}

// Edit says who edits one page, and on what condition.
type Edit struct {
	By string
	// IfMatch is an If-Match header: empty, *, or a list of ETags.
	IfMatch string
}

// ETag names one revision of a page.
func (p Page) ETag() string { return `"` + strconv.FormatInt(p.Revision, 10) + `"` }

// Apply creates or replaces all the pages, or none.
func (s Store) Apply(ctx context.Context, by string, definitions []Definition, options ApplyOptions) (changes []Change, err error) {
	switch {
	case options.Prune && options.Set == "":
		return nil, fault.Fieldf("prune", "needs a set, whose pages it may delete")
	case options.Prune && len(definitions) == 0:
		return nil, fault.Fieldf("prune", "no pages were given, so it would delete the whole set; delete them by id if you mean that")
	}
	schedules, err := s.check(definitions)
	if err = cmp.Or(checkText("set", options.Set, MaxNameBytes), err); err != nil {
		return nil, err
	}
	err = s.edit(ctx, by, func(tx pgx.Tx) error {
		for batch := range slices.Chunk(definitions, applyBatch) {
			applied, err := apply(ctx, tx, batch, options)
			if err != nil {
				return err
			}
			changes = append(changes, applied...)
		}
		if !options.Prune {
			return nil
		}
		pruned, err := prune(ctx, tx, definitions, options)
		changes = append(changes, pruned...)
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, d := range definitions {
		if options.DryRun && d.Status == Normal {
			changes[i].Next = Upcoming(schedules[i], time.Now(), previewTicks)
		}
	}
	return changes, nil
}

// Upcoming lists at most count ticks.
func Upcoming(schedule *cron.Schedule, after time.Time, count int) []time.Time {
	ticks := []time.Time{}
	for tick, ok := schedule.Next(after); ok && len(ticks) < count; tick, ok = schedule.Next(tick) {
		ticks = append(ticks, tick)
	}
	return ticks
}

// Put creates or replaces one page.
func (s Store) Put(ctx context.Context, edit Edit, d Definition) (page Page, outcome Outcome, err error) {
	one := []Definition{d}
	if _, err := s.check(one); err != nil {
		return Page{}, "", err
	}
	err = s.edit(ctx, edit.By, func(tx pgx.Tx) error {
		if err := edit.match(ctx, tx, d.ID); err != nil && !errors.Is(err, fault.NotFound) {
			return err
		}
		changes, err := apply(ctx, tx, one, ApplyOptions{})
		if err == nil {
			outcome = changes[0].Outcome
			page, err = get(ctx, tx, d.ID, "")
		}
		return err
	})
	return page, outcome, err
}

// SetStatus schedules, pauses or unschedules a page.
func (s Store) SetStatus(ctx context.Context, edit Edit, id string, status Status) (page Page, err error) {
	if edit, err = s.tellOwner(ctx, edit, id, status); err != nil {
		return Page{}, err
	}
	err = s.edit(ctx, edit.By, func(tx pgx.Tx) error {
		if err := edit.match(ctx, tx, id); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "UPDATE soloist.pages SET status = $2 WHERE id = $1", id, status); err != nil {
			return err
		}
		page, err = get(ctx, tx, id, "")
		return err
	})
	return page, err
}

// Delete removes a page. Its runs and revisions stay until they are pruned.
func (s Store) Delete(ctx context.Context, edit Edit, id string) error {
	return s.edit(ctx, edit.By, func(tx pgx.Tx) error {
		if err := cmp.Or(edit.match(ctx, tx, id), s.allowDelete(ctx, tx, id)); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "DELETE FROM soloist.pages WHERE id = $1", id)
		return err
	})
}

// edit waits for its turn without a connection, so that a queue of edits
// cannot take the pool away from the scheduler.
func (s Store) edit(ctx context.Context, by string, work func(pgx.Tx) error) error {
	for tries := 1; ; tries++ {
		var ours bool
		err := pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
			err := tx.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock("+editLock+"), set_config('soloist.actor', $1, true), "+boundRowWaits, by).Scan(&ours, nil, nil)
			if err != nil || !ours {
				return err
			}
			return work(tx)
		})
		switch {
		case postgres.Code(err) == lockNotAvailable:
			return fault.New(fault.Conflict, "an open SQL transaction is editing the same page; try again when it has ended")
		case err != nil || ours:
			return err
		case !loop.Sleep(ctx, loop.Backoff(tries, time.Millisecond, 20*time.Millisecond), nil):
			return fault.New(fault.Conflict, "other edits of pages kept this one waiting, and it was not made; try again")
		}
	}
}

// match locks the page and checks the edit's condition.
func (e Edit) match(ctx context.Context, db postgres.DB, id string) error {
	page, err := get(ctx, db, id, "FOR UPDATE")
	if e.IfMatch != "" && errors.Is(err, fault.NotFound) {
		return fault.New(fault.Stale, "%s does not exist", Subject(id))
	}
	if e.IfMatch == "" || err != nil {
		return err
	}
	for tag := range strings.SplitSeq(e.IfMatch, ",") {
		// A proxy that compresses replies marks their tags as weak.
		if tag = strings.TrimPrefix(strings.TrimSpace(tag), "W/"); tag == "*" || tag == page.ETag() || `"`+tag+`"` == page.ETag() {
			return nil
		}
	}
	return fault.New(fault.Stale, "%s is at revision %d, edited by %s; read it again and redo the edit", Subject(id), page.Revision, page.UpdatedBy)
}

// check normalizes the definitions in place.
func (s Store) check(definitions []Definition) ([]*cron.Schedule, error) {
	var faults fault.Fields
	schedules := make([]*cron.Schedule, len(definitions))
	seen := make(map[string]bool, len(definitions))
	for i := range definitions {
		d := &definitions[i]
		schedule, err := d.normalize()
		if err == nil && s.Allow != nil {
			err = s.Allow(d.Action)
		}
		if err == nil && seen[d.ID] {
			err = fault.Fieldf("id", "an earlier page has the same id")
		}
		if err != nil {
			faults.Add(i, Subject(d.ID), err)
		}
		schedules[i], seen[d.ID] = schedule, true
	}
	return schedules, faults.Err()
}

func ids(definitions []Definition) []string {
	list := make([]string, len(definitions))
	for i, d := range definitions {
		list[i] = d.ID
	}
	return list
}

// apply writes the definitions that differ, and fills in each one's status.
func apply(ctx context.Context, tx pgx.Tx, definitions []Definition, options ApplyOptions) ([]Change, error) {
	found, err := query(ctx, tx, "SELECT "+Columns+" FROM soloist.pages p WHERE id = ANY ($1) FOR UPDATE", ids(definitions))
	if err != nil {
		return nil, err
	}
	stored := make(map[string]Page, len(found))
	for _, page := range found {
		stored[page.ID] = page
	}
	type write struct {
		Definition
		Millis int64  `json:"millis"`
		Set    string `json:"set_name"`
	}
	var writes []write
	changes := make([]Change, len(definitions))
	for i := range definitions {
		d, change := &definitions[i], Change{ID: definitions[i].ID, Outcome: Created}
		old, exists := stored[d.ID]
		d.Status = cmp.Or(d.Status, old.Status, Normal)
		set := cmp.Or(options.Set, old.Set)
		if err := old.protect(d); err != nil {
			return nil, err
		}
		if exists {
			change.Outcome, change.Changes = Updated, diff(old.Definition, *d)
			if set != old.Set {
				change.Changes = append(change.Changes, FieldChange{"set", jsonText(old.Set), jsonText(set)})
			}
			if len(change.Changes) == 0 && old.Error == "" {
				change.Outcome = Unchanged
			}
		}
		if changes[i] = change; change.Outcome != Unchanged {
			writes = append(writes, write{*d, d.Timeout.Duration().Milliseconds(), set})
		}
	}
	if options.DryRun || len(writes) == 0 {
		return changes, nil
	}
	_, err = tx.Exec(ctx, `
		INSERT INTO soloist.pages (id, name, cron, time_zone, status, action, overlap, missed, timeout, retries, set_name)
		SELECT id, coalesce(name, ''), cron, time_zone, status, action, overlap, missed, millis * interval '1ms', retries, set_name
		FROM json_to_recordset($1) AS given (id text, name text, cron text, time_zone text, status text, action jsonb,
		                                     overlap text, missed text, millis bigint, retries integer, set_name text)
		ON CONFLICT (id) DO UPDATE
		SET (name, cron, time_zone, status, action, overlap, missed, timeout, retries, set_name) =
		    (excluded.name, excluded.cron, excluded.time_zone, excluded.status, excluded.action,
		     excluded.overlap, excluded.missed, excluded.timeout, excluded.retries, excluded.set_name)`, jsonText(writes))
	return changes, err
}

func prune(ctx context.Context, tx pgx.Tx, keep []Definition, options ApplyOptions) ([]Change, error) {
	return postgres.All[Change](ctx, tx, `
		WITH dropped AS (
		    SELECT id FROM soloist.pages WHERE set_name = $1 AND owner = '' EXCEPT SELECT unnest($2::text[])
		), deleted AS (
		    DELETE FROM soloist.pages WHERE NOT $3 AND id IN (SELECT id FROM dropped)
		)
		SELECT id, 'deleted' AS outcome FROM dropped ORDER BY id`, options.Set, ids(keep), options.DryRun)
}
