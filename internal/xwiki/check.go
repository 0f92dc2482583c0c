package xwiki

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/bridge"
)

// Check reads XWiki's tables, runs the bridge's self-test, and says what this
// member's XWiki, or another's, still does beside us. It changes nothing, and
// needs neither a running worker nor our schema.
func (c Config) Check(ctx context.Context) (fine, problems []string) {
	wikis, err := c.Tables.Wikis(ctx)
	switch {
	case err == nil:
		polled := slices.DeleteFunc(slices.Clone(wikis), func(w Wiki) bool { return w.Watched })
		fine = append(fine, fmt.Sprintf("wikis found: %d, of which %d have no triggers and are polled", len(wikis), len(polled)))
	case errors.Is(err, ErrNoTables) && c.hasImports(ctx):
		fine = append(fine, "no job page is mirrored: "+err.Error())
	default:
		problems = append(problems, "no job page is mirrored: "+err.Error())
	}

	warnings, err := c.Warnings(ctx)
	if err != nil && postgres.Code(err) != undefinedTable {
		problems = append(problems, "cannot read what the members report of XWiki: "+err.Error())
	}

	// The bridge comes last, since a hung XWiki takes all the time that is left.
	var answer *bridge.Report
	failure := errNoCredentials
	if c.Bridge != nil {
		var tested bridge.Report
		if tested, failure = c.Bridge.SelfTest(ctx); tested.TimeZone != "" {
			answer = &tested
		}
	}
	own := c.judge(answer, failure)
	if failure == nil {
		fine = append(fine, fmt.Sprintf("the bridge ran a test job in XWiki %s, whose time zone is %s", answer.Version, answer.TimeZone))
	} else {
		problems, own.Problem = append(problems, "the bridge's self-test failed: "+failure.Error()), ""
	}
	if hold := own.jobHold(); hold != "" {
		problems = append(problems, hold)
	}
	return fine, slices.Concat(problems, c.duplicates(own), warnings)
}

func (c Config) hasImports(ctx context.Context) (has bool) {
	err := c.Tables.Pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM soloist.pages WHERE action ? 'xwiki')").Scan(&has)
	return err == nil && has
}
