package xwiki

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/pages"
)

// The pace of the mirror, in Config.Poll.
const (
	// idlePolls is how long it sleeps when every wiki has triggers.
	idlePolls = 5
	// rereadPolls is how often it reads everything all the same, in case a
	// trigger was off for a while. Each wiki adds two.
	rereadPolls = 30
	// wikisPerPoll stretches the polling of a large farm.
	wikisPerPoll = 50
)

const maxProblems = 20

// mirror is what one term remembers. It only saves reading: each round compares
// the wikis with the stored pages.
type mirror struct {
	*Adapter
	term *lock.Term

	// current has the wikis whose triggers have been silent since they were read.
	current  map[Wiki]bool
	wikis    []Wiki
	hold     string
	problems map[string][]string // by wiki
	rereadAt time.Time
}

// Mirror mirrors job pages until ctx ends. It is a lock.Duty.
func (a *Adapter) Mirror(ctx context.Context, term *lock.Term) {
	a.mirroring.Lock()
	defer a.mirroring.Unlock()
	m := &mirror{Adapter: a, term: term, problems: map[string][]string{}}
	loop.Run(ctx, a.Log, "mirror XWiki's job pages", a.wake, m.step)
}

func (m *mirror) step(ctx context.Context) (wait time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 4*postgres.Timeout)
	defer cancel()
	if err := m.round(ctx); err != nil {
		m.rereadAt = time.Time{}
		return 0, err
	}
	if polled := len(m.wikis) - len(m.current); polled > 0 || len(m.wikis) == 0 {
		return m.Poll + m.Poll*time.Duration(polled)/wikisPerPoll, nil
	}
	return idlePolls * m.Poll, nil
}

// forgetEdited marks for reading the wikis that a notification names. An edit of
// a page here counts too, since SQL may have changed what the wiki decides.
func (m *mirror) forgetEdited() (everything bool) {
	schemas, anyWiki := m.wikiEdits.Take()
	ids, anyPage := m.pageEdits.Take()
	for _, id := range ids {
		schemas = append(schemas, m.Tables.Schema(wikiOf(id)))
	}
	maps.DeleteFunc(m.current, func(wiki Wiki, _ bool) bool { return slices.Contains(schemas, wiki.Schema) })
	return anyWiki || anyPage
}

func (m *mirror) round(ctx context.Context) error {
	everything := m.forgetEdited() || time.Now().After(m.rereadAt)
	known, err := m.Tables.cluster(ctx)
	if err != nil {
		return err
	}
	wikis, unlisted := m.listWikis(ctx, postgres.Timeout)
	if postgres.Unavailable(unlisted) && !errors.Is(unlisted, context.DeadlineExceeded) {
		return unlisted
	}
	p := plan{zone: known.zone(), formerZone: known.TimeZone, hold: known.hold()}
	if everything || p.hold != m.hold || p.zone != p.formerZone || !slices.Equal(wikis, m.wikis) {
		m.current, m.rereadAt = map[Wiki]bool{}, time.Now().Add(time.Duration(rereadPolls+2*len(wikis))*m.Poll)
		clear(m.problems)
	}
	due := slices.DeleteFunc(slices.Clone(wikis), func(wiki Wiki) bool { return m.current[wiki] })
	if m.wikis, m.hold = wikis, p.hold; len(due) == 0 && unlisted == nil {
		return nil
	}

	// Ours are read first: a status that is saved in between then fails the
	// check of the revision, and is not put back to what the wiki had before.
	stored, err := pages.ListMirrored(ctx, m.Tables.Pool, Owner)
	if err != nil {
		return err
	}
	readings, err := m.Tables.jobs(ctx, due)
	if err != nil {
		return err
	}
	for _, wiki := range due {
		if delete(m.problems, wiki.ID); readings[wiki.ID].failure != "" {
			m.problems[wiki.ID] = []string{fmt.Sprintf("cannot read wiki %s, so its pages stay as they were: %s", wiki.ID, readings[wiki.ID].failure)}
		} else if wiki.Watched {
			m.current[wiki] = true
		}
	}
	// With no tables and no pages from them, XWiki is simply on another database.
	if delete(m.problems, ""); unlisted != nil && (len(stored) > 0 || !errors.Is(unlisted, ErrNoTables)) {
		m.problems[""] = []string{"cannot list the wikis, so their pages stay as they were: " + unlisted.Error()}
	}
	p.compare(stored, wikis, readings)
	if len(p.write) == 0 && len(p.remove) == 0 && p.zone == p.formerZone && slices.Equal(m.allProblems(), known.Problems) {
		return nil
	}
	return m.save(ctx, p)
}

func (m *mirror) save(ctx context.Context, p plan) error {
	return m.term.Tx(ctx, func(tx pgx.Tx) error {
		left, err := pages.Mirror(ctx, tx, Owner, p.write, p.remove)
		if err != nil {
			return err
		}
		for _, page := range p.write {
			switch wiki := wikiOf(page.ID); {
			case !slices.Contains(left, page.ID):
			case page.Revision == 0:
				m.problems[wiki] = append(m.problems[wiki], pages.Subject(page.ID)+" is not mirrored, since another page has its id; delete that one")
			default:
				return fmt.Errorf("%s was edited meanwhile", pages.Subject(page.ID))
			}
		}
		_, err = tx.Exec(ctx, "UPDATE soloist.xwiki_mirror SET time_zone = $1, problems = $2", p.zone, m.allProblems())
		return err
	})
}

func (m *mirror) allProblems() []string {
	all := append([]string{}, slices.Concat(slices.Collect(maps.Values(m.problems))...)...)
	slices.Sort(all)
	return all[:min(len(all), maxProblems)]
}

// plan is the writes that bring the stored pages in line with the wikis.
type plan struct {
	zone, formerZone, hold string

	write  []pages.Mirrored
	remove []string
}

// compare takes no wikis to mean that they could not be listed.
func (p *plan) compare(stored []pages.Mirrored, wikis []Wiki, readings map[string]*reading) {
	// A page needs some zone, and is held until the real one is known.
	zone, formerZone := cmp.Or(p.zone, "UTC"), cmp.Or(p.formerZone, "UTC")
	listed := map[string]bool{}
	found := map[string]pages.Mirrored{}
	for _, wiki := range wikis {
		listed[wiki.ID] = true
		if r := readings[wiki.ID]; r != nil && r.failure == "" {
			for _, j := range r.jobs {
				d := j.definition(wiki.ID)
				found[d.ID] = pages.Mirrored{ID: d.ID, Name: d.Name, Cron: d.Cron, Status: d.Status, Action: d.Action, TimeZone: zone, Hold: p.hold}
			}
		}
	}
	for _, old := range stored {
		page, inWiki := found[old.ID]
		delete(found, old.ID)
		if !inWiki {
			wiki := wikiOf(old.ID)
			if r := readings[wiki]; r != nil && r.failure == "" || len(wikis) > 0 && !listed[wiki] {
				p.remove = append(p.remove, old.ID)
				continue
			}
			page = old
		}
		if page.Revision, page.Hold, page.TimeZone = old.Revision, p.hold, old.TimeZone; old.TimeZone == formerZone {
			page.TimeZone = zone
		}
		if !reflect.DeepEqual(page, old) {
			p.write = append(p.write, page)
		}
	}
	p.write = slices.AppendSeq(p.write, maps.Values(found))
}
