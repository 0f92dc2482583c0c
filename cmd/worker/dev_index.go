package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/standin"
)

// addIndex serves two repositories and an OSV API from this process, and gives
// each member folders of descriptors. Every extension and advisory is made up.
// The last member lags, as in a rolling upgrade.
func (d *demo) addIndex(context.Context) error {
	xwiki, xwikiErr := d.serve(standin.NewXWiki(demoReleases()...))
	maven, mavenErr := d.serve(standin.NewMaven(
		standin.Release{ID: "org.example:ldap-login", Version: "3.1"}, standin.Release{ID: "org.example:ldap-login", Version: "3.2"}))
	advisories, osvErr := d.serve(standin.NewOSV(demoAdvisories...))
	err := errors.Join(xwikiErr, mavenErr, osvErr)
	d.settings = append(d.settings,
		"SOLOIST_REPOSITORY=store:xwiki:"+xwiki+",libraries:maven:"+maven, "SOLOIST_OSV="+advisories, "SOLOIST_WIKI=xwiki,sales")
	for i, member := range d.members {
		core, installed := filepath.Join(d.dir, member.id, "core"), filepath.Join(d.dir, member.id, "extensions")
		parser := "2.4.1"
		if i == len(d.members)-1 {
			parser = "2.3.0"
		}
		err = errors.Join(err, os.MkdirAll(core, 0o700), os.MkdirAll(installed, 0o700),
			standin.WriteDescriptor(core, "org.example:platform", "16.10"),
			standin.WriteDescriptor(core, "org.example:yaml-parser", parser),
			standin.WriteDescriptor(installed, "org.example:blog", "9.1", "wiki:xwiki"),
			standin.WriteDescriptor(installed, "org.example:diagram", "1.4", "wiki:sales"),
			standin.WriteDescriptor(installed, "org.example:ldap-login", "3.1"))
		member.settings = append(member.settings, "SOLOIST_CORE_DIR="+core, "SOLOIST_EXTENSIONS_DIR="+installed)
	}
	d.seeds = append(d.seeds, func(ctx context.Context, client *api.Client) error {
		return await(ctx, "the first scan", func() (bool, error) {
			overview, err := client.Index(ctx)
			return len(overview.Inventories) >= len(d.members) && overview.Scan.State == index.Complete, err
		})
	})
	d.notes = append(d.notes, "Index: made-up extensions and advisories; try the commands extensions, extensions upgrades and vulnerabilities")
	return err
}

func demoReleases() []standin.Release {
	release := func(artifact, version, name, summary, platform string, more ...standin.Dependency) standin.Release {
		return standin.Release{
			ID: "org.example:" + artifact, Version: version, Type: "xar", Name: name, Summary: summary,
			Dependencies: append(more, standin.Dependency{ID: "org.example:platform", Constraint: platform}),
		}
	}
	farm := release("wiki-farm", "5.0", "Wiki Farm", "Create and remove subwikis", "16.0")
	farm.Allowed = []string{"wiki:xwiki"}
	charts := release("charts", "4.2", "Charts", "Bar, line and pie charts from a table", "15.0")
	charts.Features = []standin.Feature{{ID: "org.example:graphs", Version: "4.2"}}
	return []standin.Release{
		release("blog", "9.1", "Blog", "Posts, categories and feeds", "15.0"),
		release("blog", "9.4", "Blog", "Posts, categories and feeds", "16.0"),
		release("blog", "10.0", "Blog", "Posts, categories and feeds", "17.0"),
		release("diagram", "1.4", "Diagram", "Draw flow charts in a page", "15.0"),
		release("diagram", "1.6", "Diagram", "Draw flow charts in a page", "16.0"),
		release("dashboard", "2.0", "Dashboard", "Figures at a glance", "16.0", standin.Dependency{ID: "org.example:graphs", Constraint: "[4,5)"}),
		release("calendar", "3.3", "Calendar", "Meetings and reminders", "14.0"),
		release("assistant", "1.0", "Assistant", "Suggests links while you write", "17.0"),
		farm, charts,
	}
}

var demoAdvisories = []standin.Advisory{
	{
		ID: "EXAMPLE-1", Aliases: []string{"CVE-0000-0001"}, Package: "org.example:yaml-parser", Fixed: "2.4.0",
		Summary: "Made up: a crafted document runs code", Vector: "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H",
	},
	{
		ID: "EXAMPLE-2", Aliases: []string{"CVE-0000-0002"}, Package: "org.example:blog", Introduced: "9.0", Fixed: "9.4",
		Summary: "Made up: script injection in a post's title", Vector: "CVSS:3.1/AV:N/AC:L/PR:L/UI:R/S:C/C:L/I:L/A:N",
	},
	{
		ID: "EXAMPLE-3", Package: "org.example:ldap-login", Introduced: "3.0", Fixed: "3.2",
		Summary: "Made up: a user name widens the LDAP query", Vector: "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N",
	},
}
