package xwiki

import (
	"fmt"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
)

const (
	benchWikis = 200
	benchPages = 5000
)

// largeFarm has triggers, a server of its own with fsync on, and 500 other pages in each wiki.
func largeFarm(b *testing.B, server *pgtest.Server) *farm {
	f := newFarm(b, pgtest.Open(b, server.Database(b)))
	f.config.Poll = defaultPoll
	for w := range benchWikis {
		wiki := "xwiki"
		if w > 0 {
			wiki = fmt.Sprint("wiki", w)
			f.CreateWiki(wiki)
		}
		var list []xwikitest.Page
		for p := range benchPages / benchWikis {
			list = append(list, xwikitest.Job(fmt.Sprintf("%s:Jobs.Job%d", wiki, p), nightly, "Normal"))
		}
		f.Save(list...)
		pgtest.Exec(b, f.Pool, fmt.Sprintf(`
			INSERT INTO %s SELECT n, 'Main.Page' || n, 0, '1.1', '' FROM generate_series(1, 500) n;
			INSERT INTO %s SELECT n, 0, 'Main.Page' || n, 'XWiki.TagClass' FROM generate_series(1, 500) n`,
			f.config.Tables.Table(wiki, "xwikidoc"), f.config.Tables.Table(wiki, "xwikiobjects")))
	}
	f.install()
	return f
}

func (f *farm) awaitCount(where string, want int) {
	for pgtest.Value[int](f.T, f.Pool, "SELECT count(*) FROM soloist.pages WHERE "+where) != want {
		time.Sleep(2 * time.Millisecond)
	}
}

func BenchmarkMirror(b *testing.B) {
	server := pgtest.Own(b, "shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track=all")
	f := largeFarm(b, server)
	// From a member's start, on new connections, to the last page.
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			_, stop := f.join("a")
			f.awaitCount("true", benchPages)
			b.StopTimer()
			stop()
			pgtest.Exec(b, f.Pool, "DELETE FROM soloist.pages")
			f.Pool.Reset()
			b.StartTimer()
		}
	})
	f.join("a")
	f.awaitCount("true", benchPages)
	b.Run("edit", func(b *testing.B) {
		for second := 0; b.Loop(); second++ {
			cron := fmt.Sprintf("%d 1 1 * * ?", second%60)
			f.Save(xwikitest.Job("wiki7:Jobs.Job7", cron, "Normal"))
			f.awaitCount("id = 'wiki7:Jobs.Job7' AND cron = '"+cron+"'", 1)
		}
	})
	// As the server counts them, nested ones too, less the election's.
	b.Run("idle", func(b *testing.B) {
		admin := pgtest.Open(b, server.URL("postgres"))
		time.Sleep(time.Second)
		pgtest.Exec(b, admin, "CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()")
		for b.Loop() {
			time.Sleep(idlePolls * defaultPoll)
		}
		calls := pgtest.Value[float64](b, admin, "SELECT coalesce(sum(calls), 0)::float FROM pg_stat_statements WHERE query ~* 'xwiki|soloist.pages'")
		b.ReportMetric(calls/b.Elapsed().Seconds(), "statements/s")
	})
}
