package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/xwiki/solr"
)

const minSolrEvery = 100 * time.Millisecond

// xwikiSolrFlags have no defaults for kong, since any value attaches the member.
type xwikiSolrFlags struct {
	SolrURL    string        `name:"solr-url" placeholder:"URL" help:"XWiki's solr.remote.baseURL, to publish extensions and findings there. It may hold a user and password."`
	CorePrefix string        `name:"solr-core-prefix" placeholder:"PREFIX" help:"XWiki's solr.remote.corePrefix. Left out: xwiki."`
	SolrEvery  time.Duration `name:"solr-every" placeholder:"DURATION" help:"How often XWiki's pending mail is read; the extension index every fourth time. Left out: 15s."`
	Mail       bool          `name:"xwiki-mail" help:"Send XWiki's live notification mail in its place. Needs --solr-url and --smtp-url."`
	PublicURL  webURL        `name:"xwiki-public-url" placeholder:"URL" help:"The root of XWiki as its users reach it, for the links in that mail. Left out: no links."`
}

func (f xwikiSolrFlags) corePrefix() string { return cmp.Or(strings.TrimSpace(f.CorePrefix), "xwiki") }

// openSolr returns nil without --solr-url, and refuses the flags that cannot work.
func (c *serveCommand) openSolr() (*solr.Cores, error) {
	f := c.XWiki
	address := strings.TrimSpace(f.SolrURL)
	switch public := f.PublicURL.url; {
	case f.Mail && (address == "" || strings.TrimSpace(c.Mail.SMTPURL) == ""):
		return nil, errors.New("--xwiki-mail needs --solr-url, where XWiki keeps its pending mail, and --smtp-url")
	case public != nil && (public.User != nil || public.RawQuery != "" || public.Fragment != ""):
		return nil, errors.New("--xwiki-public-url takes no user, password or query; write it like https://wiki.example.com/xwiki")
	case f.SolrEvery != 0 && f.SolrEvery < minSolrEvery:
		return nil, fmt.Errorf("--solr-every must be at least %s", minSolrEvery)
	case address == "":
		return nil, nil
	case c.Index.IndexScope == "member":
		return nil, errors.New("--solr-url is for a Solr that the members share; it needs solr.type=remote, or --index-scope shared")
	}
	cores, err := solr.Open(address, f.corePrefix())
	if err != nil {
		return nil, fmt.Errorf("--solr-url: %w", err)
	}
	return cores, nil
}
