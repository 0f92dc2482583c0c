package xwiki

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/internal/xwiki/solr"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
)

const (
	listenersField = "mailListeners"
	eventFields    = "id,type,wiki,document,documentTitle,user,date,observationInstanceId," + listenersField
	// eventPrefix keeps XWiki's event ids apart from those that an app posts.
	eventPrefix = "xwiki-event:"
	// maxEventBytes keeps a key within an index entry. XWiki's ids are UUIDs.
	maxEventBytes = 400
	// deliveriesPerBatch keeps a fenced transaction short.
	deliveriesPerBatch = 5000
	// rememberDeliveries is how long a value that comes back, as from a backup of Solr, is known as sent.
	rememberDeliveries = 30 * 24 * time.Hour
)

// event is a document of XWiki's events core.
type event struct {
	ID, Type, Wiki, Document, DocumentTitle, User string

	Date  time.Time
	Owner string `json:"observationInstanceId"`
	listeners
}

type listeners struct {
	Users []string `json:"mailListeners"`
}

// delivery is one value of an event's mailListeners, and a row of soloist.xwiki_deliveries.
type delivery struct {
	Event string `json:"event"`
	User  string `json:"user_id"`
}

// CarryMail takes XWiki's live mail as it falls due, if Config.Mail is set, and tells XWiki
// of what was sent, until ctx ends. It is a lock.Duty.
func (a *Adapter) CarryMail(ctx context.Context, term *lock.Term) {
	a.solrRounds(ctx, term, "carry XWiki's live mail", a.SolrEvery, func(ctx context.Context, term *lock.Term) error {
		err := a.releaseMail(ctx, term)
		if a.Mail {
			err = cmp.Or(a.takeMail(ctx, term), err)
		}
		return err
	})
}

func (a *Adapter) takeMail(ctx context.Context, term *lock.Term) error {
	known, err := a.Tables.cluster(ctx)
	if err != nil {
		return err
	}
	if hold := known.first(report.mailHold); hold != "" {
		return errors.New(hold)
	}
	// Users come first, since most values wait for a digest and need not be read. Their mail
	// stays XWiki's until it is due, since XWiki may yet delete an event, or the user change interval.
	due := time.Now().Add(-a.Grace).UTC()
	waiting, err := a.Solr.Events.Values(ctx, "date:[* TO "+due.Format(time.RFC3339Nano)+"]", listenersField)
	if err != nil || len(waiting) == 0 {
		return err
	}
	addresses, unread := a.Tables.liveUsers(ctx, waiting)
	for users := range slices.Chunk(slices.Sorted(maps.Keys(addresses)), solr.MaxValues) {
		// XWiki's own update of a deleted event leaves a document with no date.
		events, err := solr.Select[event](ctx, a.Solr.Events, "date:[* TO *] AND "+solr.AnyOf(listenersField, users), eventFields)
		if err == nil {
			err = a.take(ctx, term, events, due, users, addresses)
		}
		if err != nil {
			return err
		}
	}
	return unread
}

// take makes the events pending for those of some users, given in order, whom they
// name. A delivery is recorded in the same transaction, and so is taken once.
func (a *Adapter) take(ctx context.Context, term *lock.Term, events []event, due time.Time, users []string, addresses map[string]string) error {
	var all, early []delivery
	byID := map[string]event{}
	for _, e := range events {
		byID[e.ID] = e
		for _, user := range slices.Compact(slices.Sorted(slices.Values(e.Users))) {
			switch _, wanted := slices.BinarySearch(users, user); {
			case !wanted || len(e.ID) > maxEventBytes || e.ID != postgres.Text(e.ID):
			case e.Date.After(due):
				early = append(early, delivery{e.ID, user})
			default:
				all = append(all, delivery{e.ID, user})
			}
		}
	}
	// An early event goes along only with one that is taken now, and not with a
	// failed mail that stays in Solr.
	if len(early) > 0 {
		along, err := postgres.All[delivery](ctx, a.Tables.Pool, `
			SELECT event, user_id AS "user" FROM jsonb_to_recordset($1) AS early(event text, user_id text)
			WHERE user_id IN (SELECT user_id FROM jsonb_to_recordset($2) AS due(event text, user_id text)
			                  WHERE (SELECT true FROM soloist.xwiki_deliveries WHERE (event, user_id) = (due.event, due.user_id)) IS NULL) IS TRUE`,
			early, append([]delivery{}, all...))
		if err != nil {
			return err
		}
		all = append(along, all...)
	}
	for batch := range slices.Chunk(all, deliveriesPerBatch) {
		theirs := map[string]string{}
		for _, d := range batch {
			theirs[d.User] = addresses[d.User]
		}
		err := term.Tx(ctx, func(tx pgx.Tx) error {
			fresh, err := postgres.All[event](ctx, tx, `
				WITH given AS (
				    SELECT * FROM jsonb_to_recordset($1) AS d(event text, user_id text)
				), back AS (
				    UPDATE soloist.xwiki_deliveries SET released_at = NULL WHERE (event, user_id) IN (TABLE given) AND released_at IS NOT NULL
				), added AS (
				    INSERT INTO soloist.xwiki_deliveries (event, user_id) TABLE given ON CONFLICT DO NOTHING RETURNING *
				)
				SELECT event AS id, array_agg(user_id) AS users FROM added GROUP BY event`, batch)
			if err != nil {
				return err
			}
			addressed := make([]mail.Addressed, len(fresh))
			for i, e := range fresh {
				addressed[i] = byID[e.ID].addressed(e.Users, a.PublicURL)
			}
			return mail.AddAddressed(ctx, tx, theirs, addressed)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// addressed leaves out the event's body, which only XWiki's templates know how to
// show, and whether to.
func (e event) addressed(to []string, public *url.URL) mail.Addressed {
	clean := func(text string) string { return clip(postgres.Text(text)) }
	page := strings.TrimPrefix(e.Document, e.Wiki+":")
	return mail.Addressed{
		ID: eventPrefix + e.ID, Type: clean(e.Type), Wiki: clean(e.Wiki), Page: clean(page), Title: clean(e.DocumentTitle),
		URL: pageURL(public, e.Document), Author: clean(e.User), Date: e.Date, Owner: shorten(clean(e.Owner), maxEventBytes), To: to,
	}
}

var (
	referenceName   = regexp.MustCompile(`(?s)(?:\\.|[^.\\])+`)
	referenceEscape = regexp.MustCompile(`(?s)\\(.)`)
)

// pageURL follows XWiki's standard scheme, with subwikis by path.
func pageURL(public *url.URL, reference string) string {
	wiki, page, ok := strings.Cut(reference, ":")
	if public == nil || !ok {
		return ""
	}
	link := strings.TrimRight(public.String(), "/") + "/bin/view"
	if wiki != MainWiki {
		link = strings.TrimRight(public.String(), "/") + "/wiki/" + url.PathEscape(wiki) + "/view"
	}
	for _, name := range referenceName.FindAllString(page, -1) {
		link += "/" + url.PathEscape(referenceEscape.ReplaceAllString(name, "$1"))
	}
	return link
}

// releaseMail removes from Solr the values whose mail has gone. Their records stay
// open until Solr has committed that, however long it is away.
func (a *Adapter) releaseMail(ctx context.Context, term *lock.Term) error {
	done, err := postgres.All[event](ctx, a.Tables.Pool, `
		SELECT event AS id, array_agg(user_id) AS users FROM (
		    SELECT event, user_id FROM soloist.xwiki_deliveries WHERE released_at IS NULL
		    EXCEPT SELECT substr(event_id, length($1) + 1), user_id FROM `+mail.Unsent+` unsent WHERE starts_with(event_id, $1)) done
		GROUP BY event`, eventPrefix)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(done, solr.MaxValues) {
		var sent []delivery
		byID := map[string]listeners{}
		for _, e := range batch {
			byID[e.ID] = e.listeners
			for _, user := range e.Users {
				sent = append(sent, delivery{e.ID, user})
			}
		}
		present, err := solr.Select[event](ctx, a.Solr.Events, solr.AnyOf("id", slices.Collect(maps.Keys(byID))), "id")
		if err != nil {
			return err
		}
		changes := make([]solr.Change, len(present))
		for i, e := range present {
			changes[i] = solr.Change{ID: e.ID, MustExist: true, Remove: solr.FieldsOf(byID[e.ID])}
		}
		if err := a.Solr.Events.Update(ctx, changes); err != nil {
			return err
		}
		err = term.Batch(ctx, func(b *pgx.Batch) {
			b.Queue(`UPDATE soloist.xwiki_deliveries SET released_at = now()
			         WHERE (event, user_id) IN (SELECT * FROM jsonb_to_recordset($1) AS d(event text, user_id text))`, sent)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// PruneDeliveries is a jobs.Pruner for the records of mail that XWiki no longer has.
func (c Config) PruneDeliveries(ctx context.Context, keep time.Duration, limit int) (int64, error) {
	deleted, err := c.Tables.Pool.Exec(ctx, `
		DELETE FROM soloist.xwiki_deliveries
		WHERE ctid = ANY (ARRAY(SELECT ctid FROM soloist.xwiki_deliveries WHERE released_at < now() - $1::interval LIMIT $2 FOR UPDATE SKIP LOCKED))`,
		max(keep, rememberDeliveries), limit)
	return deleted.RowsAffected(), err
}
