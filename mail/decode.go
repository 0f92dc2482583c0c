package mail

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/jsonbody"
)

// Limits of one request.
const (
	MaxBodyBytes = 32 << 20
	maxItems     = 100_000
)

// Limits of a field, in bytes. soloist.publish_event has the same. Together a
// watch's must fit one index entry.
const (
	maxID      = 512
	maxWiki    = 255
	maxPlace   = 1536
	maxTitle   = 4096
	maxSummary = 65536
	maxURL     = 8192
)

// decode reads one JSON object or an array of them, and has each one tidied.
// Every fault names its item and field.
func decode[T any](body []byte, noun string, tidy func(*T) error) ([]T, error) {
	body, err := jsonbody.Text(body)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		_, _ = decoder.Token() // the syntax is sound
	}
	var (
		items  = []T{}
		faults fault.Fields
	)
	for i := 0; decoder.More() && len(faults) < fault.MaxFields; i++ {
		if i == maxItems {
			return nil, fault.New(fault.Invalid, "a request has at most %d %ss", maxItems, noun)
		}
		var item T
		if err = explain(decoder.Decode(&item)); err == nil {
			err = tidy(&item)
		}
		if err != nil {
			faults.Add(i, fmt.Sprintf("%s %d", noun, i), err)
		}
		items = append(items, item)
	}
	return items, faults.Err()
}

// explain puts a decoder's error in the caller's words.
func explain(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.String: "text", reflect.Bool: "true or false", reflect.Slice: "a list", reflect.Struct: "an object"}
		return fault.Fieldf(mismatch.Field, "expected %s, got a JSON %s", want[mismatch.Type.Kind()], mismatch.Value)
	}
	if quoted, unknown := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); unknown {
		name, _ := strconv.Unquote(quoted)
		return fault.Fieldf(fmt.Sprintf("%.80s", name), "unknown field")
	}
	return err
}

// optional trims a field and checks that it can be stored.
func optional(name string, value *string, limit int) error {
	switch *value = strings.Trim(*value, " \t\r\n"); {
	case len(*value) > limit:
		return fault.Fieldf(name, "is longer than %d bytes", limit)
	case strings.Contains(*value, "\x00"):
		return fault.Fieldf(name, "holds a NUL")
	}
	return nil
}

func required(name string, value *string, limit int) error {
	err := optional(name, value, limit)
	if err == nil && *value == "" {
		return fault.Fieldf(name, "is required")
	}
	return err
}

// identifiers checks a list of user ids or event types.
func identifiers(name string, values []string) error {
	for i := range values {
		if required(name, &values[i], maxID) != nil {
			return fault.Fieldf(name, "item %d must be text of 1 to %d bytes", i, maxID)
		}
	}
	return nil
}

// moment checks an optional date, and rewrites it as PostgreSQL can read it.
func moment(name string, value *string) error {
	if *value = strings.TrimSpace(*value); *value == "" {
		return nil
	}
	var t time.Time
	var err error
	// Databases put a space before the time, and Java and strftime no colon in the offset.
	for _, offset := range []string{"Z07:00", "Z0700", "Z07"} {
		if t, err = time.Parse("2006-01-02T15:04:05"+offset, strings.Replace(strings.ToUpper(*value), " ", "T", 1)); err == nil {
			break
		}
	}
	switch t = t.UTC(); {
	case err != nil, t.Year() < 1:
		return fault.Fieldf(name, "must be like 2026-03-01T09:30:00Z, with Z or an offset")
	case time.Until(t) > 24*time.Hour:
		return fault.Fieldf(name, "is more than a day in the future")
	}
	*value = t.Format(time.RFC3339Nano)
	return nil
}
