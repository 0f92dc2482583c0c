// Package paging is the keyset paging that every list shares. A cursor holds
// the sort key of the last item, so a late page costs what the first does.
package paging

import (
	"encoding/base64"
	"encoding/json"

	"github.com/soloist/soloist/internal/fault"
)

const (
	defaultLimit = 100
	// MaxLimit is the most items in one reply.
	MaxLimit = 1000
)

// Request asks for one stretch of a list.
type Request struct {
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" default:"100" doc:"How many items to return."`
	Cursor string `query:"cursor" doc:"The next of the reply before."`
}

// List is one stretch of a list.
type List[T any] struct {
	Items []T     `json:"items" nullable:"false"`
	Next  *string `json:"next" doc:"The cursor of the next stretch, or null at the end."`
}

// Fetch calls query with the key after which to go on (start, without a
// cursor) and the number of rows to read.
func Fetch[T, K any](r Request, start K, key func(T) K, query func(after K, limit int) ([]T, error)) (List[T], error) {
	if r.Cursor != "" {
		raw, err := base64.RawURLEncoding.DecodeString(r.Cursor)
		if err != nil || json.Unmarshal(raw, &start) != nil {
			return List[T]{}, fault.Fieldf("cursor", "not a cursor of this list; pass the next of the reply before")
		}
	}
	limit := min(r.Limit, MaxLimit)
	if limit <= 0 {
		limit = defaultLimit
	}
	items, err := query(start, limit+1)
	if err != nil || len(items) == 0 {
		return List[T]{Items: []T{}}, err
	}
	if len(items) <= limit {
		return List[T]{Items: items}, nil
	}
	raw, err := json.Marshal(key(items[limit-1]))
	return List[T]{Items: items[:limit], Next: new(base64.RawURLEncoding.EncodeToString(raw))}, err
}
