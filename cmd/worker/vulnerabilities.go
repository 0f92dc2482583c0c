package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/internal/paging"
)

// namesShown keeps a table's footer short. JSON has the rest.
const namesShown = 5

type vulnerabilitiesCommand struct {
	List       vulnerabilitiesListCommand `cmd:"" default:"withargs" help:"List findings, worst first; with --fail-on high, gate a pipeline. This is the default."`
	Dismiss    dismissCommand             `cmd:"" help:"Record that a vulnerability does not matter here."`
	Reopen     reopenCommand              `cmd:"" help:"Take a dismissal back."`
	Dismissals dismissalsCommand          `cmd:"" help:"List the dismissals."`
}

type vulnerabilitiesListCommand struct {
	All    bool    `help:"Also those that are dismissed, or reviewed as safe."`
	FailOn *string `enum:"low,medium,high,critical" placeholder:"SEVERITY" help:"Fail on an open finding of this severity (${enum}), a higher or an unknown one, and unless the scan is complete and current."`
	clientFlags
}

func (c *vulnerabilitiesListCommand) Run(ctx context.Context) (err error) {
	query := index.FindingQuery{State: index.Open}
	if c.All {
		query.State = ""
	}
	var found api.Vulnerabilities
	found.List, err = collect(0, func(r paging.Request) (paging.List[index.Vulnerability], error) {
		query.Request = r
		stretch, err := c.client().Vulnerabilities(ctx, query)
		found.Scan = stretch.Scan
		return stretch.List, err
	})
	err = show(c.outputFlags, found, err, func(t *table) {
		if len(found.Items) > 0 {
			t.row("VULNERABILITY", "SEVERITY", "EXTENSION", "VERSION", "FIXED IN", "ADVISED", "MEMBERS", "STATE", "SUMMARY")
			for _, v := range found.Items {
				t.row(v.ID, v.Rating(), v.Extension, v.Version, v.FixVersion, v.Advised, strings.Join(v.Members, ","), v.State, v.Summary)
			}
			t.line("")
		}
		scanFields(t, found.Scan)
	})
	if err != nil || c.FailOn == nil {
		return err
	}
	threshold, err := osv.ParseSeverity(*c.FailOn)
	return cmp.Or(err, found.Scan.Check(threshold))
}

func scanFields(t *table, scan index.ScanState) {
	t.field("Scan", strings.TrimSuffix(fmt.Sprintf("%s: %s", scan.State, scan.Reason), ": "))
	if scan.ScannedAt != nil {
		open := 0
		for _, n := range scan.Open {
			open += n
		}
		t.field("Scanned", fmt.Sprintf("%s; versions: %d, open findings: %d", cell(scan.ScannedAt), scan.Scanned, open))
	}
	t.field("Not scanned, no Maven id", someOf(scan.Skipped))
	t.field("Not scanned, unidentified", someOf(scan.Unidentified))
}

func someOf(names []string) string {
	if len(names) > namesShown {
		return strings.Join(names[:namesShown], ", ") + " and more; see --json"
	}
	return strings.Join(names, ", ")
}

type oneVulnerability struct {
	ID        string `arg:"" help:"Its id, or any alias."`
	Extension string `placeholder:"ID" help:"Only in this extension."`
	clientFlags
}

type dismissCommand struct {
	Reason string `required:"" help:"Why it does not matter here."`
	oneVulnerability
}

func (c *dismissCommand) Run(ctx context.Context) error {
	d, err := c.client().Dismiss(ctx, c.ID, api.DismissalRequest{Reason: c.Reason, Extension: c.Extension})
	return show(c.outputFlags, d, err, func(t *table) {
		t.line("Dismissed %s, in %s.", strings.Join(d.Names, " = "), cmp.Or(d.Extension, "every extension"))
	})
}

type reopenCommand struct{ oneVulnerability }

func (c *reopenCommand) Run(ctx context.Context) error {
	err := c.client().Reopen(ctx, c.ID, c.Extension)
	return show(c.outputFlags, struct{}{}, err, func(t *table) { t.line("Took back the dismissal of %s.", c.ID) })
}

type dismissalsCommand struct{ clientFlags }

func (c *dismissalsCommand) Run(ctx context.Context) error {
	list, err := collect(0, func(r paging.Request) (paging.List[index.Dismissal], error) { return c.client().Dismissals(ctx, r) })
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("VULNERABILITY", "EXTENSION", "BY", "AT", "REASON")
		for _, d := range list.Items {
			t.row(d.ID, cmp.Or(d.Extension, "all"), d.DismissedBy, d.DismissedAt, d.Reason)
		}
	})
}
