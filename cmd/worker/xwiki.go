package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/soloist/soloist/internal/xwiki"
	"github.com/soloist/soloist/internal/xwiki/bridge"
	"github.com/soloist/soloist/migrations"
)

type xwikiCommand struct {
	Bridge    xwikiBridgeCommand    `cmd:"" help:"Write the XAR of the page that runs jobs inside XWiki."`
	Install   xwikiInstallCommand   `cmd:"" help:"Add triggers to XWiki's tables, so that edits of job pages arrive at once."`
	Uninstall xwikiUninstallCommand `cmd:"" help:"Remove those triggers."`
}

type xwikiBridgeCommand struct {
	File string `arg:"" optional:"" default:"soloist-bridge.xar" help:"Where to write it, or - for standard output."`
}

func (c *xwikiBridgeCommand) Run() error {
	if c.File == "-" {
		if isTerminal(os.Stdout) {
			return errors.New("a XAR is not text; name a file, or redirect the output")
		}
		return bridge.WriteXAR(os.Stdout)
	}
	var xar bytes.Buffer
	if err := cmp.Or(bridge.WriteXAR(&xar), os.WriteFile(c.File, xar.Bytes(), 0o644)); err != nil {
		return err
	}
	fmt.Printf("Wrote %s. Import it into the main wiki as a user with programming right; it adds the page %s.\n", c.File, bridge.Page)
	return nil
}

type xwikiTriggerFlags struct {
	databaseFlags
	xwikiSchemaFlags
	outputFlags
}

// change shows the schemas that were changed, even when others could not be.
func (f *xwikiTriggerFlags) change(ctx context.Context, done string, work func(xwiki.Tables) ([]string, error)) error {
	pool, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	schemas, err := work(f.tables(pool))
	if len(schemas) == 0 && err != nil {
		return err
	}
	return errors.Join(err, show(f.outputFlags, append([]string{}, schemas...), nil, func(t *table) {
		t.line("%s: %s", done, cmp.Or(strings.Join(schemas, ", "), "none"))
	}))
}

type xwikiInstallCommand struct{ xwikiTriggerFlags }

func (c *xwikiInstallCommand) Run(ctx context.Context) error {
	return c.change(ctx, "Schemas with triggers", func(tables xwiki.Tables) ([]string, error) {
		// The triggers' function is in our schema, which a wrong database should not get.
		if _, err := tables.Wikis(ctx); err != nil {
			return nil, err
		}
		if err := migrations.Up(ctx, tables.Pool); err != nil {
			return nil, err
		}
		return tables.Install(ctx)
	})
}

type xwikiUninstallCommand struct{ xwikiTriggerFlags }

func (c *xwikiUninstallCommand) Run(ctx context.Context) error {
	return c.change(ctx, "Schemas whose triggers were removed", func(tables xwiki.Tables) ([]string, error) { return tables.Uninstall(ctx) })
}
