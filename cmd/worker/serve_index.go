package main

import "context"

type indexFlags struct{}

type indexCommands struct{}

func (f *indexFlags) wire(context.Context, *node) error { return nil }

func (d *demo) addIndex(context.Context) error { return nil }
