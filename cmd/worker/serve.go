package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
	"github.com/soloist/soloist/migrations"
)

const minTokenLength = 16

type serveCommand struct {
	databaseFlags
	AwaitDatabase bool   `help:"At the start, keep trying a database that cannot be used, and answer /healthz meanwhile. For a sidecar, whose exit would take its pod out of service."`
	Listen        string `default:"127.0.0.1:7480" help:"The address of the API."`
	TLSCert       string `and:"tls" type:"existingfile" placeholder:"FILE" help:"A certificate, for HTTPS."`
	TLSKey        string `and:"tls" type:"existingfile" placeholder:"FILE" help:"Its key."`
	Token         string `required:"" help:"Gives full access to the API. At least 16 characters."`
	ReadToken     string `help:"A token that only reads."`
	AppToken      string `help:"A token that only posts events, users and inventory."`

	MemberID     string        `group:"Member" placeholder:"ID" help:"This member's id, which should be stable. Left out: the host name."`
	Scheduler    bool          `group:"Member" default:"true" help:"With --scheduler=false, this member never runs pages."`
	Priority     int32         `group:"Member" default:"0" help:"Higher is preferred as singleton; negative never stands."`
	Standalone   bool          `group:"Member" help:"There is no cluster: stand without waiting for the app."`
	Lease        time.Duration `group:"Member" default:"3s" help:"How long a silent singleton keeps the role. At least 500ms."`
	Drain        time.Duration `group:"Member" default:"25s" help:"How long a stop waits for work under way."`
	ReclaimAfter time.Duration `group:"Member" default:"15m" help:"The absence after which a member's mail and inventory are given up."`
	Keep         time.Duration `group:"Member" default:"720h" help:"How long finished runs, tasks and mail are kept."`
	MaxRuns      int           `group:"Member" default:"256" help:"How many runs are under way at once."`
	Notify       mail.Outbox   `group:"Member" placeholder:"ADDRESS" help:"Who gets security notices and word of failing pages, through --smtp-url. Repeatable."`
	LogLevel     slog.Level    `group:"Member" default:"info" help:"debug, info, warn or error."`
	LogFormat    string        `group:"Member" default:"text" enum:"text,json" help:"text or json."`

	AppURL      webURL   `group:"What pages may do" placeholder:"URL" help:"The app beside this worker. A page's path is appended to it."`
	AppReadyURL webURL   `group:"What pages may do" placeholder:"URL" help:"The app is ready while this answers 2xx. Left out: while its port accepts connections."`
	AllowURL    []webURL `group:"What pages may do" placeholder:"ORIGIN" help:"Another origin that pages may call. Repeatable."`
	CommandsDir string   `group:"What pages may do" type:"existingdir" placeholder:"FOLDER" help:"The programs that pages may run."`
	SQLURL      string   `group:"What pages may do" name:"sql-url" placeholder:"URL" help:"The database and role for SQL actions. Give it a role of its own."`
	SecretsDir  string   `group:"What pages may do" type:"existingdir" placeholder:"FOLDER" help:"One file for each secret that pages name in headers and environment."`

	Mail  mailFlags  `embed:"" group:"Mail"`
	Index indexFlags `embed:"" group:"Extension index and scan"`
	XWiki xwikiFlags `embed:"" group:"XWiki"`
}

// webURL is an http or https URL. It holds nil when left out.
type webURL struct{ url *url.URL }

func (w *webURL) UnmarshalText(text []byte) error {
	written := strings.TrimSpace(string(text))
	if written == "" {
		return nil
	}
	u, err := url.Parse(written)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return errors.New("must be a URL such as http://127.0.0.1:8080")
	}
	w.url = u
	return nil
}

// check tidies the flags and refuses what cannot work, before anything is touched.
func (c *serveCommand) check() error {
	host, _ := os.Hostname()
	c.MemberID = cmp.Or(strings.TrimSpace(c.MemberID), host)
	c.Token, c.ReadToken, c.AppToken = strings.TrimSpace(c.Token), strings.TrimSpace(c.ReadToken), strings.TrimSpace(c.AppToken)
	short := func(token string) bool { return token != "" && len(token) < minTokenLength }
	switch app := c.AppURL.url; {
	case c.Token == "", short(c.Token), short(c.ReadToken), short(c.AppToken):
		return fmt.Errorf("--token, --read-token and --app-token need at least %d characters; make one with: openssl rand -hex 16", minTokenLength)
	case c.Token == c.ReadToken, c.Token == c.AppToken, c.ReadToken != "" && c.ReadToken == c.AppToken:
		return errors.New("--token, --read-token and --app-token must differ, or the weaker would be the stronger")
	case c.Lease < lock.MinLease || c.Lease > lock.MaxLease:
		return fmt.Errorf("--lease must be from %s to %s", lock.MinLease, lock.MaxLease)
	case c.Drain < 0, c.ReclaimAfter < 0:
		return errors.New("--drain and --reclaim-after cannot be negative")
	case c.Keep < time.Second:
		return errors.New("--keep must be at least 1s")
	case c.MaxRuns < 1:
		return errors.New("--max-runs must be at least 1; to run no pages here, use --scheduler=false")
	case app != nil && (app.User != nil || app.RawQuery != "" || app.Fragment != ""):
		return errors.New("--app-url takes no user, password or query; put credentials in a page's headers, as secrets")
	}
	for _, allowed := range c.AllowURL {
		if u := allowed.url; u == nil || u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
			return errors.New("--allow-url allows a whole origin, and so takes no path, query or user; write it like https://example.com")
		}
	}
	return nil
}

// prepare completes the flags and checks them.
func (c *serveCommand) prepare(command *kong.Context) error {
	return cmp.Or(c.inheritFromXWiki(command), c.XWiki.check(c.AppURL), c.check())
}

func (c *serveCommand) Run(ctx context.Context, command *kong.Context) error {
	if err := c.prepare(command); err != nil {
		return err
	}
	allowed := action.Config{App: c.AppURL.url, CommandsDir: c.CommandsDir, SecretsDir: c.SecretsDir, SQLURL: c.SQLURL}
	for _, origin := range c.AllowURL {
		allowed.Origins = append(allowed.Origins, origin.url)
	}
	performer, err := action.New(allowed)
	if err != nil {
		return err
	}
	defer performer.Close()
	socket, err := c.listen()
	if err != nil {
		return err
	}
	defer socket.Close()

	log := newLog(os.Stderr, c.LogFormat, c.LogLevel).With("member", c.MemberID)
	front := newFront(socket, log)

	var pool *pgxpool.Pool
	connect := func(ctx context.Context) error {
		if pool == nil {
			pool, err = c.open(ctx)
		}
		if pool != nil {
			err = migrations.Up(ctx, pool)
		}
		return err
	}
	if c.AwaitDatabase {
		front.answer(api.Starting())
		log.Info("waiting for the database", "address", socket.Addr().String())
		loop.Until(ctx, log, "start", connect)
	} else {
		err = connect(ctx)
	}
	if pool != nil {
		defer closeWithin(pool, time.Second)
	}
	if ctx.Err() != nil {
		return nil // told to stop before there was anything to drain
	}
	if err != nil {
		return err
	}
	n, err := newNode(ctx, c, pool, performer, log)
	if err != nil {
		return err
	}
	return n.run(ctx, front)
}

func (c *serveCommand) tokens() api.Tokens {
	return api.Tokens{Full: c.Token, Read: c.ReadToken, App: c.AppToken}
}

func (c *serveCommand) listen() (net.Listener, error) {
	var secure *tls.Config
	if c.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("cannot use --tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	socket, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen a free HOST:PORT", err)
	}
	if secure != nil {
		socket = tls.NewListener(socket, secure)
	}
	return socket, nil
}
