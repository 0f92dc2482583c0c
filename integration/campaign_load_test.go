package integration

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/pages"
)

const (
	loadUsers = 3
	// requestTimeout moves a client on from a member that does not answer.
	requestTimeout = time.Second
	// toggledPage is paused and resumed, and the others are only edited.
	toggledPage = "toggled"
	manualPage  = "manual"
)

// loadPages has each overlap policy with runs shorter and longer than the second
// between ticks, and pages that retry.
var loadPages = func() map[string]pages.Definition {
	all := map[string]pages.Definition{}
	add := func(id, cron string, overlap pages.Overlap, query string, retries int) {
		all[id] = pages.Definition{ID: id, Cron: cron, Overlap: overlap, Retries: retries, Action: pages.Action{HTTP: &pages.HTTPAction{URL: "/?" + query}}}
	}
	for _, overlap := range []pages.Overlap{pages.OverlapSkip, pages.OverlapWait, pages.OverlapAllow} {
		add(string(overlap)+"-short", everySecond, overlap, "for=10ms", 0)
		add(string(overlap)+"-long", everySecond, overlap, "for=1300ms", 0)
	}
	add("retried", everySecond, pages.OverlapAllow, "for=300ms", 2)
	add("fails-once", everySecond, pages.OverlapSkip, "from=2", 1)
	add(toggledPage, everySecond, pages.OverlapSkip, "for=10ms", 0)
	add(manualPage, never, pages.OverlapAllow, "for=100ms", 0)
	return all
}()

var loadPageIDs = slices.Sorted(maps.Keys(loadPages))

// edit is a page as the API answered a change to it.
type edit struct {
	page pages.Page
	at   time.Time
}

// receipts are what the API acknowledged, and what OSV published.
type receipts struct {
	edits      []edit
	triggers   []jobs.Run
	events     map[string]time.Time // by id
	advisories map[string]time.Time
}

// load is the clients of a stage. Read its receipts after stop.
type load struct {
	*stage
	receipts
	seed  uint64
	stops []func()
}

// startLoad keeps every member busy with edits, triggers, events and crawls.
func (s *stage) startLoad(seed uint64) *load {
	l, first := &load{stage: s, seed: seed}, s.players[0]
	l.events, l.advisories = map[string]time.Time{}, map[string]time.Time{}
	first.addWatchers(loadUsers)
	for _, id := range loadPageIDs {
		pgtest.Must(s.t, l.noteEdit(first.PutPage(s.t.Context(), loadPages[id], "")))
	}
	l.every(300*time.Millisecond, func(ctx context.Context, c *api.Client, random *rand.Rand, n int) {
		if n%4 == 0 {
			_ = l.noteEdit(c.SetStatus(ctx, toggledPage, pick(random, api.Pause, api.Resume, api.Resume)))
			return
		}
		page := loadPages[pick(random, loadPageIDs...)]
		page.Name = fmt.Sprint("edit ", n)
		_ = l.noteEdit(c.PutPage(ctx, page, ""))
	})
	l.every(150*time.Millisecond, func(ctx context.Context, c *api.Client, random *rand.Rand, n int) {
		if run, err := c.Trigger(ctx, pick(random, manualPage, manualPage, manualPage, "skip-short", "wait-short"), fmt.Sprint("key", n)); err == nil {
			l.triggers = append(l.triggers, run)
		}
	})
	l.every(150*time.Millisecond, func(ctx context.Context, c *api.Client, _ *rand.Rand, n int) {
		// A client that got no answer posts again, which must make no second mail.
		e := event(fmt.Sprint("e", n*4/5))
		if _, err := c.PostEvents(ctx, e); err == nil {
			l.events[e.ID] = time.Now()
		}
	})
	l.every(2*time.Second, func(ctx context.Context, c *api.Client, random *rand.Rand, _ int) {
		_, _ = c.StartTask(ctx, pick(random, index.IndexTask, index.ScanTask))
	})
	return l
}

// publishFlaws has OSV learn of a new vulnerability every so often.
func (l *load) publishFlaws() {
	l.every(2*time.Second, func(_ context.Context, _ *api.Client, _ *rand.Rand, n int) {
		id := fmt.Sprint("X-", n)
		l.osv.Publish(standin.Advisory{ID: id, Package: flawedExtension, Fixed: "9"})
		l.advisories[id] = time.Now()
	})
}

func (l *load) noteEdit(page jobs.ScheduledPage, err error) error {
	if err == nil {
		l.edits = append(l.edits, edit{page.Page, time.Now()})
	}
	return err
}

// every starts a client, which turns to a random member each time.
func (l *load) every(pause time.Duration, do func(ctx context.Context, c *api.Client, random *rand.Rand, n int)) {
	random := rand.New(rand.NewPCG(l.seed, uint64(1+len(l.stops))))
	l.stops = append(l.stops, pgtest.Background(l.t, func(running context.Context) {
		for n := 0; running.Err() == nil; n++ {
			ctx, cancel := context.WithTimeout(running, requestTimeout)
			do(ctx, pick(random, l.players...).client.Load(), random, n)
			cancel()
			loop.Sleep(running, time.Duration(random.Int64N(int64(2*pause))), nil)
		}
	}))
}

// stop ends the clients, and then the ticks.
func (l *load) stop() {
	var stopping sync.WaitGroup
	for _, stop := range l.stops {
		stopping.Go(stop)
	}
	stopping.Wait()
	for _, id := range loadPageIDs {
		pgtest.Await(l.t, id+" to be paused", func() bool { return l.noteEdit(l.players[0].SetStatus(l.t.Context(), id, api.Pause)) == nil })
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
