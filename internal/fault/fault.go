// Package fault holds the errors that are the caller's to mend, as opposed to
// ours or the database's. The API turns each kind into a status.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// The kinds of fault, for errors.Is.
var (
	NotFound = errors.New("not found") //nolint:revive,staticcheck // reads as fault.NotFound
	Conflict = errors.New("conflict")  //nolint:revive,staticcheck // the request does not fit the present state
	Stale    = errors.New("stale")     //nolint:revive,staticcheck // a precondition failed
	Invalid  = errors.New("invalid")   //nolint:revive,staticcheck // the request can never succeed
)

type fault struct {
	kind    error
	message string
}

func (f fault) Error() string { return f.message }
func (f fault) Unwrap() error { return f.kind }

// New returns an error of the given kind whose text is the message alone.
func New(kind error, format string, args ...any) error {
	return fault{kind, fmt.Sprintf(format, args...)}
}

// Field is what is wrong with one field of one item in a request.
type Field struct {
	Index   int    // of the item in the request
	Subject string // such as `page "a"`; may be empty
	Name    string // such as action.http.url; may be empty
	Message string
}

// Fieldf returns a fault in the named field. Fields.Add gives it its item.
func Fieldf(name, format string, args ...any) error {
	return Field{Name: name, Message: fmt.Sprintf(format, args...)}
}

func (f Field) Error() string {
	text := f.Message
	for _, prefix := range []string{f.Name, f.Subject} {
		if prefix != "" {
			text = prefix + ": " + text
		}
	}
	return text
}

func (f Field) Unwrap() error { return Invalid }

// MaxFields is how many faults of one request are reported.
const MaxFields = 20

// Fields collects the faults of a request with many items.
type Fields []Field

// Add records err, if any, against an item.
func (fs *Fields) Add(index int, subject string, err error) {
	if err == nil || len(*fs) == MaxFields {
		return
	}
	f := Field{Message: err.Error()}
	errors.As(err, &f)
	f.Index, f.Subject = index, subject
	*fs = append(*fs, f)
}

// Err is nil when nothing was added.
func (fs Fields) Err() error {
	if len(fs) == 0 {
		return nil
	}
	return fs
}

func (fs Fields) Error() string {
	lines := make([]string, len(fs))
	for i, f := range fs {
		lines[i] = f.Error()
	}
	return strings.Join(lines, "\n")
}

func (fs Fields) Unwrap() error { return Invalid }
