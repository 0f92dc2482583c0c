package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/plural"
	"github.com/soloist/soloist/mail"
)

type mailList struct {
	listing[mail.Filter, mail.Mail]
	Warnings []string
}

// userForm is a user as the API takes it. JSON is empty if there is no such user.
type userForm struct{ ID, JSON string }

func (s *site) mailRoutes() {
	show(s, view{Path: "/mail", Section: "Mail"}, func(ctx context.Context, r request) (l mailList, err error) {
		if l.Warnings, err = s.Mail.Warnings(ctx); err == nil {
			l.listing, err = list(ctx, r, s.Mail.List)
		}
		return l, err
	})
	show(s, view{Path: "/users", Section: "Mail", Still: true}, s.openUser)

	s.form("/retry-mail", func(ctx context.Context, r request) (outcome, error) {
		var ids []int64 // all
		if r.Has("id") {
			id, err := r.number("id")
			if err != nil {
				return outcome{}, err
			}
			ids = []int64{id}
		}
		retried, err := s.Mail.Retry(ctx, ids)
		return outcome{Message: plural.Count(retried, "failed mail", "failed mails") + " will be sent again."}, err
	})
	s.form("/save-user", func(ctx context.Context, r request) (outcome, error) {
		users, err := s.Mail.ParseUsers(ctx, []byte(r.Get("user")), r.Get("id"))
		if err == nil {
			err = s.Mail.PutUsers(ctx, users)
		}
		return outcome{Message: "Saved " + r.Get("id") + "."}, err
	})
	s.form("/delete-user", func(ctx context.Context, r request) (outcome, error) {
		return outcome{Message: "Deleted " + r.Get("id") + ".", Location: "mail"}, s.Mail.DeleteUser(ctx, r.Get("id"))
	})
	s.form("/post-events", func(ctx context.Context, r request) (outcome, error) {
		events, err := mail.ParseEvents([]byte(r.Get("events")))
		if err != nil {
			return outcome{}, err
		}
		intake, err := s.Mail.AddEvents(ctx, events)
		return outcome{Message: fmt.Sprintf("Accepted %d of %s.", intake.Accepted, plural.Count(len(events), "event", "events"))}, err
	})
}

func (s *site) openUser(ctx context.Context, r request) (userForm, error) {
	form := userForm{ID: r.trimmed("id")}
	user, err := s.Mail.User(ctx, form.ID)
	if errors.Is(err, fault.NotFound) {
		return form, nil
	} else if err != nil {
		return form, err
	}
	text, err := json.MarshalIndent(user, "", "  ")
	form.JSON = string(text)
	return form, err
}
