package xwiki

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

const (
	// defaultSolrEvery is how often the events core is read.
	defaultSolrEvery = 15 * time.Second
	// publishRounds slows the extension index down, since a round reads all of it.
	publishRounds = 4
	roundTimeout  = 10 * time.Minute
)

// solrRounds repeats a round for as long as the term lasts, and has every
// member's status say why the last one failed. A round compares both sides
// afresh, so one that fails leaves nothing to remember.
func (a *Adapter) solrRounds(ctx context.Context, term *lock.Term, action string, every time.Duration, round func(context.Context, *lock.Term) error) {
	var saved string
	loop.Run(ctx, a.Log, action, nil, func(leading context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(leading, roundTimeout)
		defer cancel()
		var problem string
		if err := round(ctx, term); err != nil {
			problem = postgres.Text("cannot " + action + ": " + err.Error())
		}
		if problem == saved || leading.Err() != nil {
			return every, nil
		}
		ctx, cancel = context.WithTimeout(leading, postgres.Timeout)
		defer cancel()
		err := term.Batch(ctx, func(b *pgx.Batch) {
			b.Queue(`INSERT INTO soloist.xwiki_solr VALUES ($1, $2, $3)
			         ON CONFLICT (action) DO UPDATE SET (term, problem) = ($2, $3)`, action, term.Number, problem)
		})
		if err != nil {
			return 0, err
		}
		if saved = problem; problem != "" {
			a.Log.Warn(problem)
		}
		return every, nil
	})
}
