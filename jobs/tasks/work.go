package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
)

const (
	turnPoll       = 100 * time.Millisecond
	reportInterval = 250 * time.Millisecond
	// holdCheck is how often a task with no news checks that it is still ours.
	holdCheck = 2 * time.Second
)

// ErrTakenAway means that a task was declared lost, and has been made again.
var ErrTakenAway = errors.New("the task was declared lost")

// Progress is how far a task has got. The last report stays as its summary.
type Progress struct {
	Done  int64  `json:"done"`
	Total int64  `json:"total" doc:"0 when it is not known."`
	Note  string `json:"note"`
}

// Task is one attempt at a kind's work.
type Task struct {
	ID int64
	// Scope is the member id for a kind that runs OnEachMember, else empty.
	Scope string
	// Term is the one in which the task began, or nil on a member's own queue.
	// Claim work through it. Results need only Tx, so that they are saved after
	// a handover too.
	Term *lock.Term

	service  *Service
	attempt  int
	progress atomic.Pointer[Progress]
}

// Report is cheap. Others see it within a moment.
func (t *Task) Report(p Progress) {
	p.Note = postgres.Text(p.Note)
	t.progress.Store(&p)
}

// Tx runs work in a transaction that commits only while the task is still ours.
func (t *Task) Tx(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, t.service.Pool, func(tx pgx.Tx) error {
		if err := work(tx); err != nil {
			return err
		}
		return t.hold(ctx, tx)
	})
}

// hold saves the progress, and so locks the job's row against the sweep.
func (t *Task) hold(ctx context.Context, db postgres.DB) error {
	held, err := db.Exec(ctx, `
		UPDATE soloist.river_job SET metadata = metadata || jsonb_build_object('progress', $3::jsonb)
		WHERE id = $1 AND attempt = $2 AND `+begun, t.ID, t.attempt, t.progress.Load())
	if err == nil && held.RowsAffected() == 0 {
		return ErrTakenAway
	}
	return err
}

// worker is River's view of one kind on one client.
type worker struct {
	river.WorkerDefaults[args]
	service *Service
	kind    Kind
	term    *lock.Term
	serving context.Context // ends when the client should begin nothing more
}

func (w *worker) Work(ctx context.Context, job *river.Job[args]) error {
	s := w.service
	job.Args.kind = w.kind.Name
	s.setActive(job.ID, true)
	defer s.setActive(job.ID, false)
	if !w.awaitTurn(job) {
		return river.JobSnooze(0)
	}

	task := &Task{ID: job.ID, Scope: job.Args.Scope, Term: w.term, service: s, attempt: job.Attempt}
	task.Report(Progress{})
	failure := w.perform(ctx, task)
	if failure != nil && s.cutOff.Err() == nil {
		log := s.Log
		if w.term != nil {
			log = log.With("term", w.term.Number)
		}
		log.Warn("a task failed", "kind", w.kind.Name, "task", job.ID, "attempt", job.Attempt, "error", failure)
	}

	// The outcome waits through an outage, as the result of a run does.
	postgres.Persist(ctx, s.Log, "save the outcome of a task", func(ctx context.Context) error {
		err := pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error { return w.conclude(ctx, tx, job, task, failure) })
		if errors.Is(err, ErrTakenAway) {
			return nil
		}
		return err
	})
	s.ownTimers.Send()
	s.termTimers.Send()
	return failure
}

// awaitTurn marks the job as begun once no other of its kind is. It reports
// false when the job should go back to its queue.
func (w *worker) awaitTurn(job *river.Job[args]) (began bool) {
	s := w.service
	waiting, decided := context.WithCancel(w.serving)
	defer decided()
	loop.Run(waiting, s.Log, "begin a task", nil, func(ctx context.Context) (time.Duration, error) {
		ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
		defer cancel()
		var ours, marked bool
		err := s.transact(ctx, w.term, func(tx pgx.Tx) error {
			if err := job.Args.takeTurn(ctx, tx); err != nil {
				return err
			}
			return tx.QueryRow(ctx, `
				WITH marked AS (
				    UPDATE soloist.river_job
				    SET metadata = metadata || jsonb_build_object('begun', attempt, 'member', $5::text, 'started_at', now())
				    WHERE id = $1 AND attempt = $2 AND state = 'running'
				      AND NOT EXISTS (SELECT FROM soloist.river_job WHERE id <> $1 AND kind = $3 AND args->>'scope' = $4 AND `+begun+`)
				    RETURNING 1
				)
				SELECT EXISTS (SELECT FROM soloist.river_job WHERE id = $1 AND attempt = $2 AND state = 'running'), EXISTS (SELECT FROM marked)`,
				job.ID, job.Attempt, job.Kind, job.Args.Scope, s.Member.ID()).Scan(&ours, &marked)
		})
		if err != nil && !errors.Is(err, lock.ErrTermOver) {
			return 0, err
		}
		// After ErrTermOver it waits for the client to stop, which would else fetch it again at once.
		if began = err == nil && marked; began || err == nil && !ours {
			decided()
		}
		return turnPoll, nil
	})
	return began
}

// perform runs the work, and beside it a loop that saves its progress.
func (w *worker) perform(ctx context.Context, task *Task) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer context.AfterFunc(w.service.cutOff, func() { cancel(nil) })()
	timeout := cmp.Or(w.kind.Timeout, time.Hour)
	ctx, stop := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer stop()

	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporting, done := context.WithCancel(ctx)
	defer done()
	reporter.Go(func() {
		saved, savedAt := task.progress.Load(), time.Now()
		for loop.Sleep(reporting, reportInterval, nil) {
			if latest := task.progress.Load(); latest != saved || time.Since(savedAt) > holdCheck {
				saving, stop := context.WithTimeout(ctx, holdCheck)
				if errors.Is(task.hold(saving, w.service.Pool), ErrTakenAway) {
					cancel(ErrTakenAway)
				}
				stop()
				saved, savedAt = latest, time.Now()
			}
		}
	})
	if err = w.kind.Work(ctx, task); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return err
}

// conclude records a success, and when the kind last ran to its end. A failure
// is for River to record and retry.
func (w *worker) conclude(ctx context.Context, tx pgx.Tx, job *river.Job[args], task *Task, failure error) error {
	if failure != nil && w.service.cutOff.Err() != nil {
		return w.service.redo(ctx, tx, job.ID, job.Args, "its member stopped before it ended")
	}
	if err := task.hold(ctx, tx); err != nil {
		return err
	}
	if failure != nil && job.Attempt < job.MaxAttempts {
		return nil
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO soloist.task_times VALUES ($1, $2, now())
		ON CONFLICT (kind, scope) DO UPDATE SET ended_at = excluded.ended_at`, job.Kind, job.Args.Scope)
	if err == nil && failure == nil {
		// hold has checked what this call would not: that the job is still ours.
		_, err = river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
	}
	return err
}

func (s *Service) setActive(id int64, active bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if active {
		s.active[id] = true
	} else {
		delete(s.active, id)
	}
}
