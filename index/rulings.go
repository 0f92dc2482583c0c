package index

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

	"github.com/soloist/soloist/index/compat"
	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/version"
	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
)

// judgesAtOnce keeps a host's slots full while some judges wait for the database.
const judgesAtOnce = 2 * fetch.DefaultPerHost

// A basis is what rulings depend on, beside the repositories.
type basis struct {
	sites []site
	wikis []string
}

// A site is what one or more members have: a reading of files with the app's
// own report, or either alone.
type site struct {
	Digest      string
	Inventories []int64
}

func (s *Service) basis(ctx context.Context, db postgres.DB) (b basis, err error) {
	b.sites, err = postgres.All[site](ctx, db, `
		SELECT DISTINCT ON (digest) * FROM (
		    SELECT string_agg(DISTINCT part.digest, '+' ORDER BY part.digest) AS digest, array_agg(part.id) AS inventories
		    FROM soloist.inventories i
		    JOIN soloist.inventories part ON part.id = i.id OR part.member = i.member AND part.source <> i.source
		    WHERE $1 IN ('', i.member) GROUP BY i.id) sites
		ORDER BY digest`, s.Scope)
	b.wikis = s.config.Wikis()
	return b, err
}

func (b basis) digest() string {
	text := fmt.Appendf(nil, "%q", b.wikis)
	for _, site := range b.sites {
		text = fmt.Appendln(text, site.Digest)
	}
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// A judgement is the rulings on every extension.
type judgement struct {
	basis string
	wikis []string
	ids   []string // sorted
	// rulings are those of each id, or nil where judging failed and the earlier ones stay.
	rulings  [][]rulingRow
	problems []string
}

type rulingRow struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Version   string `json:"version"`
	Installed string `json:"installed"`
	Reason    string `json:"reason"`
	Upgrade   bool   `json:"upgrade"`
	Assumed   bool   `json:"assumed"`

	stored bool
}

// judgeAgain follows a change of inventories or wikis, without a crawl.
func (s *Service) judgeAgain(ctx context.Context, task *tasks.Task) error {
	const lastIndex = "SELECT coalesce((SELECT indexed_at FROM soloist.index_scopes WHERE scope = $1), 'epoch')"
	var before, after time.Time
	if err := s.Pool.QueryRow(ctx, lastIndex, s.Scope).Scan(&before); err != nil {
		return err
	}
	judged, err := s.judge(ctx, task, nil)
	if err != nil {
		return err
	}
	task.Report(judged.report(nil))
	return s.exclusively(ctx, task.Tx, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, lastIndex, s.Scope).Scan(&after)
		if err == nil && after.Equal(before) { // else an index has judged from newer listings
			err = s.saveRulings(ctx, tx, judged)
		}
		if err != nil {
			return err
		}
		return s.followUp(ctx, tx, false)
	})
}

// readSites reads the basis and its extensions at one moment.
func (s *Service) readSites(ctx context.Context) (b basis, inventories [][]extension.Extension, err error) {
	err = pgx.BeginTxFunc(ctx, s.Pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if b, err = s.basis(ctx, tx); err != nil {
			return err
		}
		for _, site := range b.sites {
			all, err := postgres.Column[extension.Extension](ctx, tx, "SELECT data FROM soloist.inventory_items WHERE inventory = ANY ($1)", site.Inventories)
			if err != nil {
				return err
			}
			inventories = append(inventories, extension.Inventory{Extensions: all}.Keeping(nil))
		}
		return nil
	})
	if len(inventories) == 0 {
		inventories = append(inventories, nil)
	}
	return b, inventories, err
}

func (s *Service) judge(ctx context.Context, task *tasks.Task, after *crawl) (judgement, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	b, inventories, err := s.readSites(ctx)
	if err != nil {
		return judgement{}, err
	}
	catalog, err := s.newCatalog(ctx, task, after, abort)
	if err != nil {
		return judgement{}, err
	}
	result := judgement{basis: b.digest(), wikis: wikisOf(b.wikis, inventories)}
	namespaces := []string{extension.Root}
	for _, wiki := range result.wikis {
		namespaces = append(namespaces, extension.Wiki(wiki))
	}
	var judges []*compat.Judge
	for _, inventory := range inventories {
		judges = append(judges, compat.New(catalog, inventory))
		for _, e := range inventory {
			if !e.Core {
				catalog.installed[e.ID] = true
			}
		}
	}
	ids := slices.Collect(maps.Keys(catalog.installed))
	for _, src := range catalog.sources {
		ids = slices.AppendSeq(ids, maps.Keys(src.listed))
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)

	result.ids, result.rulings = ids, make([][]rulingRow, len(ids))
	var (
		group errgroup.Group
		done  atomic.Int64
	)
	group.SetLimit(judgesAtOnce)
	for i := 0; i < len(ids) && ctx.Err() == nil; i++ {
		group.Go(func() (err error) {
			result.rulings[i], err = judgeOne(ctx, judges, ids[i], namespaces)
			if _, known := errors.AsType[reported](err); err != nil && !known {
				catalog.problems.add(err)
			}
			n := done.Add(1)
			task.Report(tasks.Progress{Done: n, Total: int64(len(ids)), Note: fmt.Sprintf("judging: %d of %d", n, len(ids))})
			return nil
		})
	}
	_ = group.Wait() // what is fatal goes through abort
	catalog.flush(ctx)
	result.problems = catalog.problems.list()
	return result, context.Cause(ctx)
}

// wikisOf adds the wikis in which something is installed, so that their
// upgrades are listed even when nobody named them.
func wikisOf(named []string, inventories [][]extension.Extension) []string {
	found := map[string]bool{}
	for _, inventory := range inventories {
		for _, e := range inventory {
			for _, namespace := range e.Namespaces {
				if wiki, ok := strings.CutPrefix(namespace, extension.Wiki("")); ok && len(namespace) <= extension.MaxNameBytes && !slices.Contains(named, wiki) {
					found[wiki] = true
				}
			}
		}
	}
	return slices.Concat(named, slices.Sorted(maps.Keys(found)))
}

// judgeOne returns the ruling for the first namespace, and those that differ from it.
func judgeOne(ctx context.Context, judges []*compat.Judge, id string, namespaces []string) ([]rulingRow, error) {
	var agreed []compat.Ruling
	for _, judge := range judges {
		rulings, err := judge.Newest(ctx, id, namespaces...)
		if err != nil {
			return nil, err
		}
		for i := range agreed {
			rulings[i] = stricter(agreed[i], rulings[i])
		}
		agreed = rulings
	}
	var rows []rulingRow
	for i, v := range agreed {
		namespace := v.Namespace
		if v.Namespace = agreed[0].Namespace; i == 0 || v != agreed[0] {
			rows = append(rows, rulingRow{id, namespace, v.Version, v.Installed, line(v.Reason), v.Upgrade(), v.Assumed, false})
		}
	}
	return rows, nil
}

// stricter joins the rulings of two members that differ, as in a rolling
// upgrade. An extension is installed on all members or none, so the one that
// can take less decides.
func stricter(a, b compat.Ruling) compat.Ruling {
	if a.Version != "" && (b.Version == "" || version.Compare(b.Version, a.Version) < 0) {
		a, b = b, a
	}
	if a.Installed == "" || b.Installed != "" && version.Compare(b.Installed, a.Installed) < 0 {
		a.Installed = b.Installed
	}
	if a.Version == b.Version {
		a.Assumed, a.Reason = a.Assumed || b.Assumed, cmp.Or(a.Reason, b.Reason)
	}
	return a
}

// saveRulings writes only what changed, since most hours that is nothing. Call it exclusively.
func (s *Service) saveRulings(ctx context.Context, tx pgx.Tx, j judgement) error {
	var (
		stale []pgtype.TID
		place pgtype.TID
		r     rulingRow
	)
	stored, _ := tx.Query(ctx, "SELECT ctid, id, namespace, version, installed, reason, upgrade, assumed FROM soloist.index_rulings WHERE scope = $1", s.Scope)
	_, err := pgx.ForEachRow(stored, []any{&place, &r.ID, &r.Namespace, &r.Version, &r.Installed, &r.Reason, &r.Upgrade, &r.Assumed}, func() error {
		if i, judged := slices.BinarySearch(j.ids, r.ID); !judged {
			stale = append(stale, place)
		} else if same := slices.Index(j.rulings[i], r); same >= 0 {
			j.rulings[i][same].stored = true
		} else if j.rulings[i] != nil {
			stale = append(stale, place)
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `
		WITH replaced AS (
		    DELETE FROM soloist.index_rulings WHERE ctid = ANY ($2::tid[])
		)
		UPDATE soloist.index_scopes SET basis = $3, wikis = $4, judge_problems = $5 WHERE scope = $1`,
		s.Scope, stale, j.basis, j.wikis, j.problems)
	for batch := range slices.Chunk(j.rulings, batchRows) {
		if err == nil {
			err = writeRows(ctx, tx, slices.DeleteFunc(slices.Concat(batch...), func(row rulingRow) bool { return row.stored }), `
				INSERT INTO soloist.index_rulings (scope, id, namespace, version, installed, upgrade, assumed, reason)
				SELECT $2, * FROM jsonb_to_recordset($1)
				    r (id text, namespace text, version text, installed text, upgrade boolean, assumed boolean, reason text)`, s.Scope)
		}
	}
	if err != nil {
		return err
	}
	// The first searches come before autovacuum does.
	_, err = tx.Exec(ctx, "ANALYZE (SKIP_LOCKED) soloist.index_entries (scope, id, version, repository, words), soloist.index_rulings (scope, id, upgrade)")
	return err
}

func (j judgement) report(crawlProblems []string) tasks.Progress {
	total, upgrades := int64(len(j.rulings)), 0
	for _, rows := range j.rulings {
		for _, row := range rows {
			if row.Upgrade {
				upgrades++
			}
		}
	}
	result := plural.Count(total, "extension", "extensions") + ", " + plural.Count(upgrades, "upgrade", "upgrades")
	return tasks.Progress{Done: total, Total: total, Note: summary(result, crawlProblems, j.problems)}
}
