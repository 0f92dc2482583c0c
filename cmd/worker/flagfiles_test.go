package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

func TestAFileGivesAListOneValueALine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notify")
	pgtest.Must(t, os.WriteFile(path, []byte("\uFEFF\"Doe, Ann\" <ann@example.com>\r\n\r\n bob@example.com\rcy@example.com\n"), 0o600))
	t.Setenv("SOLOIST_NOTIFY_FILE", path)
	var flags struct{ Notify mail.Outbox }
	_, err := kong.Must(&flags, kong.DefaultEnvars("SOLOIST"), kong.Resolvers(kong.ResolverFunc(fromFile))).Parse(nil)
	pgtest.Must(t, err)
	if got := flags.Notify.Mailboxes(); !slices.Equal(got, []string{"ann@example.com", "bob@example.com", "cy@example.com"}) {
		t.Errorf("--notify is %q", got)
	}
}
