package integration

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// proxy stands between workers and PostgreSQL on loopback, and can make
// connections go silent without closing them.
type proxy struct {
	url string // of the database, through the proxy

	mu    sync.Mutex
	links []*link
}

type link struct {
	startup []byte // holds the application's name
	silent  atomic.Bool
}

func newProxy(t testing.TB, databaseURL string) *proxy {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	u := must(url.Parse(databaseURL))(t)
	server := u.Host
	u.Host = socket.Addr().String()
	p := &proxy{url: u.String()}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for client, err := socket.Accept(); err == nil; client, err = socket.Accept() {
			go p.carry(client, server)
		}
	}()
	return p
}

func (p *proxy) carry(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	l := &link{startup: make([]byte, 1024)}
	n, _ := client.Read(l.startup)
	_, _ = server.Write(l.startup[:n])
	p.mu.Lock()
	p.links = append(p.links, l)
	p.mu.Unlock()

	ended := make(chan struct{}, 2)
	pass := func(to, from net.Conn) {
		buffer := make([]byte, 32<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			if !l.silent.Load() {
				_, _ = to.Write(buffer[:n])
			}
		}
		ended <- struct{}{}
	}
	go pass(client, server)
	go pass(server, client)
	<-ended
}

// silence swallows all further traffic of the open connections whose startup
// message holds name, and says how many there have been of those.
func (p *proxy) silence(name string) (count int) {
	return len(p.each(name, func(l *link) { l.silent.Store(true) }))
}

func (p *proxy) each(name string, do func(*link)) (matched []*link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		if bytes.Contains(l.startup, []byte(name)) {
			do(l)
			matched = append(matched, l)
		}
	}
	return matched
}
