// Package jsonbody reads the JSON that an app posts, as an editor or a shell may have saved it.
package jsonbody

import (
	"bytes"
	"encoding/json"
	"errors"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/soloist/soloist/internal/fault"
)

// Text returns one sound JSON value in UTF-8, or a fault that names the line.
// encoding/json alone would turn two ids in another encoding into the same one.
func Text(body []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), body)
	if err != nil {
		return nil, fault.New(fault.Invalid, "line %d of the body is not UTF-8", lastLine(text))
	}
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &struct{}{})); bad {
		return nil, fault.New(fault.Invalid, "the body is not JSON: line %d: %v", lastLine(text[:max(syntax.Offset-1, 0)]), syntax)
	}
	return text, nil
}

func lastLine(text []byte) int { return 1 + bytes.Count(text, []byte("\n")) }
