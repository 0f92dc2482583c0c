package index

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/jobs/tasks"
)

func release(id, version string, needs ...string) standin.Release {
	r := standin.Release{ID: id, Version: version}
	for _, need := range needs {
		id, constraint, _ := strings.Cut(need, " ")
		r.Dependencies = append(r.Dependencies, standin.Dependency{ID: id, Constraint: constraint})
	}
	return r
}

func repositories(all ...*repository.Repository) Config { return Config{Repositories: all} }

func TestEachWikiGetsItsNewestCompatibleVersion(t *testing.T) {
	t.Parallel()
	farm, charts := release("g:farm", "1"), release("g:charts", "4")
	farm.Allowed, charts.Features = []string{"wiki:main"}, []standin.Feature{{ID: "graphs", Version: "4"}}
	store := standin.NewXWiki(farm, charts, release("g:board", "1", "graphs [4]"),
		release("g:blog", "1"), release("g:blog", "2", "g:core 16"), release("g:blog", "3", "g:core 17"))
	maven := standin.NewMaven(release("g:lib", "1"), release("g:lib", "2"))
	n := startIndexed(t, repositories(open(t, "store:xwiki", store), open(t, "libs:maven", maven)),
		core("g:core", "16"), installed("g:blog", "1", "wiki:unnamed"), installed("g:lib", "1"))

	expect(t, n.entries(Query{}), "g:blog/1>2", "g:blog/3>2", "g:board/1>1", "g:charts/4>4", "g:core/16>16", "g:farm/1>1", "g:lib/1>2")
	expect(t, n.entries(Query{Wiki: "sub", Text: "farm"}), "g:farm/1>")
	expect(t, n.entries(Query{Wiki: "sub", Installed: "true"}), "g:core/16>16", "g:lib/1>2")
	expect(t, n.entries(Query{Text: "blog", Installed: "false"}), "g:blog/3>2")
	expectText(t, must(n.Search(t.Context(), Query{Text: "blog"}))(t).Items[0].Reason, "needs g:core 17, but the core has 16")
	expect(t, n.upgrades(""), "g:blog in wiki:unnamed 1>2 assumed=false", "g:lib in {root} 1>2 assumed=true")
	expect(t, n.upgrades("main"), "g:lib in {root} 1>2 assumed=true")
	if _, err := n.Search(t.Context(), Query{Wiki: "typo"}); !errors.Is(err, fault.Invalid) {
		t.Errorf("an unknown wiki gives %v", err)
	}

	// A member with a newer core changes nothing until the older one follows, which needs no crawl.
	listings := store.Requests("/search")
	start(t, n.Pool, "b", n.config).put(core("g:core", "17"), installed("g:blog", "1", "wiki:unnamed"))
	expect(t, n.upgrades("unnamed"), "g:blog in wiki:unnamed 1>2 assumed=false", "g:lib in {root} 1>2 assumed=true")
	n.put(core("g:core", "17"), installed("g:blog", "1", "wiki:unnamed"))
	expect(t, n.upgrades(""), "g:blog in wiki:unnamed 1>3 assumed=false")
	if store.Requests("/search") != listings {
		t.Error("a change of inventory made a crawl")
	}
}

func TestARepeatFetchesOnlyListingsAndSeesWhatChanged(t *testing.T) {
	t.Parallel()
	store := standin.NewXWiki(release("g:a", "1"), release("g:a", "2", "g:absent 1"), release("g:b", "1"), release("g:c", "1"))
	maven := standin.NewMaven(release("g:lib", "1"))
	n := startIndexed(t, repositories(open(t, "store:xwiki", store), open(t, "libs:maven", maven)), installed("g:lib", "1"))
	before, mavenBefore := store.Requests(""), maven.Requests("")
	const writers = "SELECT array_agg(xmin::text ORDER BY id, namespace) FROM soloist.index_rulings"
	written := pgtest.Value[[]string](t, n.Pool, writers)
	n.do(IndexTask)
	expect(t, pgtest.Value[[]string](t, n.Pool, writers), written...)
	if got, gotMaven := store.Requests("")-before, maven.Requests("")-mavenBefore; got != 1 || gotMaven != 1 {
		t.Errorf("a repeat made %d and %d requests, not one each", got, gotMaven)
	}

	store.Publish(release("g:a", "3"), release("g:a", "4", "g:absent 1"))
	store.Remove("g:b")
	maven.Publish(release("g:lib", "2"))
	n.do(IndexTask)
	expect(t, n.entries(Query{}), "g:a/4>3", "g:c/1>1", "g:lib/1>2")
}

func TestAFailingRepositoryStopsNoOtherAndDeletesNothing(t *testing.T) {
	t.Parallel()
	failing, sound := standin.NewXWiki(release("g:a", "1"), release("g:b", "1"), release("g:c", "1")), standin.NewXWiki(release("s:a", "0"))
	n := startIndexed(t, repositories(open(t, "failing:xwiki", failing), open(t, "sound:xwiki", sound)))
	failing.SetPaging(standin.Paging{MaxNumber: 1})
	for i, spoil := range []func(){
		func() { failing.Inject(standin.Fault{Failure: standin.ServerError}) },
		func() { failing.Inject(standin.Fault{Failure: standin.TooManyRequests}) },
		func() { failing.Inject(standin.Fault{Failure: standin.HTML}) },
		func() { failing.Inject(standin.Fault{Failure: standin.CutShort}) },
		func() { failing.Inject(standin.Fault{Failure: standin.HalfDocument, Match: "start=1"}) },
		func() { failing.SetPaging(standin.Paging{MaxNumber: 1, Repeat: true}) },
	} {
		spoil()
		sound.Publish(release("s:a", fmt.Sprint(i+1)))
		if task := n.do(IndexTask); task.State != tasks.Succeeded || n.overview().State != Partial {
			t.Errorf("fault %d: the task is %+v, and the index %s", i, task, n.overview().State)
		}
		expectText(t, must(n.Warnings(t.Context()))(t), "repository failing")
		expect(t, n.entries(Query{}), "g:a/1>1", "g:b/1>1", "g:c/1>1", fmt.Sprintf("s:a/%d>%[1]d", i+1))
		failing.Heal()
	}

	// A version that cannot be described leaves the last ruling.
	failing.SetPaging(standin.Paging{})
	failing.Publish(release("g:a", "2"))
	failing.Inject(standin.Fault{Failure: standin.ServerError, Match: "/versions/2"})
	expectText(t, n.do(IndexTask).Progress.Note, "partial: repository failing: describe g:a/2")
	expect(t, n.entries(Query{Text: "g a"}), "g:a/2>1")
	failing.Heal()
	n.do(IndexTask)
	expect(t, append(n.entries(Query{Text: "g a"}), string(n.overview().State)), "g:a/2>2", "complete")
}

func TestARepositoryIsForgottenOnlyWhenItsCrawlerHasGone(t *testing.T) {
	t.Parallel()
	a := startIndexed(t, repositories(open(t, "store:xwiki", standin.NewXWiki(release("g:a", "1")))))
	b := start(t, a.Pool, "b", Config{})
	b.do(IndexTask)
	expect(t, b.entries(Query{}), "g:a/1>1")
	a.stop()
	b.do(IndexTask)
	expect(t, b.entries(Query{}))
}

func TestSearch(t *testing.T) {
	t.Parallel()
	faq := standin.Release{ID: "org.example:application-faq", Version: "1", Name: "Häufige Fragen", Summary: `It's "quoted" \ & 100%`}
	n := startIndexed(t, repositories(open(t, "store:xwiki", standin.NewXWiki(faq,
		standin.Release{ID: "org.example:other", Version: "1", Name: "日本語の辞書", Authors: []standin.Author{{Name: "Ann"}}}))))
	const first, second = "org.example:application-faq/1>1", "org.example:other/1>1"
	for text, want := range map[string][]string{
		" ": {first, second}, "FAQ": {first}, "appl HÄUF": {first}, faq.ID: {first}, faq.Summary: {first}, "辞書": {second}, "ann": {second},
		"faq ann": nil, "faq | ann": nil, "%": nil, "'; --\x00": nil,
	} {
		if got := n.entries(Query{Text: text}); !slices.Equal(got, want) {
			t.Errorf("%q finds %v, not %v", text, got, want)
		}
	}
	stretch := must(n.Search(t.Context(), Query{Request: paging.Request{Limit: 1}}))(t)
	expect(t, n.entries(Query{Request: paging.Request{Cursor: *stretch.Next}}), second)

	rapid.Check(t, func(r *rapid.T) {
		e := extension.Extension{Ref: extension.Ref{ID: "x"}, Summary: rapid.String().Draw(r, "text")}
		if !pgtest.Value[bool](t, n.Pool, "SELECT array_to_tsvector($1) @@ $2::tsquery", searchables([]extension.Extension{e})[0].Words, tsquery("x "+e.Summary)) {
			r.Fatal("an entry is not found by its own text")
		}
	})
}
