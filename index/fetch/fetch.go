// Package fetch is the HTTP client for repositories and OSV.
//
// It is polite: requests to a host are bounded, failures are retried with backoff, a Retry-After
// holds back every request to that host, and a host that keeps failing is left alone for a while.
// It contacts only the origin of a [Site], or the proxy that HTTP_PROXY, HTTPS_PROXY and NO_PROXY
// name; a redirect elsewhere is an error. Credentials appear in no error and no String. A reply is
// returned whole or not at all.
package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/soloist/soloist/internal/bounded"
)

// Defaults of [Options], and fixed limits.
const (
	DefaultPerHost  = 16
	defaultTimeout  = time.Minute
	defaultAttempts = 4
	defaultBackoff  = 500 * time.Millisecond
	DefaultMaxBytes = 32 << 20

	// maxRetryAfter is the longest that a request waits for a host. It fails if asked to wait longer.
	maxRetryAfter = 2 * time.Minute
	maxRedirects  = 5
)

// ErrNotFound is wrapped by the error for a 404.
var ErrNotFound = errors.New("404 Not Found")

var errRedirect = errors.New("redirect not followed")

// Options tune a client. A zero field has its default.
type Options struct {
	PerHost  int           // requests under way at one host
	Timeout  time.Duration // for one attempt, to the end of its reply
	Attempts int
	Backoff  time.Duration // before the second attempt; it doubles
	MaxBytes int64         // of a reply, after decompression
}

// A Client holds the connections and the state of each host. Share one between all sites.
type Client struct {
	options Options
	http    *http.Client
	mutex   sync.Mutex
	hosts   map[string]*host
}

// New returns a client.
func New(options Options) *Client {
	options = Options{
		cmp.Or(options.PerHost, DefaultPerHost), cmp.Or(options.Timeout, defaultTimeout),
		cmp.Or(options.Attempts, defaultAttempts), cmp.Or(options.Backoff, defaultBackoff),
		cmp.Or(options.MaxBytes, DefaultMaxBytes),
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true,
		MaxIdleConnsPerHost: options.PerHost, IdleConnTimeout: time.Minute,
	}
	return &Client{
		options: options, hosts: map[string]*host{},
		http: &http.Client{Transport: transport, Timeout: options.Timeout, CheckRedirect: checkRedirect},
	}
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// checkRedirect allows a move within the origin, or to HTTPS on the same host's default port.
func checkRedirect(next *http.Request, via []*http.Request) error {
	from, to := via[len(via)-1].URL, next.URL
	upgrade := to.Scheme == "https" && to.Port() == ""
	if !strings.EqualFold(to.Host, from.Host) || (to.Scheme != from.Scheme && !upgrade) {
		return fmt.Errorf("%w: it leads to %s://%s; configure that address if you trust it", errRedirect, to.Scheme, to.Host)
	}
	if len(via) > maxRedirects {
		return fmt.Errorf("%w: more than %d in a row", errRedirect, maxRedirects)
	}
	return nil
}

// A Site is a base URL that the operator configured.
type Site struct {
	client *Client
	host   *host
	base   url.URL
	user   *url.Userinfo
}

// ParseURL checks the base URL of a site. Its error does not quote the URL, which may hold a password.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	// A password with a bare / ? or # can parse as a port and a path, and would then be printed.
	if err != nil || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("the URL is malformed; percent-encode any special character in its user, password or path")
	}
	if (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("the URL must start with http:// or https:// and a host")
	}
	return u, nil
}

// Site returns the site at a URL. A user and password in it are sent as Basic authentication.
func (c *Client) Site(rawURL string) (*Site, error) {
	u, err := ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	name := strings.ToLower(u.Host)
	if c.hosts[name] == nil {
		c.hosts[name] = &host{slots: make(chan struct{}, c.options.PerHost)}
	}
	site := &Site{client: c, host: c.hosts[name], base: *u, user: u.User}
	site.base.User = nil
	return site, nil
}

// String returns the URL without its credentials and query.
func (s *Site) String() string { return s.base.Scheme + "://" + s.base.Host + s.base.EscapedPath() }

// Path joins segments into a path for Get or Post, escaping each.
func Path(segments ...string) string {
	var path strings.Builder
	for _, segment := range segments {
		if strings.Trim(segment, ".") == "" { // an id from a reply must not climb out of the base path
			segment = strings.ReplaceAll(segment, ".", "%2E")
		}
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// Get returns the reply to a path below the site, which may end in a query or be empty.
func (s *Site) Get(ctx context.Context, path, accept string) ([]byte, error) {
	return s.do(ctx, request{http.MethodGet, path, accept, nil})
}

// Post sends JSON and returns the reply. It retries as Get does, so it is only for queries.
func (s *Site) Post(ctx context.Context, path string, body []byte) ([]byte, error) {
	return s.do(ctx, request{http.MethodPost, path, "application/json", body})
}

type request struct {
	method, path, mediaType string
	body                    []byte
}

// A transient error may pass if the request is repeated.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

func (s *Site) do(ctx context.Context, r request) ([]byte, error) {
	address := s.String()
	if r.path != "" {
		address = strings.TrimRight(address, "/") + r.path
	}
	reply, err := s.retry(ctx, address, r)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", r.method, address, err)
	}
	return reply, nil
}

func (s *Site) retry(ctx context.Context, address string, r request) ([]byte, error) {
	// The slot is held through the pauses, so that a host in trouble gets fewer requests.
	select {
	case s.host.slots <- struct{}{}:
		defer func() { <-s.host.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	options := s.client.options
	var pause time.Duration
	for attempt := 1; ; attempt++ {
		if err := s.host.wait(ctx, pause); err != nil {
			return nil, err
		}
		reply, err := s.attempt(ctx, address, r)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if _, again := errors.AsType[transient](err); !again {
			s.host.answered()
			return reply, err
		}
		if attempt >= options.Attempts {
			s.host.failed(err, options.Backoff*restBackoffs)
			return nil, fmt.Errorf("%w (attempt %d of %d)", err, attempt, options.Attempts)
		}
		pause = options.Backoff << (attempt - 1)
		pause += rand.N(pause/2 + 1)
	}
}

func (s *Site) attempt(ctx context.Context, address string, r request) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, address, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = strings.Trim(req.URL.RawQuery+"&"+s.base.RawQuery, "&")
	req.Header.Set("User-Agent", "Soloist")
	req.Header.Set("Accept", r.mediaType)
	if r.body != nil {
		req.Header.Set("Content-Type", r.mediaType)
	}
	if s.user != nil {
		password, _ := s.user.Password()
		req.SetBasicAuth(s.user.Username(), password)
	}
	response, err := s.client.http.Do(req)
	if err != nil {
		err = errors.Unwrap(err) // the outer error only repeats the URL
		if errors.Is(err, errRedirect) {
			return nil, err
		}
		return nil, transient{err}
	}
	defer func() { _ = response.Body.Close() }()
	// An error's body is read too, so that its connection can be used again.
	reply, err := bounded.Read(response.Body, s.client.options.MaxBytes)
	switch {
	case response.StatusCode != http.StatusOK:
		return nil, s.refusal(response)
	case errors.Is(err, bounded.ErrTooLarge):
		return nil, fmt.Errorf("the reply is %w", err)
	case err != nil:
		return nil, transient{fmt.Errorf("the reply was cut short: %w", err)}
	case isHTML(reply):
		return nil, errors.New("the reply is a web page; check the URL, the credentials and any proxy")
	}
	return reply, nil
}

// isHTML goes by the content, since static servers often send XML and JSON under the wrong type.
func isHTML(reply []byte) bool {
	start := strings.ToLower(string(bytes.TrimSpace(reply[:min(len(reply), 256)])))
	return strings.HasPrefix(start, "<!doctype html") || strings.HasPrefix(start, "<html")
}

// refusal quotes nothing that the server sent, which might repeat the credentials.
func (s *Site) refusal(response *http.Response) error {
	code := response.StatusCode
	err := fmt.Errorf("%d %s", code, http.StatusText(code))
	switch {
	case code == http.StatusNotFound:
		return ErrNotFound
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return fmt.Errorf("%w; check the user and password", err)
	case code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= http.StatusInternalServerError:
		s.host.holdUntil(retryAfter(response.Header.Get("Retry-After"), time.Now()), err)
		return transient{err}
	}
	return err
}

// retryAfter returns the zero time for a header that is absent or malformed.
func retryAfter(header string, now time.Time) time.Time {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return now.Add(time.Duration(seconds) * time.Second)
	}
	date, _ := http.ParseTime(header)
	return date
}
