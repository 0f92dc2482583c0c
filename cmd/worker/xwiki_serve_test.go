package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
)

func TestFlagsWinOverXWikisFile(t *testing.T) {
	sample, err := os.ReadFile("../../internal/xwiki/settings/testdata/xwiki.properties")
	pgtest.Must(t, err)
	// None of the file's switches for XWiki's own work shows here.
	const ours = " scheduler=true grace=10m0s scan=24h0m0s repositories=[]"
	for _, c := range []struct{ name, file, flags, variable, want string }{
		{name: "all from the file", file: string(sample),
			want: `wiki-1 false shared ["/var/lib/xwiki/data/extension/repository"] smtp://wiki%40example.com:p%40ss,w%3Ard%2F%231@smtp.example.com:587` + ours},
		{name: "all from flags", file: string(sample), flags: "--member-id=m --standalone --index-scope=member --extensions-dir=/x --smtp-url=smtp://h",
			want: `m true member ["/x"] smtp://h` + ours},
		{name: "XWiki's defaults", file: "environment.permanentDirectory=/a\\,b\nmail.sender.host=h", want: ` true member ["/a,b/extension/repository"] ` + ours},
		{name: "flags at their defaults", flags: "--index-scope=shared", variable: "SOLOIST_STANDALONE=false", want: " false shared [] " + ours},
		{name: "a sender by flag", file: "mail.sender.host=h", flags: "--mail-from=a@example.com", want: "smtp://h:25?tls=off"},
		{name: "a bad value", file: "observation.remote.id=${sys:id}", want: "observation.remote.id holds a ${...} that has no value here; mend that, or give --member-id"},
		{name: "a bad value under a flag", file: "observation.remote.id=${sys:id}", flags: "--member-id=m", want: "m true"},
		{name: "a bad sender", file: "mail.sender.from=nobody", want: "or give --mail-from"},
		{name: "a user alone", flags: "--xwiki-user=u", want: "go together"},
		{name: "no app", flags: "--xwiki-user=u --xwiki-password=p", want: "needs --app-url"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.variable, "="); ok {
				t.Setenv(name, value)
			}
			path := filepath.Join(t.TempDir(), "xwiki.properties")
			pgtest.Must(t, os.WriteFile(path, []byte(c.file), 0o600))
			command, err := newParser().Parse(append(strings.Fields("serve --database-url=x --token=x "+c.flags), "--xwiki-properties", path))
			pgtest.Must(t, err)
			s := command.Selected().Target.Addr().Interface().(*serveCommand)
			err = cmp.Or(s.inheritFromXWiki(command), s.XWiki.check(s.AppURL))
			got := fmt.Sprintf("%s %v %s %q %s scheduler=%v grace=%v scan=%v repositories=%v", s.MemberID, s.Standalone, s.Index.IndexScope,
				s.Index.ExtensionsDir, s.Mail.SMTPURL, s.Scheduler, s.Mail.Grace, s.Index.ScanEvery, s.Index.Repository)
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}
