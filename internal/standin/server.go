// Package standin has small servers that speak the published APIs of an XWiki extension repository,
// a Maven repository and OSV, for `worker dev`, tests and benchmarks.
//
// Each is an http.Handler that counts its requests, and can be slowed or made to fail while it
// serves. They share no wire type with the clients, so that a mistake in one shows against the other.
package standin

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Failure is a way to spoil a reply.
type Failure int

// The failures that any of the servers can show.
const (
	Hang            Failure = iota + 1 // no reply until the client leaves, or until Heal
	TooManyRequests                    // 429
	ServerError                        // 500
	HTML                               // 200 with a sign-in page
	CutShort                           // half the promised body, then the connection closes
	HalfDocument                       // half the body, as a reply that looks complete
)

// A Fault applies a failure to some requests.
type Fault struct {
	Failure    Failure
	Match      string // only when the unescaped path and query contain this
	Times      int    // only this many times; 0 means until Heal
	RetryAfter string // a header for TooManyRequests
}

// A Server is the part that the stand-ins share. Its methods are safe for concurrent use.
type Server struct {
	routes http.ServeMux

	mutex          sync.Mutex
	latency        time.Duration
	faults         []Fault
	healed         chan struct{}
	user, password string
	requests       map[string]int
	active, peak   int
}

func newServer() *Server { return &Server{healed: make(chan struct{}), requests: map[string]int{}} }

// SetLatency delays every reply.
func (s *Server) SetLatency(latency time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.latency = latency
}

// RequireAuth answers 401 to requests without these Basic credentials.
func (s *Server) RequireAuth(user, password string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.user, s.password = user, password
}

// Inject adds a fault. A request meets the first one that matches it.
func (s *Server) Inject(fault Fault) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.faults = append(s.faults, fault)
}

// Heal removes every fault, and lets hanging requests go on to their normal replies.
func (s *Server) Heal() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	close(s.healed)
	s.faults, s.healed = nil, make(chan struct{})
}

// Requests counts the requests received whose unescaped path and query contain match.
func (s *Server) Requests(match string) int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	total := 0
	for target, count := range s.requests {
		if strings.Contains(target, match) {
			total += count
		}
	}
	return total
}

// Peak returns the most requests that were under way at once.
func (s *Server) Peak() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.peak
}

// A treatment is what one request gets.
type treatment struct {
	Fault
	latency time.Duration
	healed  <-chan struct{}
	refused bool
}

func (s *Server) enter(r *http.Request) treatment {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	target := r.URL.Path + "?" + r.URL.RawQuery
	s.requests[target]++
	s.active++
	s.peak = max(s.peak, s.active)
	user, password, _ := r.BasicAuth()
	t := treatment{latency: s.latency, healed: s.healed, refused: s.user != "" && (user != s.user || password != s.password)}
	if i := slices.IndexFunc(s.faults, func(f Fault) bool { return strings.Contains(target, f.Match) }); i >= 0 {
		t.Fault = s.faults[i]
		if s.faults[i].Times--; t.Times == 1 {
			s.faults = slices.Delete(s.faults, i, i+1)
		}
	}
	return t
}

func (s *Server) leave() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.active--
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t := s.enter(r)
	defer s.leave()
	// net/http notices that a client left only once its body has been read.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	if !await(r, time.After(t.latency)) || (t.Failure == Hang && !await(r, t.healed)) {
		return
	}
	switch {
	case t.refused:
		w.Header().Set("WWW-Authenticate", `Basic realm="repository"`)
		http.Error(w, "sign in first", http.StatusUnauthorized)
	case t.Failure == TooManyRequests:
		if t.RetryAfter != "" {
			w.Header().Set("Retry-After", t.RetryAfter)
		}
		http.Error(w, "slow down", http.StatusTooManyRequests)
	case t.Failure == ServerError:
		http.Error(w, "something broke", http.StatusInternalServerError)
	case t.Failure == HTML:
		_, _ = io.WriteString(w, "<!DOCTYPE html>\n<html><body><h1>Sign in</h1></body></html>")
	case t.Failure == CutShort || t.Failure == HalfDocument:
		whole := &recording{ResponseWriter: w}
		s.routes.ServeHTTP(whole, r)
		if t.Failure == CutShort {
			w.Header().Set("Content-Length", strconv.Itoa(whole.body.Len()))
		}
		_, _ = w.Write(whole.body.Bytes()[:whole.body.Len()/2])
	default:
		s.routes.ServeHTTP(w, r)
	}
}

func await[T any](r *http.Request, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-r.Context().Done():
		return false
	}
}

const maxRequestBytes = 4 << 20

// A recording keeps a body back, to be spoiled.
type recording struct {
	http.ResponseWriter
	body bytes.Buffer
}

func (r *recording) Write(data []byte) (int, error) { return r.body.Write(data) }
