package xwiki

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/mail"
)

const (
	usersClass      = "XWiki.XWikiUsers"
	preferenceClass = "XWiki.Notifications.Code.NotificationEmailPreferenceClass"
	preferencePage  = "XWiki.Notifications.Code.NotificationAdministration"
)

// liveUsers returns the addresses of those among some references, such as
// xwiki:XWiki.Ann, who are on the live interval and have a usable one. Beside an
// error it returns those of the wikis that it could read.
func (t Tables) liveUsers(ctx context.Context, references []string) (addresses map[string]string, first error) {
	pagesByWiki := map[string][]string{}
	for _, reference := range references {
		wiki, page, _ := strings.Cut(reference, ":")
		pagesByWiki[wiki] = append(pagesByWiki[wiki], postgres.Text(page))
	}
	wikis, err := t.Wikis(ctx)
	if err != nil {
		return nil, err
	}
	addresses = map[string]string{}
	for _, wiki := range wikis {
		if pagesByWiki[wiki.ID] == nil {
			continue
		}
		users, err := t.users(ctx, wiki.ID, pagesByWiki[wiki.ID])
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("the users of wiki %s: %w", wiki.ID, err))
		}
		for _, u := range users {
			var address mail.Address
			if strings.EqualFold(u.Interval, string(mail.Live)) && address.UnmarshalText([]byte(u.Email)) == nil && !address.IsZero() {
				addresses[wiki.ID+":"+u.Page] = address.Mailbox()
			}
		}
	}
	return addresses, first
}

type user struct{ Page, Email, Interval string }

// users takes a missing interval from the user's wiki, and then from the main one.
func (t Tables) users(ctx context.Context, wiki string, pages []string) ([]user, error) {
	ctx, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	property := func(wiki, page, class, name string) string {
		return fmt.Sprintf(`(SELECT nullif(btrim(xws_value), '') FROM %s LEFT JOIN %s ON xws_id = xwo_id AND xws_name = '%s'
		                     WHERE xwo_name = %s AND xwo_classname = '%s' ORDER BY xwo_number LIMIT 1)`,
			t.Table(wiki, "xwikiobjects"), t.Table(wiki, "xwikistrings"), name, page, class)
	}
	interval := func(wiki, page string) string { return property(wiki, page, preferenceClass, "interval") }
	return postgres.All[user](ctx, t.Pool, `
		SELECT page, coalesce(`+property(wiki, "page", usersClass, "email")+`, '') AS email,
		       coalesce(`+interval(wiki, "page")+`, `+interval(wiki, "$2")+`, `+interval(MainWiki, "$2")+`, 'daily') AS "interval"
		FROM unnest($1::text[]) page`, pages, preferencePage)
}
