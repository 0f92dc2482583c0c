package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/internal/doctor"
	"github.com/soloist/soloist/internal/xwiki/solr"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
)

// doctorCommand takes the flags of serve, so that it can be run in its place.
type doctorCommand struct {
	URL string `default:"http://127.0.0.1:7480" help:"This member makes the checks with its own flags. Left out: they are made here, if there is a --database-url."`
	outputFlags
	Serve serveCommand `embed:""`
}

// BeforeReset lifts what serve requires: either the database or a token will do.
func (c *doctorCommand) BeforeReset(command *kong.Context) error { //nolint:unparam // the form of a kong hook
	for _, flag := range command.Flags() {
		flag.Required = false
	}
	return nil
}

func (c *doctorCommand) Run(ctx context.Context, command *kong.Context) (err error) {
	var report doctor.Report
	named := slices.ContainsFunc(command.Path, func(p *kong.Path) bool { return p.Flag != nil && p.Flag.Name == "url" && !p.Resolved })
	switch s := &c.Serve; {
	case strings.TrimSpace(s.DatabaseURL) != "" && !named:
		s.Token = cmp.Or(s.Token, rand.Text()) // no check needs one
		if err = s.prepare(command); err == nil {
			report, err = s.examine(ctx)
		}
	case s.Token != "":
		report, err = (&clientFlags{URL: c.URL, Token: s.Token}).client().Doctor(ctx)
	default:
		return errors.New("give --database-url and the other flags of serve, or the --url and --token of a running member")
	}
	err = show(c.outputFlags, report, err, func(t *table) {
		for _, d := range report.Checks {
			t.row(d.Level, d.Check, d.Message)
		}
	})
	if err == nil && !report.OK {
		err = errors.New("the doctor found problems")
	}
	return err
}

func (c *serveCommand) examine(ctx context.Context) (doctor.Report, error) {
	client := fetch.New(fetch.Options{Attempts: 1})
	defer client.Close()
	probes, err := c.probes(client)
	if err != nil {
		return doctor.Report{}, err
	}
	return doctor.Examine(ctx, doctor.Config{DatabaseURL: strings.TrimSpace(c.DatabaseURL), Probes: probes, More: c.examineXWiki}), nil
}

// probes has one for each thing that the flags name.
func (c *serveCommand) probes(client *fetch.Client) (probes []doctor.Probe, err error) {
	add := func(check string, try func(context.Context) error, fine, remedy string) {
		probes = append(probes, doctor.Probe{Check: check, Try: try, Fine: fine, Remedy: remedy})
	}
	if ready := lock.AppProbe(c.AppURL.url, c.AppReadyURL.url); ready != nil {
		add("app", ready, "the app is ready", "start the app, or mend --app-url or --app-ready-url")
	}
	if c.SQLURL != "" {
		add("sql", func(ctx context.Context) error { return action.CheckSQL(ctx, c.SQLURL) },
			"SQL actions can connect", "check the host, database, role and password in --sql-url")
	}
	relay, err := c.Mail.relay()
	if err != nil {
		return nil, err
	}
	if relay != nil {
		add("smtp", relay.Check, "the relay takes mail from "+relay.From.Mailbox(), "check the relay, --smtp-url, --smtp-ca and --mail-from")
	}
	repositories, err := openRepositories(client, c.Index.Repository)
	if err != nil {
		return nil, fmt.Errorf("--repository: %w", err)
	}
	for _, r := range repositories {
		add("repository", r.Check, r.ID+" answers", "check its type, URL and password in --repository, and any HTTPS_PROXY")
	}
	if location := strings.TrimSpace(c.Index.OSV); location != "" {
		source, err := osv.Open(client, location, nil)
		if err != nil {
			return nil, fmt.Errorf("--osv: %w", err)
		}
		add("osv", func(ctx context.Context) error {
			report, err := osv.Scan(ctx, source, []extension.Ref{{ID: "org.example:soloist-doctor", Version: "1"}})
			return cmp.Or(append(report.Problems, err)...)
		}, "advisories can be looked up", "give --osv the base URL of an OSV API, or a whole dump of its Maven advisories")
	}
	cores, err := c.openSolr()
	if cores != nil {
		for _, core := range []solr.Core{cores.Extensions, cores.Events} {
			add("xwiki", core.Check, "Solr has the core "+core.String(), "the worker needs the Solr that solr.remote.baseURL names in xwiki.properties")
		}
	}
	return probes, err
}

func (c *serveCommand) examineXWiki(ctx context.Context, pool *pgxpool.Pool) (found []doctor.Diagnosis) {
	if !c.XWiki.attached() {
		return nil
	}
	fine, problems := c.xwikiConfig(pool).Check(ctx)
	for _, message := range fine {
		found = append(found, doctor.Diagnosis{Check: "xwiki", Level: doctor.OK, Message: message})
	}
	for _, message := range problems {
		found = append(found, doctor.Diagnosis{Check: "xwiki", Level: doctor.Problem, Message: message})
	}
	return found
}

// settings leaves out every value that may hold a password.
func (c *serveCommand) settings() doctor.Settings {
	given := func(value string) string {
		if strings.TrimSpace(value) == "" {
			return "left out"
		}
		return "given"
	}
	var repositories []string
	client := fetch.New(fetch.Options{})
	opened, _ := openRepositories(client, c.Index.Repository) // a member with a bad one does not start
	for _, r := range opened {
		repositories = append(repositories, r.ID)
	}
	s := doctor.Settings{
		CommandsDir: c.CommandsDir, SecretsDir: c.SecretsDir, SQL: c.SQLURL != "", Bridge: c.XWiki.User != "",
		Flags: map[string]string{
			"keep": c.Keep.String(), "grace": c.Mail.Grace.String(), "reclaim-after": c.ReclaimAfter.String(),
			"notify": fmt.Sprint(slices.Sorted(slices.Values(c.Notify.Mailboxes()))), "smtp-url": given(c.Mail.SMTPURL),
			"repository": fmt.Sprint(repositories), "wiki": fmt.Sprint(tidy(c.Index.Wiki)), "index-scope": c.Index.IndexScope,
			"index-every": c.Index.IndexEvery.String(), "scan-every": c.Index.ScanEvery.String(),
			"osv": given(c.Index.OSV), "reviews": given(c.Index.Reviews),
			"xwiki-db": cmp.Or(c.XWiki.DB, "left out"), "xwiki-db-prefix": cmp.Or(c.XWiki.Prefix, "left out"),
			"solr-url": given(c.XWiki.SolrURL), "solr-core-prefix": c.XWiki.corePrefix(),
			"xwiki-mail": fmt.Sprint(c.XWiki.Mail), "xwiki-public-url": "left out",
		},
	}
	if public := c.XWiki.PublicURL.url; public != nil {
		s.Flags["xwiki-public-url"] = public.Redacted()
	}
	if c.AppURL.url != nil {
		s.App = c.AppURL.url.String()
	}
	for _, origin := range c.AllowURL {
		s.Origins = append(s.Origins, origin.url.String())
	}
	return s
}
