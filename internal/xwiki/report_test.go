package xwiki

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/internal/xwiki/settings"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/pages"
)

func TestWhatAMemberMakesOfItsXWiki(t *testing.T) {
	t.Parallel()
	const off, on = "settings/testdata/xwiki.properties", "/dev/null"
	scheduling := &bridge.Report{TimeZone: "GMT+01:00", Work: settings.Work{Scheduler: true}}
	for i, c := range []struct {
		config  Config
		answer  *bridge.Report
		failure error
		want    report
	}{
		{Config{Properties: off}, scheduling, nil, report{Scheduler: true, TimeZone: "Etc/GMT-1"}},
		{Config{TimeZone: "UTC"}, scheduling, bridge.ErrSilent, report{Scheduler: true, TimeZone: "UTC", ZoneByFlag: true}},
		{Config{Properties: on}, &bridge.Report{TimeZone: "UTC"}, nil, report{TimeZone: "UTC"}},
		{Config{Properties: on}, nil, bridge.ErrDown, report{Scheduler: true, Scan: true, LiveMail: true}},
		{Config{Properties: on}, &bridge.Report{TimeZone: "UTC"}, bridge.ErrDown, report{Scheduler: true, Scan: true, LiveMail: true, TimeZone: "UTC"}},
		{Config{Properties: on}, &bridge.Report{TimeZone: "UTC"}, bridge.ErrSilent, report{TimeZone: "UTC"}},
		{Config{}, scheduling, bridge.ErrDown, report{Scheduler: true, TimeZone: "Etc/GMT-1"}},
		{Config{Properties: off}, nil, bridge.ErrDenied, report{Problem: bridge.ErrDenied.Error()}},
		{Config{}, nil, bridge.ErrDown, report{}},
		{Config{}, nil, errors.New("no page"), report{Unknown: "no page", Problem: "no page"}},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) { equal(t, c.config.judge(c.answer, c.failure), c.want) })
	}
}

func TestPagesAreHeldWhileAnyXWikiSchedules(t *testing.T) {
	t.Parallel()
	x := xwikitest.Start(t)
	f := newFarm(t, pgtest.Pool(t))
	f.Save(xwikitest.Job("xwiki:Jobs.A", nightly, "Normal"))
	const page = "xwiki:Jobs.A 0 0 2 * * ? normal "
	f.config.TimeZone = ""
	f.join("a")
	f.awaitPages(page + "UTC held")
	f.awaitWarning("mirrored pages are held: the time zone of XWiki's JVM is not known yet")

	x.SetScheduler(true)
	f.config.Bridge = x.Client()
	_, stop := f.join("b")
	f.awaitPages(page + "Asia/Tokyo held")
	equal(t, f.page("xwiki:Jobs.A").Hold, "member b: "+schedulerOn)

	// Its XWiki goes on while the worker is away.
	stop()
	f.awaitWarning("member b: " + schedulerOn)
	pgtest.Exec(t, f.Pool, "UPDATE soloist.members SET gone_at = gone_at - interval '2 minutes'")
	f.awaitPages(page + "Asia/Tokyo")

	f.join("b")
	f.awaitPages(page + "Asia/Tokyo held")
	x.SetScheduler(false)
	f.awaitPages(page + "Asia/Tokyo")
}

func TestTheHoldOfANewMemberNeedsNoPolling(t *testing.T) {
	t.Parallel()
	f := newFarm(t, pgtest.Pool(t))
	f.config.Poll = noPolling
	f.install()
	f.Save(xwikitest.Job("xwiki:Jobs.A", nightly, "Normal"))
	f.join("a")
	f.awaitPages("xwiki:Jobs.A 0 0 2 * * ? normal Europe/Paris")

	f.config.Properties = "/dev/null"
	const page = "xwiki:Jobs.A 0 0 * * * ? normal Europe/Paris"
	f.joinAfter("b", func() {
		// Once this edit has arrived, the mirror has been woken by b's report too.
		f.Save(xwikitest.Job("xwiki:Jobs.A", hourly, "Normal"))
		f.awaitPages(page)
	})
	f.awaitPages(page + " held")
}

func TestAnImportedPageDoesNotRunWhileAnotherXWikiSchedules(t *testing.T) {
	t.Parallel()
	ours, other := xwikitest.Start(t), xwikitest.Start(t)
	f := newFarm(t, pgtest.Pool(t))
	other.SetScheduler(true)
	f.config.Bridge = other.Client()
	f.join("b")
	f.awaitWarning("member b: " + schedulerOn)

	page := xwikitest.Job("elsewhere:Jobs.A", nightly, "Normal").With("script", "services.get('test').record('ran')")
	ours.Cache(page)
	f.config.Bridge = ours.Client()
	tick := func() error {
		_, err := f.config.Do(t.Context(), &pages.XWikiAction{Page: page.Reference}, action.Run{Page: page.Reference, IdempotencyKey: "tick"})
		return err
	}
	equal(t, fmt.Sprint(tick()), "member b: "+schedulerOn)
	equal(t, ours.Records(), []string{})

	other.SetScheduler(false)
	f.await(f.warnings, func(got, _ string) bool { return !strings.Contains(got, schedulerOn) }, "the scheduler to be off")
	pgtest.Must(t, tick())
	equal(t, ours.Records(), []string{"ran"})
}
