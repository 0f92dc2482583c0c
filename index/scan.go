package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
)

// scanSlack is how late the next scan may end, beside a tenth of the period,
// before the last one is stale.
const scanSlack = time.Minute

// scan records a failure, so that the findings from before it show as stale.
func (s *Service) scan(ctx context.Context, task *tasks.Task) error {
	failure := s.tryScan(ctx, task)
	if failure == nil || errors.Is(ctx.Err(), context.Canceled) { // an interrupted task is made again
		return failure
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), postgres.Timeout)
	defer cancel()
	return errors.Join(failure, s.exclusively(ctx, task.Tx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE soloist.index_scopes SET scan_failure = $2 WHERE scope = $1", s.Scope, line(failure.Error()))
		return err
	}))
}

func (s *Service) tryScan(ctx context.Context, task *tasks.Task) error {
	if s.config.OSV == nil {
		return fmt.Errorf("member %s has no source of advisories; give every member --osv", s.config.Tasks.Member.ID())
	}
	s.awaitFiles(ctx)
	refs, err := postgres.All[extension.Ref](ctx, s.Pool, "SELECT id, version FROM soloist.index_entries WHERE scope = $1 AND repository = ''", s.Scope)
	if err != nil {
		return err
	}
	task.Report(tasks.Progress{Total: int64(len(refs)), Note: "looking up " + plural.Count(len(refs), "version", "versions")})
	report, err := osv.Scan(ctx, s.config.OSV, refs)
	if err != nil {
		return err
	}
	var trouble problems
	trouble.add(report.Problems...)
	reviews := s.readReviews(ctx, refs, &trouble)
	previous, err := postgres.Column[Finding](ctx, s.Pool, "SELECT data FROM soloist.findings WHERE scope = $1", s.Scope)
	if err != nil {
		return err
	}
	var now time.Time
	if err := s.Pool.QueryRow(ctx, "SELECT now()").Scan(&now); err != nil {
		return err
	}
	findings := reconcile(previous, report, reviews, now.Truncate(time.Second))

	return s.exclusively(ctx, task.Tx, func(tx pgx.Tx) error {
		if err := s.saveScan(ctx, tx, refs, findings, report, trouble.list()); err != nil {
			return err
		}
		announced, err := s.announce(ctx, tx, trouble.list())
		result := fmt.Sprintf("%s scanned, %s, %d announced", plural.Count(report.Scanned, "version", "versions"), plural.Count(len(findings), "finding", "findings"), announced)
		task.Report(tasks.Progress{Done: int64(len(refs)), Total: int64(len(refs)), Note: summary(result, trouble.list())})
		return err
	})
}

// readReviews returns nil when there is a feed and it could not be read.
func (s *Service) readReviews(ctx context.Context, installed []extension.Ref, trouble *problems) *osv.Reviews {
	var reviews osv.Reviews
	if s.config.Reviews == nil {
		return &reviews
	}
	feed, err := s.config.Reviews(ctx)
	if err == nil {
		reviews, err = osv.ParseReviews(feed, installed)
	}
	if err != nil {
		trouble.add(fmt.Errorf("reviews: %w", err))
		return nil
	}
	trouble.add(reviews.Problems...)
	return &reviews
}

// reconcile returns the findings to keep after a scan. A partial scan drops
// none and makes none look milder, since the record it missed may be the worse
// of two aliases. Without reviews, the last ones stand.
func reconcile(previous []Finding, report osv.Report, reviews *osv.Reviews, now time.Time) []Finding {
	partial := len(report.Problems) > 0
	before := map[extension.Ref][]Finding{}
	for _, f := range previous {
		before[f.ref()] = append(before[f.ref()], f)
	}
	var findings []Finding
	for _, found := range report.Findings {
		f := newFinding(found, now)
		if reviews != nil {
			f.Reviews, f.Safe = reviews.Of(found)
			for i, review := range f.Reviews {
				f.Reviews[i].Emitter, f.Reviews[i].Explanation = line(review.Emitter), postgres.Text(review.Explanation)
			}
		}
		before[f.ref()] = slices.DeleteFunc(before[f.ref()], func(old Finding) bool {
			if !slices.ContainsFunc(old.names(), func(name string) bool { return slices.Contains(found.Names(), name) }) {
				return false
			}
			if old.FoundAt.Before(f.FoundAt) {
				f.FoundAt = old.FoundAt
			}
			if reviews == nil {
				f.Reviews, f.Safe = old.Reviews, old.Safe
			}
			if partial {
				f.keep(old)
			}
			return true
		})
		findings = append(findings, f)
	}
	if partial {
		for _, missed := range before {
			findings = append(findings, missed...)
		}
	}
	return findings
}

func newFinding(found osv.Finding, now time.Time) Finding {
	f := Finding{
		Extension: found.Extension.ID, Version: found.Extension.Version, ID: found.ID, Aliases: append([]string{}, found.Aliases...),
		Summary: line(found.Summary), URL: found.URL, Vector: found.Vector, Severity: found.Severity.String(),
		FixVersion: line(found.FixVersion), Advised: line(found.Advised), FoundAt: now,
	}
	if found.Vector != "" {
		f.Score = &found.Score
	}
	return f
}

// keep takes over the names of an earlier finding, and its rating if that was worse.
func (f *Finding) keep(old Finding) {
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.Aliases, old.names()))))
	f.Aliases = slices.DeleteFunc(names, func(name string) bool { return name == f.ID })
	if old.rank() < f.rank() {
		f.Score, f.Vector, f.Severity = old.Score, old.Vector, old.Severity
	}
}

func (s *Service) saveScan(ctx context.Context, tx pgx.Tx, refs []extension.Ref, findings []Finding, report osv.Report, trouble []string) error {
	_, err := tx.Exec(ctx, `
		WITH replaced AS (
		    DELETE FROM soloist.findings WHERE scope = $1
		)
		UPDATE soloist.index_scopes
		SET scanned_at = now(), scan_expires_at = now() + $2::interval, scanned = $3, skipped = $4, scan_problems = $5, scan_failure = ''
		WHERE scope = $1`, s.Scope, s.config.ScanEvery+s.config.ScanEvery/10+scanSlack, report.Scanned, abridge(report.Skipped), trouble)
	if err != nil {
		return err
	}
	type row struct {
		Rank  int      `json:"rank"`
		Names []string `json:"names"`
		Data  Finding  `json:"data"`
	}
	rows := make([]row, len(findings))
	for i, f := range findings {
		rows[i] = row{f.rank(), f.names(), f}
	}
	// A cleanup may have removed a version while it was looked up.
	return cmp.Or(writeRows(ctx, tx, rows, `
		INSERT INTO soloist.findings (scope, rank, extension, version, id, names, severity, safe, data)
		SELECT $2, rank, data->>'extension', data->>'version', data->>'id', names, data->>'severity', (data->'reviewed_safe')::boolean, data
		FROM jsonb_to_recordset($1) r (rank integer, names text[], data jsonb)
		WHERE (SELECT true FROM soloist.index_entries e
		       WHERE (scope, id, version, repository) = ($2, r.data->>'extension', r.data->>'version', ''))`, s.Scope),
		writeRows(ctx, tx, refs, `
		UPDATE soloist.index_entries SET scan = 'done'
		WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM soloist.index_entries e
		                                WHERE (scope, e.id, e.version, repository) = ($2, r.id, r.version, '') AND scan <> 'done')
		                        FROM jsonb_to_recordset($1) r (id text, version text)))`, s.Scope))
}
