// Package action carries out what a page says to do, as far as this member's
// flags allow: call its app or a listed origin, run a program from one folder,
// or run SQL as a separate role.
//
// One call to Do makes at most one request or process; nothing here tries
// again. The secrets that a page names are read at each run, and taken out of
// its output and its error.
package action

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/pages"
)

// ErrNotStarted means that the action certainly had no effect, and is worth
// starting again shortly.
var ErrNotStarted = errors.New("the app refused the connection")

// ErrNoBridge is why a member cannot carry out an XWiki action.
var ErrNoBridge = errors.New("this member has no credentials for XWiki's bridge; start it with --xwiki-user and --xwiki-password")

// Config says what pages may do on this member. The zero value allows nothing.
type Config struct {
	App         *url.URL
	Origins     []*url.URL
	CommandsDir string
	SecretsDir  string
	SQLURL      string
}

// Run tells an action which run it serves.
type Run struct {
	ID             int64
	Page           string
	ScheduledAt    time.Time
	Member         string
	Term           int64
	Attempt        int
	IdempotencyKey string
	Triggered      bool // and not by a tick
}

// fact is one thing that an action is told of its run.
type fact struct{ header, variable, value string }

// facts passes free text through escape.
func (r Run) facts(escape func(string) string) []fact {
	return []fact{
		{"Soloist-Page", "SOLOIST_PAGE", escape(r.Page)},
		{"Soloist-Run", "SOLOIST_RUN", strconv.FormatInt(r.ID, 10)},
		{"Soloist-Scheduled-At", "SOLOIST_SCHEDULED_AT", r.ScheduledAt.UTC().Format(time.RFC3339)},
		{"Soloist-Member", "SOLOIST_MEMBER", escape(r.Member)},
		{"Soloist-Term", "SOLOIST_TERM", strconv.FormatInt(r.Term, 10)},
		{"Soloist-Attempt", "SOLOIST_ATTEMPT", strconv.Itoa(r.Attempt)},
		{"Idempotency-Key", "SOLOIST_IDEMPOTENCY_KEY", r.IdempotencyKey},
	}
}

func verbatim(text string) string { return text }

// Performer carries out actions.
type Performer struct {
	config    Config
	transport *http.Transport
	sql       *pgconn.Config
	reaper    reaper
}

// New starts nothing.
func New(config Config) (*Performer, error) {
	p := &Performer{config: config}
	p.transport = p.newTransport()
	if config.SQLURL != "" {
		var err error
		if p.sql, err = pgconn.ParseConfig(config.SQLURL); err != nil {
			return nil, errors.New("--sql-url is malformed; write postgres://USER:PASSWORD@HOST:5432/DATABASE")
		}
	}
	return p, nil
}

// Close frees what actions left open. None may be under way.
func (p *Performer) Close() {
	p.transport.CloseIdleConnections()
	p.reaper.close()
}

// Allow says why this member would not carry out an action. A program or a
// secret that is missing now is no reason: it may be there by the next tick.
func (p *Performer) Allow(a pages.Action) error {
	_, err := p.allow(a)
	return err
}

// allow also returns what an HTTP action is to call.
func (p *Performer) allow(a pages.Action) (target *url.URL, err error) {
	switch {
	case a.HTTP != nil:
		target, err = p.target(a.HTTP.URL)
		return target, cmp.Or(err, p.allowSecrets("action.http.headers", a.HTTP.Headers))
	case a.Command != nil:
		return nil, cmp.Or(p.allowCommand(a.Command), p.allowSecrets("action.command.env", a.Command.Env))
	case a.XWiki != nil: // it can be imported before any member has credentials
	case p.sql == nil:
		return nil, fault.Fieldf("action.sql", "this member runs no SQL; start it with --sql-url")
	}
	return nil, nil
}

// Do carries out an action until it ends or ctx does.
func (p *Performer) Do(ctx context.Context, a pages.Action, run Run) (output string, err error) {
	target, err := p.allow(a)
	if err != nil {
		return "", err
	}
	var out capture
	switch {
	case a.HTTP != nil:
		err = p.call(ctx, target, a.HTTP, run, &out)
	case a.Command != nil:
		err = p.execute(ctx, a.Command, run, &out)
	case a.XWiki != nil:
		err = ErrNoBridge
	default:
		err = p.query(ctx, a.SQL, run, &out)
	}
	if err != nil && !errors.Is(err, ErrNotStarted) {
		var reason capture
		reason.secrets = out.secrets
		_, _ = reason.Write([]byte(err.Error()))
		err = errors.New(reason.String())
	}
	return out.String(), err
}
