package xwiki

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/internal/xwiki/solr"
)

// Finding is the result of one check.
type Finding struct {
	OK      bool   `json:"ok"`
	Message string `json:"message"`
}

// Check runs the bridge's self-test, reads XWiki's tables and cores, and says what
// this member's XWiki, or another's, still does beside us. It changes nothing, and
// needs no running worker.
func (c Config) Check(ctx context.Context) []Finding {
	var findings []Finding
	add := func(ok bool, format string, args ...any) {
		if f := (Finding{ok, fmt.Sprintf(format, args...)}); !slices.Contains(findings, f) {
			findings = append(findings, f)
		}
	}

	var answer *bridge.Report
	failure := errNoCredentials
	if c.Bridge != nil {
		var tested bridge.Report
		if tested, failure = c.Bridge.SelfTest(ctx); tested.TimeZone != "" {
			answer = &tested
		}
	}
	if failure != nil {
		add(false, "the bridge's self-test failed: %v", failure)
	} else {
		add(true, "the bridge ran a test job in XWiki %s, whose time zone is %s", answer.Version, answer.TimeZone)
	}
	own := c.judge(answer, failure)
	if failure != nil {
		own.Problem = "" // said above
	}
	if own.Hold != "" {
		add(false, "%s", own.about(own.Hold))
	}
	for _, warning := range c.duplicates(own) {
		add(false, "%s", warning)
	}

	wikis, err := c.Tables.Wikis(ctx)
	if err != nil {
		// That is no fault where pages come from exports.
		add(errors.Is(err, ErrNoTables) && c.hasImports(ctx), "no job page is mirrored: %v", err)
	} else {
		polled := slices.DeleteFunc(slices.Clone(wikis), func(w Wiki) bool { return w.Watched })
		add(true, "wikis found: %d, of which %d have no triggers and are polled", len(wikis), len(polled))
	}
	if c.Solr != nil {
		for _, core := range []solr.Core{c.Solr.Extensions, c.Solr.Events} {
			if err := core.Check(ctx); err != nil {
				add(false, "cannot read Solr: %v", err)
			} else {
				add(true, "Solr has the core %s", core)
			}
		}
	}
	warnings, err := c.Warnings(ctx)
	if err != nil {
		add(false, "cannot read what the members report of XWiki: %v", err)
	}
	for _, warning := range warnings {
		add(false, "%s", warning)
	}
	return findings
}

func (c Config) hasImports(ctx context.Context) (has bool) {
	err := c.Tables.Pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM soloist.pages WHERE action ? 'xwiki')").Scan(&has)
	return err == nil && has
}

// Warnings says what needs attention on any member, from one statement. It is for api.Config.Warnings.
func (c Config) Warnings(ctx context.Context) ([]string, error) {
	known, err := c.Tables.cluster(ctx)
	if err != nil {
		return nil, err
	}
	var warnings []string
	if hold := known.hold(); hold != "" && len(known.Reports) > 0 {
		warnings = append(warnings, "mirrored pages are held: "+hold)
	}
	for _, r := range known.Reports {
		warnings = append(warnings, c.duplicates(r)...)
		if r.TimeZone != "" && r.TimeZone != known.zone() {
			warnings = append(warnings, r.about(fmt.Sprintf("its XWiki is in %s, but mirrored pages follow %s", r.TimeZone, known.zone())))
		}
	}
	return slices.Concat(warnings, known.Problems, known.SolrProblems), nil
}

// duplicates leaves out the scheduler, for which pages are held.
func (c Config) duplicates(r report) (warnings []string) {
	if r.Problem != "" {
		warnings = append(warnings, r.about(r.Problem))
	}
	if r.Scan && c.Scan {
		warnings = append(warnings, r.about("its XWiki still runs its own security scan; set extension.security.scan.enabled=false"))
	}
	if r.LiveMail && c.Mail {
		warnings = append(warnings, r.about(liveMailOn))
	}
	return warnings
}
