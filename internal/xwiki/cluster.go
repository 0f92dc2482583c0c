package xwiki

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/soloist/soloist/internal/postgres"
)

// cluster is what all the members report, and what the mirror last saved.
type cluster struct {
	// Reports has those with a zone by flag first.
	Reports  []report
	TimeZone string
	Problems []string
	// SolrProblems are those of the present term.
	SolrProblems []string
}

func (t Tables) cluster(ctx context.Context) (cluster, error) {
	return postgres.One[cluster](ctx, t.Pool, errors.New("soloist.xwiki_mirror has lost its row"), `
		SELECT time_zone, problems,
		       ARRAY(SELECT problem FROM soloist.xwiki_solr
		             WHERE problem <> '' AND term = (SELECT max(number) FROM soloist.terms) ORDER BY action) AS solr_problems,
		       (SELECT jsonb_agg(report || jsonb_build_object('member', member) ORDER BY report -> 'zone_by_flag' DESC, member, report)
		        FROM soloist.xwiki_members) AS reports
		FROM soloist.xwiki_mirror`)
}

// zone is the one for pages that have none of their own, or "" while it is
// unknown. It stays while any member has it, so that it does not follow the role.
func (c cluster) zone() string {
	var first *report
	for _, r := range c.Reports {
		if r.TimeZone == "" {
			continue
		}
		if first = cmp.Or(first, &r); r.TimeZone == c.TimeZone && r.ZoneByFlag == first.ZoneByFlag {
			return c.TimeZone
		}
	}
	if first == nil {
		return c.TimeZone
	}
	return first.TimeZone
}

// first is the first reason that a report gives, if any does.
func (c cluster) first(reason func(report) string) string {
	for _, r := range c.Reports {
		if found := reason(r); found != "" {
			return found
		}
	}
	return ""
}

// hold is why no mirrored page may run, if there is a reason.
func (c cluster) hold() string {
	hold := c.first(report.jobHold)
	if hold == "" && c.zone() == "" {
		return "the time zone of XWiki's JVM is not known yet; it comes from the bridge, or from --xwiki-time-zone"
	}
	return hold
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
		warnings = append(warnings, r.about(scanOn))
	}
	if r.LiveMail && c.Mail {
		warnings = append(warnings, r.about(liveMailOn))
	}
	return warnings
}
