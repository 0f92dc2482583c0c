package xwikitest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/bridge"
)

// Server is one member's XWiki, with a cache of pages and no database. A job's
// script can call services.get('test').record(text), and .hold(), which returns
// after Release.
type Server struct {
	// URL is the root of its web application.
	URL *url.URL

	t         testing.TB
	instance  string
	intercept atomic.Pointer[Interceptor]
}

// Interceptor answers a call in the bridge's place. pass hands the call to the bridge.
type Interceptor func(w http.ResponseWriter, form url.Values, pass func() (status int, body []byte))

var instances atomic.Int64

// Start skips the test where Groovy or Quartz is missing.
func Start(t testing.TB) *Server {
	t.Helper()
	address, err := jvm()
	if errors.Is(err, errMissing) {
		t.Skip(err)
	}
	pgtest.Must(t, err)
	s := &Server{t: t, instance: fmt.Sprintf("http://%s/%d", address, instances.Add(1))}
	s.Intercept(nil)
	front := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(func() { s.Release(); front.Close() })
	s.URL, _ = url.Parse(front.URL + "/xwiki")
	s.Cache(Page{Reference: "xwiki:" + bridge.Page, Version: "1.1", Author: admin})
	return s
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	(*s.intercept.Load())(w, form, func() (int, []byte) {
		return exchange(r.Context(), r.Method, s.instance+r.URL.Path, r.Header, body)
	})
}

func exchange(ctx context.Context, method, url string, header http.Header, body []byte) (status int, reply []byte) {
	request, _ := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	request.Header, request.Close = header, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return http.StatusBadGateway, []byte(err.Error())
	}
	defer response.Body.Close()
	reply, _ = io.ReadAll(response.Body)
	return response.StatusCode, reply
}

// Relay is the Interceptor that changes nothing.
func Relay(w http.ResponseWriter, _ url.Values, pass func() (int, []byte)) {
	status, body := pass()
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

// Intercept puts something between the worker and the bridge, or with nil takes it away.
func (s *Server) Intercept(interceptor Interceptor) {
	if interceptor == nil {
		interceptor = Relay
	}
	s.intercept.Store(&interceptor)
}

func steer[Reply, Given any](s *Server, order string, given Given) (reply Reply) {
	body, _ := json.Marshal(given)
	status, text := exchange(context.Background(), http.MethodPost, s.instance+"/steer/"+order, http.Header{}, body)
	if status != http.StatusOK || json.Unmarshal(text, &reply) != nil {
		s.t.Errorf("the stand-in XWiki could not do %q: %s", order, text)
	}
	return reply
}

// Client has the right credentials.
func (s *Server) Client() *bridge.Client { return bridge.New(s.URL, User, Password) }

// Cache sets what this XWiki takes a page to be.
func (s *Server) Cache(page Page) { steer[bool](s, "cache", page) }

// SetScheduler turns XWiki's own scheduler on or off. It starts off.
func (s *Server) SetScheduler(on bool) { steer[bool](s, "scheduler", on) }

// SetGrace sets how many minutes XWiki's own live mail waits. It starts at 10.
func (s *Server) SetGrace(minutes int) { steer[bool](s, "grace", minutes) }

// RenewToken makes the form token that was handed out invalid.
func (s *Server) RenewToken() { steer[bool](s, "token", true) }

// Restart forgets what lasts until XWiki stops.
func (s *Server) Restart() { steer[bool](s, "restart", true) }

// Release ends every hold, present and future.
func (s *Server) Release() { steer[bool](s, "release", true) }

// Records lists what jobs have recorded.
func (s *Server) Records() []string { return steer[[]string](s, "records", true) }

// AwaitRecord waits until a job has recorded the text.
func (s *Server) AwaitRecord(text string) {
	s.t.Helper()
	pgtest.Await(s.t, "a job to record "+text, func() bool { return slices.Contains(s.Records(), text) })
}

// Saves returns the pages that were saved since the last call.
func (s *Server) Saves() []Page { return steer[[]Page](s, "saves", true) }

// FireTimes asks Quartz for up to twelve ticks of each expression after 1970
// began, in UTC and milliseconds. One that Quartz refuses has nil.
func (s *Server) FireTimes(expressions []string) [][]int64 {
	return steer[[][]int64](s, "fire-times", expressions)
}
