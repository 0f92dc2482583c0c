package mail

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

const (
	// A claim is sized to last about claimLasts, so that a notice does not wait long.
	claimLasts   = hold / 8
	largestClaim = 256
	// idleConnection is how long a connection is kept for the next mail.
	idleConnection = 5 * time.Second
	// While the relay is away, one mail at a time tries it.
	firstProbe   = time.Second
	slowestProbe = 10 * time.Second
	// lastWords is how long results may take to be saved once the stop is due.
	lastWords = 2 * time.Second
)

// sender is a pipeline: claim a batch, hand its mails out, send, record. A
// connection holds back its final dot until its last result is saved, so a
// crash repeats at most one mail for each connection.
type sender struct {
	*Service
	cutOff, saving context.Context
	batches        chan []claimed
	queue          chan *claimed
	fates          chan fate
	limiter        *rate.Limiter
	claimSize      atomic.Int64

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
	return &sender{
		Service: s, cutOff: cutOff, limiter: rate.NewLimiter(limit, 1),
		batches: make(chan []claimed), queue: make(chan *claimed), fates: make(chan fate, s.Relay.Connections),
	}
}

func (s *sender) run(ctx context.Context) {
	var abandon context.CancelFunc
	s.saving, abandon = loop.Linger(s.cutOff, lastWords)
	defer abandon()
	var stages sync.WaitGroup
	stages.Go(func() {
		defer close(s.queue)
		for batch := range s.batches {
			s.handOut(ctx, batch)
		}
	})
	stages.Go(func() {
		defer close(s.fates)
		var connections sync.WaitGroup
		for range s.Relay.Connections {
			connections.Go(func() { s.serve(ctx) })
		}
		connections.Wait()
	})
	stages.Go(func() { s.recordAll(s.saving, s.fates) })
	loop.Run(ctx, s.Log, "claim mail", s.sendable, s.claimBatches)
	close(s.batches)
	stages.Wait()
}

// claimBatches works one batch ahead of the connections.
func (s *sender) claimBatches(ctx context.Context) (time.Duration, error) {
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
		s.claimSize.Store(1)
		s.noteProbe()
	}
	wait = lockedPause
	// While anyone holds an old snapshot, the head of the queue is all the mail
	// that has gone since. Only the first claim of a stint wades through that.
	var reached time.Time
	for began := time.Now(); time.Since(began) < stint && ctx.Err() == nil; {
		batch, err := s.claimOrPutBack(reached)
		if err != nil || len(batch) == 0 {
			return wait, err
		}
		if wait = 0; batch[0].Reached.After(reached) {
			reached = batch[0].Reached
		}
		s.batches <- batch
		if down, _ := s.relayState(); down {
			break
		}
	}
	return 0, nil
}

// claimOrPutBack is not canceled by a stop: the claim could still commit after it was put back.
func (s *sender) claimOrPutBack(from time.Time) ([]claimed, error) {
	ctx, cancel := context.WithTimeout(s.cutOff, postgres.Timeout)
	defer cancel()
	claim := rand.Int64()
	batch, err := s.claim(ctx, claim, max(1, s.claimSize.Load()), from)
	if err != nil {
		s.putBack("claim = $1", claim)
	}
	return batch, err
}

// handOut puts back what it cannot give to a connection.
func (s *sender) handOut(ctx context.Context, batch []claimed) {
	began := time.Now()
	for i := range batch {
		if batch[i].stories == nil {
			postgres.Persist(ctx, s.Log, "read the events of a mail", func(ctx context.Context) error { return s.loadStories(ctx, batch[i:]) })
		}
		m := batch[i]
		batch[i].stories = nil // so that a batch of digests is never in memory whole
		if down, _ := s.relayState(); (!down || i == 0) && s.limiter.Wait(ctx) == nil {
			select {
			case s.queue <- &m:
				continue
			case <-ctx.Done():
			}
		}
		var rest []int64
		for _, m := range batch[i:] {
			rest = append(rest, m.ID)
		}
		s.putBack("claim = $1 AND id = ANY ($2)", m.claim, rest)
		return
	}
	pace := float64(len(batch)) * float64(claimLasts) / float64(time.Since(began))
	s.claimSize.Store(int64(min(pace, float64(2*len(batch)), largestClaim)))
}

// serve sends mails over one connection, which it opens and closes as needed.
func (s *sender) serve(ctx context.Context) {
	c := &connection{relay: s.Relay}
	defer c.quit()
	var saved sync.WaitGroup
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
			s.conclude(m, s.attempt(ctx, c, m, &saved), &saved)
			idle.Reset(idleConnection)
		}
	}
}

func (s *sender) attempt(ctx context.Context, c *connection, m *claimed, saved *sync.WaitGroup) result {
	message, err := s.Templates.render(m, s.Relay.From)
	if err != nil {
		return result{refused, "cannot write the mail: " + err.Error()}
	}
	return c.send(ctx, s.cutOff, m.Recipient, message, func() error {
		saved.Wait()
		return s.confirm(ctx, m)
	})
}

func (s *sender) conclude(m *claimed, r result, saved *sync.WaitGroup) {
	r.reason = postgres.Text(r.reason)
	s.noteRelay(r)
	if r.outcome == withheld || r.outcome == unreachable {
		s.putBack("claim = $1 AND id = $2", m.claim, m.ID)
		return
	}
	f := fateOf(m, r)
	f.saved = saved
	saved.Add(1)
	s.fates <- f
}

func (s *sender) putBack(which string, arguments ...any) {
	postgres.Persist(s.saving, s.Log, "put mail back", func(ctx context.Context) error { return s.release(ctx, which, arguments...) })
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
	postgres.Persist(s.saving, s.Log, "report on the SMTP relay", func(ctx context.Context) error { return s.report(ctx, problem) })
}
