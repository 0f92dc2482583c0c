package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"golang.org/x/sync/errgroup"

	"github.com/soloist/soloist/internal/postgres"
)

// claimRound writes a round. For each page it does all or nothing, and nothing
// when the page is no longer at the revision in memory or is being edited; a
// transaction left open in psql holds up that page alone. It returns the pages
// that it held, and the id of each run, or 0 for one that it did not write.
//
// IS TRUE makes each IN a hashed lookup and not a join.
const claimRound = `
	WITH moment AS (
	    SELECT at FROM clock_timestamp() at
	    WHERE at >= $1 AND EXISTS (SELECT FROM soloist.maintenance WHERE NOT paused AND changed_at = $2)
	), held AS (
	    UPDATE soloist.schedules s SET next_at = free.next_at
	    FROM (SELECT s.ctid AS location, p.n, p.next_at
	          FROM unnest($3::text[], $4::bigint[], $5::timestamptz[]) WITH ORDINALITY p (page, revision, next_at, n)
	          JOIN soloist.schedules s ON s.page = ANY (ARRAY[p.page]) AND s.revision = p.revision
	          WHERE EXISTS (SELECT FROM moment)
	          FOR NO KEY UPDATE OF s SKIP LOCKED) free
	    WHERE s.ctid = free.location
	    RETURNING free.n
	), given AS MATERIALIZED (
	    SELECT *, coalesce(nullif(known, 0), nextval('soloist.runs_id_seq')) AS id, (SELECT at FROM moment) AS at,
	           state = 'running' AS starts, state NOT IN ('queued', 'running') AS ends, (line IN (SELECT n FROM held)) IS TRUE AS held
	    FROM unnest($6::bigint[], $7::text[], $8::bigint[], $9::integer[], $10::timestamptz[], $11::text[]::soloist.run_cause[],
	                $12::text[]::soloist.run_state[], $13::text[], $14::bigint[], $15::timestamptz[])
	         g (line, page, known, claim, scheduled_at, cause, state, reason, behind, until)
	), inserted AS (
	    INSERT INTO soloist.runs (id, page, scheduled_at, cause, state, reason, behind, missed_until, finished_at,
	                              started_at, attempt, claim, revision, member, incarnation, term)
	    SELECT id, page, scheduled_at, cause, state, reason, nullif(behind, 0), until, CASE WHEN ends THEN at END,
	           CASE WHEN starts THEN at END, starts::integer, starts::integer, ($4::bigint[])[line], $16::text, $17::integer, $18::bigint
	    FROM given WHERE held AND known = 0
	    ON CONFLICT (page, scheduled_at, trigger_key) DO NOTHING
	    RETURNING id
	), updated AS (
	    UPDATE soloist.runs r
	    SET state = g.state, reason = g.reason, behind = nullif(g.behind, 0), retry_at = NULL, finished_at = CASE WHEN ends THEN at END,
	        started_at = coalesce(r.started_at, CASE WHEN starts THEN at END), attempt = r.attempt + starts::integer,
	        claim = r.claim + starts::integer, revision = ($4::bigint[])[line], member = $16, incarnation = $17, term = $18
	    FROM given g
	    WHERE g.held AND g.known <> 0 AND r.id = ANY (ARRAY[g.id]) AND (r.state = 'queued' AND r.claim = g.claim) IS TRUE
	    RETURNING r.id
	)
	SELECT (SELECT at FROM moment), ARRAY(SELECT n FROM held),
	       ARRAY(SELECT CASE WHEN id IN (SELECT id FROM inserted UNION ALL SELECT id FROM updated) THEN id ELSE 0 END FROM given)`

// A large round is written by several of the server's processes at once.
const maxParts, minPartLines = 4, 200

// part is a stretch of a round's lines with their decisions, and what came of writing it.
type part struct {
	lines     []*line
	decisions []decision

	at        time.Time // zero if the whole part was refused
	held, ids []int64
}

func (r *round) split() (parts []*part) {
	size, rest := max(minPartLines, (len(r.lines)+maxParts-1)/maxParts), r.decisions
	for lines := range slices.Chunk(r.lines, size) {
		n := 0
		for _, l := range lines {
			for n < len(rest) && rest[n].line == l {
				n++
			}
		}
		parts, rest = append(parts, &part{lines: lines, decisions: rest[:n]}), rest[n:]
	}
	return parts
}

// claim commits a round and starts its actions.
func (s *scheduler) claim(ctx context.Context, r *round) error {
	s.runner.claiming.Lock()
	defer s.runner.claiming.Unlock()
	var writes errgroup.Group
	parts := r.split()
	for _, p := range parts {
		writes.Go(func() error { return s.write(ctx, r, p) })
	}
	if err := writes.Wait(); err != nil {
		s.runner.doubt(r.decisions)
		return err
	}
	for _, p := range parts {
		s.runsStale = s.runsStale || slices.Contains(p.ids, 0)
		if p.at.IsZero() {
			s.surveyAt = time.Now() // maintenance has changed, or the database's clock
		}
		for _, n := range p.held {
			p.lines[n-1] = nil
		}
		for _, l := range p.lines {
			if l != nil {
				l.page = nil
				s.refused = append(s.refused, l.id)
				s.recheckSoon()
			}
		}
	}
	return nil
}

// write touches no memory but that of its own part.
func (s *scheduler) write(ctx context.Context, r *round, p *part) error {
	err := s.term.Batch(ctx, func(batch *pgx.Batch) {
		batch.Queue(string(postgres.IndexPlan))
		batch.Queue(claimRound, s.claimArguments(r, p)...).QueryRow(func(row pgx.Row) error {
			return row.Scan(nullable(&p.at), &p.held, &p.ids)
		})
	})
	if err != nil {
		return err
	}
	for i, d := range p.decisions {
		run := d.run
		if run.id = cmp.Or(p.ids[i], run.id); p.ids[i] != 0 && d.state == Running {
			run.claim++
			run.startedAt = cmp.Or(run.startedAt, p.at)
			run.execution = s.runner.start(s.term, d.line.page, run)
		}
	}
	return nil
}

// claimArguments lays a part out in columns.
func (s *scheduler) claimArguments(r *round, p *part) []any {
	var (
		pageIDs    = make([]string, len(p.lines))
		revisions  = make([]int64, len(p.lines))
		watermarks = make([]pgtype.Timestamptz, len(p.lines))

		n                           = len(p.decisions)
		line, known, behind         = make([]int64, n), make([]int64, n), make([]int64, n)
		page, cause, state, reason  = make([]string, n), make([]string, n), make([]string, n), make([]string, n)
		scheduledAt, claim, untilAt = make([]time.Time, n), make([]int32, n), make([]pgtype.Timestamptz, n)
	)
	for i, l := range p.lines {
		pageIDs[i], revisions[i], watermarks[i] = l.id, l.page.Revision, orNull(l.watermark)
	}
	at := 0 // decisions are in the order of their lines
	for i, d := range p.decisions {
		for p.lines[at] != d.line {
			at++
		}
		line[i], page[i], known[i], claim[i], scheduledAt[i] = int64(at+1), d.line.id, d.run.id, d.run.claim, d.run.scheduledAt
		cause[i], state[i], reason[i], behind[i], untilAt[i] = string(d.run.cause), string(d.state), d.reason, d.behind, orNull(d.until)
	}
	return []any{
		r.now, r.resumedAt, pageIDs, revisions, watermarks,
		line, page, known, claim, scheduledAt, cause, state, reason, behind, untilAt,
		s.Member.ID(), s.Member.Incarnation(), s.term.Number,
	}
}

func orNull(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }
