package action

import (
	"fmt"
	"strings"

	"github.com/soloist/soloist/internal/postgres"
)

// MaxOutput is how much of an action's output is kept: half from its start and
// half from its end, where the error usually is.
const MaxOutput = 64 << 10

const (
	half     = MaxOutput / 2
	redacted = "[secret]"
)

// capture keeps output in bounded memory.
type capture struct {
	head, tail []byte
	total      int64
	secrets    []string
}

func (c *capture) Write(p []byte) (int, error) {
	c.total += int64(len(p))
	room := min(half-len(c.head), len(p))
	c.head = append(c.head, p[:room]...)
	c.tail = append(c.tail, p[max(room, len(p)-half):]...)
	if len(c.tail) > 2*half {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-half:]...)
	}
	return len(p), nil
}

func (c *capture) String() string {
	if c.total <= MaxOutput {
		return postgres.Text(c.redact(string(c.head)+string(c.tail), false, false))
	}
	tail := string(c.tail[len(c.tail)-half:])
	return postgres.Text(fmt.Sprintf("%s\n[%d bytes left out]\n%s",
		c.redact(string(c.head), false, true), c.total-MaxOutput, c.redact(tail, true, false)))
}

// redact replaces every stretch that a secret covers, including the part of one
// that a cut has left at the start or the end.
func (c *capture) redact(text string, cutBefore, cutAfter bool) string {
	if len(c.secrets) == 0 {
		return text
	}
	hidden := make([]bool, len(text))
	hide := func(from, to int) {
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	for _, secret := range c.secrets {
		for from, covered := 0, 0; ; from++ {
			at := strings.Index(text[from:], secret)
			if at < 0 {
				break
			}
			from += at
			hide(max(from, covered), from+len(secret))
			covered = from + len(secret)
		}
		for n := 1; n < len(secret) && n <= len(text); n++ {
			if cutBefore && strings.HasSuffix(secret, text[:n]) {
				hide(0, n)
			}
			if cutAfter && strings.HasSuffix(text, secret[:n]) {
				hide(len(text)-n, len(text))
			}
		}
	}
	var clean strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			clean.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			clean.WriteString(redacted)
		}
	}
	return clean.String()
}
