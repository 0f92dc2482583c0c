package main

import (
	"testing"

	"github.com/alecthomas/kong"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

// A finding is announced once, so one that went to nobody would never be mailed.
func TestABlankNotifyListAnnouncesNothing(t *testing.T) {
	t.Parallel()
	for list, want := range map[string]bool{"": false, " ": false, ",": false, " ,ann@example.com": true} {
		var flags struct{ Notify mail.Outbox }
		_, err := kong.Must(&flags).Parse([]string{"--notify", list})
		pgtest.Must(t, err)
		if got := announcer(flags.Notify) != nil; got != want {
			t.Errorf("--notify %q announces: %t", list, got)
		}
	}
}
