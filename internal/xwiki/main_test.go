package xwiki

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	nightly = "0 0 2 * * ?"
	hourly  = "0 0 * * * ?"
	// noPolling leaves a mirror nothing to go by but notifications.
	noPolling = time.Hour
)

// farm is a database with XWiki's main wiki, and our schema.
type farm struct {
	xwikitest.Database
	config Config
	store  pages.Store
}

// newFarm's members are in Paris, and have a file that turns XWiki's scheduler off.
func newFarm(t testing.TB, pool *pgxpool.Pool) *farm {
	f := &farm{Database: xwikitest.Database{T: t, Pool: pool}, store: pages.Store{Pool: pool}}
	f.config = Config{
		Tables: Tables{Pool: pool}, Properties: "settings/testdata/xwiki.properties", TimeZone: "Europe/Paris",
		Poll: 20 * time.Millisecond, Log: pgtest.Log(t),
	}
	f.CreateWiki("xwiki")
	return f
}

// join runs a member with the farm's config as it is now.
func (f *farm) join(id string) (adapter *Adapter, stop func()) { return f.joinAfter(id, func() {}) }

// joinAfter does something between the member's first report and its joining.
func (f *farm) joinAfter(id string, meanwhile func()) (adapter *Adapter, stop func()) {
	member, err := lock.New(f.Pool, lock.Config{ID: id, Lease: time.Minute, Log: f.config.Log})
	pgtest.Must(f.T, err)
	listener := postgres.NewListener(f.Pool, f.config.Log)
	adapter = New(f.config, member, listener)
	pgtest.Must(f.T, adapter.Announce(f.T.Context()))
	meanwhile()
	stopListening, stopWatching := pgtest.Background(f.T, listener.Run), pgtest.Background(f.T, adapter.Watch)
	leave := pgtest.Background(f.T, func(ctx context.Context) { member.Run(ctx, adapter.Mirror) })
	return adapter, func() { leave(); stopWatching(); stopListening() }
}

func (f *farm) install() {
	_, err := f.config.Tables.Install(f.T.Context())
	pgtest.Must(f.T, err)
}

// await waits until something reads as wanted, and says what it read otherwise.
func (f *farm) await(read func() string, matches func(got, want string) bool, want string) {
	f.T.Helper()
	var got string
	defer func() {
		if !matches(got, want) {
			f.T.Logf("it was:\n%s", got)
		}
	}()
	pgtest.Await(f.T, want, func() bool { got = read(); return matches(got, want) })
}

// awaitPages takes lines of id, cron, status and zone, and then "held" for a page that is.
func (f *farm) awaitPages(want ...string) {
	f.T.Helper()
	f.await(func() string {
		list, err := f.store.List(f.T.Context(), pages.Filter{Request: paging.Request{Limit: paging.MaxLimit}})
		pgtest.Must(f.T, err)
		var lines []string
		for _, p := range list.Items {
			line := fmt.Sprintf("%s %s %s %s", p.ID, p.Cron, p.Status, p.TimeZone)
			if p.Hold != "" {
				line += " held"
			}
			lines = append(lines, line)
		}
		return strings.Join(lines, "\n")
	}, func(got, want string) bool { return got == want }, strings.Join(want, "\n"))
}

// warnings leaves out that a member has no bridge, as most here have none.
func (f *farm) warnings() string {
	warnings, err := f.config.Warnings(f.T.Context())
	pgtest.Must(f.T, err)
	return strings.Join(slices.DeleteFunc(warnings, func(w string) bool { return strings.HasSuffix(w, errNoCredentials.Error()) }), "\n")
}

func (f *farm) awaitWarning(text string) {
	f.T.Helper()
	f.await(f.warnings, strings.Contains, text)
}

func (f *farm) page(id string) pages.Page {
	f.T.Helper()
	page, err := f.store.Get(f.T.Context(), id)
	pgtest.Must(f.T, err)
	return page
}
