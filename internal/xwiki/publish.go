package xwiki

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/version"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/solr"
	"github.com/soloist/soloist/lock"
)

// claim says what we wrote into a document that must go when no member has its version.
type claim struct {
	ID        string `json:"id"`
	Findings  bool   `json:"findings"`
	Installed bool   `json:"installed"`
}

// Publish keeps XWiki's extension index in line with ours until ctx ends. It is a lock.Duty.
func (a *Adapter) Publish(ctx context.Context, term *lock.Term) {
	a.solrRounds(ctx, term, "publish the extension index to Solr", publishRounds*a.SolrEvery, a.publish)
}

func (a *Adapter) publish(ctx context.Context, term *lock.Term) error {
	docs, err := solr.Select[document](ctx, a.Solr.Extensions, "*:*", documentFields)
	if err != nil {
		return err
	}
	known, err := index.Store{Pool: a.Tables.Pool}.All(ctx)
	if err != nil {
		return err
	}
	claims, err := postgres.All[claim](ctx, a.Tables.Pool, "SELECT * FROM soloist.xwiki_published")
	if err != nil {
		return err
	}
	p := planPublication(known, docs, claims, time.Now())
	// Claims are saved before the write and dropped after it, so that none is lost in between.
	if len(p.changes) > 0 || len(p.claimed) > 0 {
		err = term.Batch(ctx, func(b *pgx.Batch) {
			b.Queue(`INSERT INTO soloist.xwiki_published SELECT * FROM jsonb_populate_recordset(NULL::soloist.xwiki_published, $1)
			         ON CONFLICT (id) DO UPDATE SET (findings, installed) = (excluded.findings, excluded.installed)`, append([]claim{}, p.claimed...))
		})
	}
	if err == nil {
		err = a.Solr.Extensions.Update(ctx, slices.Collect(maps.Values(p.changes)))
	}
	if err != nil || len(p.released) == 0 {
		return err
	}
	return term.Batch(ctx, func(b *pgx.Batch) { b.Queue("DELETE FROM soloist.xwiki_published WHERE id = ANY ($1)", p.released) })
}

// publication is the writes that bring Solr in line with the index. It deletes no document.
type publication struct {
	docs     map[string]document
	changes  map[string]solr.Change
	claimed  []claim
	released []string
}

func planPublication(known []index.Known, docs []document, claims []claim, now time.Time) publication {
	p := publication{docs: map[string]document{}, changes: map[string]solr.Change{}}
	// versions has, for each extension, those that XWiki's search can show.
	versions := map[string][]identity{}
	for _, doc := range docs {
		if p.docs[doc.ID] = doc; doc.isDescribed() && doc.solrID() == doc.ID {
			versions[doc.Extension] = append(versions[doc.Extension], doc.identity)
		}
	}
	abandoned := map[string]claim{}
	for _, c := range claims {
		abandoned[c.ID] = c
	}
	searchable := map[string]bool{}
	for _, k := range known {
		who := identity{k.ID, k.Version}
		id := who.solrID()
		// XWiki too lists neither its core nor a snapshot that is merely installed.
		if k.Repository != "" || k.Held && !k.Core && version.Stable(k.Version) {
			if searchable[k.ID] = true; !p.docs[id].isDescribed() {
				p.set(who, solr.FieldsOf(describe(k, now)))
				versions[k.ID] = append(versions[k.ID], who)
			}
		}
		if r := (rating{k.Recommended, k.Votes, float32(k.Rating)}); k.Repository != "" && (r != p.docs[id].rating || !p.docs[id].isDescribed()) {
			p.set(who, solr.FieldsOf(r))
		}
		if k.Held {
			p.planHeld(k, who, abandoned[id])
			delete(abandoned, id)
		}
	}
	for extension := range searchable {
		if versions[extension] == nil {
			continue
		}
		last := slices.MaxFunc(versions[extension], func(a, b identity) int { return version.Compare(a.Version, b.Version) })
		for _, who := range versions[extension] {
			if doc := p.docs[who.solrID()]; doc.Last != (who == last) || !doc.isDescribed() {
				p.set(who, solr.FieldsOf(latest{who == last}))
			}
		}
	}
	for id, c := range abandoned {
		p.released = append(p.released, id)
		doc := p.docs[id]
		if doc.solrID() != id {
			continue // deleted since we wrote it
		}
		if c.Findings && doc.IDs != nil {
			p.set(doc.identity, solr.FieldsOf(security{Core: doc.Core}))
		}
		if c.Installed && doc.Namespaces != nil {
			p.set(doc.identity, solr.FieldsOf(installation{}))
		}
	}
	return p
}

// planHeld is for a version that a member has.
func (p *publication) planHeld(k index.Known, who identity, before claim) {
	c := before
	c.ID = who.solrID()
	doc := p.docs[c.ID]
	// Unless the document was lost, XWiki knows sooner than we do where it is installed.
	if !doc.isDescribed() && doc.Namespaces == nil && len(k.Namespaces) > 0 {
		c.Installed = true
		p.set(who, solr.FieldsOf(installation{k.Namespaces}))
	}
	// What XWiki's own scan left stays until a scan of ours knows better.
	found := len(k.Findings) > 0
	c.Findings = c.Findings || found
	if want := assess(k); (found || doc.IDs != nil && (c.Findings || k.Scanned)) && !reflect.DeepEqual(want, doc.security) {
		p.set(who, solr.FieldsOf(want))
	}
	if c.Findings != before.Findings || c.Installed != before.Installed {
		p.claimed = append(p.claimed, c)
	}
}

// set names the extension in every change, since XWiki fails on a document that does not.
func (p *publication) set(who identity, fields solr.Fields) {
	id := who.solrID()
	change, begun := p.changes[id]
	if !begun {
		_, exists := p.docs[id]
		change = solr.Change{ID: id, MustExist: exists, Set: solr.FieldsOf(who)}
	}
	maps.Copy(change.Set, fields)
	p.changes[id] = change
}
