package action

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/pages"
)

const (
	// keepIdle is shorter than servers keep a connection (Gunicorn's 2 s is the
	// least), so that none is closed under a request that we may not repeat.
	keepIdle    = 1500 * time.Millisecond
	maxIdle     = 1024
	dialTimeout = 30 * time.Second
	readSize    = int64(4 << 10)
)

var errSentOnce = errors.New("the connection closed before a reply came")

// sentKey holds an *atomic.Bool: whether the request has been written.
type sentKey struct{}

func (p *Performer) newTransport() *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     keepIdle,
		MaxIdleConnsPerHost: maxIdle,
		DisableCompression:  true,
		// net/http sends a request with an Idempotency-Key again when a kept
		// connection breaks. This hook is the one place that can forbid it.
		Proxy: func(request *http.Request) (*url.URL, error) {
			if sent, ok := request.Context().Value(sentKey{}).(*atomic.Bool); ok && sent.Load() {
				return nil, errSentOnce
			}
			if p.isApp(request.URL) {
				return nil, nil
			}
			return http.ProxyFromEnvironment(request)
		},
	}
}

type origin struct{ scheme, host, port string }

func originOf(u *url.URL) origin {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return origin{u.Scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)}
}

func (p *Performer) isApp(u *url.URL) bool {
	return p.config.App != nil && originOf(u) == originOf(p.config.App)
}

// target resolves a page's URL to one that this member may call.
func (p *Performer) target(written string) (*url.URL, error) {
	const field = "action.http.url"
	if strings.HasPrefix(written, "/") && !strings.HasPrefix(written, "//") {
		if p.config.App == nil {
			return nil, fault.Fieldf(field, "is a path, and this member has no app; start it with --app-url")
		}
		written = strings.TrimSuffix(p.config.App.String(), "/") + written
	}
	u, err := url.Parse(written)
	switch {
	case err != nil:
		return nil, fault.Fieldf(field, "is not a URL: %v", errors.Unwrap(err))
	case u.Scheme != "http" && u.Scheme != "https" || u.Host == "":
		return nil, fault.Fieldf(field, "must be a path such as /reports, or an http or https URL")
	case u.User != nil:
		return nil, fault.Fieldf(field, "holds a user or a password; put a ${secret} in an Authorization header")
	case strings.Contains(written, "${"):
		return nil, fault.Fieldf(field, "cannot hold a secret, since URLs get logged; put it in a header")
	case !p.isApp(u) && !slices.ContainsFunc(p.config.Origins, func(allowed *url.URL) bool { return originOf(allowed) == originOf(u) }):
		return nil, fault.Fieldf(field, "this member may not call %s://%s; start it with --allow-url %[1]s://%[2]s", u.Scheme, u.Host)
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	return u, nil
}

// percentEncode gives text that decodes alike as a path and as a form value.
func percentEncode(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func (p *Performer) call(ctx context.Context, target *url.URL, a *pages.HTTPAction, run Run, out *capture) error {
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, sentKey{}, &sent), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, a.Method, "", strings.NewReader(a.Body))
	if err != nil {
		return err
	}
	request.URL = target
	request.Header.Set("User-Agent", "soloist")
	switch {
	case a.Body == "":
	case json.Valid([]byte(a.Body)):
		request.Header.Set("Content-Type", "application/json")
	default:
		request.Header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	for name, value := range a.Headers {
		if value, err = p.expand(value, out); err != nil {
			return err
		}
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host") // if empty, that of the URL
	for _, f := range run.facts(percentEncode) {
		request.Header.Set(f.header, f.value)
	}

	// A transport, unlike a client, follows no redirect.
	reply, err := p.transport.RoundTrip(request)
	if errors.Is(err, syscall.ECONNREFUSED) && !sent.Load() && p.isApp(target) {
		return ErrNotStarted
	}
	if err != nil {
		return fmt.Errorf("no reply from %s: %w", target.Host, err)
	}
	defer reply.Body.Close()
	buffer := readSize
	if reply.ContentLength >= 0 {
		buffer = min(buffer, reply.ContentLength+1)
	}
	_, err = io.CopyBuffer(out, reply.Body, make([]byte, buffer))
	switch {
	case reply.StatusCode/100 == 3:
		return fmt.Errorf("HTTP %s; redirects are not followed", reply.Status)
	case reply.StatusCode/100 != 2:
		return fmt.Errorf("HTTP %s", reply.Status)
	case err != nil:
		return fmt.Errorf("the reply was cut short: %w", err)
	}
	return nil
}
