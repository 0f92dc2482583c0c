package index

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/internal/postgres"
)

// Freshness says how far an index or a scan can be believed.
type Freshness string

// Only Complete makes the absence of a finding mean anything.
const (
	Never    Freshness = "never"
	Stale    Freshness = "stale"
	Empty    Freshness = "empty"
	Partial  Freshness = "partial"
	Complete Freshness = "complete"
)

// Overview is the state of the index, its sources and the scan.
type Overview struct {
	State        Freshness         `json:"state" enum:"never,partial,complete"`
	IndexedAt    *time.Time        `json:"indexed_at"`
	Problems     []string          `json:"problems" nullable:"false"`
	Wikis        []string          `json:"wikis" nullable:"false"`
	Upgrades     int               `json:"upgrades"`
	Repositories []RepositoryState `json:"repositories" nullable:"false"`
	Inventories  []InventoryState  `json:"inventories" nullable:"false"`
	Scan         ScanState         `json:"scan"`
}

// RepositoryState is a repository that has been crawled.
type RepositoryState struct {
	ID         string     `json:"id"`
	Address    string     `json:"address" doc:"id:type:url, without credentials."`
	ListedAt   *time.Time `json:"listed_at" doc:"The last complete listing. A maven repository has none."`
	Extensions int        `json:"extensions"`
}

// InventoryState is what one process has published.
type InventoryState struct {
	Member       string    `json:"member"`
	Source       string    `json:"source" enum:"files,api"`
	Present      bool      `json:"present" doc:"False while it only waits to be given up."`
	Extensions   int       `json:"extensions"`
	PublishedAt  time.Time `json:"published_at"`
	Problems     []string  `json:"problems" nullable:"false"`
	Unidentified []string  `json:"unidentified" nullable:"false" doc:"Jars with no descriptor and no Maven metadata. No scan covers them."`
}

// ScanState is the last scan.
type ScanState struct {
	State        Freshness      `json:"state" enum:"never,stale,empty,partial,complete"`
	Reason       string         `json:"reason,omitempty" doc:"Why it is not complete."`
	ScannedAt    *time.Time     `json:"scanned_at"`
	Scanned      int            `json:"scanned" doc:"How many extension versions were looked up."`
	Skipped      []string       `json:"skipped" nullable:"false" doc:"Those whose id is no Maven name, which OSV cannot know."`
	Unidentified []string       `json:"unidentified" nullable:"false" doc:"Jars with no descriptor and no Maven metadata."`
	Problems     []string       `json:"problems" nullable:"false"`
	Open         map[string]int `json:"open" doc:"How many findings are open, by severity."`
}

// scopeRow is the row of scope $1 as s, all NULL if there is none yet.
const scopeRow = `(SELECT) one LEFT JOIN soloist.index_scopes s ON s.scope = $1`

// Scan reads the state of the scan at one moment.
func (s Store) Scan(ctx context.Context) (ScanState, error) {
	var (
		scan      ScanState
		failure   string
		overdue   bool
		unscanned int
	)
	err := s.Pool.QueryRow(ctx, `
		SELECT scanned_at, coalesce(scanned, 0), coalesce(skipped, '{}'), coalesce(scan_failure, ''), coalesce(scan_expires_at < now(), false),
		       (SELECT count(*) FROM soloist.index_entries WHERE scope = $1 AND repository = '' AND scan <> 'done'),
		       scan_problems || ARRAY(SELECT DISTINCT 'the inventory of ' || member || ': ' || unnest(problems)
		                              FROM soloist.inventories WHERE $1 IN ('', member) ORDER BY 1),
		       ARRAY(SELECT DISTINCT unnest(unidentified) FROM soloist.inventories WHERE $1 IN ('', member) ORDER BY 1),
		       (SELECT coalesce(jsonb_object_agg(severity, n), '{}')
		        FROM (SELECT severity, count(*) AS n FROM `+findingStates+` f WHERE state = 'open' GROUP BY 1) counts)
		FROM `+scopeRow, s.Scope).
		Scan(&scan.ScannedAt, &scan.Scanned, &scan.Skipped, &failure, &overdue, &unscanned, &scan.Problems, &scan.Unidentified, &scan.Open)
	switch {
	case failure != "":
		scan.State, scan.Reason = Stale, "the last scan failed: "+failure
	case scan.ScannedAt == nil:
		scan.State, scan.Reason = Never, "no scan has run; it needs --osv, and follows the first index"
	case overdue:
		scan.State, scan.Reason = Stale, "the next scan is overdue; the last was at "+scan.ScannedAt.Format(time.RFC3339)
	case unscanned > 0:
		scan.State, scan.Reason = Stale, "the last scan does not cover "+plural.Count(unscanned, "version", "versions")+" that came since"
	case len(scan.Problems) > 0:
		scan.State, scan.Reason = Partial, "the scan is partial: "+firstOf(scan.Problems)
	case scan.Scanned == 0:
		scan.State, scan.Reason = Empty, "there was nothing to scan; give the members --extensions-dir, --core-dir or --sbom, or put an inventory"
	default:
		scan.State = Complete
	}
	return scan, err
}

// Check is the gate of a pipeline. It fails on an open finding of at least this
// severity, or of an unknown one, which may be worse; and on a scan that is not complete.
func (scan ScanState) Check(threshold osv.Severity) error {
	failing := 0
	for name, n := range scan.Open {
		if severity, _ := osv.ParseSeverity(name); severity >= threshold || severity == osv.Unknown {
			failing += n
		}
	}
	var text string
	if failing > 0 {
		text = fmt.Sprintf("%s of severity %s or above, or unknown", plural.Count(failing, "open finding", "open findings"), threshold)
	}
	switch {
	case scan.State == Complete && failing == 0:
		return nil
	case scan.State == Complete:
		return errors.New(text)
	case failing == 0:
		return fmt.Errorf("not known to be clean: %s", scan.Reason)
	}
	return fmt.Errorf("%s; and %s", text, scan.Reason)
}

// Overview reads the state of everything.
func (s Store) Overview(ctx context.Context) (o Overview, err error) {
	err = s.Pool.QueryRow(ctx, `
		SELECT indexed_at, coalesce(wikis, '{}'),
		       coalesce(crawl_problems, '{}') || ARRAY(SELECT p FROM unnest(judge_problems) p WHERE p <> ALL (crawl_problems)),
		       (SELECT count(*) FROM soloist.index_rulings WHERE scope = $1 AND upgrade)
		FROM `+scopeRow, s.Scope).Scan(&o.IndexedAt, &o.Wikis, &o.Problems, &o.Upgrades)
	if err == nil {
		o.Repositories, err = postgres.All[RepositoryState](ctx, s.Pool, `
			SELECT id, address, listed_at, extensions FROM soloist.index_repositories WHERE scope = $1 ORDER BY id`, s.Scope)
	}
	if err == nil {
		o.Inventories, err = postgres.All[InventoryState](ctx, s.Pool, `
			SELECT member, source, since = 'infinity' AS present, extensions, published_at, problems, unidentified
			FROM soloist.inventories JOIN `+absences+` a USING (id) WHERE $1 IN ('', member) ORDER BY member, source, id`, s.Scope)
	}
	if err == nil {
		o.Scan, err = s.Scan(ctx)
	}
	for _, inventory := range o.Inventories {
		if len(inventory.Problems) > 0 {
			o.Problems = append(o.Problems, "the inventory of "+inventory.Member+": "+firstOf(inventory.Problems))
		}
	}
	switch {
	case o.IndexedAt == nil:
		o.State = Never
	case len(o.Problems) > 0:
		o.State = Partial
	default:
		o.State = Complete
	}
	return o, err
}

// Warnings says what needs an operator's attention, for the cluster's status.
func (s Store) Warnings(ctx context.Context) (warnings []string, err error) {
	o, err := s.Overview(ctx)
	if len(o.Problems) > 0 {
		warnings = append(warnings, "the extension index is partial: "+firstOf(o.Problems))
	}
	if o.Scan.State != Complete && o.Scan.State != Never {
		warnings = append(warnings, "vulnerabilities may be missed: "+o.Scan.Reason)
	}
	return warnings, err
}
