package xwiki

import (
	"context"
	"errors"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/pages"
)

var errNoCredentials = errors.New("there are no credentials for the bridge; start the member with --xwiki-user and --xwiki-password")

// target holds back a tick that the scheduler claimed before the mirror had seen
// its page stopped in the wiki, as when the workers come back after a while.
func (c Config) target(a *pages.XWikiAction, isTick bool) bridge.Target {
	return bridge.Target{Page: a.Page, Version: func(ctx context.Context) (string, error) {
		h, err := c.Tables.head(ctx, a.Page)
		if isTick && h.Version != "" && h.Status != wikiStatus[pages.Normal] {
			err = notStarted{errors.New("the page is no longer scheduled in its wiki")}
		}
		return h.Version, err
	}}
}

// notStarted has the scheduler start a run again shortly.
type notStarted struct{ error }

func (notStarted) Unwrap() error { return action.ErrNotStarted }

// Do carries out an xwiki action.
func (c Config) Do(ctx context.Context, a *pages.XWikiAction, run action.Run) (output string, err error) {
	if c.Bridge == nil {
		return "", errNoCredentials
	}
	if err := c.checkNoXWikiSchedules(ctx); err != nil {
		return "", err
	}
	output, err = c.Bridge.Run(ctx, c.target(a, !run.Triggered && run.Page == pageID(a.Page)), run)
	if errors.Is(err, bridge.ErrDown) {
		err = notStarted{err}
	}
	return output, err
}

// checkNoXWikiSchedules is for the pages that no hold reaches: imported ones, and those written by hand.
func (c Config) checkNoXWikiSchedules(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	known, err := c.Tables.cluster(ctx)
	if postgres.Unavailable(err) {
		return notStarted{err}
	}
	if err != nil {
		return err
	}
	if hold := known.first(report.jobHold); hold != "" {
		return errors.New(hold)
	}
	return nil
}

// SetStatus saves a mirrored page's status in its wiki. It is for pages.Store.Owners.
func (c Config) SetStatus(ctx context.Context, page pages.Page, status pages.Status) error {
	if c.Bridge == nil {
		return errNoCredentials
	}
	if page.Action.XWiki == nil {
		return errors.New("its action was changed by SQL; try again when the mirror has put it back")
	}
	return c.Bridge.SetStatus(ctx, c.target(page.Action.XWiki, false), wikiStatus[status])
}
