package index

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
)

const (
	maxWords     = 1000 // of one entry
	maxWordRunes = 64
)

// A searchable is an extension with the words that find it.
type searchable struct {
	Words []string             `json:"words"`
	Data  *extension.Extension `json:"data"`
}

func searchables(extensions []extension.Extension) []searchable {
	rows := make([]searchable, len(extensions))
	for i := range extensions {
		e := &extensions[i]
		text := []string{e.ID, e.Name, e.Category, strings.Join(e.Authors, " ")}
		for _, feature := range e.Features {
			text = append(text, feature.ID)
		}
		rows[i] = searchable{words(strings.Join(append(text, e.Summary), " ")), e}
	}
	return rows
}

// words splits text here, because PostgreSQL's parser takes org.example:faq for
// a host name, and depends on the database's locale. No word holds a character
// that means something in a tsquery. Scripts that use no spaces give one word
// for each character.
func words(text string) []string {
	all, word := []string{}, []rune{}
	end := func() {
		if len(word) > 0 && len(all) < maxWords {
			all = append(all, string(word[:min(len(word), maxWordRunes)]))
		}
		word = word[:0]
	}
	for _, r := range text {
		switch {
		case r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana):
			end()
			word = append(word, r)
			end()
		case unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r):
			word = append(word, unicode.ToLower(r))
		default:
			end()
		}
	}
	end()
	return all
}

// tsquery asks for an entry that has, for each word, one that begins so.
func tsquery(text string) string {
	terms := words(text)
	for i, word := range terms {
		terms[i] = "'" + word + "':*"
	}
	return strings.Join(terms, " & ")
}

// Entry is the latest version that a repository lists, or one that a member has.
type Entry struct {
	extension.Extension
	Repositories []string `json:"repositories" nullable:"false" doc:"Those that list this version as the latest."`
	Installed    bool     `json:"installed" doc:"A member has it as core or installed; in the wiki, if one was asked for."`
	Members      []string `json:"members" nullable:"false"`
	Compatible   string   `json:"compatible_version" doc:"The newest version that the wiki could have. Empty if there is none, or no ruling yet."`
	Reason       string   `json:"reason,omitempty" doc:"Why that is not the newest stable version."`
	Assumed      bool     `json:"assumed" doc:"The ruling rests on a version from a maven repository, whose dependencies are not known."`
}

// Query narrows the index.
type Query struct {
	Text      string `query:"q" maxLength:"500" doc:"Words, or their beginnings, in the id, name, summary, category, authors or features."`
	Wiki      string `query:"wiki" doc:"A wiki id, or {root}. Left out: the main wiki's rulings, and what is installed anywhere."`
	Installed string `query:"installed" enum:"true,false"`
	paging.Request
}

// namespace returns the namespace of a wiki that has rulings, or of the main wiki for "".
func (s Store) namespace(ctx context.Context, wiki string) (string, error) {
	wikis, err := postgres.Column[string](ctx, s.Pool, "SELECT unnest(wikis) FROM soloist.index_scopes WHERE scope = $1", s.Scope)
	switch {
	case err != nil, wiki == extension.Root, wiki == "" && len(wikis) == 0:
		return extension.Root, err
	case wiki == "":
		wiki = wikis[0]
	case len(wikis) > 0 && !slices.Contains(wikis, wiki):
		return "", fault.Fieldf("wiki", "%.40q is not one of the indexed wikis: %.200s", wiki, strings.Join(wikis, ", "))
	}
	return extension.Wiki(wiki), nil
}

// Search lists entries by id and version.
func (s Store) Search(ctx context.Context, q Query) (paging.List[Entry], error) {
	namespace, err := s.namespace(ctx, q.Wiki)
	if err != nil {
		return paging.List[Entry]{}, err
	}
	search := paging.Search{
		Table: "soloist.index_entries", Key: "id, version", Where: "scope = $1 AND (id, version) > ($6, $7) AND ($5 <> 'true' OR repository = '')",
		Match: `($4::tsquery IS NULL OR words @@ $4)
			AND ($5 = '' OR ($5 = 'true') = coalesce((SELECT true FROM ` + held + ` held WHERE ` + heldHere + ` LIMIT 1), false))`,
		Limit: "$8",
	}
	if searchTerms(q.Text) != nil {
		search.Indexed = "words @@ $4"
	}
	return paging.Fetch(q.Request, extension.Ref{}, func(e Entry) extension.Ref { return e.Ref }, func(after extension.Ref, limit int) (entries []Entry, err error) {
		batch := &pgx.Batch{}
		// Starting parallel workers takes longer than the whole search.
		batch.Queue("SELECT set_config('max_parallel_workers_per_gather', '0', true)")
		batch.Queue(fmt.Sprintf(searchEntries, search.SQL()), s.Scope, namespace, q.Wiki != "", searchTerms(q.Text), q.Installed, after.ID, after.Version, limit).
			Query(func(rows pgx.Rows) (err error) {
				entries, err = pgx.CollectRows(rows, pgx.RowTo[Entry])
				return err
			})
		err = s.Pool.SendBatch(ctx, batch).Close()
		return entries, err
	})
}

const (
	// heldHere is true of a row of held that is entry e, in namespace $2 if $3.
	heldHere = `(held.id, held.version) = (e.id, e.version) AND (NOT $3 OR held.core OR held.namespaces && ARRAY['{root}', $2])`
	// searchEntries picks its rows first, and counts on each unused filter being planned away.
	searchEntries = `
		SELECT known.data || jsonb_strip_nulls(jsonb_build_object(
		           'repositories', known.repositories, 'installed', had.members IS NOT NULL, 'members', coalesce(had.members, '{}'),
		           'core', had.core, 'namespaces', had.namespaces, 'reason', v.reason, 'assumed', v.assumed,
		           'compatible_version', CASE WHEN v.id IS NULL AND had.core THEN e.version ELSE v.version END))
		FROM %s e
		CROSS JOIN LATERAL (
		    SELECT (array_agg(data ORDER BY repository = '', repository))[1] AS data, array_remove(array_agg(repository ORDER BY repository), '') AS repositories
		    FROM soloist.index_entries WHERE (scope, id, version) = ($1, e.id, e.version)) known
		CROSS JOIN LATERAL (
		    SELECT array_agg(DISTINCT member) AS members, bool_or(core) AS core, array_agg(DISTINCT n) FILTER (WHERE n IS NOT NULL) AS namespaces
		    FROM ` + held + ` held LEFT JOIN unnest(held.namespaces) n ON true WHERE ` + heldHere + `) had
		LEFT JOIN LATERAL (
		    SELECT * FROM soloist.index_rulings WHERE (scope, id) = ($1, e.id) AND namespace IN ('{root}', $2)
		    ORDER BY namespace = '{root}' LIMIT 1) v ON true
		ORDER BY e.id, e.version`
)

// searchTerms is nil for no search. Text with no word in it matches nothing.
func searchTerms(text string) *string {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	return new(tsquery(text))
}

// Upgrade is a newer compatible version of an installed extension.
type Upgrade struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace" doc:"Where it is installed."`
	Installed string `json:"installed_version"`
	Version   string `json:"version"`
	Reason    string `json:"reason,omitempty" doc:"Why that is not the newest stable version."`
	Assumed   bool   `json:"assumed" doc:"It rests on a version from a maven repository, whose dependencies are not known."`
}

// UpgradeQuery narrows the upgrades.
type UpgradeQuery struct {
	Wiki string `query:"wiki" doc:"Only what this wiki sees: its own extensions and the root's."`
	paging.Request
}

// Upgrades lists them by id.
func (s Store) Upgrades(ctx context.Context, q UpgradeQuery) (paging.List[Upgrade], error) {
	namespace, err := s.namespace(ctx, q.Wiki)
	if err != nil {
		return paging.List[Upgrade]{}, err
	}
	return paging.Fetch(q.Request, [2]string{}, func(u Upgrade) [2]string { return [2]string{u.ID, u.Namespace} }, func(after [2]string, limit int) ([]Upgrade, error) {
		return postgres.All[Upgrade](ctx, s.Pool, `
			SELECT id, namespace, installed, version, reason, assumed FROM soloist.index_rulings
			WHERE scope = $1 AND upgrade AND (id, namespace) > ($2, $3) AND ($4 = '' OR namespace IN ('{root}', $5))
			ORDER BY id, namespace LIMIT $6`, s.Scope, after[0], after[1], q.Wiki, namespace, limit)
	})
}
