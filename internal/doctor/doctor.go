// Package doctor looks for what breaks clusters, and says how to mend it.
//
// It needs no running member and no schema, so it also explains why a member
// will not start. It changes nothing in the database, and no diagnosis holds a
// password. A check that cannot be made is a problem, never a pass.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// timeout bounds a whole examination, and stays under that of an API request.
const timeout = 25 * time.Second

// Level says how bad a diagnosis is.
type Level string

// The levels. Only a Problem makes a report fail.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
)

// Diagnosis is what one check found.
type Diagnosis struct {
	Check   string `json:"check"`
	Level   Level  `json:"level" enum:"ok,warning,problem"`
	Message string `json:"message" doc:"What was found and, unless all is well, how to mend it."`
}

// Report is the outcome of every check.
type Report struct {
	OK     bool        `json:"ok" doc:"No check found a problem."`
	Checks []Diagnosis `json:"checks" nullable:"false"`
}

// Probe checks something outside the database.
type Probe struct {
	Check string
	Try   func(context.Context) error
	// Fine is the message when Try passes; Remedy follows its error.
	Fine, Remedy string
}

// Config is what to examine.
type Config struct {
	DatabaseURL string
	Probes      []Probe
	// More, if set, is called once the database is known to be fit. It may lack our schema.
	More func(context.Context, *pgxpool.Pool) []Diagnosis
}

// Examine makes every check that can be made.
func Examine(ctx context.Context, config Config) Report {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outside := make([]examination, len(config.Probes))
	var probes sync.WaitGroup
	for i, p := range config.Probes {
		probes.Go(func() {
			if err := p.Try(ctx); err != nil {
				outside[i].add(p.Check, Problem, "%v; %s", err, p.Remedy)
			} else {
				outside[i].add(p.Check, OK, "%s", p.Fine)
			}
		})
	}
	var e examination
	if pool := e.connect(ctx, config.DatabaseURL); pool != nil {
		defer pool.Close()
		e.clock(ctx, pool)
		members := 0
		if e.privileges(ctx, pool) {
			members = e.cluster(ctx, pool)
		}
		e.headroom(ctx, pool, members)
		if config.More != nil {
			e = append(e, config.More(ctx, pool)...)
		}
	}
	probes.Wait()
	e = append(e, slices.Concat(outside...)...)
	return Report{OK: !slices.ContainsFunc(e, func(d Diagnosis) bool { return d.Level == Problem }), Checks: e}
}

type examination []Diagnosis

func (e *examination) add(check string, level Level, format string, args ...any) {
	*e = append(*e, Diagnosis{check, level, fmt.Sprintf(format, args...)})
}

// failed records a check that could not be made.
func (e *examination) failed(check string, err error) bool {
	if err != nil {
		e.add(check, Problem, "cannot check: %v", err)
	}
	return err != nil
}
