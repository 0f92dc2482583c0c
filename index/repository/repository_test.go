package repository

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/internal/xmldoc"
)

func open(t testing.TB, kind Type, handler http.Handler) *Repository {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	r, err := Open(fetch.New(fetch.Options{Backoff: time.Millisecond}), fmt.Sprintf("local:%s:%s/", kind, server.URL))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOpen(t *testing.T) {
	for spec, want := range map[string]string{
		"main:xwiki:https://ann:secret@repo.example:8443/rest/": "main:xwiki:https://repo.example:8443/rest/",
		" m : Maven : http://repo.example":                      "m:maven:http://repo.example",
		"https://ann:secret@repo.example":                       "write id:type:url",
		"n:npm:https://repo.example":                            "write id:type:url",
		"local:maven:file:///m2":                                "repository local: the URL must start with http",
	} {
		r, err := Open(fetch.New(fetch.Options{}), spec)
		if got := fmt.Sprint(r, err); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}

func TestRepliesInXWikisSchema(t *testing.T) {
	files := http.NewServeMux()
	for pattern, name := range map[string]string{"search": "search", "extensions/{id}/versions": "versions", "extensions/{id}/versions/{v}": "version"} {
		files.HandleFunc("/repository/"+pattern, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, "testdata/"+name+".xml") })
	}
	r := open(t, XWiki, files)
	want := extension.Extension{
		Ref: extension.Ref{ID: "org.example:demo-ui", Version: "1.2"}, Type: "xar", Name: "Demo", Summary: "A demo",
		Category: "application", Authors: []string{"Ann"}, Recommended: true, Votes: 3, Rating: 4.5,
		Features: []extension.Ref{{ID: "org.example:old-demo", Version: "1.2"}}, AllowedNamespaces: []string{"[wiki:.*]"},
	}
	listing, err := r.List(t.Context(), nil)
	if diff := cmp.Diff(Listing{Extensions: []extension.Extension{want}}, listing); err != nil || diff != "" {
		t.Error(err, diff)
	}
	want.Dependencies = []extension.Dependency{{ID: "org.xwiki.platform:xwiki-platform-oldcore", Constraint: "14.10"}}
	if got, err := r.Describe(t.Context(), want.Ref); err != nil || !cmp.Equal(want, got) {
		t.Error(err, cmp.Diff(want, got))
	}
	if got, err := r.Versions(t.Context(), want.ID); err != nil || !cmp.Equal(got, []string{"1.2", "1.0"}) {
		t.Error(got, err)
	}
	if _, err := r.Describe(t.Context(), extension.Ref{ID: want.ID, Version: "1.0"}); !strings.Contains(fmt.Sprint(err), "the reply is about") {
		t.Errorf("a reply about another version: %v", err)
	}
}

func TestOnlyA404MeansUnknown(t *testing.T) {
	const id = "org.example:a b+c"
	releases := []standin.Release{{ID: id, Version: "1.10"}, {ID: id, Version: "1.9"}}
	xwiki, maven := standin.NewXWiki(releases...), standin.NewMaven(releases...)
	for kind, server := range map[Type]*standin.Server{XWiki: xwiki.Server, Maven: maven.Server} {
		r, ref := open(t, kind, server), extension.Ref{ID: id, Version: "1.9"}
		if got, err := r.Versions(t.Context(), id); err != nil || !cmp.Equal(got, []string{"1.10", "1.9"}) {
			t.Error(kind, got, err)
		}
		if got, err := r.Describe(t.Context(), ref); err != nil || got.Ref != ref || got.Opaque != (kind == Maven) {
			t.Error(kind, got, err)
		}
		if got, err := r.Versions(t.Context(), "org.example:absent"); got != nil || err != nil {
			t.Error(kind, got, err)
		}
		if _, err := r.Describe(t.Context(), extension.Ref{ID: id, Version: "7"}); !errors.Is(err, extension.ErrUnknown) {
			t.Error(kind, err)
		}
		for _, failure := range []standin.Failure{standin.ServerError, standin.TooManyRequests, standin.HTML, standin.CutShort, standin.HalfDocument} {
			server.Inject(standin.Fault{Failure: failure})
			_, listErr := r.Versions(t.Context(), id)
			if _, err := r.Describe(t.Context(), ref); listErr == nil || err == nil || errors.Is(err, extension.ErrUnknown) {
				t.Errorf("%s, failure %d: got %v and %v", kind, failure, listErr, err)
			}
			server.Heal()
		}
	}
}

func many(count int) *standin.XWiki {
	server := standin.NewXWiki()
	for i := range count {
		server.Publish(standin.Release{ID: fmt.Sprintf("g:a%d", i), Version: "1"})
	}
	return server
}

func TestAListingIsCompleteOrSaysWhyNot(t *testing.T) {
	for name, c := range map[string]struct {
		count            int
		paging           standin.Paging
		fault            standin.Fault
		listed, requests int
		problem          string
	}{
		"empty":               {requests: 1},
		"one full page":       {count: 100, listed: 100, requests: 2},
		"many pages":          {count: 1050, listed: 1050, requests: 11},
		"short pages":         {count: 50, paging: standin.Paging{MaxNumber: 20}, listed: 50, requests: 3},
		"no total":            {count: 250, paging: standin.Paging{NoTotal: true}, listed: 250, requests: 3},
		"no stable order":     {count: 350, paging: standin.Paging{Shuffle: true}, listed: 350, requests: 5},
		"repeats":             {count: 250, paging: standin.Paging{Repeat: true, MaxNumber: 100}, listed: 100, requests: 9, problem: "counts 250 extensions, but its pages gave 100"},
		"repeats, no total":   {count: 250, paging: standin.Paging{Repeat: true, NoTotal: true}, listed: 100, requests: 2, problem: "repeats earlier entries"},
		"one page is spoiled": {count: 250, fault: standin.Fault{Failure: standin.HalfDocument, Match: "start=100"}, listed: 150, requests: 3, problem: "start=100"},
	} {
		server := many(c.count)
		server.SetPaging(c.paging)
		server.Inject(c.fault)
		seen := -1
		listing, err := open(t, XWiki, server).List(t.Context(), func(n, _ int) { seen = n })
		problems := fmt.Sprint(listing.Problems)
		if err != nil || len(listing.Extensions) != c.listed || seen != c.listed || server.Requests("") != c.requests ||
			!strings.Contains(problems, c.problem) || (c.problem == "") != (listing.Problems == nil) {
			t.Errorf("%s: %d listed in %d requests, problems %s, error %v", name, len(listing.Extensions), server.Requests(""), problems, err)
		}
	}
}

func TestAMalformedEntryIsNamedAndTheRestListed(t *testing.T) {
	server := standin.NewXWiki(standin.Release{ID: "g:bad"}, standin.Release{ID: "g:good", Version: "1"})
	listing, err := open(t, XWiki, server).List(t.Context(), nil)
	if err != nil || len(listing.Extensions) != 1 || fmt.Sprint(listing.Problems) != `[repository local: entry "g:bad": the version is missing]` {
		t.Error(listing, err)
	}
}

func TestAWrongURLIsNotAnEmptyRepository(t *testing.T) {
	if _, err := open(t, XWiki, http.NotFoundHandler()).List(t.Context(), nil); !errors.Is(err, fetch.ErrNotFound) {
		t.Error(err)
	}
}

func FuzzListedEntriesCanBeStored(f *testing.F) {
	sample, err := os.ReadFile("testdata/search.xml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add(bytes.Replace(sample, []byte("4.5"), []byte("NaN"), 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		var p page
		if xmldoc.Unmarshal(data, &p) != nil {
			return
		}
		c := crawl{Repository: &Repository{}, seen: map[string]int{}, pass: 1}
		c.add(p)
		if _, err := json.Marshal(c.Extensions); err != nil || len(c.Extensions)+len(c.Problems) != len(c.seen) {
			t.Errorf("%d entries gave %+v, %v", len(c.seen), c.Listing, err)
		}
	})
}
