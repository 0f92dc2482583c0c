package integration

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/pages"
)

// app records the calls that the apps of a whole cluster get. A call to /hold
// lasts until release, one to /fail answers 500, and any other answers at once.
type app struct {
	mu       sync.Mutex
	calls    []call
	released chan struct{}
}

type call struct {
	page, path, member string
	run, term          int64
	tick, at           time.Time
}

func callOf(r *http.Request) call {
	c := call{path: r.URL.Path, member: r.Header.Get("Soloist-Member"), at: time.Now()}
	c.page, _ = url.PathUnescape(r.Header.Get("Soloist-Page"))
	c.run, _ = strconv.ParseInt(r.Header.Get("Soloist-Run"), 10, 64)
	c.term, _ = strconv.ParseInt(r.Header.Get("Soloist-Term"), 10, 64)
	c.tick, _ = time.Parse(time.RFC3339, r.Header.Get("Soloist-Scheduled-At"))
	return c
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := callOf(r)
	a.mu.Lock()
	a.calls = append(a.calls, c)
	if a.released == nil {
		a.released = make(chan struct{})
	}
	released := a.released
	a.mu.Unlock()
	switch c.path {
	case "/hold":
		select {
		case <-released:
		case <-r.Context().Done():
		}
	case "/fail":
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = w.Write([]byte("done"))
}

// release ends the calls to /hold, present and future.
func (a *app) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	close(a.released)
}

func (a *app) callsOf(page string) []call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.calls), func(c call) bool { return c.page != page })
}

// awaitCall returns the first call of a page that matches.
func (a *app) awaitCall(t testing.TB, page, what string, match func(call) bool) (found call) {
	t.Helper()
	pgtest.Await(t, "a call of "+page+" "+what, func() bool {
		calls := a.callsOf(page)
		i := slices.IndexFunc(calls, match)
		if i >= 0 {
			found = calls[i]
		}
		return i >= 0
	})
	return found
}

// awaitTick waits for a call of a tick that is still to come.
func (a *app) awaitTick(t testing.TB, page string) {
	t.Helper()
	now := time.Now()
	a.awaitCall(t, page, "for a new tick", func(c call) bool { return c.tick.After(now) })
}

func anyCall(call) bool { return true }

// appServer is the app of one member.
type appServer struct {
	address string
	server  *http.Server
}

func (a *app) serve(t testing.TB) *appServer { return serveApp(t, "127.0.0.1:0", a) }

func serveApp(t testing.TB, address string, handler http.Handler) *appServer {
	socket := onceFree(t, func() (net.Listener, error) { return net.Listen("tcp", address) })
	s := &appServer{socket.Addr().String(), &http.Server{Handler: handler}}
	go s.server.Serve(socket) //nolint:errcheck // it ends at stop
	t.Cleanup(s.stop)
	return s
}

func (s *appServer) url() string { return "http://" + s.address }
func (s *appServer) stop()       { _ = s.server.Close() }

// drain stops the app between two requests.
func (s *appServer) drain(t testing.TB) { pgtest.Must(t, s.server.Shutdown(t.Context())) }

const (
	everySecond = "* * * * * ?"
	never       = "0 0 0 1 1 ? 2199"
)

// putPage applies a page that calls a path of the app. more is further lines of YAML.
func (m *member) putPage(id, cron, path string, more ...string) {
	t := m.cluster.t
	t.Helper()
	definition := must(pages.Parse([]byte(strings.Join(append(more, "id: x"), "\n"))))(t)[0]
	definition.ID, definition.Cron, definition.Action.HTTP = id, cron, &pages.HTTPAction{URL: path}
	must(m.PutPage(t.Context(), definition, ""))(t)
}

// history reads all the runs of a page, oldest first.
func (c *cluster) history(page string) []jobs.Run {
	c.t.Helper()
	list := must(jobs.Ledger{Pool: c.db}.List(c.t.Context(), jobs.Filter{Page: page, Request: paging.Request{Limit: paging.MaxLimit}}))(c.t)
	slices.Reverse(list.Items)
	return list.Items
}

func (c *cluster) awaitRun(id int64, state jobs.State) (run jobs.Run) {
	c.t.Helper()
	pgtest.Await(c.t, "run "+strconv.FormatInt(id, 10)+" to be "+string(state), func() bool {
		run, _ = jobs.Ledger{Pool: c.db}.Get(c.t.Context(), id)
		return run.State == state
	})
	return run
}
