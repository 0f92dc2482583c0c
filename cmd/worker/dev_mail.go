package main

import (
	"context"
	"fmt"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/mail"
)

const (
	demoGrace     = 5 * time.Second
	demoInboxSize = 200
)

// addMail gives the members a relay that keeps what it gets, and something to tell of.
func (d *demo) addMail(ctx context.Context) error {
	var page string
	box, err := inbox.Start(inbox.Config{Keep: demoInboxSize, Reply: func(stage inbox.Stage, to string) error {
		if stage == inbox.Kept {
			fmt.Println(printable(fmt.Sprintf("%s  mail for %s; read it at %s", time.Now().Format("15:04:05.000"), to, page)))
		}
		return nil
	}})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, box.Close)
	if page, err = d.serve(box); err != nil {
		return err
	}
	d.settings = append(d.settings, "SOLOIST_SMTP_URL=smtp://"+box.Address, "SOLOIST_MAIL_FROM=Wiki <wiki@example.com>",
		"SOLOIST_NOTIFY=admin@example.com", "SOLOIST_GRACE="+demoGrace.String())
	d.notes = append(d.notes, fmt.Sprintf("Inbox: %s (live mail comes %s after its event)", page, demoGrace))
	d.seeds = append(d.seeds, seedMail)
	return nil
}

func seedMail(ctx context.Context, client *api.Client) error {
	_, err := client.PutUsers(ctx,
		mail.User{ID: "ann", Email: "ann@example.com", Watches: []mail.Watch{{Wiki: "xwiki"}}},
		mail.User{ID: "bob", Email: "bob@example.com", TimeZone: "Europe/Paris", Watches: []mail.Watch{{Wiki: "xwiki", Space: "Handbook"}}},
		mail.User{ID: "cho", Email: "cho@example.com", Interval: mail.Hourly, Watches: []mail.Watch{{User: "dee"}}},
	)
	if err != nil {
		return err
	}
	everyone := mail.Audience{Everyone: true}
	events := []mail.Event{
		{Type: "update", Page: "Handbook.Travel", Title: "Travel policy", Summary: "Trains come first under 600 km.", Audience: everyone},
		{Type: "comment", Page: "Handbook.Travel", Title: "Travel policy", Summary: "Night trains count too.", Audience: everyone},
		{Type: "create", Page: "Handbook.Salaries", Title: "Salary bands", Summary: "Only Ann may see this.", Audience: mail.Audience{Users: []string{"ann"}}},
	}
	for i := range events {
		e := &events[i]
		e.ID, e.Wiki, e.Author, e.URL = fmt.Sprint("example-", i+1), "xwiki", "dee", "https://wiki.example.com/"+e.Page
	}
	_, err = client.PostEvents(ctx, events...)
	return err
}
