package pages

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
)

func sqlPages(ids ...string) (list []Definition) {
	for _, id := range ids {
		list = append(list, Definition{ID: id, Cron: "0 0 0 * * ?", Action: Action{SQL: "SELECT 1"}})
	}
	return list
}

// applied gives the outcomes in short, as in "a created, b deleted".
func applied(t *testing.T, s Store, definitions []Definition, options ApplyOptions) string {
	t.Helper()
	changes, err := s.Apply(t.Context(), "ann", definitions, options)
	pgtest.Must(t, err)
	var outcomes []string
	for _, c := range changes {
		outcomes = append(outcomes, fmt.Sprint(c.ID, " ", c.Outcome))
	}
	return strings.Join(outcomes, ", ")
}

func stored(t *testing.T, s Store) string {
	return pgtest.Value[string](t, s.Pool, "SELECT coalesce(string_agg(id || ':' || status || ':' || revision, ' ' ORDER BY id), '') FROM soloist.pages")
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestApplyIsAllOrNothing(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	bad := sqlPages("a", "b")
	bad[1].Cron = "never"
	if _, err := s.Apply(t.Context(), "ann", bad, ApplyOptions{}); !errors.Is(err, fault.Invalid) {
		t.Fatalf("got %v", err)
	}

	// A failure in the database, after a first batch has been written.
	pgtest.Exec(t, s.Pool, "ALTER TABLE soloist.pages ADD CHECK (id <> 'last')")
	var many []Definition
	for i := range applyBatch {
		many = append(many, sqlPages(fmt.Sprint(i))...)
	}
	if _, err := s.Apply(t.Context(), "ann", append(many, sqlPages("last")...), ApplyOptions{}); err == nil {
		t.Fatal("it was applied")
	}
	equal(t, stored(t, s), "")
}

func TestAStatusThatIsLeftOutStays(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	equal(t, applied(t, s, sqlPages("a"), ApplyOptions{}), "a created")
	for range 2 {
		_, err := s.SetStatus(t.Context(), Edit{By: "bob"}, "a", Paused)
		pgtest.Must(t, err)
	}
	equal(t, applied(t, s, sqlPages("a"), ApplyOptions{}), "a unchanged")
	equal(t, stored(t, s), "a:paused:2")
}

func TestPruneDeletesOnlyFromItsOwnSet(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	applied(t, s, sqlPages("a", "b"), ApplyOptions{Set: "ours"})
	applied(t, s, sqlPages("c"), ApplyOptions{Set: "theirs"})
	applied(t, s, sqlPages("d"), ApplyOptions{})

	equal(t, applied(t, s, sqlPages("a", "e"), ApplyOptions{Set: "ours", Prune: true, DryRun: true}), "a unchanged, e created, b deleted")
	equal(t, stored(t, s), "a:normal:1 b:normal:1 c:normal:1 d:normal:1")
	equal(t, applied(t, s, sqlPages("a", "e"), ApplyOptions{Set: "ours", Prune: true}), "a unchanged, e created, b deleted")
	equal(t, stored(t, s), "a:normal:1 c:normal:1 d:normal:1 e:normal:1")

	for _, refused := range []struct {
		pages []Definition
		set   string
	}{{sqlPages("a"), ""}, {nil, "ours"}} {
		if _, err := s.Apply(t.Context(), "ann", refused.pages, ApplyOptions{Set: refused.set, Prune: true}); !errors.Is(err, fault.Invalid) {
			t.Errorf("%+v: got %v", refused, err)
		}
	}
}

func TestRevisionsSayWhoChangedWhat(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	applied(t, s, sqlPages("a"), ApplyOptions{})
	pgtest.Exec(t, s.Pool, "UPDATE soloist.pages SET cron = '0 0 1 * * ?', timeout = '90 minutes', revision = 99")
	pgtest.Exec(t, s.Pool, "UPDATE soloist.pages SET name = name")
	pgtest.Must(t, s.Delete(t.Context(), Edit{By: "bob"}, "a"))
	applied(t, s, sqlPages("a"), ApplyOptions{})

	var got []string
	for request := (paging.Request{Limit: 1}); ; {
		list, err := s.Revisions(t.Context(), "a", request)
		pgtest.Must(t, err)
		r := list.Items[0]
		if got = append(got, fmt.Sprint(r.Revision, " ", r.ChangedBy, " ", r.Outcome, r.Changes)); list.Next == nil {
			break
		}
		request.Cursor = *list.Next
	}
	equal(t, got, []string{
		"4 ann created[]", "3 bob deleted[]",
		`2 SQL as soloist updated[{cron "0 0 0 * * ?" "0 0 1 * * ?"} {timeout "1h" "1h30m"}]`, "1 ann created[]",
	})

	pgtest.Must(t, s.Delete(t.Context(), Edit{}, "a"))
	applied(t, s, sqlPages("kept"), ApplyOptions{})
	pruned, err := s.PruneRevisions(t.Context(), 0, 100)
	pgtest.Must(t, err)
	equal(t, pruned, 5)
}

func TestOfManyEditsAtOneRevisionOneWins(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	applied(t, s, sqlPages("a"), ApplyOptions{})
	var editors sync.WaitGroup
	failures := make([]error, 6)
	for i := range failures {
		editors.Go(func() {
			d := sqlPages("a")[0]
			d.Name = fmt.Sprint(i)
			_, _, failures[i] = s.Put(t.Context(), Edit{IfMatch: `"1"`}, d)
		})
	}
	editors.Wait()
	page, err := s.Get(t.Context(), "a")
	pgtest.Must(t, err)
	for i, failure := range failures {
		if won := page.Name == fmt.Sprint(i); won && failure != nil || !won && !errors.Is(failure, fault.Stale) {
			t.Errorf("editor %d got %v, and the name is %q", i, failure, page.Name)
		}
	}
}

func TestAPageThatSQLBrokeShowsItsErrorAndCanBeMended(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	applied(t, s, sqlPages("action", "cron", "extra", "fine"), ApplyOptions{})
	pgtest.Exec(t, s.Pool, `UPDATE soloist.pages SET action = '[1]' WHERE id = 'action'`)
	pgtest.Exec(t, s.Pool, `UPDATE soloist.pages SET cron = 'soon' WHERE id = 'cron'`)
	pgtest.Exec(t, s.Pool, `UPDATE soloist.pages SET action = action || '{"extra": 1}' WHERE id = 'extra'`)
	list, err := s.List(t.Context(), Filter{})
	pgtest.Must(t, err)
	for _, page := range list.Items {
		if fine := page.ID == "fine"; fine != (page.Schedule != nil) || fine == strings.Contains(page.Error, page.ID+":") {
			t.Errorf("%s has error %q", page.ID, page.Error)
		}
	}
	equal(t, applied(t, s, sqlPages("action", "cron", "extra", "fine"), ApplyOptions{}), "action updated, cron updated, extra updated, fine unchanged")
}

func TestASearchFindsAnyPartOfAnIDOrNameNearOrFar(t *testing.T) {
	t.Parallel()
	s := Store{Pool: pgtest.Pool(t)}
	pgtest.Exec(t, s.Pool, `
		INSERT INTO soloist.pages (id, name, cron, action, status)
		SELECT 'Page' || n, 'Report 100%_' || n % 7, '', '{}', CASE WHEN n % 2 = 0 THEN 'paused' ELSE 'normal' END FROM generate_series(1, 2500) n`)
	for _, f := range []Filter{{Query: "PORT"}, {Query: "age99"}, {Query: "9 rep"}, {Query: "%_3", Status: Paused}, {Query: "99"}, {Query: "pagx"}, {Query: "ageage"}} {
		want := pgtest.Value[[]string](t, s.Pool, `
			SELECT ARRAY(SELECT id FROM soloist.pages WHERE strpos(lower(id || ' ' || name), lower($1)) > 0 AND $2 IN ('', status) ORDER BY id)`, f.Query, f.Status)
		got := []string{}
		for f.Limit = 90; ; {
			list, err := s.List(t.Context(), f)
			pgtest.Must(t, err)
			for _, page := range list.Items {
				got = append(got, page.ID)
			}
			if list.Next == nil {
				break
			}
			f.Cursor = *list.Next
		}
		equal(t, got, want)
	}
}
