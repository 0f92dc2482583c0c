package main

import (
	"context"
	"strings"
)

type pagesWhyCommand struct {
	onePage
	Time []string `arg:"" sep:"none" help:"03:00 or 2027-01-31 03:00 on the page's clock, or RFC 3339."`
}

func (c *pagesWhyCommand) Run(ctx context.Context) error {
	why, err := c.client().Why(ctx, c.ID, strings.Join(c.Time, " "))
	return show(c.outputFlags, why, err, func(t *table) {
		t.line("%s", why.Answer)
		for _, detail := range why.Details {
			t.line("  %s", detail)
		}
	})
}
