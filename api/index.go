package api

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/soloist/soloist/index"
	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/jsonbody"
	"github.com/soloist/soloist/internal/paging"
)

const maxInventoryBytes = 32 << 20

// Inventory is every extension that an app has.
type Inventory struct {
	Extensions []extension.Extension `json:"extensions" nullable:"false"`
}

// Vulnerabilities is a stretch of findings, with how far they can be believed.
type Vulnerabilities struct {
	paging.List[index.Vulnerability]
	Scan index.ScanState `json:"scan"`
}

// DismissalRequest says why a vulnerability does not matter.
type DismissalRequest struct {
	Reason    string `json:"reason" maxLength:"10000"`
	Extension string `json:"extension,omitempty" doc:"Only in this extension. Left out: in all."`
}

func (s *server) indexRoutes() {
	handle(s, route{id: "get-index", method: http.MethodGet, path: "/index", summary: "Show the state of the index, its sources and the scan"},
		func(ctx context.Context, _ *struct{}) (index.Overview, error) { return s.Index.Overview(ctx) })

	handle(s, route{id: "list-extensions", method: http.MethodGet, path: "/extensions", summary: "Search the index, by id"},
		func(ctx context.Context, in *index.Query) (paging.List[index.Entry], error) {
			return s.Index.Search(ctx, *in)
		})

	handle(s, route{id: "list-upgrades", method: http.MethodGet, path: "/upgrades", summary: "List newer compatible versions of installed extensions"},
		func(ctx context.Context, in *index.UpgradeQuery) (paging.List[index.Upgrade], error) {
			return s.Index.Upgrades(ctx, *in)
		})

	handleFull(s, route{
		id: "put-inventory", method: http.MethodPut, path: "/inventory", summary: "Replace what the app beside this member has reported",
		forApp: true, maxBody: maxInventoryBytes, rawBody: schemaOf[Inventory](s),
	}, func(ctx context.Context, in *struct{ RawBody []byte }) (*struct{}, error) {
		inventory, err := parseInventory(in.RawBody)
		if err != nil {
			return nil, err
		}
		return nil, s.Index.Publish(ctx, inventory.Extensions)
	})

	handle(s, route{id: "list-vulnerabilities", method: http.MethodGet, path: "/vulnerabilities", summary: "List findings, worst first, with the state of the scan"},
		func(ctx context.Context, in *index.FindingQuery) (found Vulnerabilities, err error) {
			// The state first: a scan that ends in between then cannot vouch for the list from before it.
			if found.Scan, err = s.Index.Scan(ctx); err == nil {
				found.List, err = s.Index.Vulnerabilities(ctx, *in)
			}
			return found, err
		})

	handle(s, route{id: "list-dismissals", method: http.MethodGet, path: "/dismissals", summary: "List dismissals, by id"},
		func(ctx context.Context, in *paging.Request) (paging.List[index.Dismissal], error) {
			return s.Index.Dismissals(ctx, *in)
		})

	handle(s, route{id: "put-dismissal", method: http.MethodPut, path: "/dismissals/{id}", summary: "Dismiss a vulnerability, under all its names"},
		func(ctx context.Context, in *struct {
			ID   string `path:"id"`
			Body DismissalRequest
		}) (index.Dismissal, error) {
			return s.Index.Dismiss(ctx, in.ID, in.Body.Extension, in.Body.Reason, actor(ctx))
		})

	handleFull(s, route{id: "delete-dismissal", method: http.MethodDelete, path: "/dismissals/{id}", summary: "Reopen a vulnerability"},
		func(ctx context.Context, in *struct {
			ID        string `path:"id"`
			Extension string `query:"extension" doc:"Only the dismissal for this extension."`
		}) (*struct{}, error) {
			return nil, s.Index.Reopen(ctx, in.ID, in.Extension)
		})
}

// parseInventory is strict, since a misspelled key would read as "nothing is installed".
func parseInventory(body []byte) (inventory Inventory, err error) {
	if body, err = jsonbody.Text(body); err != nil {
		return inventory, err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	const shape = `send {"extensions": [{"id": ..., "version": ...}, ...]}`
	if err := decoder.Decode(&inventory); err != nil {
		return inventory, fault.New(fault.Invalid, "%v; %s", err, shape)
	}
	if inventory.Extensions == nil {
		return inventory, fault.New(fault.Invalid, "the body is not an object with a list of extensions; %s", shape)
	}
	return inventory, nil
}

// Index reads the state of the index and the scan.
func (c *Client) Index(ctx context.Context) (index.Overview, error) {
	return call[index.Overview](ctx, c, request{path: "/index"})
}

// Extensions searches the index.
func (c *Client) Extensions(ctx context.Context, q index.Query) (paging.List[index.Entry], error) {
	return call[paging.List[index.Entry]](ctx, c, request{path: "/extensions", query: queryOf(q)})
}

// Upgrades lists the upgrades available.
func (c *Client) Upgrades(ctx context.Context, q index.UpgradeQuery) (paging.List[index.Upgrade], error) {
	return call[paging.List[index.Upgrade]](ctx, c, request{path: "/upgrades", query: queryOf(q)})
}

// PutInventory replaces what the app beside this member has reported.
func (c *Client) PutInventory(ctx context.Context, extensions ...extension.Extension) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodPut, path: "/inventory", body: Inventory{append([]extension.Extension{}, extensions...)}})
	return err
}

// Vulnerabilities lists findings.
func (c *Client) Vulnerabilities(ctx context.Context, q index.FindingQuery) (Vulnerabilities, error) {
	return call[Vulnerabilities](ctx, c, request{path: "/vulnerabilities", query: queryOf(q)})
}

// Dismissals lists dismissals.
func (c *Client) Dismissals(ctx context.Context, r paging.Request) (paging.List[index.Dismissal], error) {
	return call[paging.List[index.Dismissal]](ctx, c, request{path: "/dismissals", query: queryOf(r)})
}

// Dismiss dismisses a vulnerability, by any of its names.
func (c *Client) Dismiss(ctx context.Context, id string, why DismissalRequest) (index.Dismissal, error) {
	return call[index.Dismissal](ctx, c, request{method: http.MethodPut, path: "/dismissals/" + url.PathEscape(id), body: why})
}

// Reopen removes the dismissals of a vulnerability. The extension may be empty.
func (c *Client) Reopen(ctx context.Context, id, extension string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: "/dismissals/" + url.PathEscape(id), query: url.Values{"extension": {extension}}})
	return err
}
