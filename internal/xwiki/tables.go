package xwiki

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/postgres"
)

const (
	// MainWiki is the id of the main wiki, whatever its schema.
	MainWiki = "xwiki"

	undefinedTable = "42P01"
	maxSchemaBytes = 63
	// readBatch keeps the locks of one statement, some 30 a wiki, far from PostgreSQL's limit.
	readBatch = 20
)

// ErrNoTables means that XWiki is on another database, or under another schema.
var ErrNoTables = errors.New("XWiki's tables are not in this database")

// Tables finds and reads XWiki's tables. Only Pool is required.
type Tables struct {
	Pool *pgxpool.Pool
	// DB and Prefix are xwiki.db and xwiki.db.prefix in xwiki.cfg.
	DB, Prefix string
}

// Wiki is the main wiki or a subwiki.
type Wiki struct {
	ID, Schema string
	// Watched is whether both of our triggers are on its tables.
	Watched bool
}

// Schema is where a wiki's tables are.
func (t Tables) Schema(wiki string) string {
	if wiki == MainWiki {
		wiki = cmp.Or(t.DB, "public")
	}
	return shorten(strings.ReplaceAll(t.Prefix+wiki, "-", "_"), maxSchemaBytes)
}

// Table is the quoted name of one of a wiki's tables.
func (t Tables) Table(wiki, table string) string {
	return pgx.Identifier{t.Schema(wiki), table}.Sanitize()
}

func (t Tables) noTables(wiki string) error {
	return fmt.Errorf("%w under schema %q; check --database-url, --xwiki-db and --xwiki-db-prefix", ErrNoTables, t.Schema(wiki))
}

// find looks for a wiki's tables without leaving an error in PostgreSQL's log.
func (t Tables) find(ctx context.Context, wiki string) error {
	var found bool
	err := t.Pool.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", t.Table(wiki, "xwikidoc")).Scan(&found)
	if err == nil && !found {
		return t.noTables(wiki)
	}
	return err
}

// Wikis lists the main wiki, then each that has a descriptor there. The tables
// of a subwiki may be missing, as while it is being created.
func (t Tables) Wikis(ctx context.Context) ([]Wiki, error) {
	const descriptor = "XWiki.XWikiServer"
	var descriptors, watched []string
	err := t.Pool.QueryRow(ctx, `
		SELECT ARRAY(SELECT xwo_name::text FROM `+t.Table(MainWiki, "xwikiobjects")+`
		             WHERE xwo_classname = 'XWiki.XWikiServerClass' AND xwo_name <> 'XWiki.XWikiServerClassTemplate'),
		       ARRAY(SELECT schema FROM (`+ourTriggers+`) t WHERE enabled GROUP BY schema HAVING count(*) = 2)`,
	).Scan(&descriptors, &watched)
	if postgres.Code(err) == undefinedTable {
		return nil, t.noTables(MainWiki)
	}
	if err != nil {
		return nil, err
	}
	var subwikis []string
	for _, page := range descriptors {
		name, isDescriptor := strings.CutPrefix(page, descriptor)
		if id := strings.ToLower(name); isDescriptor && id != "" && id != MainWiki && !strings.ContainsAny(id, `.:\`) {
			subwikis = append(subwikis, id)
		}
	}
	slices.Sort(subwikis)
	slices.Sort(watched)
	var wikis []Wiki
	taken := map[string]bool{}
	for _, id := range append([]string{MainWiki}, subwikis...) {
		// A second descriptor that leads to the same tables would run their jobs twice.
		if schema := t.Schema(id); !taken[schema] {
			_, isWatched := slices.BinarySearch(watched, schema)
			wikis, taken[schema] = append(wikis, Wiki{id, schema, isWatched}), true
		}
	}
	return wikis, nil
}

// reading is one wiki's jobs, or why they could not be read.
type reading struct {
	jobs    []job
	failure string
}

// jobs has a reading for each of the wikis, by id.
func (t Tables) jobs(ctx context.Context, wikis []Wiki) (map[string]*reading, error) {
	byID := make(map[string]*reading, len(wikis))
	for batch := range slices.Chunk(wikis, readBatch) {
		bySchema := map[string]*reading{}
		for _, wiki := range batch {
			byID[wiki.ID] = &reading{}
			bySchema[wiki.Schema] = byID[wiki.ID]
		}
		var (
			j               job
			schema, failure string
		)
		rows, _ := t.Pool.Query(ctx, "SELECT schema, page, name, cron, status, failure FROM soloist.xwiki_jobs($1)", slices.Collect(maps.Keys(bySchema)))
		_, err := pgx.ForEachRow(rows, []any{&schema, &j.Page, &j.Name, &j.Cron, &j.Status, &failure}, func() error {
			if r := bySchema[schema]; failure != "" {
				r.failure = failure
			} else if j.Page != jobTemplate && !j.isBlank() {
				r.jobs = append(r.jobs, j)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return byID, nil
}

// head is a job page as the database has it now. It is zero for a wiki on another database.
type head struct{ Version, Status string }

func (t Tables) head(ctx context.Context, reference string) (h head, err error) {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	wiki, page, _ := strings.Cut(reference, ":")
	if err = t.find(ctx, wiki); err == nil {
		h, err = postgres.One[head](ctx, t.Pool, errors.New("it is not there"), `
			SELECT xwd_version AS version,
			       coalesce((SELECT xws_value FROM `+t.Table(wiki, "xwikiobjects")+`
			                 LEFT JOIN `+t.Table(wiki, "xwikistrings")+` ON xws_id = xwo_id AND xws_name = 'status'
			                 WHERE xwo_name = $1 AND xwo_classname = $2 ORDER BY xwo_number LIMIT 1), '') AS status
			FROM `+t.Table(wiki, "xwikidoc")+` WHERE xwd_fullname = $1 AND xwd_translation = 0`, page, jobClass)
	}
	if err == nil || errors.Is(err, ErrNoTables) {
		return h, nil
	}
	if err = fmt.Errorf("cannot read %.200q from XWiki's database: %w", reference, err); postgres.Unavailable(err) {
		err = notStarted{err}
	}
	return h, err
}
