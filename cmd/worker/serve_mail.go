package main

import "context"

type mailFlags struct{}

type mailCommands struct{}

func (f *mailFlags) wire(context.Context, *node) error { return nil }

func (d *demo) addMail(context.Context) error { return nil }
