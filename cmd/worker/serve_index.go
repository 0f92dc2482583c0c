package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/internal/bounded"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/mail"
)

const maxWikiBytes = 255

type indexFlags struct {
	Repository    []string      `sep:"none" placeholder:"ID:TYPE:URL" help:"An extension repository of type xwiki or maven. The URL may hold a user and password. Repeatable."`
	ExtensionsDir []string      `placeholder:"FOLDER" help:"The .xed descriptors of this member's installed extensions. Repeatable."`
	CoreDir       []string      `placeholder:"FOLDER" help:"The jars and descriptors of its core, such as WEB-INF/lib. Repeatable."`
	SBOM          []string      `placeholder:"FILE" help:"A CycloneDX SBOM, whose Maven packages count as core. Repeatable."`
	Wiki          []string      `default:"xwiki" help:"Wiki ids, the main one first. Repeatable."`
	IndexScope    string        `default:"shared" enum:"shared,member" help:"With member, each member indexes, cleans and scans its own."`
	IndexEvery    time.Duration `default:"1h" help:"How often the repositories are crawled."`
	ScanEvery     time.Duration `default:"24h" help:"How often the extensions are scanned."`
	OSV           string        `placeholder:"URL|PATH" help:"An OSV API, such as https://api.osv.dev, or a dump: a zip or a folder. Left out: no scan."`
	Reviews       string        `placeholder:"URL|FILE" help:"XWiki's feed of vulnerability reviews."`
}

func (f *indexFlags) wire(n *node) (err error) {
	if f.IndexEvery < time.Second || f.ScanEvery < time.Second {
		return errors.New("--index-every and --scan-every must be at least 1s")
	}
	wikis := tidy(f.Wiki)
	for _, wiki := range wikis {
		if len(wiki) > maxWikiBytes || strings.ContainsAny(wiki, ":{} ") || strings.ContainsFunc(wiki, unicode.IsControl) {
			return fmt.Errorf("--wiki takes a wiki's id, such as xwiki, and not %.40q", wiki)
		}
	}
	config := index.Config{
		Tasks: n.tasks, PerMember: f.IndexScope == "member", Wikis: func() []string { return tidy(slices.Concat(n.foundWikis(), wikis)) },
		Sources:    extension.Sources{ExtensionDirs: tidy(f.ExtensionsDir), CoreDirs: tidy(f.CoreDir), SBOMs: tidy(f.SBOM)},
		IndexEvery: f.IndexEvery, ScanEvery: f.ScanEvery, ReclaimAfter: n.flags.ReclaimAfter, Notify: announcer(n.flags.Notify), Log: n.log,
	}
	client := fetch.New(fetch.Options{})
	if config.Repositories, err = openRepositories(client, f.Repository); err != nil {
		return fmt.Errorf("--repository: %w", err)
	}
	if location := strings.TrimSpace(f.OSV); location != "" {
		if config.OSV, err = osv.Open(client, location, index.AdvisoryCache(n.pool)); err != nil {
			return fmt.Errorf("--osv: %w", err)
		}
	}
	if config.Reviews, err = openFeed(client, strings.TrimSpace(f.Reviews)); err != nil {
		return fmt.Errorf("--reviews: %w", err)
	}
	service := index.New(config)
	n.api.Index = service
	n.api.Warnings = append(n.api.Warnings, service.Warnings)
	n.services = append(n.services, service.Run)
	n.duties = append(n.duties, service.Lead)
	n.pruners = append(n.pruners, service.Prune)
	return nil
}

// announcer is nil when --notify names nobody, so that no finding counts as announced.
func announcer(notify mail.Outbox) jobs.Notify {
	if notify.Mailboxes() == nil {
		return nil
	}
	return notify.Add
}

// tidy drops the blanks and repeats that a list from a template often has.
func tidy(values []string) []string {
	kept := []string{}
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" && !slices.Contains(kept, value) {
			kept = append(kept, value)
		}
	}
	return kept
}

// nextRepository is where a list in one value goes on. Any other comma belongs
// to a URL, and may be in its password.
var nextRepository = regexp.MustCompile(`[,\s]+([^,:\s]+:\w+:\w+://)`)

func openRepositories(client *fetch.Client, values []string) (all []*repository.Repository, err error) {
	list := nextRepository.ReplaceAllString(strings.Join(values, "\n"), "\n$1")
	for _, spec := range tidy(strings.Split(list, "\n")) {
		r, err := repository.Open(client, strings.TrimSuffix(spec, ","))
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(all, func(other *repository.Repository) bool { return other.ID == r.ID }) {
			return nil, fmt.Errorf("two repositories have the id %q", r.ID)
		}
		all = append(all, r)
	}
	return all, nil
}

// openFeed returns nil for no location.
func openFeed(client *fetch.Client, location string) (func(context.Context) ([]byte, error), error) {
	switch {
	case location == "":
		return nil, nil
	case !strings.Contains(location, "://"):
		return func(context.Context) ([]byte, error) { return bounded.File(location, fetch.DefaultMaxBytes) }, nil
	}
	site, err := client.Site(location)
	return func(ctx context.Context) ([]byte, error) { return site.Get(ctx, "", "application/json") }, err
}
