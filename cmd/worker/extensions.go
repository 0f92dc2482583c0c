package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/paging"
)

type extensionsCommand struct {
	List     extensionsListCommand     `cmd:"" aliases:"search" default:"withargs" help:"Search the index by words, --wiki and --installed. This is the default."`
	Upgrades extensionsUpgradesCommand `cmd:"" help:"List newer compatible versions of installed extensions."`
	Status   extensionsStatusCommand   `cmd:"" help:"Show the state of the index, its sources and the scan."`
}

// wikiFlags ignore SOLOIST_WIKI, which beside a worker lists all its wikis.
type wikiFlags struct {
	Wiki string `env:"-" placeholder:"ID" help:"As this wiki sees it."`
}

type extensionsListCommand struct {
	Words     []string `arg:"" optional:"" help:"Words, or their beginnings."`
	Installed bool     `help:"Only what a member has, as core or installed."`
	wikiFlags
	limitFlags
	clientFlags
}

func (c *extensionsListCommand) Run(ctx context.Context) error {
	query := index.Query{Text: strings.Join(c.Words, " "), Wiki: c.Wiki}
	if c.Installed {
		query.Installed = "true"
	}
	list, err := collect(c.Limit, func(r paging.Request) (paging.List[index.Entry], error) {
		query.Request = r
		return c.client().Extensions(ctx, query)
	})
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("EXTENSION", "VERSION", "NAME", "INSTALLED", "COMPATIBLE", "NOTE")
		for _, e := range list.Items {
			where := strings.Join(e.Namespaces, ",")
			if e.Core {
				where = "core"
			}
			t.row(e.ID, e.Version, e.Name, where, e.Compatible, rulingNote(e.Reason, e.Assumed))
		}
		if list.Next != nil {
			t.line("There are more; --limit 0 shows all.")
		}
	})
}

func rulingNote(reason string, assumed bool) string {
	if assumed {
		return strings.TrimSuffix("assumed: a maven repository gives no dependencies; "+reason, "; ")
	}
	return reason
}

type extensionsUpgradesCommand struct {
	wikiFlags
	clientFlags
}

func (c *extensionsUpgradesCommand) Run(ctx context.Context) error {
	list, err := collect(0, func(r paging.Request) (paging.List[index.Upgrade], error) {
		return c.client().Upgrades(ctx, index.UpgradeQuery{Wiki: c.Wiki, Request: r})
	})
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("EXTENSION", "IN", "INSTALLED", "UPGRADE", "NOTE")
		for _, u := range list.Items {
			t.row(u.ID, u.Namespace, u.Installed, u.Version, rulingNote(u.Reason, u.Assumed))
		}
	})
}

type extensionsStatusCommand struct{ clientFlags }

func (c *extensionsStatusCommand) Run(ctx context.Context) error {
	o, err := c.client().Index(ctx)
	return show(c.outputFlags, o, err, func(t *table) {
		t.field("Index", o.State)
		t.field("Indexed", o.IndexedAt)
		t.field("Wikis", strings.Join(o.Wikis, ", "))
		t.field("Upgrades", o.Upgrades)
		for _, problem := range o.Problems {
			t.field("Problem", problem)
		}
		scanFields(t, o.Scan)
		t.line("")
		t.row("REPOSITORY", "EXTENSIONS", "LISTED IN FULL")
		for _, r := range o.Repositories {
			t.row(r.Address, r.Extensions, r.ListedAt)
		}
		t.line("")
		t.row("INVENTORY OF", "FROM", "EXTENSIONS", "PUBLISHED", "NOTE")
		for _, i := range o.Inventories {
			var absent, partial string
			if !i.Present {
				absent = "its member is absent"
			}
			if len(i.Problems) > 0 {
				partial = fmt.Sprint("partial: ", i.Problems[0])
			}
			t.row(i.Member, i.Source, i.Extensions, i.PublishedAt, cmp.Or(absent, partial))
		}
	})
}
