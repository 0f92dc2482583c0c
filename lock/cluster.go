package lock

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/postgres"
)

const (
	handoverWait = 10 * time.Second
	handoverPoll = 5 * time.Millisecond
)

// NoScheduler is the one warning that a cluster gives before any member has started.
const NoScheduler = "nothing will run: no member has the scheduler on; start one without --scheduler=false"

// Role is what a process is to the election right now.
type Role string

// The roles.
const (
	Singleton   Role = "singleton"
	Standby     Role = "standby"
	Unready     Role = "unready"     // alive, and not standing
	Unreachable Role = "unreachable" // not connected, and not yet declared gone
)

// MemberStatus describes one process.
type MemberStatus struct {
	ID          string    `json:"id"`
	Incarnation int32     `json:"incarnation"`
	Role        Role      `json:"role" enum:"singleton,standby,unready,unreachable"`
	Reason      string    `json:"reason,omitempty" doc:"Why it does not stand."`
	Scheduler   bool      `json:"scheduler"`
	Priority    int32     `json:"priority"`
	Chosen      bool      `json:"chosen" doc:"The last handover named it, so it outranks any priority."`
	Host        string    `json:"host"`
	PID         int32     `json:"pid"`
	Version     string    `json:"version"`
	StartedAt   time.Time `json:"started_at"`
	SeenAt      time.Time `json:"seen_at"`
}

func (m MemberStatus) stands() bool { return m.Role == Singleton || m.Role == Standby }

// Status is the election at one moment.
type Status struct {
	Singleton *string        `json:"singleton"`
	Term      int64          `json:"term" doc:"The latest term, also when it has ended."`
	Members   []MemberStatus `json:"members" nullable:"false"`
	Warnings  []string       `json:"warnings" nullable:"false"`
}

// TermRecord is one line in the log of terms.
type TermRecord struct {
	Number  int64      `json:"number"`
	Member  string     `json:"member"`
	BeganAt time.Time  `json:"began_at"`
	EndedAt *time.Time `json:"ended_at"`
	Reason  string     `json:"reason" doc:"Why it ended."`
}

// Cluster reads and steers the election. It needs no Member.
type Cluster struct{ Pool *pgxpool.Pool }

// Status lists the processes that are not gone, by id.
func (c Cluster) Status(ctx context.Context) (Status, error) {
	var (
		status  Status
		foreign *int32
	)
	err := c.Pool.QueryRow(ctx, `
		WITH locks AS MATERIALIZED (SELECT * FROM soloist.held_locks)
		SELECT (SELECT coalesce(max(number), 0) FROM soloist.terms),
		       (SELECT min(backend) FROM locks WHERE class = 1399811183 AND key = 1
		        AND backend NOT IN (SELECT backend FROM locks WHERE class = 1399811185)),
		       (SELECT coalesce(json_agg(m ORDER BY id, started_at), '[]') FROM (
		            SELECT *, unready AS reason,
		                   CASE WHEN leads THEN 'singleton' WHEN NOT alive THEN 'unreachable'
		                        WHEN standing AND unready = '' THEN 'standby' ELSE 'unready' END AS role
		            FROM soloist.present_members) m)`).Scan(&status.Term, &foreign, &status.Members)
	for i := range status.Members {
		m := &status.Members[i]
		m.StartedAt, m.SeenAt = m.StartedAt.UTC(), m.SeenAt.UTC()
		if m.Role == Singleton {
			status.Singleton = &m.ID
		}
	}
	status.Warnings = warnings(status.Members)
	if foreign != nil {
		status.Warnings = append(status.Warnings,
			fmt.Sprintf("database session %d holds the singleton's lock and is no member; end it with SELECT pg_terminate_backend(%[1]d)", *foreign))
	}
	return status, err
}

func warnings(members []MemberStatus) []string {
	list := []string{}
	sharing := map[string]int{}
	var anyStands, anyScheduler, schedulerStands bool
	for _, m := range members {
		if m.Role == Unreachable {
			continue
		}
		if sharing[m.ID]++; sharing[m.ID] == 2 {
			list = append(list, fmt.Sprintf("several workers share the member id %q; give each its own --member-id", m.ID))
		}
		anyStands = anyStands || m.stands()
		anyScheduler = anyScheduler || m.Scheduler
		schedulerStands = schedulerStands || m.Scheduler && m.stands()
	}
	switch {
	case !anyScheduler:
		list = append(list, NoScheduler)
	case !anyStands:
		list = append(list, "nothing will run: no member stands for singleton; see each member's reason")
	case !schedulerStands:
		list = append(list, "no page will run: no member with the scheduler on stands for singleton; see each member's reason")
	}
	return list
}

// Handover moves the role to the named member or, given "", to the best other
// one, and waits for its term to begin. The choice outranks priority until that
// process stops.
func (c Cluster) Handover(ctx context.Context, to string) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	next, err := successor(status.Members, to)
	if err != nil {
		return err
	}
	_, err = c.Pool.Exec(ctx, `
		INSERT INTO soloist.handover (incarnation) VALUES ($1)
		ON CONFLICT (only_row) DO UPDATE SET incarnation = $1
		RETURNING pg_notify($2, '')`, next.Incarnation, RankChannel)
	for deadline := time.Now().Add(handoverWait); err == nil && time.Now().Before(deadline); loop.Sleep(ctx, handoverPoll, nil) {
		var leads bool
		err = c.Pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM soloist.present_members WHERE incarnation = $1 AND leads)", next.Incarnation).Scan(&leads)
		if leads {
			return nil
		}
	}
	if err != nil {
		return err
	}
	return fault.New(fault.Conflict, "member %q was chosen, and has not taken the role within %s; it will when it stands again", next.ID, handoverWait)
}

func successor(members []MemberStatus, to string) (MemberStatus, error) {
	needScheduler := slices.ContainsFunc(members, func(m MemberStatus) bool { return m.stands() && m.Scheduler })
	refusal := fault.New(fault.NotFound, "there is no member %q", to)
	if to == "" {
		refusal = fault.New(fault.Conflict, "no other member can take the role; see each member's reason in the status")
	}
	var best *MemberStatus
	for _, m := range members {
		switch {
		case to == "" && m.Role == Singleton, to != "" && m.ID != to:
		case m.stands() && (m.Scheduler || !needScheduler):
			if best == nil || best.Role == Singleton || m.Role != Singleton && m.Priority > best.Priority {
				best = &m
			}
		case to == "":
		case m.stands():
			refusal = fault.New(fault.Conflict, "member %q has the scheduler off, so no page would run", to)
		default:
			refusal = fault.New(fault.Conflict, "member %q is %s and cannot take the role: %s", to, m.Role, m.Reason)
		}
	}
	if best == nil {
		return MemberStatus{}, refusal
	}
	return *best, nil
}

// Terms lists the log of terms, newest first.
func (c Cluster) Terms(ctx context.Context, request paging.Request) (paging.List[TermRecord], error) {
	return paging.Fetch(request, math.MaxInt64, func(t TermRecord) int64 { return t.Number }, func(before int64, limit int) ([]TermRecord, error) {
		return postgres.All[TermRecord](ctx, c.Pool, `
			SELECT number, member, began_at, ended_at, reason FROM soloist.terms
			WHERE number < $1 ORDER BY number DESC LIMIT $2`, before, limit)
	})
}

// Prune forgets terms that ended, and processes that were gone, longer ago
// than keep. The last term stays, so that numbers only go up.
func (c Cluster) Prune(ctx context.Context, keep time.Duration) (int64, error) {
	var pruned int64
	err := c.Pool.QueryRow(ctx, `
		WITH terms AS (
		    DELETE FROM soloist.terms
		    WHERE ended_at < now() - $1::interval AND number < (SELECT max(number) FROM soloist.terms) RETURNING 1
		), members AS (
		    DELETE FROM soloist.members WHERE gone_at < now() - greatest($1::interval, interval '1 day') RETURNING 1
		)
		SELECT (SELECT count(*) FROM terms) + (SELECT count(*) FROM members)`, keep).Scan(&pruned)
	return pruned, err
}
