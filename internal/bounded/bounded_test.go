package bounded

import (
	"errors"
	"strings"
	"testing"
)

func TestTheLimitIsInclusive(t *testing.T) {
	if data, err := Read(strings.NewReader("four"), 4); string(data) != "four" || err != nil {
		t.Errorf("at the limit: %q, %v", data, err)
	}
	if data, err := Read(strings.NewReader("four"), 3); data != nil || !errors.Is(err, ErrTooLarge) {
		t.Errorf("over the limit: %q, %v", data, err)
	}
}
