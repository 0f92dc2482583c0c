package jsonbody

import (
	"errors"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/fault"
)

func TestAMarkedBodyReadsAsAPlainOne(t *testing.T) {
	t.Parallel()
	for _, body := range []string{`"é"`, "\uFEFF\"é\"", "\xff\xfe\"\x00\xe9\x00\"\x00"} {
		if text, err := Text([]byte(body)); string(text) != `"é"` {
			t.Errorf("%q gave %q, %v", body, text, err)
		}
	}
}

func TestAFaultNamesItsLine(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"[\r\n\"Zo\xeb\"]": "line 2 of the body is not UTF-8",
		"[\n1,\n]":         "line 3: invalid character ']'",
		"{}\n{}":           "line 2: invalid character '{' after top-level value",
		"":                 "line 1: unexpected end",
	} {
		if _, err := Text([]byte(body)); !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", body, err)
		}
	}
}
