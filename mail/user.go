package mail

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/postgres"
)

const maxWatches = 100_000 // of one user

// Interval is how often a user gets mail.
type Interval string

// The intervals.
const (
	Live   Interval = "live"
	Hourly Interval = "hourly"
	Daily  Interval = "daily"
	Weekly Interval = "weekly"
	Never  Interval = "never"
)

// User is someone who gets mail, and what about.
type User struct {
	ID       string   `json:"id,omitempty" doc:"Required unless it is in the path."`
	Email    string   `json:"email"`
	Interval Interval `json:"interval,omitempty" enum:"live,hourly,daily,weekly,never" default:"live"`
	TimeZone string   `json:"time_zone,omitempty" default:"UTC" doc:"Of digests, and of the dates in a mail."`
	Watches  []Watch  `json:"watches,omitempty"`
	Types    []string `json:"types,omitempty" doc:"The event types to get. Left out or empty: all."`
	Since    string   `json:"since,omitempty" format:"date-time" doc:"Older events are not for this user."`
}

// Watch follows or excludes the events that match all the parts it names.
type Watch struct {
	Wiki    string `json:"wiki,omitempty"`
	Space   string `json:"space,omitempty" doc:"With the spaces nested in it."`
	Page    string `json:"page,omitempty" doc:"A whole reference, or a name within the space."`
	User    string `json:"user,omitempty" doc:"The author."`
	Exclude bool   `json:"exclude,omitempty"`
}

// ParseUsers reads one user or an array, and refuses all if one is bad. Given
// an id, the body must be that user alone.
func (s *Service) ParseUsers(ctx context.Context, body []byte, id string) ([]User, error) {
	zones, err := s.zones.names(ctx, s.Pool)
	if err != nil {
		return nil, err
	}
	return parseUsers(body, strings.TrimSpace(id), zones)
}

func parseUsers(body []byte, id string, zones map[string]string) ([]User, error) {
	seen := map[string]bool{}
	users, err := decode(body, "user", func(u *User) error {
		u.ID = cmp.Or(u.ID, id)
		switch err := u.tidy(zones); {
		case err != nil:
			return err
		case id != "" && u.ID != id:
			return fault.Fieldf("id", "differs from the id in the path")
		case seen[u.ID]:
			return fault.Fieldf("id", "is given twice")
		}
		seen[u.ID] = true
		return nil
	})
	if err == nil && id != "" && len(users) == 0 {
		return nil, fault.Fieldf("email", "is required")
	}
	return users, err
}

func (u *User) tidy(zones map[string]string) error {
	var address Address
	if err := address.UnmarshalText([]byte(u.Email)); err != nil {
		return fault.Fieldf("email", "%v", err)
	}
	u.Interval = cmp.Or(Interval(strings.ToLower(strings.TrimSpace(string(u.Interval)))), Live)
	zone := zones[cmp.Or(strings.ToLower(strings.TrimSpace(u.TimeZone)), "utc")]
	if _, err := location(zone); zone == "" || err != nil {
		return fault.Fieldf("time_zone", "%.80q is not a zone such as Europe/Paris that PostgreSQL knows", u.TimeZone)
	}
	switch {
	case address.IsZero():
		return fault.Fieldf("email", "is required")
	case !slices.Contains([]Interval{Live, Hourly, Daily, Weekly, Never}, u.Interval):
		return fault.Fieldf("interval", "must be live, hourly, daily, weekly or never")
	case len(u.Watches) > maxWatches:
		return fault.Fieldf("watches", "a user has at most %d", maxWatches)
	}
	u.Email, u.TimeZone = address.Mailbox(), zone
	err := cmp.Or(required("id", &u.ID, maxID), identifiers("types", u.Types), moment("since", &u.Since))
	for i := 0; err == nil && i < len(u.Watches); i++ {
		err = u.Watches[i].tidy(fmt.Sprintf("watches[%d]", i))
	}
	return err
}

// tidy leaves a space or a page, never both, and neither with its wiki in front.
func (w *Watch) tidy(name string) error {
	err := cmp.Or(optional(name+".wiki", &w.Wiki, maxWiki), optional(name+".space", &w.Space, maxPlace),
		optional(name+".page", &w.Page, maxPlace), optional(name+".user", &w.User, maxID))
	w.Space, w.Page = strings.TrimPrefix(w.Space, w.Wiki+":"), strings.TrimPrefix(w.Page, w.Wiki+":")
	if w.Space != "" && w.Page != "" {
		w.Space, w.Page = "", w.Space+"."+strings.TrimPrefix(w.Page, w.Space+".")
	}
	if *w == (Watch{Exclude: w.Exclude}) {
		return fault.Fieldf(name, "must name a wiki, a space, a page or a user")
	}
	return cmp.Or(err, optional(name+".page", &w.Page, maxPlace))
}

// PutUsers creates or replaces what ParseUsers returned. The pending events of
// a user follow a new interval or zone.
func (s *Service) PutUsers(ctx context.Context, users []User) error {
	var ids, never []string
	for _, u := range users {
		if ids = append(ids, u.ID); u.Interval == Never {
			never = append(never, u.ID)
		}
	}
	// One batch is one transaction, and no round trip holds its locks.
	batch := &pgx.Batch{}
	// A prefilter under way finishes first, or waits and sees the new interval.
	batch.Queue("SELECT count(*) FROM (SELECT FROM soloist.users WHERE id = ANY ($1) ORDER BY id FOR UPDATE) locked", ids)
	batch.Queue(`
		INSERT INTO soloist.users (id, email, "interval", time_zone, types, since)
		SELECT id, email, "interval", time_zone, types, since FROM jsonb_populate_recordset(NULL::soloist.users, $1) ORDER BY id
		ON CONFLICT (id) DO UPDATE SET (email, "interval", time_zone, types, since) =
		    (excluded.email, excluded."interval", excluded.time_zone, excluded.types, excluded.since)`, users)
	batch.Queue("DELETE FROM soloist.watches WHERE user_id = ANY ($1)", ids)
	batch.Queue(`
		INSERT INTO soloist.watches (user_id, wiki, space, page, author, exclude)
		SELECT u.id, coalesce(wiki, ''), coalesce(space, ''), coalesce(page, ''), coalesce("user", ''), coalesce(exclude, false)
		FROM jsonb_to_recordset($1) AS u(id text, watches jsonb),
		     jsonb_to_recordset(watches) AS w(wiki text, space text, page text, "user" text, exclude boolean)`, users)
	if never != nil {
		batch.Queue("DELETE FROM soloist.pending WHERE user_id = ANY ($1)", never)
		batch.Queue("DELETE FROM soloist.mails WHERE user_id = ANY ($1) AND state <> 'sent'", never)
	}
	const digestAt = `(SELECT soloist.next_digest("interval", time_zone, (SELECT received_at FROM soloist.events WHERE number = event))
		FROM soloist.users WHERE id = user_id)`
	batch.Queue(`
		WITH moved AS (
		    UPDATE soloist.pending SET digest_at = `+digestAt+` WHERE user_id = ANY ($1) AND digest_at IS DISTINCT FROM `+digestAt+`
		    RETURNING 1
		)
		SELECT pg_notify($2, '') FROM moved LIMIT 1`, ids, workChannel)
	return s.Pool.SendBatch(ctx, batch).Close()
}

func noUser(id string) error { return fault.New(fault.NotFound, "there is no user %.80q", id) }

// User reads one user.
func (s *Service) User(ctx context.Context, id string) (User, error) {
	row, err := postgres.One[struct {
		User
		Joined *time.Time
	}](ctx, s.Pool, noUser(id), `
		SELECT id, email, "interval", time_zone, types, since AS joined,
		       (SELECT jsonb_agg(w ORDER BY w) FROM (SELECT wiki, space, page, author AS "user", exclude
		                                             FROM soloist.watches WHERE user_id = $1) w) AS watches
		FROM soloist.users WHERE id = $1`, id)
	if row.Joined != nil {
		row.Since = row.Joined.Format(time.RFC3339Nano)
	}
	return row.User, err
}

// DeleteUser also deletes the user's mail, pending or not.
func (s *Service) DeleteUser(ctx context.Context, id string) error {
	deleted, err := s.Pool.Exec(ctx, "DELETE FROM soloist.users WHERE id = $1", id)
	if err == nil && deleted.RowsAffected() == 0 {
		return noUser(id)
	}
	return err
}
