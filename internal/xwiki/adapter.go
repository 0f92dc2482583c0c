// Package xwiki attaches a worker to the unmodified XWiki beside it.
//
// The singleton mirrors the job pages of every wiki from XWiki's tables, which
// nothing here writes. The wiki decides a page's cron and status, and the bridge
// (package bridge) runs its job and saves its status. A page goes only when a
// read of its wiki succeeded without it, or the wiki's descriptor is gone.
//
// Every member reports what its XWiki does by itself. While one of them runs its
// own scheduler, or the JVM's time zone is unknown, all mirrored pages are held.
// In the first case no other page gets through the bridge either.
//
// With Solr, the singleton copies the extension index and its findings there, and
// can take over XWiki's live mail. Each mail is taken once, when it is due and only
// for the user whom XWiki named, and leaves Solr only after it was sent. Solr being
// away delays both, and loses and repeats nothing.
//
// Not guaranteed: an XWiki with no attached worker beside it is not seen. While
// the database is away, pages and reports stay as they were.
package xwiki

import (
	"cmp"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/internal/xwiki/solr"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// Owner is the owner of mirrored pages.
const Owner = "XWiki"

// defaultPoll is how often wikis without triggers are read, at the least.
const defaultPoll = 2 * time.Second

// Config says where XWiki is. Tables and Log are required.
type Config struct {
	Tables Tables
	// Bridge is nil on a member without credentials.
	Bridge *bridge.Client
	// Properties is the path of xwiki.properties, if it is known.
	Properties string
	// TimeZone overrides the JVM's.
	TimeZone string
	// Scan and Mail say that we do this work, so that XWiki should not.
	Scan, Mail bool
	// Solr is required for Publish and CarryMail. SolrEvery paces them; left out: 15 s.
	Solr      *solr.Cores
	SolrEvery time.Duration
	// Grace is how long after its date an event's mail is due.
	Grace time.Duration
	// PublicURL is the root for links in mail, or nil for none.
	PublicURL *url.URL
	// Poll paces every other loop. Left out: 2 s.
	Poll time.Duration
	Log  *slog.Logger
}

// Adapter is one process's tie to its XWiki. Every member runs Watch and
// FollowWikis. The singleton adds Mirror and, with Solr, Publish and CarryMail.
type Adapter struct {
	Config
	member    *lock.Member
	watch     watch
	wikiIDs   atomic.Pointer[[]string]
	hasTables atomic.Bool
	listEdits *postgres.Subscription

	wake      loop.Signal // the mirror's
	wikiEdits *postgres.Subscription
	pageEdits *postgres.Subscription
	// mirroring keeps the mirror of a new term behind that of the last.
	mirroring sync.Mutex
}

// New subscribes to the listener, and starts nothing.
func New(config Config, member *lock.Member, listener *postgres.Listener) *Adapter {
	config.Poll, config.SolrEvery = cmp.Or(config.Poll, defaultPoll), cmp.Or(config.SolrEvery, defaultSolrEvery)
	a := &Adapter{Config: config, member: member, wake: loop.NewSignal()}
	a.wikiEdits = listener.Subscribe(channel, a.wake)
	a.pageEdits = listener.Subscribe(pages.Channel, a.wake)
	a.listEdits = listener.Subscribe(channel, loop.NewSignal())
	return a
}
