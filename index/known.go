package index

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/postgres"
)

// Known is all that an index knows of one version, less its rulings. Core,
// Transitive and Namespaces are those of all the members together.
type Known struct {
	extension.Extension
	// Repository is one that lists this version as its latest, or empty.
	Repository string `json:"repository"`
	// Held says that a member has it.
	Held bool `json:"held"`
	// Scanned says that the last scan left nothing open, so that no findings means none.
	Scanned  bool            `json:"scanned"`
	Findings []Vulnerability `json:"findings"`
}

// All reads the whole index as of one moment, for copying it elsewhere.
func (s Store) All(ctx context.Context) (all []Known, err error) {
	batch := postgres.WholePlan.Batch()
	batch.Queue(`
		WITH local AS (
		    SELECT id, version, bool_or(core) AS core, bool_and(data @> '{"transitive": true}') AS transitive,
		           array_remove(array_agg(DISTINCT namespace), NULL) AS namespaces
		    FROM `+held+` held LEFT JOIN unnest(namespaces) namespace ON true GROUP BY id, version
		), found AS (
		    SELECT extension AS id, version, jsonb_agg(data || jsonb_build_object('state', state, 'dismissal', dismissal) ORDER BY rank, id) AS findings
		    FROM `+findingStates+` f GROUP BY extension, version
		)
		SELECT DISTINCT ON (id, version) e.data - 'dependencies' || jsonb_build_object(
		           'repository', repository, 'held', core IS NOT NULL, 'core', core, 'transitive', transitive,
		           'namespaces', namespaces, 'findings', findings,
		           'scanned', bool_or(scan = 'done') OVER (PARTITION BY id, version) AND scan_problems = '{}' AND scan_failure = '')
		FROM soloist.index_entries e JOIN soloist.index_scopes USING (scope)
		LEFT JOIN local USING (id, version) LEFT JOIN found USING (id, version)
		WHERE scope = $1 ORDER BY id, version, repository = '', repository`, s.Scope,
	).Query(func(rows pgx.Rows) (err error) {
		all, err = pgx.CollectRows(rows, pgx.RowTo[Known])
		return err
	})
	err = s.Pool.SendBatch(ctx, batch).Close()
	for i := range all {
		_, _, knownToOSV := extension.Maven(all[i].ID)
		all[i].Scanned = all[i].Scanned && knownToOSV
	}
	return all, err
}
