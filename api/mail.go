package api

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/mail"
)

// Stored is how many users a request created or replaced.
type Stored struct {
	Stored int `json:"stored"`
}

// Retry names the failed mails to send again.
type Retry struct {
	IDs []int64 `json:"ids,omitzero" doc:"Left out: all of them."`
}

// Retried is how many failed mails are pending again.
type Retried struct {
	Retried int64 `json:"retried"`
}

// audience documents mail.Audience.
type audience struct{}

func (audience) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Description: "Who may see the event.", OneOf: []*huma.Schema{
		{Type: huma.TypeString, Enum: []any{"everyone"}},
		{Type: huma.TypeArray, Items: &huma.Schema{Type: huma.TypeString}, MinItems: new(1)},
	}}
}

func (s *server) mailRoutes() {
	s.huma.OpenAPI().Components.Schemas.RegisterTypeAlias(reflect.TypeFor[mail.Audience](), reflect.TypeFor[audience]())
	type (
		raw   struct{ RawBody []byte }
		named struct {
			ID string `path:"id"`
		}
	)
	putUsers := func(ctx context.Context, body []byte, id string) ([]mail.User, error) {
		users, err := s.Mail.ParseUsers(ctx, body, id)
		if err != nil {
			return nil, err
		}
		return users, s.Mail.PutUsers(ctx, users)
	}

	handle(s, route{
		id: "put-user", method: http.MethodPut, path: "/users/{id}", summary: "Create or replace a user",
		forApp: true, maxBody: mail.MaxBodyBytes, rawBody: schemaOf[mail.User](s),
	}, func(ctx context.Context, in *struct {
		ID      string `path:"id" pattern:"\\S"`
		RawBody []byte
	}) (mail.User, error) {
		users, err := putUsers(ctx, in.RawBody, in.ID)
		if err != nil {
			return mail.User{}, err
		}
		return users[0], nil
	})

	handle(s, route{
		id: "put-users", method: http.MethodPost, path: "/users", summary: "Create or replace users, all or none",
		forApp: true, maxBody: mail.MaxBodyBytes, rawBody: schemaOf[[]mail.User](s),
	}, func(ctx context.Context, in *raw) (Stored, error) {
		users, err := putUsers(ctx, in.RawBody, "")
		return Stored{len(users)}, err
	})

	handle(s, route{id: "get-user", method: http.MethodGet, path: "/users/{id}", summary: "Show a user"},
		func(ctx context.Context, in *named) (mail.User, error) { return s.Mail.User(ctx, in.ID) })

	handleFull(s, route{id: "delete-user", method: http.MethodDelete, path: "/users/{id}", summary: "Delete a user and their mail", forApp: true},
		func(ctx context.Context, in *named) (*struct{}, error) { return nil, s.Mail.DeleteUser(ctx, in.ID) })

	handle(s, route{
		id: "post-events", method: http.MethodPost, path: "/events", status: http.StatusAccepted, summary: "Add events, all or none, as this member's own",
		forApp: true, maxBody: mail.MaxBodyBytes, rawBody: &huma.Schema{OneOf: []*huma.Schema{schemaOf[mail.Event](s), schemaOf[[]mail.Event](s)}},
	}, func(ctx context.Context, in *raw) (mail.Intake, error) {
		events, err := mail.ParseEvents(in.RawBody)
		if err != nil {
			return mail.Intake{}, err
		}
		return s.Mail.AddEvents(ctx, events)
	})

	handle(s, route{id: "list-mails", method: http.MethodGet, path: "/mails", summary: "List mails, newest first"},
		func(ctx context.Context, in *mail.Filter) (paging.List[mail.Mail], error) {
			return s.Mail.List(ctx, *in)
		})

	handle(s, route{id: "retry-mails", method: http.MethodPost, path: "/mails/retry", summary: "Send failed mails again"},
		func(ctx context.Context, in *struct{ Body *Retry }) (Retried, error) {
			retried, err := s.Mail.Retry(ctx, cmp.Or(in.Body, &Retry{}).IDs)
			return Retried{retried}, err
		})
}

func userPath(id string) string { return "/users/" + url.PathEscape(id) }

// PutUsers creates or replaces users.
func (c *Client) PutUsers(ctx context.Context, users ...mail.User) (Stored, error) {
	return call[Stored](ctx, c, request{method: http.MethodPost, path: "/users", body: append([]mail.User{}, users...)})
}

// User reads one user.
func (c *Client) User(ctx context.Context, id string) (mail.User, error) {
	return call[mail.User](ctx, c, request{path: userPath(id)})
}

// DeleteUser deletes a user and their mail.
func (c *Client) DeleteUser(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: userPath(id)})
	return err
}

// PostEvents adds events, which belong to the member that is called.
func (c *Client) PostEvents(ctx context.Context, events ...mail.Event) (mail.Intake, error) {
	return call[mail.Intake](ctx, c, request{method: http.MethodPost, path: "/events", body: append([]mail.Event{}, events...)})
}

// Mails lists mails.
func (c *Client) Mails(ctx context.Context, f mail.Filter) (paging.List[mail.Mail], error) {
	return call[paging.List[mail.Mail]](ctx, c, request{path: "/mails", query: queryOf(f)})
}

// RetryMails sends failed mails again: those named or, given nil, all.
func (c *Client) RetryMails(ctx context.Context, ids []int64) (Retried, error) {
	return call[Retried](ctx, c, request{method: http.MethodPost, path: "/mails/retry", body: Retry{ids}})
}
