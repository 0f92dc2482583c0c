package doctor

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/action"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// Settings is what a process was started with, as far as members must agree. It
// is stored, and so holds no secret.
type Settings struct {
	App         string   `json:"app"`
	Origins     []string `json:"origins"`
	CommandsDir string   `json:"commands_dir"`
	SecretsDir  string   `json:"secrets_dir"`
	SQL         bool     `json:"sql"`
	Bridge      bool     `json:"bridge"` // it has credentials for XWiki
	// Flags are those by which the singleton acts for all, by name.
	Flags map[string]string `json:"flags"`
}

// Publish stores the settings of a process that has joined.
func (s Settings) Publish(ctx context.Context, db postgres.DB, incarnation int32) error {
	_, err := db.Exec(ctx, "INSERT INTO soloist.member_settings VALUES ($1, $2) ON CONFLICT DO NOTHING", incarnation, s)
	return err
}

// judge returns the member's own test of what a page may do.
func (s Settings) judge() (func(pages.Action) error, error) {
	config := action.Config{CommandsDir: s.CommandsDir, SecretsDir: s.SecretsDir}
	for _, written := range append([]string{s.App}, s.Origins...) {
		switch u, err := url.Parse(written); {
		case err != nil:
			return nil, err
		case written == "":
		case written == s.App:
			config.App = u
		default:
			config.Origins = append(config.Origins, u)
		}
	}
	performer, err := action.New(config)
	return func(a pages.Action) error {
		switch {
		case a.XWiki != nil && !s.Bridge:
			return action.ErrNoBridge
		case a.SQL != "" && s.SQL:
			return nil
		}
		return performer.Allow(a)
	}, err
}

type member struct {
	ID        string
	RunsPages bool
	Settings  Settings
}

// cluster returns the number of members.
func (e *examination) cluster(ctx context.Context, pool *pgxpool.Pool) int {
	const check = "election"
	status, err := lock.Cluster{Pool: pool}.Status(ctx)
	if e.failed(check, err) {
		return 0
	}
	alive := slices.DeleteFunc(status.Members, func(m lock.MemberStatus) bool { return m.Role == lock.Unreachable })
	if len(alive) == 0 {
		e.add(check, Warning, "no member is running; start one with worker serve")
		status.Warnings = slices.DeleteFunc(status.Warnings, func(w string) bool { return w == lock.NoScheduler })
	}
	for _, warning := range status.Warnings {
		e.add(check, Problem, "%s", warning)
	}
	if len(alive) == 0 {
		return 0
	}
	if len(status.Warnings) == 0 {
		e.add(check, OK, "%s, with no shared id and no foreign session on the lock", plural.Count(len(alive), "member", "members"))
	}
	members, err := postgres.All[member](ctx, pool, `
		SELECT id, scheduler AND priority >= 0 AS runs_pages, settings
		FROM soloist.present_members JOIN soloist.member_settings USING (incarnation) WHERE alive ORDER BY id`)
	if !e.failed("flags", err) {
		e.flags(members)
		e.pages(ctx, pool, slices.DeleteFunc(members, func(m member) bool { return !m.RunsPages }))
	}
	return len(alive)
}

func (e *examination) flags(members []member) {
	givers := map[string]map[string][]string{} // the members, by flag and value
	for _, m := range members {
		for flag, value := range m.Settings.Flags {
			if givers[flag] == nil {
				givers[flag] = map[string][]string{}
			}
			givers[flag][value] = append(givers[flag][value], m.ID)
		}
	}
	maps.DeleteFunc(givers, func(_ string, values map[string][]string) bool { return len(values) == 1 })
	for _, flag := range slices.Sorted(maps.Keys(givers)) {
		var sides []string
		for _, value := range slices.Sorted(maps.Keys(givers[flag])) {
			sides = append(sides, value+" on "+strings.Join(givers[flag][value], ", "))
		}
		e.add("flags", Warning, "--%s is %s, so what happens depends on who is the singleton; give every member the same", flag, strings.Join(sides, " and "))
	}
	if len(givers) == 0 {
		e.add("flags", OK, "the members agree")
	}
}

// pages names, for each member, the first page that it would refuse.
func (e *examination) pages(ctx context.Context, pool *pgxpool.Pool, members []member) {
	type verdict struct {
		allow   func(pages.Action) error
		first   string
		reason  error
		refused int
	}
	verdicts := make([]verdict, len(members))
	for i, m := range members {
		var err error
		if verdicts[i].allow, err = m.Settings.judge(); e.failed("pages", err) {
			return
		}
	}
	var row pages.Row
	before := len(*e)
	rows, _ := pool.Query(ctx, "SELECT "+pages.Columns+" FROM soloist.pages p ORDER BY id")
	_, err := pgx.ForEachRow(rows, row.Fields(), func() error {
		page := row.Page()
		if page.Error != "" {
			if len(*e) == before {
				remedy := "edit or delete it"
				if page.Owner != "" {
					remedy += " in " + page.Owner
				}
				e.add("pages", Problem, "%s is invalid: %s; %s", pages.Subject(page.ID), page.Error, remedy)
			}
			return nil
		}
		for i := range verdicts {
			v := &verdicts[i]
			if err := v.allow(page.Action); err != nil {
				if v.refused++; v.refused == 1 {
					v.first, v.reason = page.ID, err
				}
			}
		}
		return nil
	})
	e.failed("pages", err)
	for i, v := range verdicts {
		if v.refused > 0 {
			e.add("pages", Problem, "while member %q is the singleton, %d of the pages will fail, such as %s: %v", members[i].ID, v.refused, pages.Subject(v.first), v.reason)
		}
	}
	if len(*e) == before {
		e.add("pages", OK, "each member that may run pages allows them all")
	}
}
