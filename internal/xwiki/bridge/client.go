// Package bridge holds the Groovy page through which a worker runs jobs inside
// XWiki, and the client that calls it.
//
// Only a reply that the bridge marked as its own, for the run that was asked
// for, counts as an outcome. A run is started at most once: the bridge knows it
// by its key, so a call after a dropped connection attaches to it, and a call
// that reaches a restarted XWiki starts nothing.
//
// Not guaranteed: nothing stops a job that has started. It goes on in XWiki when
// its context ends here.
package bridge

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/soloist/soloist/internal/bounded"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/settings"
)

const (
	// protocol is PROTOCOL in Bridge.groovy.
	protocol = 1
	// callTimeout is well above the 20 s for which the bridge waits on a job.
	callTimeout   = time.Minute
	maxReplyBytes = 1 << 20
	// keepIdle is shorter than Tomcat and Jetty keep a connection.
	keepIdle = 15 * time.Second
)

// The kinds of failure that callers tell apart.
var (
	// ErrDown means that XWiki certainly did nothing, since it is stopped or starting.
	ErrDown = errors.New("XWiki is not up")
	// ErrSilent means that XWiki gave no answer, and may have acted or not.
	ErrSilent = errors.New("XWiki did not answer")
	// ErrDenied means that the credentials are wrong. XWiki locks an account that keeps trying.
	ErrDenied = errors.New("XWiki did not accept --xwiki-user and --xwiki-password")
)

// Client calls the bridge of one XWiki.
type Client struct {
	// Patience is how long a job's XWiki may be silent before the run fails.
	Patience time.Duration

	url            string
	user, password string
	http           *http.Client
}

// New takes the root of the web application, as in http://127.0.0.1:8080/xwiki.
func New(app *url.URL, user, password string) *Client {
	// Without its cookie, each call would leave a session behind in XWiki.
	jar, _ := cookiejar.New(nil) // it never fails
	return &Client{
		Patience: 5 * time.Minute,
		url:      app.JoinPath("bin", "get", space, name).String() + "?outputSyntax=plain&basicauth=1",
		user:     user, password: password,
		http: &http.Client{
			Jar: jar, Timeout: callTimeout, Transport: &http.Transport{IdleConnTimeout: keepIdle},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Report is what a running XWiki says of itself.
type Report struct {
	Version  string `json:"version"`
	TimeZone string `json:"time_zone"`
	// Listening is whether XWiki still queues live mail in its memory.
	Listening bool `json:"listening"`
	settings.Work
}

type state string

const (
	hello     state = "hello" // nothing was done; here is what the next call needs
	running   state = "running"
	succeeded state = "succeeded"
	stale     state = "stale"
	denied    state = "denied"
)

type reply struct {
	Protocol int    `json:"soloist"`
	Key      string `json:"key"`
	State    state  `json:"state"`
	Reason   string `json:"reason"`
	Output   string `json:"output"`
	Token    string `json:"token"`
	Boot     string `json:"boot"` // differs after each start of XWiki
	Report   Report `json:"report"`
}

// outcome is nil for a success only.
func (r reply) outcome() error {
	switch {
	case r.State == succeeded:
		return nil
	case r.Reason == "":
		return fmt.Errorf("the bridge answered %.40q, which is no outcome", r.State)
	}
	return errors.New(r.Reason)
}

// admit makes a form acceptable to the XWiki that sent this hello.
func (r reply) admit(form url.Values) url.Values {
	form.Set("form_token", r.Token)
	form.Set("boot", r.Boot)
	return form
}

func (c *Client) hello(ctx context.Context) (reply, error) {
	r, err := c.call(ctx, url.Values{})
	if err == nil && r.State != hello {
		err = fmt.Errorf("the bridge refused: %.300s", r.Reason)
	}
	return r, err
}

// Report asks XWiki about itself. It is cheap enough to poll.
func (c *Client) Report(ctx context.Context) (Report, error) {
	r, err := c.hello(ctx)
	return r.Report, err
}

// SelfTest has XWiki run a job that does nothing, the way it runs real ones.
func (c *Client) SelfTest(ctx context.Context) (Report, error) { return c.order(ctx, "selftest") }

// RemoveMailListener stops XWiki from queueing live mail, until it restarts.
func (c *Client) RemoveMailListener(ctx context.Context) error {
	_, err := c.order(ctx, "unlisten")
	return err
}

func (c *Client) order(ctx context.Context, op string) (Report, error) {
	greeting, err := c.hello(ctx)
	if err != nil {
		return Report{}, err
	}
	r, err := c.call(ctx, greeting.admit(url.Values{"op": {op}}))
	if err == nil {
		err = r.outcome()
	}
	return greeting.Report, err
}

func (c *Client) call(ctx context.Context, form url.Values) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader(form.Encode()))
	if err != nil {
		return reply{}, err
	}
	request.SetBasicAuth(c.user, c.password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded; charset=UTF-8")
	request.Header.Set("User-Agent", "soloist")
	response, err := c.http.Do(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return reply{}, fmt.Errorf("%w: the connection was refused; start it, or mend --app-url", ErrDown)
	}
	if err != nil {
		return reply{}, fmt.Errorf("%w: %w", ErrSilent, errors.Unwrap(err))
	}
	defer response.Body.Close()
	body, err := bounded.Read(response.Body, maxReplyBytes)
	if err != nil && !errors.Is(err, bounded.ErrTooLarge) {
		return reply{}, fmt.Errorf("%w: %w", ErrSilent, err)
	}
	r, err := c.read(response.StatusCode, body)
	if err == nil && r.Key != form.Get("key") {
		return reply{}, errors.New("the bridge's reply is for another run; is there a cache between the worker and XWiki?")
	}
	return r, err
}

var markup = regexp.MustCompile(`(?is)<(?:script|style)\b.*?</(?:script|style)>|<[^>]*>`)

func (c *Client) read(status int, body []byte) (r reply, err error) {
	switch {
	case status == http.StatusUnauthorized:
		return r, ErrDenied
	case status == http.StatusAccepted: // its page of progress
		return r, fmt.Errorf("%w: it is starting", ErrDown)
	case status == http.StatusBadGateway, status == http.StatusServiceUnavailable, status == http.StatusGatewayTimeout:
		return r, fmt.Errorf("%w: HTTP %d", ErrSilent, status)
	case status == http.StatusNotFound:
		return r, fmt.Errorf("XWiki has no page %s at %s; check --app-url, and import what worker xwiki bridge writes", Page, c.url)
	case status/100 == 3:
		return r, fmt.Errorf("XWiki answered HTTP %d, and redirects are not followed; check --app-url, and that XWiki takes basic authentication", status)
	case status != http.StatusOK, json.Unmarshal(body, &r) != nil, r.Protocol == 0:
		text := strings.Join(strings.Fields(markup.ReplaceAllString(c.clean(string(body)), " ")), " ")
		return reply{}, fmt.Errorf("XWiki answered HTTP %d, but not with the bridge's reply; does the author of %s have programming right? It said: %.300q",
			status, Page, text)
	case r.Protocol != protocol:
		return r, fmt.Errorf("the page %s is from another release; import what worker xwiki bridge writes", Page)
	case r.State == denied:
		return r, ErrDenied
	}
	r.Reason, r.Output = c.clean(r.Reason), c.clean(r.Output)
	return r, nil
}

// clean makes XWiki's text fit to store and show. An error page may repeat the request.
func (c *Client) clean(text string) string {
	basic := base64.StdEncoding.EncodeToString([]byte(c.user + ":" + c.password))
	return postgres.Text(strings.NewReplacer(basic, "[secret]", c.password, "[secret]").Replace(text))
}
