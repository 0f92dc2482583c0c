package repository

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"sync"

	"github.com/soloist/soloist/index/extension"
)

const (
	// maxListed bounds a listing. XWiki's public repository has a few thousand entries.
	maxListed = 200_000
	// pagesAtOnce is how many pages are asked for together.
	pagesAtOnce = 8
)

// A listing has no stable order, so pages can overlap and miss entries. Each pass that comes up
// short is followed by one with larger pages, which have fewer seams to lose an entry in.
var pageSizes = []int{100, 1000, 10_000}

// A Listing is the latest version of each extension in a repository, without dependencies.
type Listing struct {
	Extensions []extension.Extension
	// Problems names the pages and entries that could not be read, and any shortfall. With any, the
	// listing is partial, and an extension's absence from it means nothing.
	Problems []error
}

// List crawls the repository. It returns an error if nothing could be listed, or if ctx ends. The
// listing of a maven repository is empty. If progress is not nil, it is called after each page with
// the entries seen and the total that the repository gives, which is 0 if it gives none.
func (r *Repository) List(ctx context.Context, progress func(seen, total int)) (Listing, error) {
	if r.Type == Maven {
		return Listing{}, nil
	}
	c := crawl{Repository: r, progress: progress, seen: map[string]int{}}
	for i, size := range pageSizes {
		c.pass = i + 1
		err := c.walk(ctx, size)
		if ctx.Err() != nil || (err != nil && len(c.seen) == 0) {
			return Listing{}, r.named(cmp.Or(ctx.Err(), err))
		}
		if err == nil && len(c.seen) >= c.total {
			return c.Listing, nil
		}
		if err != nil {
			c.Problems = append(c.Problems, r.named(err))
			return c.Listing, nil
		}
	}
	c.Problems = append(c.Problems, r.named(fmt.Errorf("it counts %d extensions, but its pages gave %d", c.total, len(c.seen))))
	return c.Listing, nil
}

type crawl struct {
	*Repository
	Listing
	progress func(seen, total int)
	seen     map[string]int // the last pass that met each entry
	pass     int
	total    int
}

type page struct {
	XMLName xml.Name `xml:"extensionsSearchResult"`
	Total   int      `xml:"totalHits"`
	Entries []entry  `xml:"extensions"`
}

// walk makes one pass over the pages.
func (c *crawl) walk(ctx context.Context, size int) error {
	first, err := c.page(ctx, 0, size)
	if err != nil {
		return err
	}
	// A server may give less than was asked, and that is then the length of its pages.
	stride := len(first.Entries)
	c.total = max(first.Total, 0)
	c.add(first)
	if stride == 0 || (first.Total == stride && stride < size) {
		return nil
	}
	if first.Total <= stride { // no total, or one that may count only this page
		return c.walkToTheEnd(ctx, stride)
	}
	var failures []error
	for start, fresh := stride, true; start < c.total && fresh; start += stride * pagesAtOnce {
		if len(c.seen) > maxListed {
			return errTooLong
		}
		pages := make([]page, min(pagesAtOnce, (c.total-start-1)/stride+1))
		errs := make([]error, len(pages))
		var group sync.WaitGroup
		for i := range pages {
			group.Go(func() { pages[i], errs[i] = c.page(ctx, start+i*stride, stride) })
		}
		group.Wait()
		fresh = false
		for i, p := range pages {
			if errs[i] != nil {
				failures = append(failures, errs[i])
			} else if c.add(p) {
				fresh = true
			}
		}
	}
	return errors.Join(failures...)
}

var errTooLong = fmt.Errorf("the listing goes on past the limit of %d extensions", maxListed)

// walkToTheEnd reads one page after another, up to a short one.
func (c *crawl) walkToTheEnd(ctx context.Context, stride int) error {
	for start := stride; start <= maxListed; start += stride {
		p, err := c.page(ctx, start, stride)
		if err != nil {
			return err
		}
		before := len(c.seen)
		c.add(p)
		// With no total to check against, an entry met twice is the only sign that another was missed.
		if len(c.seen)-before < len(p.Entries) {
			return fmt.Errorf("the page at %d repeats earlier entries, and no total says how many there are", start)
		}
		if len(p.Entries) < stride {
			return nil
		}
	}
	return errTooLong
}

func (c *crawl) page(ctx context.Context, start, number int) (page, error) {
	return get[page](ctx, c.site, fmt.Sprintf("/repository/search?start=%d&number=%d&q=", start, number))
}

// add reports whether the page held an entry that this pass had not met.
func (c *crawl) add(p page) (fresh bool) {
	for _, x := range p.Entries {
		key := cmp.Or(x.ID, x.Name+"/"+x.Version)
		last := c.seen[key]
		c.seen[key], fresh = c.pass, fresh || last != c.pass
		if last != 0 {
			continue
		}
		if e, err := x.extension(); err != nil {
			c.Problems = append(c.Problems, c.named(fmt.Errorf("entry %.200q: %w", key, err)))
		} else {
			c.Extensions = append(c.Extensions, e)
		}
	}
	if c.progress != nil {
		c.progress(len(c.seen), c.total)
	}
	return fresh
}
