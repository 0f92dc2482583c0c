package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

func TestMailComesOnceThroughARollingRestart(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"SIGTERM": syscall.SIGTERM, "SIGKILL": syscall.SIGKILL} {
		for ids, idOf := range map[string]func(member, start int) string{
			"stable ids": func(member, _ int) string { return fmt.Sprint("m", member) },
			"one id":     func(int, int) string { return "m" },
			"new ids":    func(member, start int) string { return fmt.Sprint("m", member, "-", start) },
		} {
			t.Run(name+" "+ids, func(t *testing.T) {
				t.Parallel()
				c := newMailCluster(t, inbox.Config{})
				if ids == "new ids" {
					c.flags = append(c.flags, "--reclaim-after", "1s")
				}
				for i := range 3 {
					c.start(idOf(i, 0))
				}
				c.members[0].addWatchers(20)
				c.publish(event("published"))
				c.awaitNone("published")
				for i, m := range c.members {
					m.post(event(fmt.Sprint("e", i)))
				}
				for i, m := range c.members {
					m.stop(signal)
					m.id = idOf(i, 1)
					m.start()
				}
				if c.box.Count() > 0 || c.rows("pending") != 80 {
					t.Fatalf("within the grace time, %d mails came and %d events are pending", c.box.Count(), c.rows("pending"))
				}
				c.endGrace()
				c.checkInbox(eachWatcher(20, "e0 e1 e2 published"))
			})
		}
	}
}

func TestAMemberResumesOnlyItsOwnMailAndTheSingletonTheOwnerless(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	a, b, third := c.startThree()
	only := func(user string) mail.Event {
		e := event("for-" + user)
		e.Audience = mail.Audience{Users: []string{user}}
		return e
	}
	a.putUsers(watcher("b"), watcher("c"), watcher("nobody"))
	c.publish(only("nobody"))
	c.awaitNone("published")
	b.post(only("b"))
	third.post(only("c"))
	b.stop(syscall.SIGTERM)
	third.stop(syscall.SIGTERM)
	c.endGrace()
	b.start()
	pgtest.Await(t, "two mails", func() bool { return c.rows("mails WHERE state = 'sent'") == 2 })
	a.awaitWarning("absent member c")
	third.start()
	c.checkInbox(map[string]string{"b": "for-b", "c": "for-c", "nobody": "for-nobody"})
	if n := c.rows("mails WHERE (user_id, member) IN (('b', 'b'), ('c', 'c'), ('nobody', 'a'))"); n != 3 {
		t.Errorf("only %d of the mails were sent by their owners: %+v", n, a.mails())
	}
}

func TestOwnerlessMailWaitsForASingleton(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	never := c.start("never", "--priority=-1")
	never.addWatchers(1)
	c.publish(dueEvent("published"))
	never.post(dueEvent("own"))
	c.awaitSome("mails WHERE state = 'sent'")
	c.start("a")
	c.checkInbox(eachWatcher(1, "own | published"))
	if c.rows("river_job WHERE kind = 'prefilter' AND metadata->>'member' = 'a'") == 0 {
		t.Error("the singleton ran no prefilter task")
	}
}

func TestALostMembersMailAndEventsGoOutOnceAfterTheDelay(t *testing.T) {
	t.Parallel()
	for _, comesBack := range []bool{false, true} {
		t.Run(fmt.Sprint("comes back ", comesBack), func(t *testing.T) {
			t.Parallel()
			held := newGate(t, inbox.Kept)
			c := newMailCluster(t, inbox.Config{Reply: held.reply}, "--reclaim-after", "3s", "--smtp-connections", "1")
			a, _, third := c.startThree()
			a.addWatchers(40)
			third.post(event("e"))
			third.stop(syscall.SIGKILL)
			c.endGrace()
			held.await(t)
			if c.rows("mails WHERE created_at < (SELECT max(seen_at) + interval '3s' FROM soloist.members WHERE id = 'c')") > 0 {
				t.Error("the mail was taken before the delay")
			}
			if comesBack {
				third.start()
			}
			held.open()
			c.checkInbox(eachWatcher(40, "e"))

			// An event that its member stored, and died before prefiltering.
			pgtest.Exec(t, c.db, "UPDATE soloist.events SET prefiltered = false, date = '2020-01-01', summary = '[late]'; NOTIFY soloist_mail")
			c.checkInbox(eachWatcher(40, "e | late"))
		})
	}
}

func TestASingletonFrozenInAMailResumeClaimsNothingMore(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	a := c.start("a")
	c.awaitSingleton(a)
	a.addWatchers(30)
	c.publish(event("e"))
	c.awaitSome("pending")

	// The task's statement waits for this lock, in a transaction of the first term.
	blocker := must(c.db.Begin(t.Context()))(t)
	defer blocker.Rollback(t.Context())
	pgtest.Exec(t, blocker, "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK soloist.users")
	c.endGrace()
	pgtest.Await(t, "the task to compose", func() bool {
		return pgtest.Value[bool](t, c.db, "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND relation = 'soloist.users'::regclass "+
			"AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))")
	})
	a.freeze()
	b := c.start("b")
	c.awaitSingleton(b)
	a.signal(syscall.SIGCONT)
	pgtest.Must(t, blocker.Rollback(t.Context()))
	c.checkInbox(eachWatcher(30, "e"))
	if n := c.rows("mails WHERE created_at < (SELECT began_at FROM soloist.terms WHERE number = 2)"); n > 0 {
		t.Errorf("the former singleton committed %d mails after the takeover", n)
	}
}

func TestAMemberFrozenBeforeItsFinalDotLeavesTheMailToItsHeir(t *testing.T) {
	t.Parallel()
	held := newGate(t, inbox.Recipient)
	c := newMailCluster(t, inbox.Config{Reply: held.reply}, "--reclaim-after", "1s", "--smtp-connections", "1")
	a := c.start("a")
	c.awaitSingleton(a)
	b := c.start("b")
	a.addWatchers(5)
	b.post(dueEvent("e"))
	held.await(t)
	b.freeze()
	held.open()
	c.checkInbox(eachWatcher(5, "e"))
	b.signal(syscall.SIGCONT)
	// Its one connection is free for this only when it has dealt with the old mail.
	b.post(dueEvent("f"))
	c.checkInbox(eachWatcher(5, "e | f"))
}

func TestAStopWaitsForTheRelaysReplyAndACrashRepeatsTheSameMail(t *testing.T) {
	t.Parallel()
	for signal, copies := range map[syscall.Signal]int{syscall.SIGTERM: 1, syscall.SIGKILL: 2} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			held := newGate(t, inbox.Kept)
			c := newMailCluster(t, inbox.Config{Reply: held.reply}, "--smtp-connections", "1")
			a := c.start("a")
			a.addWatchers(10)
			a.post(dueEvent("e"))
			held.await(t)
			a.signal(signal)
			pgtest.Await(t, "the stop", func() bool {
				return !a.running() || c.rows("mails WHERE state = 'sending'") == 1 && strings.Contains(a.log(), "stopping")
			})
			held.open()
			a.awaitExit()
			a.start()
			a.post(dueEvent("f"))

			messages, first := c.settled(), 0
			for _, m := range messages {
				if m.Header.Get("Message-ID") == messages[0].Header.Get("Message-ID") && m.Text == messages[0].Text {
					first++
				}
			}
			if first != copies || len(messages) != 19+copies {
				t.Errorf("%d mails came, %d of them the one in flight", len(messages), first)
			}
		})
	}
}

func TestAStandaloneMemberAdoptsAllMailAtItsStart(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	old := c.start("old")
	old.addWatchers(3)
	old.post(event("e"))
	old.stop(syscall.SIGKILL)
	c.start("new", "--standalone")
	c.awaitNone("pending WHERE owner <> 'new'")
	if c.rows("pending") != 3 {
		t.Fatal("adopted mail did not wait for the grace time")
	}
	c.endGrace()
	c.checkInbox(eachWatcher(3, "e"))
}

func TestMailWaitsForAMemberWithARelay(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	a, b := c.start("a", "--smtp-url", ""), c.start("b", "--smtp-url", "")
	leader := c.singleton()
	if warnings := must(a.Cluster(t.Context()))(t).Warnings; strings.Contains(fmt.Sprint(warnings), "SMTP") {
		t.Errorf("with no mail, the status warns: %v", warnings)
	}
	a.addWatchers(2)
	b.post(event("e"))
	a.awaitWarning("no member has an SMTP relay")
	c.other(leader).stop(syscall.SIGTERM)
	c.endGrace()
	c.awaitSome("mails")
	c.start("c", "--priority=-1")
	c.checkInbox(eachWatcher(2, "e"))
	c.checkSenders("c")
}

func TestDigestsLeaveNoEventOutAndRepeatNone(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	a := c.start("a")
	every := func(id string, interval mail.Interval) mail.User {
		u := watcher(id)
		u.Interval = interval
		return u
	}
	// Events that arrived in the future keep a real midnight out of the test.
	post := func(id string, ago string) {
		a.stop(syscall.SIGTERM)
		c.publish(dueEvent(id))
		pgtest.Exec(t, c.db, "UPDATE soloist.published SET received_at = now() - $1::interval", ago)
		a.start()
		c.awaitNone("published")
		c.awaitNone("events WHERE NOT prefiltered")
	}
	a.putUsers(every("hourly", mail.Hourly), every("weekly", mail.Weekly), every("to-live", mail.Daily), every("to-never", mail.Daily),
		every("deleted", mail.Daily), every("never", mail.Never))
	post("e1", "-1 day")
	c.checkInbox(map[string]string{})

	a.putUsers(every("to-live", mail.Live), every("to-never", mail.Never))
	pgtest.Must(t, a.DeleteUser(t.Context(), "deleted"))
	c.checkInbox(map[string]string{"to-live": "e1"})

	post("e2", "15 days") // its digests were missed
	c.checkInbox(map[string]string{"to-live": "e1 | e2", "hourly": "e1 e2", "weekly": "e1 e2"})
	post("e3", "8 days")
	c.checkInbox(map[string]string{"to-live": "e1 | e2 | e3", "hourly": "e1 e2 | e3", "weekly": "e1 e2 | e3"})
	if c.rows("pending") > 0 || c.rows("mails WHERE kind = 'digest'") != 4 || c.rows("river_job WHERE kind = 'digest'") == 0 {
		t.Errorf("%d events are stranded; the mails are %+v", c.rows("pending"), a.mails())
	}
}
