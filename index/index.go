// Package index keeps one searchable index of extensions for a cluster, and
// scans what its members run for known vulnerabilities.
//
// Each process publishes its inventory. Four kinds of task do the rest: index
// crawls the repositories and judges what each wiki could install; cleanup
// follows changes of the inventories, and requests judge and scan when those
// have something new to look at.
//
// A failed or partial crawl or scan deletes nothing, and never reads as clean.
// An entry stays while any member has it, whichever member cleans up. A notice
// commits with its findings, and names each once per extension and version.
//
// Every task is safe to repeat, and commits only while it is still its
// member's. When the database goes away, inventories are published once it is
// back, and a task that was under way is tried again.
package index

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/osv"
	"github.com/soloist/soloist/index/repository"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
)

// The kinds of task.
const (
	IndexTask   = "index"
	CleanupTask = "cleanup"
	JudgeTask   = "judge"
	ScanTask    = "scan"
)

const (
	crawlTimeout   = 2 * time.Hour
	scanTimeout    = 30 * time.Minute
	cleanupTimeout = 5 * time.Minute
	// batchRows keeps each statement short, and its message small.
	batchRows = 1000
)

// Config is what a Service needs.
type Config struct {
	Tasks *tasks.Service // and through it the pool, the member and the listener
	// PerMember gives this member an index of its own, and involves no singleton.
	PerMember    bool
	Sources      extension.Sources
	Repositories []*repository.Repository
	// Wikis returns the wiki ids, the main one first, and does no I/O. When its
	// answer changes, request a CleanupTask.
	Wikis func() []string

	OSV     osv.Source                            // nil: no scan
	Reviews func(context.Context) ([]byte, error) // XWiki's feed; may be nil
	// Notify adds a mail to a transaction. While it is nil nothing counts as announced.
	Notify func(ctx context.Context, tx pgx.Tx, subject, text string) error

	IndexEvery, ScanEvery time.Duration
	// ReclaimAfter is how long the inventory of an absent member still counts.
	ReclaimAfter time.Duration
	Log          *slog.Logger
}

// Store reads one index. It needs no Service.
type Store struct {
	Pool *pgxpool.Pool
	// Scope is the member id for an index of its own, or empty for the cluster's.
	Scope string
}

// Service publishes this member's inventory, and does the tasks.
type Service struct {
	Store
	config     Config
	memberGone loop.Signal
	published  chan struct{} // closed once this process's files are in the database
}

// New registers the kinds of task, and starts nothing.
func New(config Config) *Service {
	s := &Service{Store: Store{Pool: config.Tasks.Pool}, config: config, memberGone: loop.NewSignal(), published: make(chan struct{})}
	if config.PerMember {
		s.Scope = config.Tasks.Member.ID()
	}
	config.Tasks.Listener.Subscribe(lock.GoneChannel, s.memberGone)
	config.Tasks.Register(s.kinds()...)
	return s
}

func (s *Service) kinds() []tasks.Kind {
	index := tasks.Kind{Name: IndexTask, Work: s.index, Place: tasks.WhereAsked, Timeout: crawlTimeout, Attempts: 3}
	judge := tasks.Kind{Name: JudgeTask, Work: s.judgeAgain, Timeout: crawlTimeout, Attempts: 3}
	cleanup := tasks.Kind{Name: CleanupTask, Work: s.cleanup, Timeout: cleanupTimeout, Attempts: 3}
	scan := tasks.Kind{Name: ScanTask, Work: s.scan, After: IndexTask, Timeout: scanTimeout, Attempts: 2}
	// A cluster that does not use the index pays nothing for it.
	if s.hasFiles() || len(s.config.Repositories) > 0 || s.config.OSV != nil {
		index.Every, cleanup.AtTermStart = s.config.IndexEvery, true
	}
	if s.config.OSV != nil {
		scan.Every = s.config.ScanEvery
	}
	kinds := []tasks.Kind{cleanup, index, judge, scan}
	if s.config.PerMember {
		for i := range kinds {
			kinds[i].Place = tasks.OnEachMember
		}
	}
	return kinds
}

// A transactor is a task's Tx, a term's, or plainTx.
type transactor func(context.Context, func(pgx.Tx) error) error

// exclusively runs work as the only writer of inventories, local entries,
// rulings and findings, so that none is derived from another half changed.
// Readers do not wait.
func (s *Service) exclusively(ctx context.Context, transact transactor, work func(pgx.Tx) error) error {
	return transact(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "LOCK TABLE soloist.inventories IN SHARE ROW EXCLUSIVE MODE"); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "INSERT INTO soloist.index_scopes (scope) VALUES ($1) ON CONFLICT DO NOTHING", s.Scope); err != nil {
			return err
		}
		return work(tx)
	})
}

func (s *Service) plainTx(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.Pool, work)
}

// writeRows runs a statement for each batch of rows, which it gets as JSON in $1.
func writeRows[T any](ctx context.Context, db postgres.DB, rows []T, sql string, args ...any) error {
	for batch := range slices.Chunk(rows, batchRows) {
		if _, err := db.Exec(ctx, sql, append([]any{batch}, args...)...); err != nil {
			return err
		}
	}
	return nil
}

// A gate keeps the many goroutines of a task to a few of the pool's connections,
// which the scheduler needs too.
type gate chan struct{}

func newGate() gate { return make(gate, 2) }

func (g gate) enter() (leave func()) {
	g <- struct{}{}
	return func() { <-g }
}
