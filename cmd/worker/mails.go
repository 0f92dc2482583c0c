package main

import (
	"context"

	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/mail"
)

type mailsCommand struct {
	List  mailsListCommand  `cmd:"" help:"List mails, newest first. Those that still gather events come last."`
	Retry mailsRetryCommand `cmd:"" help:"Send failed mails again."`
}

type mailsListCommand struct {
	State mail.State `help:"Only mails in this state: pending, sending, sent or failed."`
	User  string     `placeholder:"ID" help:"Only the mails of this user."`
	limitFlags
	clientFlags
}

func (c *mailsListCommand) Run(ctx context.Context) error {
	list, err := collect(c.Limit, func(r paging.Request) (paging.List[mail.Mail], error) {
		return c.client().Mails(ctx, mail.Filter{State: c.State, User: c.User, Request: r})
	})
	return show(c.outputFlags, list, err, func(t *table) {
		t.row("MAIL", "KIND", "TO", "EVENTS", "CREATED", "DUE", "STATE", "ATTEMPTS", "MEMBER", "REASON")
		for _, m := range list.Items {
			var id *int64
			if m.ID != 0 {
				id = &m.ID
			}
			t.row(id, m.Kind, m.Recipient, m.Events, m.CreatedAt, m.DueAt, m.State, m.Attempts, m.Member, m.Reason)
		}
	})
}

type mailsRetryCommand struct {
	IDs []int64 `arg:"" optional:"" name:"id" help:"The mails. Left out: all that have failed."`
	clientFlags
}

func (c *mailsRetryCommand) Run(ctx context.Context) error {
	result, err := c.client().RetryMails(ctx, c.IDs)
	return show(c.outputFlags, result, err, func(t *table) { t.line("Failed mails that are pending again: %d.", result.Retried) })
}
