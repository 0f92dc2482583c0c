package admin

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
)

const rowsPerView = 25

// listing is one stretch of a list, with the filter that chose it.
type listing[F, T any] struct {
	Filter F
	Items  []T
	// Narrowed says that an empty list may be the filter's doing.
	Narrowed bool
	// The links to the first and the next stretch, if this is not the first or the last.
	First, Next string
}

// list calls fetch as the API would: the filter is read from the query by the
// same tags.
func list[F, T any](ctx context.Context, r request, fetch func(context.Context, F) (paging.List[T], error)) (l listing[F, T], err error) {
	filter := reflect.ValueOf(&l.Filter).Elem()
	for _, field := range reflect.VisibleFields(filter.Type()) {
		name, choices := field.Tag.Get("query"), field.Tag.Get("enum")
		switch value := r.trimmed(name); {
		case name == "limit":
			filter.FieldByIndex(field.Index).SetInt(rowsPerView)
		case name == "" || value == "":
		case choices != "" && !slices.Contains(strings.Split(choices, ","), value):
			return l, fault.Fieldf(name, "%.40q is not one of %s", value, choices)
		default:
			filter.FieldByIndex(field.Index).SetString(value)
			l.Narrowed = true
		}
	}
	found, err := fetch(ctx, l.Filter)
	l.Items = found.Items
	query := maps.Clone(r.Values)
	if query.Del("cursor"); r.Has("cursor") {
		l.First = "?" + query.Encode()
	}
	if found.Next != nil {
		query.Set("cursor", *found.Next)
		l.Next = "?" + query.Encode()
	}
	return l, err
}

// listOnly loads a view that is nothing but a list.
func listOnly[F, T any](fetch func(context.Context, F) (paging.List[T], error)) loader[listing[F, T]] {
	return func(ctx context.Context, r request) (listing[F, T], error) { return list(ctx, r, fetch) }
}
