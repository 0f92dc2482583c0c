package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/standin"
)

const metadata = "/g/a/maven-metadata.xml"

func newMaven() *standin.Maven { return standin.NewMaven(standin.Release{ID: "g:a", Version: "1"}) }

func serve(t *testing.T, handler http.Handler, options Options) *Site {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	if options.Backoff == 0 {
		options.Backoff = time.Millisecond
	}
	site, err := New(options).Site(strings.Replace(server.URL, "//", "//ann:s%2Fecret@", 1) + "/")
	if err != nil {
		t.Fatal(err)
	}
	return site
}

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		fault    standin.Fault
		options  Options
		want     string
		requests int
	}{
		{standin.Fault{Failure: standin.ServerError, Times: 3}, Options{}, "<nil>", 4},
		{standin.Fault{Failure: standin.TooManyRequests, Times: 1, RetryAfter: "0"}, Options{}, "<nil>", 2},
		{standin.Fault{Failure: standin.ServerError}, Options{}, "500 Internal Server Error", 4},
		{standin.Fault{Failure: standin.CutShort}, Options{}, "cut short", 4},
		{standin.Fault{Failure: standin.HTML}, Options{}, "web page", 1},
		{standin.Fault{Failure: standin.TooManyRequests, RetryAfter: "3600"}, Options{}, "asked for no requests", 1},
		{standin.Fault{}, Options{MaxBytes: 10}, "larger than the limit of 10 bytes", 1},
	} {
		server := newMaven()
		server.RequireAuth("ann", "s/ecret")
		server.Inject(c.fault)
		_, err := serve(t, server, c.options).Get(t.Context(), metadata, "")
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(got, "ecret") || server.Requests("") != c.requests {
			t.Errorf("%+v: got %s after %d requests", c.fault, got, server.Requests(""))
		}
	}
}

func TestASilentHostTimesOut(t *testing.T) {
	server := newMaven()
	server.Inject(standin.Fault{Failure: standin.Hang})
	if _, err := serve(t, server, Options{Timeout: 10 * time.Millisecond}).Get(t.Context(), metadata, ""); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestRetryAfterHoldsEveryRequestToTheHost(t *testing.T) {
	server := newMaven()
	server.Inject(standin.Fault{Failure: standin.TooManyRequests, Times: 1, RetryAfter: time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)})
	site := serve(t, server, Options{Attempts: 1})
	_, first := site.Get(t.Context(), "/other", "")
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if _, err := site.Get(ctx, metadata, ""); first == nil || !errors.Is(err, context.DeadlineExceeded) || server.Requests("") != 1 {
		t.Errorf("got %v, then %v, after %d requests", first, err, server.Requests(""))
	}
}

func TestAHostThatKeepsFailingIsLeftAlone(t *testing.T) {
	server := newMaven()
	server.Inject(standin.Fault{Failure: standin.ServerError})
	site := serve(t, server, Options{Attempts: 1, Backoff: time.Minute})
	for range 100 {
		if _, err := site.Get(t.Context(), metadata, ""); !strings.Contains(fmt.Sprint(err), "500") {
			t.Fatal(err)
		}
	}
	if got := server.Requests(""); got != restAfterFailures {
		t.Errorf("%d requests", got)
	}
}

func TestSitesOnOneHostShareItsBound(t *testing.T) {
	server := newMaven()
	server.SetLatency(2 * time.Millisecond)
	first := serve(t, server, Options{PerHost: 3})
	var group sync.WaitGroup
	for range 30 {
		group.Go(func() {
			site, err := first.client.Site(first.String())
			if err == nil {
				_, err = site.Get(t.Context(), metadata, "")
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if server.Peak() > 3 {
		t.Errorf("%d requests at once", server.Peak())
	}
}

func TestRedirectsStayOnTheOrigin(t *testing.T) {
	here, elsewhere := newMaven(), newMaven()
	here.RequireAuth("ann", "s/ecret")
	routes := http.NewServeMux()
	routes.Handle("/", here)
	routes.Handle("/moved", http.RedirectHandler(metadata, http.StatusFound))
	routes.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	routes.Handle("/away", http.RedirectHandler(serve(t, elsewhere, Options{}).String(), http.StatusFound))
	site := serve(t, routes, Options{})
	for path, want := range map[string]error{"/moved": nil, "/loop": errRedirect, "/away": errRedirect, "/absent": ErrNotFound} {
		if _, err := site.Get(t.Context(), path, ""); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
	}
	if elsewhere.Requests("") != 0 {
		t.Error("the other origin was contacted")
	}
}

func TestABadURLIsNotQuoted(t *testing.T) {
	for _, raw := range []string{"http://ann:secret%@host", "http://ann:12/secret@host", "ann:secret@host", "http://ann:#secret@host", "file:///secret"} {
		if _, err := ParseURL(raw); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", raw, err)
		}
	}
}

func TestPathEscapes(t *testing.T) {
	if got := Path("a/b c?", "..", "1.0"); got != "/a%2Fb%20c%3F/%252E%252E/1.0" {
		t.Error(got)
	}
}
