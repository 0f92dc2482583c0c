package integration

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// proxy stands between workers and PostgreSQL on loopback, and can cut, swallow
// or delay their traffic.
type proxy struct {
	url     string // of the database, through the proxy
	server  atomic.Pointer[string]
	trouble atomic.Pointer[trouble]

	mu    sync.Mutex
	links []*link
}

// trouble is what the proxy does to traffic. The zero value passes it on.
type trouble struct {
	only    string // spares the connections whose startup message lacks this
	cut     bool
	swallow direction
	delay   time.Duration
}

type direction int

const (
	toServer direction = iota + 1
	toClient
)

type link struct {
	client, server net.Conn
	startup        []byte // holds the application's name
	silent         atomic.Bool
	torn           atomic.Bool // some of its traffic was swallowed
}

func (l *link) close() { _, _ = l.client.Close(), l.server.Close() }

func newProxy(t testing.TB, databaseURL string) *proxy {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	p := &proxy{url: withHost(databaseURL, socket.Addr().String())}
	p.pointAt(databaseURL)
	p.trouble.Store(&trouble{})
	t.Cleanup(func() { _ = socket.Close(); p.each("", (*link).close) })
	go func() {
		for client, err := socket.Accept(); err == nil; client, err = socket.Accept() {
			go p.carry(client)
		}
	}()
	return p
}

func hostOf(databaseURL string) string {
	u, _ := url.Parse(databaseURL) // the tests made it
	return u.Host
}

func withHost(databaseURL, host string) string {
	u, _ := url.Parse(databaseURL)
	u.Host = host
	return u.String()
}

// pointAt sends new connections to another server.
func (p *proxy) pointAt(databaseURL string) { p.server.Store(new(hostOf(databaseURL))) }

func (p *proxy) carry(client net.Conn) {
	server, err := net.Dial("tcp", *p.server.Load())
	if err != nil {
		_ = client.Close()
		return
	}
	startup := make([]byte, 1024)
	n, _ := client.Read(startup)
	l := &link{client: client, server: server, startup: startup[:n]}
	p.mu.Lock()
	p.links = append(p.links, l)
	p.mu.Unlock()
	if p.troubleOf(l).cut {
		l.close()
		return
	}
	_, _ = server.Write(l.startup)
	go p.pass(l, toServer, server, client)
	p.pass(l, toClient, client, server)
}

func (p *proxy) troubleOf(l *link) trouble {
	if now := p.trouble.Load(); bytes.Contains(l.startup, []byte(now.only)) {
		return *now
	}
	return trouble{}
}

// pass carries one direction. What was delayed arrives even if its sender has
// left since, as on a real network.
func (p *proxy) pass(l *link, way direction, to, from net.Conn) {
	type packet struct {
		data []byte // nil for the end of the stream
		due  time.Time
	}
	packets := make(chan packet, 256)
	defer close(packets)
	go func() {
		for next := range packets {
			if time.Sleep(time.Until(next.due)); next.data == nil {
				l.close()
			} else {
				_, _ = to.Write(next.data)
			}
		}
	}()
	buffer, torn := make([]byte, 32<<10), false
	for {
		n, err := from.Read(buffer)
		now := p.troubleOf(l)
		if now.swallow == way {
			// A stream with a hole in it cannot go on. If the trouble ended just
			// now, heal may have passed this link by.
			torn = true
			if l.torn.Store(true); p.troubleOf(l).swallow != way {
				l.close()
			}
		}
		switch due := time.Now().Add(now.delay); {
		case torn:
		case err != nil:
			packets <- packet{nil, due}
		case !l.silent.Load():
			packets <- packet{bytes.Clone(buffer[:n]), due}
		}
		if err != nil {
			return
		}
	}
}

// cause begins a trouble, in place of any other.
func (p *proxy) cause(what trouble) {
	p.trouble.Store(&what)
	if what.cut {
		p.each(what.only, (*link).close)
	}
}

// heal ends the trouble, and resets the connections that lost traffic to it.
func (p *proxy) heal() {
	p.trouble.Store(&trouble{})
	p.each("", func(l *link) {
		if l.torn.Load() {
			l.close()
		}
	})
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
