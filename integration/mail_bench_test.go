package integration

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/mail"
)

// mailBench has a member on a server with fsync on, and a relay that keeps one mail.
func mailBench(b *testing.B, server *pgtest.Server) (*mailCluster, *member) {
	box := startInbox(b, inbox.Config{Keep: 1})
	c := &mailCluster{newClusterOn(b, server.Database(b), "--smtp-url", "smtp://"+box.Address, "--mail-from", "wiki@example.com"), box}
	return c, c.start("a")
}

// awaitCount lasts as long as mail keeps coming.
func awaitCount(b *testing.B, box *inbox.Inbox, n int) {
	for seen, at := 0, time.Now(); seen < n; time.Sleep(2 * time.Millisecond) {
		if count := box.Count(); count > seen {
			seen, at = count, time.Now()
		} else if time.Since(at) > 5*pgtest.Patience {
			b.Fatalf("mail stopped at %d of %d", seen, n)
		}
	}
}

func BenchmarkMailSending(b *testing.B) {
	const mails, connections, row = 20_000, 4, "20,000 mails reach a local relay"
	server := pgtest.Own(b)
	var fromEvent, composed, bare []time.Duration
	for range 3 {
		c, a := mailBench(b, server)
		a.addWatchers(mails)
		began := time.Now()
		must(a.PostEvents(b.Context(), dueEvent("e")))(b)
		awaitCount(b, c.box, mails)
		fromEvent = append(fromEvent, time.Since(began))

		c.awaitNone("mails WHERE state <> 'sent'")
		pgtest.Exec(b, c.db, `
			INSERT INTO soloist.mails (kind, user_id, recipient, events, owner) SELECT kind, user_id, recipient, events, owner FROM soloist.mails;
			NOTIFY soloist_outbox`)
		began = time.Now()
		awaitCount(b, c.box, 2*mails)
		composed = append(composed, time.Since(began))
		a.stop(syscall.SIGTERM)

		model := must(c.box.Messages())(b)[0]
		began = time.Now()
		var senders sync.WaitGroup
		for range connections {
			senders.Go(func() {
				if err := sendBare(b, c.box.Address, model, mails/connections); err != nil {
					b.Error(err)
				}
			})
		}
		senders.Wait()
		bare = append(bare, time.Since(began))
	}
	recordTimes(b, row, ours, composed...)
	recordTimes(b, row, "Soloist, from posting the event", fromEvent...)
	recordTimes(b, row, "bare go-mail", bare...)
}

// sendBare sends copies of a mail over one connection, with go-mail's defaults.
func sendBare(b *testing.B, address string, model inbox.Message, copies int) error {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	client, err := gomail.NewClient(host, gomail.WithPort(number), gomail.WithTLSPolicy(gomail.NoTLS))
	if err == nil {
		err = client.DialWithContext(b.Context())
	}
	for i := 0; i < copies && err == nil; i++ {
		message := gomail.NewMsg()
		message.Subject(model.Subject)
		message.SetBodyString(gomail.TypeTextPlain, model.Text)
		message.AddAlternativeString(gomail.TypeTextHTML, model.HTML)
		if err = errors.Join(message.From("wiki@example.com"), message.To(model.To)); err == nil {
			err = client.Send(message)
		}
	}
	if err != nil {
		return err
	}
	return client.Close()
}

func BenchmarkMailPrefilter(b *testing.B) {
	const matched, row = 10_000, "10,000 events are stored and prefiltered"
	server := pgtest.Own(b)
	// User i has five watches, and event i matches five users. Users past the
	// first 10,000 watch pages where nothing happens.
	measure := func(users, matchesEach int) time.Duration {
		c, a := mailBench(b, server)
		defer a.stop(syscall.SIGTERM)
		all, events := make([]mail.User, users), make([]mail.Event, matched)
		for i := range all {
			all[i] = mail.User{ID: fmt.Sprint("u", i), Email: "u@example.com"}
			for j := range max(5, matchesEach) {
				space := fmt.Sprint("Top.S", i/matched*matched+(i+j)%matched)
				all[i].Watches = append(all[i].Watches, mail.Watch{Wiki: "w", Space: space, Page: []string{"", "P"}[j%2]})
			}
		}
		for chunk := range slices.Chunk(all, matched) {
			a.putUsers(chunk...)
		}
		for i := range events {
			events[i] = event(fmt.Sprint(i))
			events[i].Page, events[i].Author = fmt.Sprintf("Top.S%d.P", i), "author"
		}
		began := time.Now()
		a.post(events...)
		took := time.Since(began)
		if got := c.rows("pending"); got != matched*matchesEach {
			b.Fatalf("%d matches", got)
		}
		return took
	}
	var base, users, matches []time.Duration
	for range 3 {
		base, users, matches = append(base, measure(matched, 5)), append(users, measure(10*matched, 5)), append(matches, measure(matched, 20))
	}
	recordTimes(b, row, ours, base...)
	recordTimes(b, row, "ten times the users", users...)
	recordTimes(b, row, "four times the matches", matches...)
}

func BenchmarkMailBacklog(b *testing.B) {
	const users, eventsEach, row = 10_000, 100, "Peak resident memory with a backlog of 1,000,000"
	server := pgtest.Own(b)
	c, a := mailBench(b, server)
	a.addWatchers(users)
	a.stop(syscall.SIGTERM)
	for i := range eventsEach {
		e := dueEvent(fmt.Sprint(i))
		e.Page = fmt.Sprint("A.P", i)
		c.publish(e)
	}
	a.start()
	awaitCount(b, c.box, users)
	for c.rows("events WHERE NOT prefiltered")+c.rows("pending")+c.rows("mails WHERE state <> 'sent'") > 0 {
		time.Sleep(time.Second)
	}
	record(b, row, "pending events, all sent", "MB", megabytes(b, a.cmd.Process.Pid, "VmHWM"))

	a.stop(syscall.SIGTERM)
	pgtest.Exec(b, c.db, `
		INSERT INTO soloist.mails (kind, user_id, recipient, events, owner)
		SELECT 'live', id, email, ARRAY[number], 'a' FROM soloist.users, (SELECT number FROM soloist.events) e`)
	before := c.box.Count()
	a.start()
	awaitCount(b, c.box, before+50_000)
	record(b, row, "mails, the first 50,000 sent", "MB", megabytes(b, a.cmd.Process.Pid, "VmHWM"))
	a.timeRoutes(b, "With that backlog: ", ours, "GET /cluster", "GET /mails?state=sent")
}

func BenchmarkMailScale(b *testing.B) {
	server := pgtest.Own(b)
	for subject, users := range map[string]int{ours: 100_000, "with 1,000 users": 1000} {
		const row = "100,000 users: "
		c, a := mailBench(b, server)
		began := time.Now()
		a.addWatchers(users)
		recordTimes(b, row+"POST /users, all of them", subject, time.Since(began))
		began = time.Now()
		a.post(event("e"))
		recordTimes(b, row+"one event for all is prefiltered", subject, time.Since(began))
		pgtest.Exec(b, c.db, `
			INSERT INTO soloist.mails (kind, user_id, recipient, state, finished_at)
			SELECT 'live', id, email, 'sent', now() FROM soloist.users, generate_series(1, 10)`)
		pgtest.Exec(b, c.db, "VACUUM ANALYZE")
		a.timeRoutes(b, row, subject, "GET /cluster", "GET /users/u7", "GET /mails", "GET /mails?state=pending", "GET /mails?state=failed", "GET /mails?user=u7", "POST /mails/retry")
		a.timeViews(b, row, subject, "/mail", "/mail?state=pending")
		a.stop(syscall.SIGTERM)
	}
}
