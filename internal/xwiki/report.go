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
	// deniedPause keeps one member under the three failed logins in five minutes at which XWiki locks an account.
	deniedPause = 3 * time.Minute

	schedulerOn = "its XWiki still runs its own scheduler; set scheduler.enabled=false in xwiki.properties and restart it"
	scanOn      = "its XWiki still runs its own security scan; set extension.security.scan.enabled=false in xwiki.properties, or turn it off in XWiki's administration"
)

var liveMailOn = fmt.Sprintf("its XWiki still sends live mail itself; set notifications.emails.live.graceTime=%d or more in xwiki.properties and restart it",
	settings.ParkedGraceMinutes)

// report is what one member knows of its XWiki.
type report struct {
	// Member is empty in this process's own.
	Member string `json:"member,omitempty"`
	// What that XWiki does by itself, unless Unknown says why nobody can tell.
	Scheduler bool   `json:"scheduler"`
	Scan      bool   `json:"scan"`
	LiveMail  bool   `json:"live_mail"`
	Unknown   string `json:"unknown"`

	TimeZone   string `json:"time_zone"`
	ZoneByFlag bool   `json:"zone_by_flag"`
	// Problem is with the bridge.
	Problem string `json:"problem"`
}

func (r report) about(text string) string {
	if r.Member == "" {
		return "this member: " + text
	}
	return "member " + r.Member + ": " + text
}

// jobHold is why this XWiki might run a job that we run, if there is a reason.
func (r report) jobHold() string {
	switch {
	case r.Unknown != "":
		return r.about("cannot tell whether its XWiki runs its own scheduler: " + r.Unknown)
	case r.Scheduler:
		return r.about(schedulerOn)
	}
	return ""
}

// mailHold is the same for live mail.
func (r report) mailHold() string {
	switch {
	case r.LiveMail:
		return r.about(liveMailOn)
	case r.Unknown != "":
		return r.about("cannot tell whether its XWiki sends live mail itself: " + r.Unknown)
	}
	return ""
}

// watch is what Watch remembers.
type watch struct {
	answer *bridge.Report // the last that XWiki gave
	saved  *report
	pause  time.Duration // before XWiki is asked again
}

// judge makes a report from XWiki's last answer, if there was one, and from why
// there is none now. The running JVM knows best; the file says how the next will start,
// which runs jobs before it answers.
func (c Config) judge(answer *bridge.Report, failure error) report {
	r := report{TimeZone: c.TimeZone, ZoneByFlag: c.TimeZone != ""}
	away := errors.Is(failure, bridge.ErrDown) || errors.Is(failure, bridge.ErrSilent)
	if failure != nil && !away {
		r.Problem = postgres.Text(failure.Error())
	}
	if answer != nil {
		zone, unknown := Zone(answer.TimeZone)
		if unknown == nil {
			r.TimeZone = cmp.Or(r.TimeZone, zone)
		} else if r.TimeZone == "" {
			r.Problem = cmp.Or(r.Problem, fmt.Sprintf("its JVM has the %v; give --xwiki-time-zone", unknown))
		}
	}
	var (
		work settings.Work
		err  error
	)
	switch {
	case answer != nil && (c.Properties == "" || !errors.Is(failure, bridge.ErrDown)):
		work = answer.Work
	case c.Properties != "":
		var properties settings.Properties
		if properties, err = settings.Load(c.Properties); err == nil {
			work, err = properties.Work()
		}
	case !away: // an XWiki that is not up runs nothing
		err = failure
	}
	if r.Scheduler, r.Scan, r.LiveMail = work.Scheduler, work.Scan, work.LiveMail(); err != nil {
		r.Unknown = postgres.Text(err.Error())
	}
	return r
}

// Announce makes the first report and lists the wikis. Call it before the
// member joins, so that no singleton sees the member without a report. It fails
// where we are to send the mail that this XWiki sends.
func (a *Adapter) Announce(ctx context.Context) error {
	_ = a.readWikiIDs(ctx, firstAnswer) // FollowWikis tries again, and says why it failed
	if err := a.report(ctx, firstAnswer); err != nil || !a.Mail {
		return err
	}
	// A bridge that does not work may be mended while we run, and mail is held until then.
	if r := a.watch.saved; r.LiveMail || a.Bridge == nil && r.Unknown != "" {
		return fmt.Errorf("--xwiki-mail could send each mail twice: %s", r.mailHold())
	}
	return nil
}

// Watch keeps this member's report current until ctx ends.
func (a *Adapter) Watch(ctx context.Context) {
	select {
	case <-a.member.Joined():
	case <-ctx.Done():
	}
	// The first report counts only from now, and a mirror with triggers would sleep past that.
	postgres.Persist(ctx, a.Log, "wake the mirror", func(ctx context.Context) error {
		_, err := a.Tables.Pool.Exec(ctx, "NOTIFY "+channel)
		return err
	})
	loop.Sleep(ctx, a.watch.pause, nil)
	loop.Run(ctx, a.Log, "report on XWiki", nil, func(ctx context.Context) (time.Duration, error) {
		err := a.report(ctx, postgres.Timeout)
		return a.watch.pause, err
	})
}

func (a *Adapter) report(ctx context.Context, patience time.Duration) error {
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
	if a.watch.pause = 2 * a.Poll; errors.Is(failure, bridge.ErrDenied) {
		a.watch.pause = deniedPause
	}
	r := a.judge(a.watch.answer, failure)
	if a.watch.saved != nil && *a.watch.saved == r {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	_, err := a.Tables.Pool.Exec(ctx, `
		WITH forgotten AS (
		    DELETE FROM soloist.xwiki_reports r
		    WHERE reported_at < now() - interval '1 day' AND incarnation <> $1
		      AND NOT EXISTS (SELECT FROM soloist.members m
		                      WHERE m.incarnation = r.incarnation AND coalesce(gone_at, now()) > now() - interval '1 day')
		)
		INSERT INTO soloist.xwiki_reports (incarnation, report) VALUES ($1, $2)
		ON CONFLICT (incarnation) DO UPDATE SET (reported_at, report) = (now(), $2)
		RETURNING pg_notify($3, '')`, a.member.Incarnation(), r, channel)
	if err == nil {
		a.watch.saved = &r
	}
	return err
}
