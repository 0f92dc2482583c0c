package admin

import (
	"maps"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/paging"
)

const (
	maxFormBytes  = 8 << 20
	actionTimeout = time.Minute
	rowsPerView   = 25
)

// request is what a view or an action was asked.
type request struct {
	url.Values
	session
	actor string // for the history
}

func parseForm(r *http.Request) error {
	if err := r.ParseForm(); err != nil {
		return fault.New(fault.Invalid, "cannot read the form, which may have %d MiB: %v", maxFormBytes>>20, err)
	}
	return nil
}

func remoteHost(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// trimmed is a field that people type or paste.
func (r request) trimmed(name string) string { return strings.TrimSpace(r.Get(name)) }

func (r request) number(name string) (int64, error) {
	n, err := strconv.ParseInt(r.trimmed(name), 10, 64)
	if err != nil {
		return 0, fault.Fieldf(name, "%.40q is not a whole number", r.Get(name))
	}
	return n, nil
}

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
func list[F, T any](r request, fetch func(F) (paging.List[T], error)) (l listing[F, T], err error) {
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
	found, err := fetch(l.Filter)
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
