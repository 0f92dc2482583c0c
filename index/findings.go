package index

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
)

// Finding is what a scan learned of one vulnerability of one extension version.
type Finding struct {
	Extension  string       `json:"extension"`
	Version    string       `json:"version"`
	ID         string       `json:"id" doc:"Its first CVE, or else the advisory's id. It changes when a CVE is assigned later."`
	Aliases    []string     `json:"aliases" nullable:"false"`
	Summary    string       `json:"summary"`
	URL        string       `json:"url"`
	Score      *float64     `json:"score" doc:"By CVSS 4, else 3, else 2; null when the advisory has no vector."`
	Vector     string       `json:"vector,omitempty"`
	Severity   string       `json:"severity" enum:"critical,high,medium,low,none,unknown"`
	FixVersion string       `json:"fix_version" doc:"The lowest later version without it; empty if there is none."`
	Advised    string       `json:"advised_version" doc:"The highest fix_version among the findings of this extension version."`
	Reviews    []osv.Review `json:"reviews,omitempty"`
	Safe       bool         `json:"reviewed_safe"`
	FoundAt    time.Time    `json:"found_at"`
}

func (f Finding) ref() extension.Ref { return extension.Ref{ID: f.Extension, Version: f.Version} }
func (f Finding) names() []string    { return slices.Concat([]string{f.ID}, f.Aliases) }

// rank is lower for worse.
func (f Finding) rank() int {
	severity, _ := osv.ParseSeverity(f.Severity)
	rank := -1000 * int(severity)
	if f.Score != nil {
		rank -= int(math.Round(*f.Score * 10))
	}
	return rank
}

// Rating is the severity, with the score if there is one.
func (f Finding) Rating() string {
	if f.Score == nil {
		return f.Severity
	}
	return fmt.Sprintf("%s %.1f", f.Severity, *f.Score)
}

// FindingState says whether a finding needs attention.
type FindingState string

// The states.
const (
	Open      FindingState = "open"
	Reviewed  FindingState = "reviewed" // every review in the feed calls it safe
	Dismissed FindingState = "dismissed"
)

// Vulnerability is a finding as it stands now.
type Vulnerability struct {
	Finding
	State     FindingState `json:"state" enum:"open,reviewed,dismissed"`
	Members   []string     `json:"members" nullable:"false" doc:"Those that have this version."`
	Dismissal *Dismissal   `json:"dismissal,omitempty"`
}

const (
	// findingStates is the findings of scope $1, each with its state and dismissal.
	findingStates = `(
		SELECT f.*, d.dismissal, CASE WHEN d.dismissal IS NOT NULL THEN 'dismissed' WHEN safe THEN 'reviewed' ELSE 'open' END AS state
		FROM soloist.findings f
		LEFT JOIN LATERAL (SELECT to_jsonb(d) AS dismissal FROM soloist.dismissals d
		                   WHERE d.names && f.names AND d.extension IN ('', f.extension) ORDER BY d.extension DESC, d.id LIMIT 1) d ON true
		WHERE scope = $1)`
	// vulnerability is the JSON of a row f of findingStates.
	vulnerability = `f.data || jsonb_build_object('state', f.state, 'dismissal', f.dismissal,
		'members', ARRAY(SELECT DISTINCT member FROM ` + held + ` held WHERE (held.id, held.version) = (f.extension, f.version) ORDER BY 1))`
)

// FindingQuery narrows the findings.
type FindingQuery struct {
	State     FindingState `query:"state" enum:"open,reviewed,dismissed"`
	Extension string       `query:"extension"`
	paging.Request
}

// Vulnerabilities lists findings, worst first. Read them beside [Store.Scan]:
// only that says whether an empty list means anything.
func (s Store) Vulnerabilities(ctx context.Context, q FindingQuery) (paging.List[Vulnerability], error) {
	type key struct {
		Rank int32
		extension.Ref
		Name string
	}
	keyOf := func(v Vulnerability) key { return key{int32(v.rank()), v.ref(), v.ID} }
	return paging.Fetch(q.Request, key{Rank: math.MinInt32}, keyOf, func(after key, limit int) ([]Vulnerability, error) {
		return postgres.Column[Vulnerability](ctx, s.Pool, `
			SELECT `+vulnerability+` FROM (
			    SELECT * FROM `+findingStates+` f
			    WHERE (rank, extension, version, id) > ($2, $3, $4, $5) AND ($6 = '' OR state = $6) AND ($7 = '' OR extension = $7)
			    ORDER BY rank, extension, version, id LIMIT $8) f
			ORDER BY rank, extension, version, id`,
			s.Scope, after.Rank, after.ID, after.Version, after.Name, q.State, q.Extension, limit)
	})
}

// Dismissal is an administrator's word that a vulnerability does not matter here.
type Dismissal struct {
	ID          string    `json:"id"`
	Extension   string    `json:"extension" doc:"Empty for every extension."`
	Names       []string  `json:"names" doc:"The names that it had when it was dismissed."`
	Reason      string    `json:"reason"`
	DismissedBy string    `json:"dismissed_by"`
	DismissedAt time.Time `json:"dismissed_at"`
}

// namesOf is name $1 with every alias that a finding gives it.
const namesOf = `ARRAY(SELECT DISTINCT unnest(names) FROM soloist.findings WHERE $1 = ANY (names) AND $2 IN ('', extension) ORDER BY 1)`

// Dismiss covers a vulnerability under all its names, in every version of one
// extension or, given "", of all. It replaces an earlier dismissal of the same.
func (s Store) Dismiss(ctx context.Context, name, extension, reason, by string) (d Dismissal, err error) {
	if reason = strings.TrimSpace(reason); reason == "" {
		return d, fault.Fieldf("reason", "say why it does not matter here")
	}
	unknown := fault.New(fault.NotFound, "no finding is called %.100q", name)
	if extension != "" {
		unknown = fault.New(fault.NotFound, "%.100q has no finding called %.100q", extension, name)
	}
	err = pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "DELETE FROM soloist.dismissals WHERE extension = $2 AND names && "+namesOf, name, extension); err != nil {
			return err
		}
		d, err = postgres.One[Dismissal](ctx, tx, unknown, `
			INSERT INTO soloist.dismissals (id, extension, names, reason, dismissed_by)
			SELECT $1, $2, names, $3, $4 FROM (SELECT `+namesOf+` AS names) found WHERE names <> '{}'
			ON CONFLICT (id, extension) DO UPDATE SET reason = $3, dismissed_by = $4
			RETURNING *`, name, extension, reason, by)
		return err
	})
	return d, err
}

// Reopen removes the dismissals of a vulnerability, by any of its names: the
// one for an extension or, given "", all.
func (s Store) Reopen(ctx context.Context, name, extension string) error {
	removed, err := s.Pool.Exec(ctx, "DELETE FROM soloist.dismissals WHERE $2 IN ('', extension) AND names && ("+namesOf+" || $1::text)", name, extension)
	if err == nil && removed.RowsAffected() == 0 {
		return fault.New(fault.NotFound, "there is no such dismissal of %.100q", name)
	}
	return err
}

// Dismissals lists them by id, also those that cover no finding now.
func (s Store) Dismissals(ctx context.Context, r paging.Request) (paging.List[Dismissal], error) {
	return paging.Fetch(r, [2]string{}, func(d Dismissal) [2]string { return [2]string{d.ID, d.Extension} }, func(after [2]string, limit int) ([]Dismissal, error) {
		return postgres.All[Dismissal](ctx, s.Pool, `
			SELECT * FROM soloist.dismissals WHERE (id, extension) > ($1, $2) ORDER BY id, extension LIMIT $3`, after[0], after[1], limit)
	})
}
