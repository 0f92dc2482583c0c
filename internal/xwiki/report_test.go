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
		{Config{Properties: off}, scheduling, nil, report{Hold: schedulerOn, TimeZone: "Etc/GMT-1"}},
		{Config{TimeZone: "UTC"}, scheduling, bridge.ErrSilent, report{Hold: schedulerOn, TimeZone: "UTC", ZoneByFlag: true}},
		{Config{Properties: on}, &bridge.Report{TimeZone: "UTC"}, nil, report{TimeZone: "UTC"}},
		{Config{Properties: on}, nil, bridge.ErrDown, report{Hold: schedulerOn, Scan: true, LiveMail: true}},
		{Config{Properties: off}, nil, bridge.ErrDenied, report{Problem: bridge.ErrDenied.Error()}},
		{Config{}, nil, bridge.ErrDown, report{}},
		{Config{}, nil, errors.New("no page"), report{Hold: cannotTell + "no page", Problem: "no page"}},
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

func TestCheckSaysWhatXWikiStillDoes(t *testing.T) {
	t.Parallel()
	x := xwikitest.Start(t)
	f := newFarm(t, pgtest.Pool(t))
	check := func(config Config) (lines []string) {
		for _, finding := range config.Check(t.Context()) {
			message, _, _ := strings.Cut(finding.Message, ";")
			lines = append(lines, fmt.Sprint(finding.OK, " ", message))
		}
		return lines
	}
	const (
		tested = "true the bridge ran a test job in XWiki stand-in, whose time zone is Asia/Tokyo"
		wikis  = "true wikis found: 1, of which 1 have no triggers and are polled"
	)
	config := f.config
	config.Bridge = x.Client()
	equal(t, check(config), []string{tested, wikis})

	x.SetScheduler(true)
	config.Scan, config.Mail = true, true
	equal(t, check(config), []string{
		tested,
		"false this member: its XWiki still runs its own scheduler",
		"false this member: its XWiki still runs its own security scan",
		"false this member: its XWiki still sends live mail itself",
		wikis,
	})

	config.Bridge, config.Tables.DB = bridge.New(x.URL, xwikitest.User, "wrong"), "other"
	equal(t, check(config), []string{
		"false the bridge's self-test failed: " + bridge.ErrDenied.Error(),
		`false no job page is mirrored: XWiki's tables are not in this database under schema "other"`,
	})
}
