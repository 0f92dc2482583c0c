package index

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	critical = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H" // 9.8
	medium   = "CVSS:3.1/AV:N/AC:L/PR:L/UI:R/S:C/C:L/I:L/A:N" // 5.4
)

// node is one member in this process.
type node struct {
	*Service
	t    testing.TB
	stop func()
}

func start(t testing.TB, pool *pgxpool.Pool, id string, config Config) *node {
	t.Helper()
	log := pgtest.Log(t)
	listener := postgres.NewListener(pool, log)
	member := must(lock.New(pool, lock.Config{ID: id, Lease: pgtest.Patience, Log: log}))(t)
	config.Tasks = must(tasks.New(tasks.Config{Pool: pool, Member: member, Listener: listener, Keep: time.Hour, Log: log}))(t)
	config.IndexEvery, config.ScanEvery, config.Log = time.Hour, time.Hour, log
	if config.ReclaimAfter == 0 {
		config.ReclaimAfter = time.Hour
	}
	config.Wikis = func() []string { return []string{"main", "sub"} }
	n := &node{Service: New(config), t: t}
	n.stop = pgtest.Background(t, func(ctx context.Context) {
		var parts sync.WaitGroup
		for _, run := range []func(context.Context){listener.Run, config.Tasks.Run, n.Run} {
			parts.Go(func() { run(ctx) })
		}
		member.Run(ctx, func(ctx context.Context, term *lock.Term) {
			parts.Go(func() { n.Lead(ctx, term) })
			config.Tasks.Lead(ctx, term)
		})
		parts.Wait()
	})
	<-member.Joined()
	return n
}

// startIndexed starts the only member of a new cluster, which has these extensions.
func startIndexed(t testing.TB, config Config, inventory ...extension.Extension) *node {
	t.Helper()
	n := start(t, pgtest.Pool(t), "a", config)
	pgtest.Await(t, "the first index", func() bool { return n.overview().IndexedAt != nil })
	n.put(inventory...)
	return n
}

func (n *node) put(inventory ...extension.Extension) {
	n.t.Helper()
	pgtest.Must(n.t, n.Publish(n.t.Context(), inventory))
	n.settle()
}

// settle waits until no task is open. Each requests its followers before it ends.
func (n *node) settle() {
	n.t.Helper()
	pgtest.Await(n.t, "the tasks to end", func() bool {
		return pgtest.Value[bool](n.t, n.Pool, "SELECT NOT EXISTS (SELECT FROM soloist.river_job WHERE finalized_at IS NULL)")
	})
}

func (n *node) do(kind string) tasks.Record {
	n.t.Helper()
	task := must(n.config.Tasks.Start(n.t.Context(), kind))(n.t)
	n.settle()
	return must(n.config.Tasks.Get(n.t.Context(), task.ID))(n.t)
}

func (n *node) overview() Overview { return must(n.Overview(n.t.Context()))(n.t) }

// entries gives each as "id/version>compatible version".
func (n *node) entries(q Query) (lines []string) {
	for _, e := range must(n.Search(n.t.Context(), q))(n.t).Items {
		lines = append(lines, e.String()+">"+e.Compatible)
	}
	return lines
}

func (n *node) upgrades(wiki string) (lines []string) {
	for _, u := range must(n.Upgrades(n.t.Context(), UpgradeQuery{Wiki: wiki}))(n.t).Items {
		lines = append(lines, fmt.Sprintf("%s in %s %s>%s assumed=%t", u.ID, u.Namespace, u.Installed, u.Version, u.Assumed))
	}
	return lines
}

func (n *node) findings() (lines []string) {
	for _, v := range must(n.Vulnerabilities(n.t.Context(), FindingQuery{}))(n.t).Items {
		lines = append(lines, fmt.Sprintf("%s %s %s %s", v.ID, v.ref(), v.Severity, v.State))
	}
	return lines
}

func core(id, version string) extension.Extension {
	return extension.Extension{Ref: extension.Ref{ID: id, Version: version}, Core: true}
}

func installed(id, version string, namespaces ...string) extension.Extension {
	return extension.Extension{Ref: extension.Ref{ID: id, Version: version}, Namespaces: namespaces}
}

func serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// impatient gives up on a failing server at once, and lets it be asked again at once.
func impatient() *fetch.Client {
	return fetch.New(fetch.Options{Attempts: 1, Backoff: time.Nanosecond})
}

func open(t testing.TB, idAndType string, handler http.Handler) *repository.Repository {
	return must(repository.Open(impatient(), idAndType+":"+serve(t, handler)))(t)
}

func openOSV(t testing.TB, pool *pgxpool.Pool, handler http.Handler) osv.Source {
	return must(osv.Open(impatient(), serve(t, handler), AdvisoryCache(pool)))(t)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		pgtest.Must(t, err)
		return value
	}
}

func expect(t testing.TB, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("(-want +got)\n%s", cmp.Diff(want, got))
	}
}

func expectText(t testing.TB, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("%q does not say %q", fmt.Sprint(got), want)
	}
}
