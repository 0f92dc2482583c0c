package mail

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

const (
	// A claim is sized to last about claimLasts, so that a notice waits no longer.
	claimLasts   = hold / 4
	largestClaim = 256
	// idleConnection is how long a connection is kept for the next mail.
	idleConnection = 5 * time.Second
	// While the relay is away, one mail at a time tries it.
	firstProbe   = time.Second
	slowestProbe = 10 * time.Second
	// lastWords is how long results may take to be saved once the stop is due.
	lastWords = 2 * time.Second
)

// sender is one loop that claims mail, and hands it to a goroutine for each
// connection. Each records a result before it takes the next mail, so a crash
// repeats at most one mail for each connection.
type sender struct {
	*Service
	cutOff, saving context.Context
	queue          chan *claimed
	limiter        *rate.Limiter
	claimSize      int

	mu        sync.Mutex
	problem   string // with the relay
	failures  int
	nextProbe time.Time
}

func newSender(cutOff context.Context, s *Service) *sender {
	limit := rate.Inf
	if s.Relay.Rate > 0 {
		limit = rate.Limit(s.Relay.Rate)
	}
	return &sender{Service: s, cutOff: cutOff, queue: make(chan *claimed), limiter: rate.NewLimiter(limit, 1), claimSize: 1}
}

func (s *sender) run(ctx context.Context) {
	var abandon context.CancelFunc
	s.saving, abandon = loop.Linger(s.cutOff, lastWords)
	defer abandon()
	var connections sync.WaitGroup
	for range s.Relay.Connections {
		connections.Go(func() { s.serve(ctx) })
	}
	loop.Run(ctx, s.Log, "claim mail", s.sendable, s.dispatch)
	close(s.queue)
	connections.Wait()
}

func (s *sender) dispatch(ctx context.Context) (time.Duration, error) {
	down, wait := s.relayState()
	if wait > 0 {
		return wait, nil
	}
	asking, cancel := context.WithTimeout(ctx, postgres.Timeout)
	defer cancel()
	if wait, err := s.untilSendable(asking); err != nil || wait > 0 {
		return wait, err
	}
	if err := s.release(asking, abandoned+" AND due_at <= now()"); err != nil {
		return 0, err
	}
	if down {
		s.claimSize = 1
		s.noteProbe()
	}
	began := time.Now()
	handed, err := s.handOut(ctx)
	if handed == 0 {
		return lockedPause, err
	}
	pace := float64(handed) * float64(claimLasts) / float64(time.Since(began))
	s.claimSize = int(max(1, min(math.Ceil(pace), float64(2*handed), largestClaim)))
	return 0, err
}

// handOut claims a batch, and puts back what it could not give to a connection.
func (s *sender) handOut(ctx context.Context) (handed int, err error) {
	claim, given := rand.Int64(), []int64{}
	// A stop does not cancel this statement, which could still commit after the release.
	asking, cancel := context.WithTimeout(s.cutOff, postgres.Timeout)
	defer cancel()
	mails, err := s.claim(asking, claim, s.claimSize)
	defer func() {
		if err != nil || len(given) < len(mails) {
			s.persist(s.saving, "put mail back", func(ctx context.Context) error {
				return s.release(ctx, "claim = $1 AND id <> ALL ($2)", claim, given)
			})
		}
	}()
	for i := range mails {
		if mails[i].stories == nil && err == nil {
			err = s.loadStories(ctx, mails[i:])
		}
		if down, _ := s.relayState(); err != nil || down && i > 0 || s.limiter.Wait(ctx) != nil {
			break
		}
		m := mails[i]
		mails[i].stories = nil // so that a batch of digests is never in memory whole
		select {
		case s.queue <- &m:
			given = append(given, m.ID)
		case <-ctx.Done():
			return len(given), nil
		}
	}
	return len(given), err
}

// serve sends mails over one connection, which it opens and closes as needed.
func (s *sender) serve(ctx context.Context) {
	c := &connection{relay: s.Relay}
	defer c.quit()
	idle := time.NewTimer(idleConnection)
	defer idle.Stop()
	for {
		select {
		case <-idle.C:
			c.quit()
		case m, more := <-s.queue:
			if !more {
				return
			}
			s.conclude(m, s.attempt(ctx, c, m))
			idle.Reset(idleConnection)
		}
	}
}

func (s *sender) attempt(ctx context.Context, c *connection, m *claimed) result {
	message, err := s.Templates.render(m, s.Relay.From)
	if err != nil {
		return result{refused, "cannot write the mail: " + err.Error()}
	}
	return c.send(ctx, s.cutOff, m.Recipient, message, func() error { return s.confirm(ctx, m) })
}

func (s *sender) conclude(m *claimed, r result) {
	r.reason = postgres.Text(r.reason)
	s.noteRelay(r)
	v := judge(m, r)
	s.persist(s.saving, "record a mail", func(ctx context.Context) error {
		if r.outcome == withheld || r.outcome == unreachable {
			return s.release(ctx, "claim = $1 AND id = $2", m.claim, m.ID)
		}
		return s.record(ctx, m, v)
	})
	switch v.state {
	case Failed:
		s.Log.Warn("a mail has failed", "mail", m.ID, "reason", v.reason)
	case Pending:
		s.sendable.Send()
	}
}

// relayState says whether the relay is away, and how long to leave it alone.
func (s *sender) relayState() (down bool, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem != "", time.Until(s.nextProbe)
}

func (s *sender) noteProbe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures++
	s.nextProbe = time.Now().Add(loop.Backoff(s.failures, firstProbe, slowestProbe))
}

// noteRelay keeps the cluster told of the relay's health. It holds the lock
// meanwhile, so that the last change is the one that is stored.
func (s *sender) noteRelay(r result) {
	var problem string
	switch r.outcome {
	case withheld:
		return
	case unreachable, interrupted:
		problem = r.reason
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case problem == s.problem:
		return
	case problem == "":
		s.Log.Info("the SMTP relay works again")
		s.failures, s.nextProbe = 0, time.Time{}
	case s.problem == "":
		s.Log.Warn("cannot use the SMTP relay; mail waits", "error", problem)
		s.failures, s.nextProbe = 1, time.Now().Add(firstProbe)
	}
	s.problem = problem
	s.persist(s.saving, "report on the SMTP relay", func(ctx context.Context) error { return s.report(ctx, problem) })
}
