package admin

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/soloist/soloist/internal/fault"
)

// request is what a view or a form was asked.
type request struct {
	url.Values
	actor string // who sent the form, for the history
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

// problem is why a request was not met, as its sender is told.
type problem struct {
	Status int    `json:"-"`
	Detail string `json:"message"`
	Field  string `json:"field,omitempty"`
}

func (s *site) problem(operation string, err error) (p problem) {
	p.Status, p.Detail = s.Problem(operation, err)
	field, _ := errors.AsType[fault.Field](err)
	if fields, _ := errors.AsType[fault.Fields](err); len(fields) > 0 {
		field = fields[0]
	}
	p.Field = field.Name
	return p
}
