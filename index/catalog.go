package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/index/version"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
)

// How long a repository's answers are believed, unless its listing shows a change.
const (
	describedFor = 30 * 24 * time.Hour // a release does not change, though its description may be mended
	versionsFor  = 24 * time.Hour      // also for "unknown"
)

// unsavedAnswers is how many a crash can lose.
const unsavedAnswers = 200

// A catalog is a compat.Catalog that asks the database before the repositories.
// When a repository fails, its last answer stands in.
type catalog struct {
	Store
	task    *tasks.Task
	sources []*source // those that describe dependencies first
	// providers holds, for each feature, the listed versions that have it.
	providers map[string][]extension.Ref
	installed map[string]bool
	// crawledAt is zero outside an index.
	crawledAt time.Time
	problems  problems
	// abort ends the task, for an error of the database.
	abort context.CancelCauseFunc
	gate  gate

	mu      sync.Mutex
	unsaved []answerRow
}

// A source is a repository as one task sees it.
type source struct {
	ID     string
	Type   repository.Type
	remote *repository.Repository
	down   error             // why it is not asked
	listed map[string]string // the latest version of each id
}

type answerRow struct {
	extension.Ref
	Repository string  `json:"repository"`
	Listed     string  `json:"listed"`
	Answer     *answer `json:"answer"`
}

// An answer is about one version or, for a Ref with no version, lists them.
type answer struct {
	Versions     []string               `json:"versions,omitempty"`
	Features     []extension.Ref        `json:"features,omitempty"`
	Allowed      []string               `json:"allowed,omitempty"`
	Dependencies []extension.Dependency `json:"dependencies,omitempty"`
}

// newCatalog takes the crawl that has just ended, or nil.
func (s *Service) newCatalog(ctx context.Context, task *tasks.Task, after *crawl, abort context.CancelCauseFunc) (*catalog, error) {
	c := &catalog{Store: s.Store, task: task, providers: map[string][]extension.Ref{}, installed: map[string]bool{}, abort: abort, gate: newGate()}
	stored, err := postgres.All[source](ctx, s.Pool, "SELECT id, type FROM soloist.index_repositories WHERE scope = $1 ORDER BY type DESC, id", s.Scope)
	if err != nil {
		return nil, err
	}
	byID := map[string]*source{}
	for _, src := range stored {
		src.listed, src.down = map[string]string{}, fmt.Errorf("repository %s: member %s has no such --repository", src.ID, s.config.Tasks.Member.ID())
		if i := slices.IndexFunc(s.config.Repositories, func(r *repository.Repository) bool { return r.ID == src.ID }); i >= 0 {
			src.remote, src.down = s.config.Repositories[i], nil
		}
		if after != nil {
			src.down, c.crawledAt = cmp.Or(src.down, after.down[src.ID]), after.began
		}
		c.sources, byID[src.ID] = append(c.sources, &src), &src
	}
	var (
		from     string
		ref      extension.Ref
		features []extension.Ref
	)
	rows, _ := s.Pool.Query(ctx, `
		SELECT repository, id, version, coalesce(data->'features', '[]') FROM soloist.index_entries WHERE scope = $1 AND repository <> ''`, s.Scope)
	_, err = pgx.ForEachRow(rows, []any{&from, &ref.ID, &ref.Version, &features}, func() error {
		if src := byID[from]; src != nil { // else an index has enrolled it meanwhile
			src.listed[ref.ID] = ref.Version
			for _, feature := range features {
				if feature.ID != ref.ID {
					c.providers[feature.ID] = append(c.providers[feature.ID], ref)
				}
			}
		}
		return nil
	})
	return c, err
}

// Latest leaves out an installed extension where a maven repository, which
// lists nothing, may have a newer version. The judge then asks for Versions.
func (c *catalog) Latest(_ context.Context, name string) ([]extension.Ref, error) {
	latest := ""
	for _, src := range c.sources {
		if src.Type == repository.Maven && c.installed[name] {
			return c.providers[name], nil
		}
		if v := src.listed[name]; v != "" && (latest == "" || version.Compare(v, latest) > 0) {
			latest = v
		}
	}
	if latest == "" {
		return c.providers[name], nil
	}
	return slices.Concat(c.providers[name], []extension.Ref{{ID: name, Version: latest}}), nil
}

// Versions fails only if no repository has any, and one could not be asked.
func (c *catalog) Versions(ctx context.Context, id string) (versions []string, failure error) {
	for _, src := range c.sources {
		if listed := src.listed[id]; listed != "" {
			versions = append(versions, listed)
		}
		found, err := c.ask(ctx, src, extension.Ref{ID: id})
		if err != nil && src.listed[id] != "" {
			return nil, err // it has this extension, and the rest cannot speak for it
		}
		if failure = cmp.Or(failure, err); found != nil {
			versions = append(versions, found.Versions...)
		}
	}
	if len(versions) > 0 {
		return versions, nil
	}
	return nil, failure
}

// Describe asks the repositories that list the extension first.
func (c *catalog) Describe(ctx context.Context, ref extension.Ref) (extension.Extension, error) {
	var failure error
	for _, listing := range []bool{true, false} {
		for _, src := range c.sources {
			if (src.listed[ref.ID] != "") != listing {
				continue
			}
			question := ref
			if src.Type == repository.Maven {
				question.Version = ""
			}
			found, err := c.ask(ctx, src, question)
			switch {
			case found == nil:
				failure = cmp.Or(failure, err)
			case src.Type == repository.XWiki:
				return extension.Extension{Ref: ref, Features: found.Features, AllowedNamespaces: found.Allowed, Dependencies: found.Dependencies}, nil
			case slices.Contains(found.Versions, ref.Version):
				return extension.Extension{Ref: ref, Opaque: true}, nil
			}
		}
		if failure != nil { // rather no ruling than one that assumes away what the lister knows
			return extension.Extension{}, failure
		}
	}
	return extension.Extension{}, extension.ErrUnknown
}

// ask returns nil for what the repository does not know.
func (c *catalog) ask(ctx context.Context, src *source, ref extension.Ref) (*answer, error) {
	var (
		last   *answer
		listed string
		age    time.Duration
	)
	leave := c.gate.enter()
	err := c.Pool.QueryRow(ctx, `
		SELECT answer, listed, now() - fetched_at FROM soloist.index_answers WHERE (id, version, repository, scope) = ($1, $2, $3, $4)`,
		ref.ID, ref.Version, src.ID, c.Scope).Scan(&last, &listed, &age)
	leave()
	known := err == nil
	if !known && !errors.Is(err, pgx.ErrNoRows) {
		c.abort(err)
		return nil, err
	}
	fresh := age < versionsFor && listed == src.listed[ref.ID]
	switch {
	case ref.Version != "" && last != nil:
		fresh = age < describedFor
	case src.Type == repository.Maven && c.installed[ref.ID] && !c.crawledAt.IsZero():
		fresh = age < time.Since(c.crawledAt) // this is all the listing that it has
	}
	if known && fresh {
		return last, nil
	}
	found, err := src.fetch(ctx, ref)
	if err == nil {
		c.remember(ctx, answerRow{ref, src.ID, src.listed[ref.ID], found})
		return found, nil
	}
	if c.problems.add(err); known {
		return last, nil
	}
	return nil, reported{err}
}

// A reported error is among the catalog's problems already.
type reported struct{ error }

func (src *source) fetch(ctx context.Context, ref extension.Ref) (*answer, error) {
	if src.down != nil {
		return nil, src.down
	}
	if ref.Version == "" {
		versions, err := src.remote.Versions(ctx, ref.ID)
		return &answer{Versions: versions}, err
	}
	e, err := src.remote.Describe(ctx, ref)
	if errors.Is(err, extension.ErrUnknown) {
		return nil, nil
	}
	return &answer{Features: e.Features, Allowed: e.AllowedNamespaces, Dependencies: e.Dependencies}, err
}

func (c *catalog) remember(ctx context.Context, row answerRow) {
	c.mu.Lock()
	c.unsaved = append(c.unsaved, row)
	// A maven repository's versions are asked for again at once, to describe one.
	due := len(c.unsaved) >= unsavedAnswers || row.Version == ""
	c.mu.Unlock()
	if due {
		c.flush(ctx)
	}
}

func (c *catalog) flush(ctx context.Context) {
	defer c.gate.enter()()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unsaved) == 0 {
		return
	}
	err := c.task.Tx(ctx, func(tx pgx.Tx) error {
		return writeRows(ctx, tx, c.unsaved, `
			INSERT INTO soloist.index_answers (scope, repository, id, version, listed, answer)
			SELECT DISTINCT ON (id, version, repository) $2, repository, id, version, listed, answer
			FROM jsonb_to_recordset($1) r (repository text, id text, version text, listed text, answer jsonb)
			ON CONFLICT (id, version, repository, scope) DO UPDATE SET listed = excluded.listed, answer = excluded.answer, fetched_at = now()`, c.Scope)
	})
	if c.unsaved = nil; err != nil {
		c.abort(err)
	}
}
