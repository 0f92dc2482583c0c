package xwiki

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

// WikiIDs lists the wikis as last read, the main one first, and does no I/O. It
// is empty where XWiki is on another database.
func (a *Adapter) WikiIDs() []string {
	if ids := a.wikiIDs.Load(); ids != nil {
		return *ids
	}
	return nil
}

// FollowWikis keeps WikiIDs current until ctx ends. After a change it calls
// changed, until that succeeds.
func (a *Adapter) FollowWikis(ctx context.Context, changed func(context.Context) error) {
	told := a.WikiIDs()
	loop.Run(ctx, a.Log, "list XWiki's wikis", a.listEdits.Wake, func(ctx context.Context) (time.Duration, error) {
		a.listEdits.Take()
		err := a.readWikiIDs(ctx, postgres.Timeout)
		if ids := a.WikiIDs(); err == nil && !slices.Equal(ids, told) {
			if err = changed(ctx); err == nil {
				told = ids
			}
		}
		return idlePolls * a.Poll, err
	})
}

// readWikiIDs keeps the last list when it cannot read a new one.
func (a *Adapter) readWikiIDs(ctx context.Context, patience time.Duration) error {
	wikis, err := a.listWikis(ctx, patience)
	if errors.Is(err, ErrNoTables) {
		return nil
	}
	if err != nil {
		return err
	}
	ids := make([]string, len(wikis))
	for i, wiki := range wikis {
		ids[i] = wiki.ID
	}
	a.wikiIDs.Store(&ids)
	return nil
}

// listWikis gives up on a table that an upgrade has locked. Where XWiki is on
// another database, it only looks whether that is still so.
func (a *Adapter) listWikis(ctx context.Context, patience time.Duration) (wikis []Wiki, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if !a.hasTables.Load() {
		err = a.Tables.find(ctx, MainWiki)
	}
	if err == nil {
		wikis, err = a.Tables.Wikis(ctx)
	}
	a.hasTables.Store(err == nil)
	return wikis, err
}
