package integration

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

func TestEachReplyOfTheRelayEndsOnlyItsOwnMail(t *testing.T) {
	t.Parallel()
	type fault struct {
		stage inbox.Stage
		reply error
		times int64
		// What should come of it.
		state            mail.State
		attempts, copies int
		reason           string
	}
	const always = 100
	faults := map[string]fault{
		"fine":       {state: mail.Sent, attempts: 1, copies: 1},
		"unknown":    {inbox.Recipient, inbox.Code(550, "no such user"), always, mail.Failed, 1, 0, "550 no such user"},
		"spam":       {inbox.Content, inbox.Code(554, "looks like spam"), always, mail.Failed, 1, 0, "554 looks like spam"},
		"greylisted": {inbox.Recipient, inbox.Code(450, "later"), 1, mail.Sent, 2, 1, ""},
		"full":       {inbox.Content, inbox.Code(452, "later"), 1, mail.Sent, 2, 1, ""},
		"closing":    {inbox.Recipient, inbox.Code(421, "going down"), 2, mail.Sent, 1, 1, ""},
		"cut":        {inbox.Recipient, inbox.HangUp, 2, mail.Sent, 1, 1, ""},
		"no-quit":    {inbox.Answered, inbox.HangUp, always, mail.Sent, 1, 1, ""},
		"mute-once":  {inbox.Kept, inbox.HangUp, 1, mail.Sent, 2, 2, ""},
		"mute":       {inbox.Kept, inbox.HangUp, always, mail.Failed, 2, 2, "no reply to the final dot"},
	}
	var (
		mended atomic.Bool
		users  []mail.User
	)
	seen := map[string]*atomic.Int64{}
	for name := range faults {
		users, seen[name] = append(users, watcher(name)), new(atomic.Int64)
	}
	c := newMailCluster(t, inbox.Config{Reply: func(stage inbox.Stage, to string) error {
		name, _, _ := strings.Cut(to, "@")
		if f := faults[name]; f.reply != nil && f.stage == stage && !mended.Load() && seen[name].Add(1) <= f.times {
			return f.reply
		}
		return nil
	}})
	a := c.start("a")
	a.putUsers(users...)
	a.post(dueEvent("e"))
	copies := map[string]int{}
	for _, m := range c.settled() {
		copies[m.Header.Get("Message-ID")]++
	}
	mails := a.mails()
	for _, m := range mails {
		f, got := faults[*m.User], copies["<"+*m.MessageID+">"]
		if m.State != f.state || m.Attempts != f.attempts || got != f.copies || !strings.Contains(m.Reason, f.reason) {
			t.Errorf("%s is %s after %d attempts, with %d copies: %s", *m.User, m.State, m.Attempts, got, m.Reason)
		}
	}
	if len(mails) != len(faults) {
		t.Errorf("there are %d mails", len(mails))
	}

	a.awaitWarning("mail has failed")
	if listed := a.cli("", "mails", "list", "--state", "failed").stdout; strings.Count(listed, "@example.com") != 3 {
		t.Errorf("the failed mails are listed as:\n%s", listed)
	}
	mended.Store(true)
	moved := watcher("unknown")
	moved.Email = "moved@example.com"
	a.putUsers(moved)
	if none := must(a.RetryMails(t.Context(), []int64{}))(t); none.Retried != 0 {
		t.Errorf("an empty list retried %d mails", none.Retried)
	}
	if said := a.cli("", "mails", "retry"); !strings.Contains(said.stdout, ": 3.") {
		t.Errorf("the retry says %+v", said)
	}
	c.settled()
	if c.rows("mails WHERE state = 'sent'") != len(faults) || c.rows("mails WHERE recipient = 'moved@example.com'") != 1 {
		t.Errorf("after the retry: %+v", a.mails())
	}
}

func TestARelayThatTakesNoMailBurnsNoAttempts(t *testing.T) {
	t.Parallel()
	const password = "hunter2-secret"
	refuseSender := func(inbox.Stage, string) error { return inbox.Code(553, "not your domain") }
	for warning, broken := range map[string]*inbox.Config{
		"connection refused": nil,
		"535":                {User: "wiki", Password: "another"},
		"553":                {User: "wiki", Password: password, Reply: refuseSender},
	} {
		t.Run(warning, func(t *testing.T) {
			t.Parallel()
			// No other test listens on this address, so its port stays ours while it is closed.
			working := inbox.Config{Address: "127.0.0.25:0", User: "wiki", Password: password}
			if runtime.GOOS != "linux" {
				working.Address = ""
			}
			c := newMailCluster(t, working)
			working.Address = c.box.Address
			c.box.Close()
			if broken != nil {
				broken.Address = working.Address
				c.box = startInbox(t, *broken)
			}
			a := c.start("a", "--smtp-url", "smtp://wiki:"+password+"@"+working.Address)
			a.addWatchers(10)
			a.post(dueEvent("e"))
			a.awaitWarning(warning)
			told := a.cli("", "status").stdout + a.cli("", "mails", "list").stdout + a.log()
			if strings.Contains(told, password) {
				t.Errorf("the password shows:\n%s", told)
			}
			c.box.Close()
			c.box = startInbox(t, working)
			c.checkInbox(eachWatcher(10, "e"))
			if c.rows("mails WHERE attempts <> 1") > 0 || c.rows("mailers WHERE problem <> ''") > 0 {
				t.Errorf("once the relay is back: %+v", a.mails())
			}
		})
	}
}

func TestMailGoesOnlyOverTLSThatIsTrusted(t *testing.T) {
	t.Parallel()
	https := httptest.NewTLSServer(nil) // for its certificate
	https.Close()
	secure := &tls.Config{Certificates: https.TLS.Certificates}
	ca := filepath.Join(t.TempDir(), "ca.pem")
	pgtest.Must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: https.Certificate().Raw}), 0o600))
	for name, test := range map[string]struct {
		relay        inbox.Config
		url, warning string
		flags        []string
	}{
		"smtps":       {inbox.Config{TLS: secure, ImplicitTLS: true}, "smtps://u:p%40ss@%s", "", []string{"--smtp-ca", ca}},
		"STARTTLS":    {inbox.Config{TLS: secure}, "smtp://u:p%40ss@%s?tls=on", "", []string{"--smtp-ca", ca}},
		"no STARTTLS": {inbox.Config{}, "smtp://u:p%40ss@%s?tls=on", "does not support STARTTLS", nil},
		"untrusted":   {inbox.Config{TLS: secure}, "smtp://u:p%40ss@%s?tls=on", "certificate", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.relay.User, test.relay.Password = "u", "p@ss"
			c := newMailCluster(t, test.relay, test.flags...)
			a := c.start("a", "--smtp-url", strings.Replace(test.url, "%s", c.box.Address, 1))
			a.addWatchers(1)
			a.post(dueEvent("e"))
			if test.warning == "" {
				c.checkInbox(eachWatcher(1, "e"))
			} else if a.awaitWarning(test.warning); c.box.Count() > 0 {
				t.Error("the mail went out")
			}
		})
	}
}

func TestANoticePassesABacklogThatTheRateHoldsUp(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{}, "--smtp-rate", "5", "--smtp-connections", "1")
	a := c.start("a")
	a.addWatchers(2000) // for longer than a test waits
	a.post(dueEvent("e"))
	pgtest.Await(t, "some mails", func() bool { return c.box.Count() >= 3 })
	var ops mail.Address
	pgtest.Must(t, ops.UnmarshalText([]byte("ops@example.com")))
	pgtest.Must(t, pgx.BeginFunc(t.Context(), c.db, func(tx pgx.Tx) error {
		return mail.Outbox{ops}.Add(t.Context(), tx, "Two\r\nlines", "Text.\n.\nMore.")
	}))
	c.awaitSome("mails WHERE kind = 'notice' AND state = 'sent'")
	a.stop(syscall.SIGTERM)

	messages := must(c.box.Messages())(t)
	notice := messages[slices.IndexFunc(messages, func(m inbox.Message) bool { return m.To == "ops@example.com" })]
	if notice.Subject != "Two lines" || !strings.HasPrefix(notice.Text, "Text.\r\n.\r\nMore.") {
		t.Errorf("the notice is %+v", notice)
	}
	if c.rows("mails WHERE state = 'sent'") != len(messages) || c.rows("mails WHERE state = 'sending'") > 0 || len(messages) == 2001 {
		t.Errorf("after the stop %d mails have come, and %d are recorded", len(messages), c.rows("mails WHERE state = 'sent'"))
	}
	if c.box.Sessions() >= len(messages) {
		t.Errorf("%d mails took %d connections", len(messages), c.box.Sessions())
	}
}
