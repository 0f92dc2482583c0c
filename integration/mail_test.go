package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/paging"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

// mailCluster is a cluster with a relay. Its grace is an hour, so that a test
// decides when mail is due, however slow the machine.
type mailCluster struct {
	*cluster
	box *inbox.Inbox
}

func startInbox(t testing.TB, config inbox.Config) *inbox.Inbox {
	box := onceFree(t, func() (*inbox.Inbox, error) { return inbox.Start(config) })
	t.Cleanup(box.Close)
	return box
}

func newMailCluster(t testing.TB, config inbox.Config, flags ...string) *mailCluster {
	box := startInbox(t, config)
	return &mailCluster{newCluster(t, slices.Concat([]string{
		"--smtp-url", "smtp://" + box.Address, "--mail-from", "Wiki <wiki@example.com>", "--grace", "1h", "--lease", "1500ms",
	}, flags)...), box}
}

func watcher(id string) mail.User {
	return mail.User{ID: id, Email: id + "@example.com", Watches: []mail.Watch{{Wiki: "w"}}}
}

// addWatchers makes users u0, u1 and so on.
func (m *member) addWatchers(n int) {
	users := make([]mail.User, n)
	for i := range users {
		users[i] = watcher(fmt.Sprint("u", i))
	}
	m.putUsers(users...)
}

func (m *member) putUsers(users ...mail.User) {
	m.cluster.t.Helper()
	must(m.PutUsers(m.cluster.t.Context(), users...))(m.cluster.t)
}

// event shows in a mail as [id].
func event(id string) mail.Event {
	return mail.Event{ID: id, Type: "update", Wiki: "w", Page: "A.B", Summary: "[" + id + "]", Audience: mail.Audience{Everyone: true}}
}

func dueEvent(id string) mail.Event {
	e := event(id)
	e.Date = "2020-01-01T00:00:00Z"
	return e
}

// post waits until the events are prefiltered.
func (m *member) post(events ...mail.Event) {
	c := m.cluster
	c.t.Helper()
	must(m.PostEvents(c.t.Context(), events...))(c.t)
	c.awaitNone("events WHERE NOT prefiltered")
}

func (c *cluster) publish(e mail.Event) {
	c.t.Helper()
	pgtest.Exec(c.t, c.db, "SELECT soloist.publish_event($1)", e)
}

func (c *cluster) rows(from string) int {
	c.t.Helper()
	return pgtest.Value[int](c.t, c.db, "SELECT count(*) FROM soloist."+from)
}

func (c *cluster) awaitNone(from string) {
	c.t.Helper()
	pgtest.Await(c.t, "no "+from, func() bool { return c.rows(from) == 0 })
}

func (c *cluster) awaitSome(from string) {
	c.t.Helper()
	pgtest.Await(c.t, from, func() bool { return c.rows(from) > 0 })
}

// endGrace makes all live mail due.
func (c *cluster) endGrace() {
	c.t.Helper()
	pgtest.Exec(c.t, c.db, "UPDATE soloist.pending SET date = date - interval '2h'; NOTIFY soloist_mail")
}

// settled waits until no live mail is on its way, and returns the inbox.
func (c *mailCluster) settled() []inbox.Message {
	c.t.Helper()
	pgtest.Await(c.t, "all mail to go out", func() bool {
		return pgtest.Value[bool](c.t, c.db, `SELECT NOT EXISTS (
			SELECT FROM soloist.published UNION ALL SELECT FROM soloist.events WHERE NOT prefiltered UNION ALL
			SELECT FROM soloist.pending WHERE digest_at IS NULL OR digest_at < now() UNION ALL SELECT FROM soloist.mails WHERE finished_at IS NULL)`)
	})
	return must(c.box.Messages())(c.t)
}

var toldEvent = regexp.MustCompile(`\[([\w-]+)\]`)

// checkInbox compares each user's mails, as in "ann": "e1 e2 | e3" for two mails.
func (c *mailCluster) checkInbox(want map[string]string) {
	c.t.Helper()
	got := map[string]string{}
	for _, m := range c.settled() {
		var events []string
		for _, found := range toldEvent.FindAllStringSubmatch(m.Text, -1) {
			events = append(events, found[1])
		}
		slices.Sort(events)
		user, _, _ := strings.Cut(m.To, "@")
		got[user] = strings.TrimPrefix(got[user]+" | "+strings.Join(events, " "), " | ")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		c.t.Errorf("the inbox (-want +got):\n%s", diff)
	}
}

func eachWatcher(n int, mails string) map[string]string {
	want := map[string]string{}
	for i := range n {
		want[fmt.Sprint("u", i)] = mails
	}
	return want
}

// checkSenders compares who sent mail, as in "a b".
func (c *cluster) checkSenders(want string) {
	c.t.Helper()
	if got := pgtest.Value[string](c.t, c.db, "SELECT string_agg(DISTINCT member, ' ') FROM soloist.mails"); got != want {
		c.t.Errorf("the mail was sent by %q, not %q", got, want)
	}
}

func (m *member) mails() []mail.Mail {
	m.cluster.t.Helper()
	return must(m.Mails(m.cluster.t.Context(), mail.Filter{}))(m.cluster.t).Items
}

// gate holds the first session that reaches a stage, until it is opened.
type gate struct {
	stage           inbox.Stage
	once            sync.Once
	reached, opened chan struct{}
	open            func()
}

func newGate(t testing.TB, stage inbox.Stage) *gate {
	g := &gate{stage: stage, reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) reply(stage inbox.Stage, _ string) error {
	first := false
	if stage == g.stage {
		g.once.Do(func() { first = true })
	}
	if first {
		close(g.reached)
		<-g.opened
	}
	return nil
}

func (g *gate) await(t testing.TB) {
	t.Helper()
	pgtest.Await(t, "a mail to reach the relay", func() bool {
		select {
		case <-g.reached:
			return true
		default:
			return false
		}
	})
}

func TestMailIsListedAsPendingInItsGraceTime(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	a := c.start("a")
	a.addWatchers(2)
	a.post(dueEvent("sent"))
	c.settled()
	a.post(event("e1"), event("e2"))
	var got []string
	for f := (mail.Filter{Request: paging.Request{Limit: 1}}); ; {
		list := must(a.Mails(t.Context(), f))(t)
		m := list.Items[0]
		if got = append(got, fmt.Sprint(m.State, " ", m.Events, " ", m.DueAt != nil && m.DueAt.Sub(m.CreatedAt) == time.Hour)); list.Next == nil {
			break
		}
		f.Cursor = *list.Next
	}
	if diff := cmp.Diff([]string{"sent 1 false", "sent 1 false", "pending 2 true", "pending 2 true"}, got); diff != "" {
		t.Error(diff)
	}
}
