package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/filetree"
	"github.com/soloist/soloist/internal/xwiki"
	"github.com/soloist/soloist/pages"
)

type pagesApplyCommand struct {
	Paths   []string    `arg:"" optional:"" name:"path" sep:"none" help:"Files of YAML or JSON, XWiki's exports (.xar, .xml), folders of those, or - for standard input."`
	DryRun  bool        `help:"Change nothing; show what would change, and the next fire times."`
	Set     string      `placeholder:"NAME" help:"A name for these pages together."`
	Prune   bool        `help:"Delete the pages that this --set applied before and no longer has."`
	Exports exportFlags `embed:""`
	clientFlags
}

func (c *pagesApplyCommand) Run(ctx context.Context) error {
	if c.Prune && c.Set == "" {
		return errors.New("--prune needs --set NAME: it deletes only pages that were applied under that name")
	}
	if len(c.Paths) == 0 {
		if isTerminal(os.Stdin) {
			return errors.New("name a file or a folder of pages, or pipe them in")
		}
		c.Paths = []string{"-"}
	}
	files := pageFiles{exports: &c.Exports}
	for _, path := range c.Paths {
		files.read(path)
	}
	if len(files.faults) == 0 && len(files.pages) == 0 {
		return fmt.Errorf("there are no pages in %s", strings.Join(c.Paths, ", "))
	}
	if len(files.faults) > 0 {
		return refusal(files.faults)
	}
	if err := c.Exports.announce(ctx, c.clientFlags); err != nil {
		return err
	}
	applied, err := c.client().Apply(ctx, files.pages, pages.ApplyOptions{Set: c.Set, Prune: c.Prune, DryRun: c.DryRun})
	return show(c.outputFlags, applied, files.locate(err), func(t *table) {
		counts := map[pages.Outcome]int{}
		for _, change := range applied.Items {
			counts[change.Outcome]++
			var details []string
			if len(change.Changes) > 0 {
				details = append(details, describeChanges(change.Changes))
			}
			for i, tick := range change.Next {
				details = append(details, []string{"next ", "then "}[min(i, 1)]+cell(tick))
			}
			t.row(change.Outcome, change.ID, strings.Join(details, ", "))
		}
		t.line("%d created, %d updated, %d unchanged, %d deleted.", counts[pages.Created], counts[pages.Updated], counts[pages.Unchanged], counts[pages.Deleted])
		if c.DryRun {
			t.line("This was a dry run: nothing was changed.")
		}
	})
}

func refusal(faults []error) error {
	return errors.Join(append(faults[:min(len(faults), fault.MaxFields)], errors.New("nothing was changed"))...)
}

// pageFiles gathers pages, and remembers the file of each.
type pageFiles struct {
	pages   []pages.Definition
	files   []string
	first   map[string]string // the file of each id
	faults  []error
	exports *exportFlags
}

func (p *pageFiles) read(path string) {
	if path == "-" {
		p.parse("standard input", os.Stdin)
		return
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() { // a pipe too
		p.open(path)
		return
	}
	for file, err := range filetree.Walk(path, ".yaml", ".yml", ".json", ".xar", ".xml") {
		if err != nil {
			p.faults = append(p.faults, fmt.Errorf("%s: %w", file.Path, cmp.Or(errors.Unwrap(err), err)))
		} else {
			p.open(file.Path)
		}
		if len(p.faults) >= fault.MaxFields {
			return
		}
	}
}

func (p *pageFiles) open(path string) {
	file, err := os.Open(path)
	if err != nil {
		p.faults = append(p.faults, err)
		return
	}
	defer file.Close()
	p.parse(path, file)
}

func (p *pageFiles) parse(name string, file io.Reader) {
	content, err := io.ReadAll(io.LimitReader(file, pages.MaxFileBytes+1))
	var found []pages.Definition
	switch {
	case err != nil:
	case xwiki.IsExport(name, content):
		found, err = p.exports.read(name, file, content)
	case len(content) > pages.MaxFileBytes:
		err = fmt.Errorf("is larger than %d MiB", pages.MaxFileBytes>>20)
	default:
		found, err = pages.Parse(content)
	}
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			p.faults = append(p.faults, fmt.Errorf("%s: %s", name, line))
		}
	}
	if p.first == nil {
		p.first = map[string]string{}
	}
	for _, d := range found {
		if other, taken := p.first[d.ID]; taken && d.ID != "" {
			p.faults = append(p.faults, fmt.Errorf("%s: %s: id: is a duplicate of one in %s", name, pages.Subject(d.ID), other))
		}
		p.pages, p.files, p.first[d.ID] = append(p.pages, d), append(p.files, name), name
	}
}

// locate adds the file to each fault that the member found in a page.
func (p *pageFiles) locate(err error) error {
	problem, ok := errors.AsType[*api.Problem](err)
	if !ok {
		return err
	}
	var faults []error
	for _, e := range problem.Errors {
		var i int
		if _, err := fmt.Sscanf(e.Location, "body[%d]", &i); err == nil && i >= 0 && i < len(p.files) {
			faults = append(faults, fmt.Errorf("%s: %s", p.files[i], e.Message))
		}
	}
	if len(faults) == 0 {
		return err
	}
	return refusal(faults)
}
