package main

import (
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
)

// front is the process's HTTP server. It can begin before there is a member behind it.
type front struct {
	*http.Server
	socket  net.Listener
	handler atomic.Pointer[http.Handler]
	begin   sync.Once
	ended   chan error
}

func newFront(socket net.Listener, log *slog.Logger) *front {
	f := &front{socket: socket, ended: make(chan error, 1)}
	f.Server = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*f.handler.Load()).ServeHTTP(w, r) }),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	return f
}

// answer has handler take every request from now on.
func (f *front) answer(handler http.Handler) {
	f.handler.Store(&handler)
	f.begin.Do(func() {
		go func() { f.ended <- f.Serve(f.socket) }()
	})
}
