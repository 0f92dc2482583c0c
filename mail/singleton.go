package mail

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
)

// The kinds of task.
const (
	prefilterTask = "prefilter"
	resumeTask    = "mail-resume"
	digestTask    = "digest"
)

const (
	// publishedPoll finds an event whose transaction left the notification to another that then failed.
	publishedPoll = 10 * time.Second
	// requestPause keeps a stream of events from making a task each.
	requestPause = time.Second
	taskTimeout  = 6 * time.Hour
)

// stage is one part of a task, and what its count is called in the progress.
type stage struct {
	step    batchStep
	counted string
}

func (s *Service) kinds() []tasks.Kind {
	kind := func(name string, stages func() []stage) tasks.Kind {
		return tasks.Kind{Name: name, Timeout: taskTimeout, Attempts: 3, Work: func(ctx context.Context, task *tasks.Task) error {
			return perform(ctx, task, stages())
		}}
	}
	resume := kind(resumeTask, func() []stage {
		return []stage{{s.reclaim, "rows taken from absent members"}, {s.composeLive(nobody), "mails composed"}}
	})
	resume.AtTermStart, resume.Every = true, time.Hour
	return []tasks.Kind{
		resume,
		kind(prefilterTask, func() []stage {
			return []stage{{admitPublished, "events published"}, {prefilter(nobody, nobody), "events prefiltered"}}
		}),
		kind(digestTask, func() []stage { return []stage{{composeDigests, "digests composed"}} }),
	}
}

// perform commits each batch behind the fence. When that refuses, the next
// singleton finds what is left.
func perform(ctx context.Context, task *tasks.Task, stages []stage) error {
	var (
		progress tasks.Progress
		before   string
	)
	for _, stage := range stages {
		for total, done := int64(0), int64(1); done > 0; {
			err := task.Term.Tx(ctx, func(tx pgx.Tx) (err error) {
				if done, err = stage.step.take(ctx, tx); err == nil {
					_, err = tx.Exec(ctx, wakeAll)
				}
				return err
			})
			if errors.Is(err, lock.ErrTermOver) {
				progress.Note = "the term ended; the next singleton does the rest"
				task.Report(progress)
				return nil
			}
			if err != nil {
				return err
			}
			total += done
			progress = tasks.Progress{Done: progress.Done + done, Note: fmt.Sprintf("%s%d %s", before, total, stage.counted)}
			task.Report(progress)
		}
		before = progress.Note + ", "
	}
	return nil
}

// tasksDue is how long it is until each kind of task has something to do.
var tasksDue = fmt.Sprintf("SELECT * FROM (VALUES ('%s', %s), ('%s', %s), ('%s', %s)) _ (kind, wait)",
	prefilterTask, until(eventsDue+", (SELECT now() FROM soloist.published ORDER BY number LIMIT 1)"),
	resumeTask, until(liveDue+", (SELECT min(given_up_at) FROM "+absentOwners+")"),
	digestTask, until("(SELECT digest_at FROM soloist.pending WHERE digest_at IS NOT NULL ORDER BY digest_at LIMIT 1)"))

// Lead requests a task whenever ownerless work is due. It is a lock.Duty.
func (s *Service) Lead(ctx context.Context, term *lock.Term) {
	loop.Run(ctx, s.Log, "look for ownerless mail", s.singletonWork, func(leading context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(leading, postgres.Timeout)
		defer cancel()
		kinds, err := postgres.All[struct {
			Kind string
			Wait time.Duration
		}](ctx, s.Pool, tasksDue, s.timing(nobody))
		wait, requested := publishedPoll, false
		for _, k := range kinds {
			if k.Wait > 0 {
				wait = min(wait, k.Wait)
			} else if err == nil {
				requested = true
				err = term.Tx(ctx, func(tx pgx.Tx) error { return s.Tasks.Request(ctx, tx, k.Kind) })
			}
		}
		if requested && err == nil {
			loop.Sleep(leading, requestPause, nil)
			wait = 0
		}
		return wait, err
	})
}
