package xwiki

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/internal/xwiki/settings"
)

const (
	// firstAnswer is how long a hung XWiki may delay the worker's start.
	firstAnswer = 5 * time.Second
	// deniedPause stays under the three failed logins in five minutes at which XWiki locks an account.
	deniedPause = 3 * time.Minute

	schedulerOn = "its XWiki still runs its own scheduler; set scheduler.enabled=false in xwiki.properties and restart it"
	cannotTell  = "cannot tell whether its XWiki runs its own scheduler: "
)

// report is what one member knows of its XWiki.
type report struct {
	Member     string
	Hold       string
	Scan       bool
	LiveMail   bool
	TimeZone   string
	ZoneByFlag bool
	Problem    string
}

// watch is what Watch remembers.
type watch struct {
	answer *bridge.Report // the last that XWiki gave
	saved  *report
}

// judge makes a report from XWiki's last answer, if there was one, and from why
// there is none now. The running JVM knows best; the file says how it will start.
func (c Config) judge(answer *bridge.Report, failure error) report {
	r := report{TimeZone: c.TimeZone, ZoneByFlag: c.TimeZone != ""}
	away := errors.Is(failure, bridge.ErrDown) || errors.Is(failure, bridge.ErrSilent)
	if failure != nil && !away {
		r.Problem = failure.Error()
	}
	var (
		work settings.Work
		err  error
	)
	switch {
	case answer != nil:
		work = answer.Work
		zone, unknown := Zone(answer.TimeZone)
		if unknown == nil {
			r.TimeZone = cmp.Or(r.TimeZone, zone)
		} else if r.TimeZone == "" {
			r.Problem = cmp.Or(r.Problem, fmt.Sprintf("its JVM has the %v; give --xwiki-time-zone", unknown))
		}
	case c.Properties != "":
		var properties settings.Properties
		if properties, err = settings.Load(c.Properties); err == nil {
			work, err = properties.Work()
		}
	case !away: // an XWiki that is not up runs nothing
		err = failure
	}
	if r.Scan, r.LiveMail = work.Scan, work.LiveMail(); err != nil {
		r.Hold = cannotTell + err.Error()
	} else if work.Scheduler {
		r.Hold = schedulerOn
	}
	return r
}

// Announce makes the first report and lists the wikis. Call it before the
// member joins, so that no singleton sees the member without a report. It fails
// where we are to send the mail that this XWiki sends.
func (a *Adapter) Announce(ctx context.Context) error {
	_ = a.readWikiIDs(ctx, firstAnswer) // FollowWikis tries again, and says why it failed
	if _, err := a.report(ctx, firstAnswer); err != nil || !a.Mail {
		return err
	}
	// A bridge that does not work may be mended while we run, and mail is held until then.
	if r := a.watch.saved; r.LiveMail || a.Bridge == nil && r.mailHold() != nil {
		return fmt.Errorf("--xwiki-mail could send each mail twice: %w", r.mailHold())
	}
	return nil
}

// Watch keeps this member's report current until ctx ends.
func (a *Adapter) Watch(ctx context.Context) {
	loop.Sleep(ctx, a.Poll, nil)
	loop.Run(ctx, a.Log, "report on XWiki", nil, func(ctx context.Context) (time.Duration, error) { return a.report(ctx, postgres.Timeout) })
}

func (a *Adapter) report(ctx context.Context, patience time.Duration) (wait time.Duration, err error) {
	failure := errNoCredentials
	if a.Bridge != nil {
		asking, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		var answer bridge.Report
		if answer, failure = a.Bridge.Report(asking); failure == nil {
			// The listener is back after each start of XWiki.
			if a.watch.answer = &answer; a.Mail && answer.Listening && !answer.LiveMail() {
				failure = a.Bridge.RemoveMailListener(asking)
			}
		}
	}
	if wait = 2 * a.Poll; errors.Is(failure, bridge.ErrDenied) {
		wait = deniedPause
	}
	r := a.judge(a.watch.answer, failure)
	if a.watch.saved != nil && *a.watch.saved == r {
		return wait, nil
	}
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	_, err = a.Tables.Pool.Exec(ctx, `
		WITH forgotten AS (
		    DELETE FROM soloist.xwiki_reports r
		    WHERE reported_at < now() - interval '1 day' AND incarnation <> $1
		      AND NOT EXISTS (SELECT FROM soloist.members m
		                      WHERE m.incarnation = r.incarnation AND coalesce(gone_at, now()) > now() - interval '1 day')
		)
		INSERT INTO soloist.xwiki_reports (incarnation, hold, scan, live_mail, time_zone, zone_by_flag, problem)
		VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (incarnation) DO UPDATE
		SET (reported_at, hold, scan, live_mail, time_zone, zone_by_flag, problem) = (now(), $2, $3, $4, $5, $6, $7)
		RETURNING pg_notify($8, '')`,
		a.incarnation, postgres.Text(r.Hold), r.Scan, r.LiveMail, r.TimeZone, r.ZoneByFlag, postgres.Text(r.Problem), channel)
	if err == nil {
		a.watch.saved = &r
	}
	return wait, err
}

// cluster is what all the members report, and what the mirror last saved.
type cluster struct {
	// Reports has those with a zone by flag first.
	Reports  []report
	TimeZone string
	Problems []string
	// SolrProblems are those of the present term.
	SolrProblems []string
}

func (t Tables) cluster(ctx context.Context) (cluster, error) {
	return postgres.One[cluster](ctx, t.Pool, errors.New("soloist.xwiki_mirror has lost its row"), `
		SELECT time_zone, problems,
		       ARRAY(SELECT problem FROM soloist.xwiki_solr
		             WHERE problem <> '' AND term = (SELECT max(number) FROM soloist.terms) ORDER BY action) AS solr_problems,
		       (SELECT json_agg(json_build_object('member', member, 'hold', hold, 'scan', scan, 'livemail', live_mail,
		                                          'timezone', time_zone, 'zonebyflag', zone_by_flag, 'problem', problem)
		                        ORDER BY zone_by_flag DESC, member, hold)
		        FROM soloist.xwiki_members) AS reports
		FROM soloist.xwiki_mirror`)
}

// zone is the one for pages that have none of their own, or "" while it is
// unknown. It stays while any member has it, so that it does not follow the role.
func (c cluster) zone() string {
	var first *report
	for _, r := range c.Reports {
		if r.TimeZone == "" {
			continue
		}
		if first = cmp.Or(first, &r); r.TimeZone == c.TimeZone && r.ZoneByFlag == first.ZoneByFlag {
			return c.TimeZone
		}
	}
	if first == nil {
		return c.TimeZone
	}
	return first.TimeZone
}

// hold is why no mirrored page may run, if there is a reason.
func (c cluster) hold() string {
	for _, r := range c.Reports {
		if r.Hold != "" {
			return r.about(r.Hold)
		}
	}
	if c.zone() == "" {
		return "the time zone of XWiki's JVM is not known yet; it comes from the bridge, or from --xwiki-time-zone"
	}
	return ""
}

func (r report) about(text string) string {
	if r.Member == "" {
		return "this member: " + text
	}
	return "member " + r.Member + ": " + text
}
