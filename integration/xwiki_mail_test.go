package integration

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/xwiki/settings"
	"github.com/soloist/soloist/internal/xwiki/xwikitest"
	"github.com/soloist/soloist/mail"
)

const (
	ann, bob = "xwiki:XWiki.Ann", "xwiki:XWiki.Bob"
	longAgo  = "2020-01-01T00:00:00Z"
)

// wikiMail is a mail cluster whose database has a main wiki, in which Ann and Bob get live mail.
type wikiMail struct {
	*mailCluster
	solr *xwikitest.Solr
	wiki xwikitest.Database
}

func newWikiMail(t *testing.T) wikiMail {
	solr := startSolr(t)
	c := newMailCluster(t, inbox.Config{}, append(solr.Flags, patientLease, "--xwiki-public-url", "https://wiki.example.com/xwiki/")...)
	w := wikiMail{c, solr, xwikitest.Database{T: t, Pool: c.db}}
	w.wiki.CreateWiki("xwiki")
	w.user(ann, "ann@example.com", "live")
	w.user(bob, "bob@example.com", "LIVE")
	return w
}

// properties gives the flag for a clustered XWiki with this grace time.
func properties(t *testing.T, grace int) string {
	path := filepath.Join(t.TempDir(), "xwiki.properties")
	text := fmt.Sprintf("scheduler.enabled=false\nobservation.remote.enabled=true\nsolr.type=remote\nnotifications.emails.live.graceTime=%d", grace)
	pgtest.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return "--xwiki-properties=" + path
}

func (w wikiMail) carrier(t *testing.T, id string) *member {
	return w.start(id, "--xwiki-mail", properties(t, settings.ParkedGraceMinutes))
}

func (w wikiMail) user(reference, email, interval string) {
	w.wiki.Save(xwikitest.Page{Reference: reference, Class: "XWiki.XWikiUsers", Fields: map[string]string{"email": email}})
	w.interval(reference, interval)
}

func (w wikiMail) interval(reference, interval string) {
	w.wiki.Save(xwikitest.Page{
		Reference: reference, Class: "XWiki.Notifications.Code.NotificationEmailPreferenceClass", Fields: map[string]string{"interval": interval},
	})
}

// record stores an event that shows in a mail as [id]. With no date it is of now.
func (w wikiMail) record(id, date, owner string, listeners ...string) {
	quoted := make([]string, len(listeners))
	for i, user := range listeners {
		quoted[i] = fmt.Sprintf("%q", user)
	}
	w.solr.Write(xwikitest.Events, fmt.Sprintf(`[{"id": %q, "type": "[%[1]s]", "date": %[2]q, "observationInstanceId": %[3]q, "mailListeners": [%[4]s],
		"wiki": "sub", "document": "sub:A b.v1\\.%[1]s", "documentTitle": "Plans", "body": "not for mail", "unreadListeners": [%[5]q]}]`,
		id, cmp.Or(date, time.Now().UTC().Format(time.RFC3339)), owner, strings.Join(quoted, ","), ann))
}

func (w wikiMail) awaitListeners(lines ...string) {
	w.t.Helper()
	w.solr.Await(xwikitest.Events, "mailListeners:*", "id mailListeners", lines...)
}

func TestXWikiMailGoesOnlyToTheLiveUsersThatXWikiNamed(t *testing.T) {
	t.Parallel()
	w := newWikiMail(t)
	const (
		odd      = `xwiki:XWiki.O\.d" OR *:* ${q:x} {!x}, é`
		defaults = ":XWiki.Notifications.Code.NotificationAdministration"
	)
	w.wiki.CreateWiki("sub")
	w.wiki.CreateWiki("slow")
	w.interval("xwiki"+defaults, "live")
	w.interval("slow"+defaults, "weekly")
	w.user(odd, "odd@example.com", "")
	w.user("sub:XWiki.Ann", "subann@example.com", " ")
	w.user("slow:XWiki.Ann", "slowann@example.com", "")
	w.user("xwiki:XWiki.Daily", "daily@example.com", "daily")
	w.user("xwiki:XWiki.Broken", "two@example.com, addresses@example.com", "live")
	const fickle = "xwiki:XWiki.Fickle"
	w.user(fickle, "fickle@example.com", "live")
	left := []string{fickle, "slow:XWiki.Ann", "xwiki:XWiki.Daily", "xwiki:XWiki.Broken", "xwiki:XWiki.Deleted", "gone:XWiki.Ann"}
	a, b := w.carrier(t, "a"), w.carrier(t, "b")
	w.awaitSingleton(a)
	b.putUsers(mail.User{ID: "nosy", Email: "nosy@example.com", Watches: []mail.Watch{{Wiki: "sub"}}})

	w.record("e1", "", "b", slices.Concat([]string{ann, odd, "sub:XWiki.Ann"}, left)...)
	w.record("e2", "", "b", ann)
	w.record("e3", "", "a member of old", bob)
	w.record("e4", "", "b", "xwiki:XWiki.Daily")
	w.record("e5", "", "b", odd) // found by that name alone
	w.solr.Write(xwikitest.Events, `[{"id": "bare", "mailListeners": ["`+bob+`"]}]`)
	if w.solr.AwaitRounds(); w.rows("xwiki_deliveries") > 0 || w.solr.Updates.Load() > 0 || w.box.Count() > 0 {
		t.Fatal("a mail was taken, sent or released within its grace time")
	}
	w.solr.Write(xwikitest.Events, `{"delete": "e2"}`)
	w.interval(fickle, "daily")
	// e5 is not due, and goes along with its user's e1.
	w.solr.Write(xwikitest.Events, fmt.Sprintf(`[{"id": "e1", %s}, {"id": "e3", %[1]s}, {"id": "e4", %[1]s}]`, `"date": {"set": "`+longAgo+`"}`))
	w.awaitListeners(`"bare" ["`+bob+`"]`, `"e1" ["`+strings.Join(left, `","`)+`"]`, `"e4" ["xwiki:XWiki.Daily"]`)
	w.checkInbox(map[string]string{"ann": "e1", "odd": "e1 e5", "subann": "e1", "bob": "e3"})
	w.awaitNone("xwiki_deliveries WHERE released_at IS NULL")
	// An event keeps its other fields.
	w.solr.Await(xwikitest.Events, "id:e1", "documentTitle unreadListeners", `"Plans" ["`+ann+`"]`)

	if got := pgtest.Value[string](t, w.db, "SELECT string_agg(member, ' ' ORDER BY user_id = $1) FROM soloist.mails", bob); got != "b b b a" {
		t.Errorf("the owner sends, or else the singleton; but it was %q", got)
	}
	for _, m := range w.settled() {
		if !strings.Contains(m.Text, "https://wiki.example.com/xwiki/wiki/sub/view/A%20b/v1.e") || strings.Contains(m.Text, "not for mail") {
			t.Errorf("want a link and no body in:\n%s", m.Text)
		}
	}
}

func TestXWikiMailIsSentOnceThroughSolrOutagesAndHandovers(t *testing.T) {
	t.Parallel()
	w := newWikiMail(t)
	a := w.carrier(t, "a")
	w.awaitSingleton(a)
	b := w.carrier(t, "b")

	// Solr still shows what was sent, to the next singleton too, and after our mail was pruned.
	w.solr.ReadOnly.Store(true)
	w.record("e1", longAgo, "", ann)
	b.awaitWarning("cannot carry XWiki's live mail")
	pgtest.Exec(t, w.db, "DELETE FROM soloist.mails WHERE state = 'sent'; DELETE FROM soloist.events")
	a.stop(syscall.SIGKILL)
	w.awaitSingleton(b)
	// XWiki names an event's users one by one.
	w.solr.Write(xwikitest.Events, `[{"id": "e1", "mailListeners": {"add-distinct": "`+bob+`"}}]`)
	w.awaitSome("mails WHERE state = 'sent'")
	w.solr.AwaitRounds()
	w.awaitListeners(`"e1" ["` + ann + `","` + bob + `"]`)

	w.solr.Mute.Store(true)
	w.solr.ReadOnly.Store(false)
	w.awaitListeners()
	w.solr.Mute.Store(false)
	w.awaitNone("xwiki_deliveries WHERE released_at IS NULL")
	// As after a second XWiki prefiltered the same event, or Solr was restored.
	w.record("e1", longAgo, "", ann, bob)
	w.awaitListeners()

	// A worker that no longer takes mail still releases what was taken.
	w.solr.ReadOnly.Store(true)
	w.record("e2", longAgo, "", ann)
	w.record("gone", longAgo, "", bob)
	w.awaitSome("xwiki_deliveries WHERE event = 'gone'")
	w.record("early", "", "", bob)
	if w.solr.AwaitRounds(); w.rows("xwiki_deliveries WHERE event = 'early'") > 0 {
		t.Fatal("a mail that stays in Solr had its user's next event taken within the grace time")
	}
	b.stop(syscall.SIGTERM)
	w.solr.ReadOnly.Store(false)
	w.solr.Write(xwikitest.Events, `{"delete": ["gone", "early"]}`)
	w.record("e3", longAgo, "", bob)
	w.start("c", properties(t, settings.ParkedGraceMinutes))
	w.awaitListeners(`"e3" ["` + bob + `"]`)
	w.checkInbox(map[string]string{"ann": "e1 | e2", "bob": "e1 | gone"})
	w.awaitNone("xwiki_deliveries WHERE released_at IS NULL")
	if found := w.solr.Find(xwikitest.Events, "id:gone", "id"); found != "" {
		t.Error("releasing its mail brought a deleted event back")
	}
}

func TestXWikiMailWaitsWhileAnXWikiWouldSendItToo(t *testing.T) {
	t.Parallel()
	xa, xb := xwikitest.Start(t), xwikitest.Start(t)
	w := newWikiMail(t)
	xa.SetGrace(settings.ParkedGraceMinutes)
	listening := func(x *xwikitest.Server) bool { return must(x.Client().Report(t.Context()))(t).Listening }
	if !listening(xa) {
		t.Fatal("an XWiki starts with its listener")
	}
	a := w.start("a", append(beside(xa, xwikitest.Password), "--xwiki-mail")...)
	w.start("b", beside(xb, xwikitest.Password)...)
	a.awaitWarning("cannot carry XWiki's live mail: member b: its XWiki still sends live mail itself")
	pgtest.Await(t, "the listener to go", func() bool { return !listening(xa) })
	xa.Restart()
	w.record("e1", longAgo, "", ann)
	pgtest.Await(t, "the listener to go again", func() bool { return !listening(xa) })
	if w.solr.AwaitRounds(); w.rows("xwiki_deliveries") > 0 || !listening(xb) {
		t.Fatal("we got in the way of an XWiki that sends its own mail")
	}
	xb.SetGrace(settings.ParkedGraceMinutes)
	w.awaitListeners()
	w.checkInbox(map[string]string{"ann": "e1"})
}

func TestXWikiMailAndSolrRefuseFlagsThatCannotWork(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	// Nothing is contacted before a member has started.
	const solr, relay = "--solr-url=http://127.0.0.1:1/solr ", "--smtp-url=smtp://127.0.0.1:1 --mail-from=a@example.com "
	for flags, want := range map[string]string{
		"--xwiki-mail " + solr + relay + properties(t, 10): "set notifications.emails.live.graceTime=525600",
		"--xwiki-mail " + solr + relay:                     "cannot tell whether its XWiki sends live mail",
		"--xwiki-mail " + relay:                            "needs --solr-url",
		"--xwiki-mail " + solr:                             "and --smtp-url",
		solr + "--index-scope=member":                      "a Solr that the members share",
		"--solr-url=solr:8983":                             "must start with http",
	} {
		arguments := append(strings.Fields(flags), "--database-url", c.url, "--token", strings.Repeat("t", 16), "--listen", "127.0.0.1:0")
		runCommand(t, workerCommand(append([]string{"serve"}, arguments...)...), "").says(t, 1, want)
	}
}
