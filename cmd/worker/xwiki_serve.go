package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/xwiki"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/internal/xwiki/settings"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/pages"
)

// xwikiFlags attach a member to its XWiki. Any one of them does.
type xwikiFlags struct {
	Properties string   `name:"xwiki-properties" placeholder:"FILE" help:"XWiki's xwiki.properties. It gives the flags that are left out: member id, standalone, index scope, extensions and SMTP."`
	User       string   `name:"xwiki-user" placeholder:"NAME" help:"A user of the main wiki with programming right, for the bridge."`
	Password   string   `name:"xwiki-password" placeholder:"PASSWORD" help:"Its password."`
	TimeZone   timeZone `name:"xwiki-time-zone" placeholder:"ZONE" help:"The time zone of XWiki's JVM. Left out: the bridge tells."`
	xwikiSchemaFlags
	xwikiSolrFlags
}

type xwikiSchemaFlags struct {
	DB     string `name:"xwiki-db" placeholder:"SCHEMA" help:"xwiki.db in xwiki.cfg, if it is set."`
	Prefix string `name:"xwiki-db-prefix" placeholder:"PREFIX" help:"xwiki.db.prefix in xwiki.cfg, if it is set."`
}

func (f xwikiSchemaFlags) tables(pool *pgxpool.Pool) xwiki.Tables {
	return xwiki.Tables{Pool: pool, DB: strings.TrimSpace(f.DB), Prefix: strings.TrimSpace(f.Prefix)}
}

// timeZone is an IANA name, or empty when left out.
type timeZone struct{ name string }

func (z *timeZone) UnmarshalText(text []byte) (err error) {
	z.name, err = xwiki.Zone(string(text))
	return err
}

// inheritFromXWiki sets the flags that xwiki.properties gives, and that neither
// the command line nor the environment did.
func (c *serveCommand) inheritFromXWiki(command *kong.Context) error {
	path := c.XWiki.Properties
	if path == "" {
		return nil
	}
	properties, err := settings.Load(path)
	if err != nil {
		return fmt.Errorf("--xwiki-properties: %w", err)
	}
	if _, err := properties.Work(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	inherit := func(name string, read func() (string, error)) error {
		flags := command.Flags()
		flag := flags[slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == name })]
		if isGiven(command, flag) {
			return nil
		}
		value, err := read()
		if value != "" && err == nil {
			if flag.IsSlice() {
				value = kong.JoinEscaped([]string{value}, flag.Tag.Sep)
			}
			err = flag.Parse(kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: value}), flag.Target)
		}
		if err != nil {
			return fmt.Errorf("%s: %w; mend that, or give --%s", path, err, name)
		}
		return nil
	}
	err = cmp.Or(
		inherit("member-id", properties.MemberID), inherit("standalone", properties.Standalone),
		inherit("index-scope", properties.IndexScope), inherit("extensions-dir", properties.ExtensionsDir),
		inherit("mail-from", properties.MailFrom), inherit("solr-core-prefix", properties.CorePrefix),
	)
	// XWiki's sender is often in a wiki page. A relay without one would keep the member from starting.
	if err != nil || c.Mail.MailFrom.IsZero() {
		return err
	}
	return inherit("smtp-url", properties.SMTPURL)
}

func isGiven(command *kong.Context, flag *kong.Flag) bool {
	return slices.ContainsFunc(command.Path, func(p *kong.Path) bool { return p.Flag == flag }) ||
		slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" })
}

func (f *xwikiFlags) check(app webURL) error {
	// A secret that is mounted or pasted often ends in a line break.
	f.User, f.Password = strings.TrimSpace(f.User), strings.TrimRight(f.Password, "\r\n")
	switch {
	case (f.User == "") != (f.Password == ""):
		return errors.New("--xwiki-user and --xwiki-password go together")
	case strings.Contains(f.User, ":"):
		return errors.New("--xwiki-user is the name to log in with, such as Soloist, and cannot hold a colon")
	case f.User != "" && app.url == nil:
		return errors.New("--xwiki-user needs --app-url, the root of this member's XWiki, such as http://127.0.0.1:8080/xwiki")
	}
	return nil
}

func (f *xwikiFlags) attached() bool { return *f != xwikiFlags{} }

// xwikiConfig has all but Solr and the log.
func (c *serveCommand) xwikiConfig(pool *pgxpool.Pool) xwiki.Config {
	f := c.XWiki
	config := xwiki.Config{
		Tables: f.tables(pool), Properties: f.Properties, TimeZone: f.TimeZone.name,
		Scan: strings.TrimSpace(c.Index.OSV) != "", Mail: f.Mail, Grace: c.Mail.Grace, SolrEvery: f.SolrEvery, PublicURL: f.PublicURL.url,
	}
	if f.User != "" {
		config.Bridge = bridge.New(c.AppURL.url, f.User, f.Password)
	}
	return config
}

func (f *xwikiFlags) wire(ctx context.Context, n *node) (err error) {
	if !f.attached() {
		return nil
	}
	config := n.flags.xwikiConfig(n.pool)
	config.Log = n.log
	if config.Solr, err = n.flags.openSolr(); err != nil {
		return err
	}
	adapter := xwiki.New(config, n.member, n.listener)
	do := n.jobs.Do
	n.jobs.Do = func(ctx context.Context, a pages.Action, run action.Run) (string, error) {
		if a.XWiki != nil {
			return adapter.Do(ctx, a.XWiki, run)
		}
		return do(ctx, a, run)
	}
	n.api.Pages.Owners = map[string]func(context.Context, pages.Page, pages.Status) error{xwiki.Owner: adapter.SetStatus}
	n.api.Warnings = append(n.api.Warnings, adapter.Warnings)
	n.foundWikis = adapter.WikiIDs
	n.services = append(n.services, adapter.Watch, func(ctx context.Context) {
		adapter.FollowWikis(ctx, func(ctx context.Context) error {
			return pgx.BeginFunc(ctx, n.pool, func(tx pgx.Tx) error { return n.tasks.Request(ctx, tx, index.CleanupTask) })
		})
	})
	n.duties = append(n.duties, adapter.Mirror)
	if config.Solr != nil {
		n.duties = append(n.duties, adapter.Publish, adapter.CarryMail)
	}
	n.pruners = append(n.pruners, adapter.PruneDeliveries)
	if err := adapter.Announce(ctx); ctx.Err() == nil {
		return err
	}
	return nil // told to stop while it waited for XWiki
}
