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

func origin(u *url.URL) string {
	port := cmp.Or(u.Port(), "80")
	if u.Scheme == "https" {
		port = cmp.Or(u.Port(), "443")
	}
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), port)
}

func (p *Performer) isApp(u *url.URL) bool {
	return p.config.App != nil && origin(u) == origin(p.config.App)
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
	case !p.isApp(u) && !slices.ContainsFunc(p.config.Origins, func(allowed *url.URL) bool { return origin(allowed) == origin(u) }):
		return nil, fault.Fieldf(field, "this member may not call %s://%s; start it with --allow-url %[1]s://%[2]s", u.Scheme, u.Host)
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	return u, nil
}

// percentEncode gives text that decodes alike as a path and as a form value.
func percentEncode(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func (p *Performer) call(ctx context.Context, a *pages.HTTPAction, run Run, out *capture) error {
	target, err := p.target(a.URL)
	if err != nil {
		return err
	}
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, sentKey{}, &sent), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, a.Method, target.String(), strings.NewReader(a.Body))
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", "soloist")
	if json.Valid([]byte(a.Body)) {
		request.Header.Set("Content-Type", "application/json")
	} else if a.Body != "" {
		request.Header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	for name, value := range a.Headers {
		if value, err = p.expand(value, out); err != nil {
			return err
		}
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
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
	_, err = io.CopyBuffer(out, reply.Body, make([]byte, 4<<10))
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
