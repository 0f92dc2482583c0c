package integration

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
)

// steadyAddress is free, and below the ports that kernels hand out, so that
// nobody takes it while its server is down.
func steadyAddress(t testing.TB) (address string) {
	pgtest.Await(t, "a free port", func() bool {
		address = fmt.Sprint("127.0.0.1:", 10000+rand.IntN(10000))
		socket, err := net.Listen("tcp", address)
		return err == nil && socket.Close() == nil
	})
	return address
}

// visit is a call as the app saw it.
type visit struct {
	call
	attempt   int
	ended     time.Time
	abandoned bool // the caller left before the reply
}

// witnessApp is the app of every member. A call lasts as long as its query's
// "for", and fails while its attempt is below "from".
type witnessApp struct {
	mu     sync.Mutex
	visits []visit
}

func (a *witnessApp) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := visit{call: callOf(r)}
	v.attempt, _ = strconv.Atoi(r.Header.Get("Soloist-Attempt"))
	duration, _ := time.ParseDuration(r.FormValue("for"))
	select {
	case <-time.After(duration):
	case <-r.Context().Done():
		v.abandoned = true
	}
	v.ended = time.Now()
	a.mu.Lock()
	a.visits = append(a.visits, v)
	a.mu.Unlock()
	if from, _ := strconv.Atoi(r.FormValue("from")); v.attempt < from {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

// seen is in the order of arrival.
func (a *witnessApp) seen() []visit {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(slices.Values(a.visits), func(x, y visit) int { return x.at.Compare(y.at) })
}

// delivery is a mail that the relay accepted.
type delivery struct {
	to, messageID, text string
	at                  time.Time
}

// replyLag is how long the relay has a mail before it says so. It widens the
// window in which a crash repeats one.
const replyLag = 20 * time.Millisecond

// witnessRelay is an SMTP server that remembers its mail when it is stopped.
type witnessRelay struct {
	address string
	boxes   []*inbox.Inbox

	mu       sync.Mutex
	accepted map[string][]time.Time // by recipient
}

func (r *witnessRelay) start(t testing.TB) {
	r.boxes = append(r.boxes, startInbox(t, inbox.Config{Address: r.address, Reply: func(stage inbox.Stage, to string) error {
		if stage == inbox.Kept {
			r.mu.Lock()
			r.accepted[to] = append(r.accepted[to], time.Now())
			r.mu.Unlock()
			time.Sleep(replyLag)
		}
		return nil
	}}))
}

func (r *witnessRelay) stop() { r.boxes[len(r.boxes)-1].Close() }

func (r *witnessRelay) seen(t testing.TB) (all []delivery) {
	var messages []inbox.Message
	for _, box := range r.boxes {
		messages = append(messages, must(box.Messages())(t)...)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := map[string]int{}
	for _, m := range messages {
		d := delivery{m.To, m.Header.Get("Message-ID"), m.Text, time.Now()}
		if times := r.accepted[m.To]; counts[m.To] < len(times) { // else it is arriving now
			d.at = times[counts[m.To]]
		}
		counts[m.To]++
		all = append(all, d)
	}
	return all
}
