package osv

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/soloist/soloist/index/fetch"
)

const (
	maxBatch = 1000 // OSV's limit
	// MaxPages bounds the pages of one package's advisories, at up to 1,000 a page.
	MaxPages = 100
	// requestsAtOnce matches the fetcher's bound, so that replies do not pile up in memory.
	requestsAtOnce = fetch.DefaultPerHost
)

// A Cache keeps records between scans. It is called concurrently, and its errors fail the scan.
type Cache interface {
	// Get returns the record that was put under this id and stamp, or nil.
	Get(ctx context.Context, id, modified string) ([]byte, error)
	// Put stores a record, in place of any with the same id. Keep modified as text.
	Put(ctx context.Context, id, modified string, record []byte) error
}

// An API is an OSV server. With a Cache, it fetches only the records that changed, so a repeat scan
// takes one request for each 1,000 packages.
type API struct {
	Site  *fetch.Site
	Cache Cache
}

type query struct {
	Package   mavenName `json:"package"`
	PageToken string    `json:"page_token,omitempty"`
}

type result struct {
	Vulns []struct{ ID, Modified string }
	Next  string `json:"next_page_token"`
}

func (a API) records(ctx context.Context, packages []string, each func(record, error)) error {
	stamps := map[string]string{}
	for batch := range slices.Chunk(packages, maxBatch) {
		if err := a.list(ctx, batch, stamps, func(problem error) { each(record{}, problem) }); err != nil {
			return fmt.Errorf("ask OSV: %w", err)
		}
	}
	var mutex sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for id, modified := range stamps {
		group.Go(func() error {
			return a.record(ctx, id, modified, func(r record, problem error) {
				mutex.Lock()
				defer mutex.Unlock()
				each(r, problem)
			})
		})
	}
	return group.Wait()
}

// list adds the id and stamp of each advisory about the packages to stamps.
func (a API) list(ctx context.Context, packages []string, stamps map[string]string, report func(error)) error {
	var queries []query
	for _, name := range packages {
		queries = append(queries, query{Package: mavenName{"Maven", name}})
	}
	for page := 1; len(queries) > 0; page++ {
		results, err := a.queryBatch(ctx, queries)
		if err != nil {
			return err
		}
		var unfinished []query
		for i, q := range queries {
			for _, vuln := range results[i].Vulns {
				stamps[vuln.ID] = vuln.Modified
			}
			switch next := results[i].Next; {
			case next == "":
			case next == q.PageToken || page == MaxPages:
				report(fmt.Errorf("the advisories of %s: OSV's pages do not end", q.Package.Name))
			default:
				unfinished = append(unfinished, query{q.Package, next})
			}
		}
		queries = unfinished
	}
	return nil
}

func (a API) queryBatch(ctx context.Context, queries []query) ([]result, error) {
	body, err := json.Marshal(struct {
		Queries []query `json:"queries"`
	}{queries})
	if err != nil {
		return nil, err
	}
	data, err := a.Site.Post(ctx, "/v1/querybatch", body)
	if err != nil {
		return nil, err
	}
	var reply struct{ Results []result }
	if err := decode(data, &reply); err != nil {
		return nil, fmt.Errorf("the reply from %s is malformed: %w", a.Site, err)
	}
	// This is what keeps an error in JSON, sent with status 200, from reading as clean.
	if len(reply.Results) != len(queries) {
		return nil, fmt.Errorf("%s gave %d results for %d queries", a.Site, len(reply.Results), len(queries))
	}
	return reply.Results, nil
}

// record passes on one record or its problem, and returns only the cache's errors. The stamp is the
// listing's and not the record's own, so the two need not be written to the same precision.
func (a API) record(ctx context.Context, id, modified string, each func(record, error)) error {
	cached := a.Cache != nil && modified != ""
	if cached {
		data, err := a.Cache.Get(ctx, id, modified)
		if err != nil {
			return fmt.Errorf("read advisory %s from the cache: %w", id, err)
		}
		if r, err := parseRecord(data); err == nil {
			each(r, nil)
			return nil
		}
	}
	var r record
	data, err := a.Site.Get(ctx, fetch.Path("v1", "vulns", id), "application/json")
	if err == nil {
		r, err = parseRecord(data)
	}
	if err == nil && r.ID != id {
		err = fmt.Errorf("the reply is about %s", r.ID)
	}
	if err != nil {
		each(record{}, fmt.Errorf("advisory %s: %w", id, err))
		return nil
	}
	each(r, nil)
	if cached {
		if err := a.Cache.Put(ctx, id, modified, data); err != nil {
			return fmt.Errorf("put advisory %s in the cache: %w", id, err)
		}
	}
	return nil
}
