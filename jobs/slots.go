package jobs

import (
	"sync/atomic"

	"github.com/soloist/soloist/pages"
)

// maxSQLRuns keeps a burst of SQL pages from using up the server's connections.
const maxSQLRuns = 8

// class says which slots a run needs.
type class int

const (
	sqlRun class = iota // the scarcer, so its line is served first
	anyRun
	classes
)

func classOf(page *pages.Page) class {
	if page.Action.SQL != "" {
		return sqlRun
	}
	return anyRun
}

// slots counts what is free. A SQL run takes one of each.
type slots struct{ all, sql int }

func (s slots) admit(c class) bool { return s.all > 0 && (c != sqlRun || s.sql > 0) }

func (s *slots) take(c class) {
	if s.all--; c == sqlRun {
		s.sql--
	}
}

// busy counts the actions under way.
type busy [classes]atomic.Int64

func (b *busy) free(maxRuns int) slots {
	sql := int(b[sqlRun].Load())
	return slots{all: maxRuns - sql - int(b[anyRun].Load()), sql: maxSQLRuns - sql}
}
