package main

import (
	"context"

	"github.com/soloist/soloist/mail"
)

type mailFlags struct {
	Notify []mail.Address `placeholder:"ADDRESS" help:"Who gets security notices and word of failing pages. Repeatable."`
}

type mailCommands struct{}

func (f *mailFlags) wire(_ context.Context, n *node) error {
	n.notify = mail.Outbox(f.Notify).Add
	return nil
}

func (d *demo) addMail(context.Context) error { return nil }
