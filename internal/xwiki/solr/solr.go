// Package solr reads and updates the cores of XWiki's remote Solr 9.
//
// A read is whole or an error. Every write is an atomic update, which leaves the
// fields that it does not name alone and can be repeated, and is committed before
// it returns. A write that fails may have been applied in part. Values never
// become query syntax, and credentials appear in no error.
package solr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/soloist/soloist/index/fetch"
)

const (
	// MaxValues is the most for AnyOf, well under Solr's 1,024 clauses.
	MaxValues = 500
	batchDocs = 500
	// retryPause is short, since callers come back by themselves.
	retryPause = 50 * time.Millisecond
)

// Cores are the two that we use.
type Cores struct{ Extensions, Events Core }

// Core is one core.
type Core struct {
	site *fetch.Site
	name string
}

// Open takes XWiki's solr.remote.baseURL and corePrefix, and contacts nothing.
func Open(baseURL, prefix string) (*Cores, error) {
	site, err := fetch.New(fetch.Options{Attempts: 2, Backoff: retryPause}).Site(baseURL)
	if err != nil {
		return nil, err
	}
	return &Cores{Core{site, prefix + "_extension_index_9"}, Core{site, prefix + "_events_9"}}, nil
}

var quoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// AnyOf is the query for documents whose string field has one of the values.
func AnyOf(field string, values []string) string {
	terms := make([]string, len(values))
	for i, value := range values {
		terms[i] = `"` + quoted.Replace(value) + `"`
	}
	return field + ":(" + strings.Join(terms, " OR ") + ")"
}

type request struct {
	Query  string `json:"query"`
	Fields string `json:"fields,omitempty"`
	Sort   string `json:"sort,omitempty"`
	Limit  int    `json:"limit"`
	Params struct {
		Cursor string `json:"cursorMark,omitempty"`
	} `json:"params"`
	Facet map[string]facet `json:"facet,omitempty"`
}

type facet struct {
	Type  string `json:"type"`
	Field string `json:"field"`
	Limit int    `json:"limit"`
}

type reply[Doc any] struct {
	Header *struct {
		Partial bool `json:"partialResults"`
	} `json:"responseHeader"`
	Response struct{ Docs []Doc }
	Cursor   string `json:"nextCursorMark"`
	Facets   struct {
		Values struct{ Buckets []struct{ Val string } }
	}
}

// Solr would otherwise replace ${...} in a value, even between quotes.
const selectPath = "/select?wt=json&omitHeader=false&expandMacros=false"

func post[Doc, Body any](ctx context.Context, c Core, path string, body Body) (r reply[Doc], err error) {
	data, err := json.Marshal(body)
	if err == nil {
		data, err = c.site.Post(ctx, fetch.Path(c.name)+path, data)
	}
	switch {
	case errors.Is(err, fetch.ErrNotFound):
		return r, fmt.Errorf("%s has no core %s; check --solr-url and --solr-core-prefix", c.site, c.name)
	case err != nil:
		return r, err
	case json.Unmarshal(data, &r) != nil || r.Header == nil:
		return r, fmt.Errorf("the reply of %s is not that of XWiki's core %s", c.site, c.name)
	case r.Header.Partial:
		return r, fmt.Errorf("the core %s gave only part of its results", c.name)
	}
	return r, nil
}

func (c Core) String() string { return c.name }

// Check finds out whether the core can be read.
func (c Core) Check(ctx context.Context) error {
	_, err := post[struct{}](ctx, c, selectPath, request{Query: "*:*"})
	if err != nil {
		return fmt.Errorf("cannot read Solr: %w", err)
	}
	return nil
}

// Select reads some fields, given with commas, of every document that matches.
func Select[Doc any](ctx context.Context, c Core, query, fields string) (docs []Doc, err error) {
	ask := request{Query: query, Fields: fields, Sort: "id asc", Limit: batchDocs}
	for ask.Params.Cursor = "*"; ; {
		r, err := post[Doc](ctx, c, selectPath, ask)
		if err != nil {
			return nil, err
		}
		if docs = append(docs, r.Response.Docs...); len(r.Response.Docs) < batchDocs || r.Cursor == ask.Params.Cursor {
			return docs, nil
		}
		ask.Params.Cursor = r.Cursor
	}
}

// Values lists the distinct values of a string field, in the documents that match.
func (c Core) Values(ctx context.Context, query, field string) (values []string, err error) {
	r, err := post[struct{}](ctx, c, selectPath, request{Query: query + " AND " + field + ":[* TO *]", Facet: map[string]facet{"values": {"terms", field, -1}}})
	for _, bucket := range r.Facets.Values.Buckets {
		values = append(values, bucket.Val)
	}
	return values, err
}

// Change is an atomic update of one document.
type Change struct {
	ID string
	// MustExist fails the update where it would bring back a deleted document.
	MustExist bool
	// Set has the new value of each field; null removes it. Remove has values to take out of lists.
	Set, Remove Fields
}

// Fields is JSON values by name.
type Fields map[string]json.RawMessage

// FieldsOf takes a struct of plain values apart.
func FieldsOf[T any](value T) (fields Fields) {
	data, _ := json.Marshal(value) // plain values never fail
	_ = json.Unmarshal(data, &fields)
	return fields
}

// MarshalJSON implements json.Marshaler.
func (c Change) MarshalJSON() ([]byte, error) {
	doc := FieldsOf(map[string]string{"id": c.ID})
	if c.MustExist {
		doc["_version_"] = json.RawMessage("1")
	}
	for modifier, fields := range map[string]Fields{"set": c.Set, "remove": c.Remove} {
		for name, value := range fields {
			doc[name] = fmt.Appendf(nil, "{%q:%s}", modifier, value)
		}
	}
	return json.Marshal(doc)
}

// Update applies and commits the changes. A batch that fails keeps no other back.
func (c Core) Update(ctx context.Context, changes []Change) (first error) {
	for batch := range slices.Chunk(changes, batchDocs) {
		if _, err := post[struct{}](ctx, c, "/update?wt=json&omitHeader=false&commit=true", batch); first == nil {
			first = err
		}
	}
	return first
}
