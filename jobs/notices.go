package jobs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

const (
	// Turns are gathered until none has come for quiet, or for longestGather.
	quiet, longestGather = time.Second, 30 * time.Second
	// After noticeBurst rounds in a row, as with a page that flaps, there is one each noticeEvery.
	noticeBurst, noticeEvery = 10, 5 * time.Minute
	reviewEvery              = time.Minute
	maxNamedTurns            = 50
)

// Notify sends a notice if and only if tx commits.
type Notify func(ctx context.Context, tx pgx.Tx, subject, text string) error

// Notices returns the duty that tells of pages that start failing or recover.
// A turn is marked as told in the transaction that makes its notice, so a
// handover or a crash neither repeats nor loses one. Call it before the
// listener runs.
func (s *Service) Notices(notify Notify) lock.Duty {
	turned := s.Listener.Subscribe(turnsChannel, loop.NewSignal()).Wake
	return func(ctx context.Context, term *lock.Term) {
		allowance := rate.NewLimiter(rate.Every(noticeEvery), noticeBurst)
		reviewed := time.Unix(0, 0)
		loop.Run(ctx, s.Log.With("term", term.Number), "tell of failing pages", turned, func(ctx context.Context) (time.Duration, error) {
			gather(ctx, turned)
			ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
			defer cancel()
			next, err := review(ctx, s.Pool, reviewed)
			if err != nil {
				return 0, err
			}
			if reviewed = next; allowance.Tokens() < 1 {
				return reviewEvery, nil
			}
			var told bool
			err = term.Tx(ctx, func(tx pgx.Tx) (err error) {
				told, err = tell(ctx, tx, notify)
				return err
			})
			if errors.Is(err, lock.ErrTermOver) {
				return reviewEvery, nil
			}
			if told && err == nil {
				allowance.Allow()
			}
			return reviewEvery, err
		})
	}
}

func gather(ctx context.Context, turned loop.Signal) {
	ctx, cancel := context.WithTimeout(ctx, longestGather)
	defer cancel()
	for {
		select {
		case <-turned:
		case <-time.After(quiet):
			return
		case <-ctx.Done():
			return
		}
	}
}

// tell makes one notice of the failures and one of the recoveries, if there are any.
func tell(ctx context.Context, tx pgx.Tx, notify Notify) (told bool, err error) {
	turns, err := takeTurns(ctx, tx)
	var failed, recovered []turn
	for _, t := range turns {
		if !t.Told {
			failed = append(failed, t)
		}
		if t.RecoveredAt != nil {
			recovered = append(recovered, t)
		}
	}
	if err == nil && failed != nil {
		subject, text := notice(failed, "is failing", "are failing")
		err = notify(ctx, tx, subject, text+"To see a run's output: worker runs show RUN\nThe next mail about a page comes when it recovers.\n")
	}
	if err == nil && recovered != nil {
		subject, text := notice(recovered, "has recovered", "have recovered")
		err = notify(ctx, tx, subject, text)
	}
	return len(turns) > 0, err
}

func notice(turns []turn, one, many string) (subject, text string) {
	subject = fmt.Sprintf("Soloist: %d pages %s", len(turns), many)
	if len(turns) == 1 {
		subject = fmt.Sprintf("Soloist: %s %s", pages.Subject(turns[0].Page), one)
	}
	var body strings.Builder
	for _, t := range turns[:min(len(turns), maxNamedTurns)] {
		fmt.Fprintf(&body, "%s\n  failed at %s, in run %d: %s\n", pages.Subject(t.Page), t.FailedAt.Format(time.RFC3339), t.Run, t.Reason)
		if t.RecoveredAt != nil {
			fmt.Fprintf(&body, "  succeeded again at %s\n", t.RecoveredAt.Format(time.RFC3339))
		}
		body.WriteString("\n")
	}
	if left := len(turns) - maxNamedTurns; left > 0 {
		fmt.Fprintf(&body, "And %d more.\n\n", left)
	}
	return subject, body.String()
}
