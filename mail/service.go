package mail

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
	"github.com/soloist/soloist/jobs/tasks"
	"github.com/soloist/soloist/lock"
)

const (
	// nobody is the owner of ownerless work.
	nobody = ""
	// workChannel says that there may be events to prefilter or mail to compose.
	workChannel = "soloist_mail"
	// wakeAll tells every loop of every member to look again.
	wakeAll = "SELECT pg_notify('" + workChannel + "', ''), pg_notify('" + outboxChannel + "', '')"

	poll = 30 * time.Second
	// lockedPause is the wait for work that is due, but locked by someone else.
	lockedPause = 100 * time.Millisecond
	// stint is how long a loop keeps to one kind of batch before it looks around.
	stint = 5 * time.Second
	// batchTimeout is generous, since one event may match every user.
	batchTimeout = 10 * time.Minute
)

// Config is what a Service needs.
type Config struct {
	Pool     *pgxpool.Pool
	Member   *lock.Member
	Listener *postgres.Listener
	Tasks    *tasks.Service
	// Relay is nil for a member that sends nothing. Its mail is ownerless.
	Relay        *Relay
	Templates    *Templates
	Grace        time.Duration
	ReclaimAfter time.Duration
	// Standalone adopts every member's events and mail at the start.
	Standalone bool
	Log        *slog.Logger
}

// Service is one process's part in the mail.
type Service struct {
	Config
	zones                            zoneList
	ownWork, singletonWork, sendable loop.Signal
}

// New subscribes to the listener and registers the tasks. It starts nothing.
func New(config Config) *Service {
	s := &Service{Config: config, ownWork: loop.NewSignal(), singletonWork: loop.NewSignal(), sendable: loop.NewSignal()}
	for wake, channel := range map[loop.Signal]string{s.ownWork: workChannel, s.singletonWork: workChannel, s.sendable: outboxChannel} {
		s.Listener.Subscribe(channel, wake)
		s.Listener.Subscribe(lock.GoneChannel, wake)
	}
	s.Tasks.Register(s.kinds()...)
	return s
}

// Run does this member's own work until ctx ends. Then it waits, until cutOff
// ends, for the relay's replies to the mails that it has handed over.
func (s *Service) Run(ctx, cutOff context.Context) {
	select {
	case <-s.Member.Joined(): // our claims would count as abandoned before
	case <-ctx.Done():
		return
	}
	postgres.Persist(ctx, s.Log, "start the mail", s.start)
	var sending sync.WaitGroup
	if s.Relay != nil {
		sending.Go(func() { newSender(cutOff, s).run(ctx) })
	}
	loop.Run(ctx, s.Log, "prepare mail", s.ownWork, s.prepare)
	sending.Wait()
}

func (s *Service) start(ctx context.Context) error {
	if s.Standalone {
		if err := s.adoptAll(ctx); err != nil {
			return err
		}
	}
	return s.report(ctx, "")
}

// report tells the cluster whether we have a relay, and what is wrong with it.
func (s *Service) report(ctx context.Context, problem string) error {
	_, err := s.Pool.Exec(ctx, `
		WITH reported AS (
		    INSERT INTO soloist.mailers VALUES ($1, $2, $3) ON CONFLICT (incarnation) DO UPDATE SET problem = excluded.problem
		) `+wakeAll, s.Member.Incarnation(), s.Relay != nil, problem)
	return err
}

// prepare prefilters this member's events, and composes its live mail that is due.
func (s *Service) prepare(ctx context.Context) (wait time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	me := s.Member.ID()
	// Events first, so that those of one request share a mail.
	steps, due := []batchStep{prefilter(me, me), s.composeLive(me)}, "least("+eventsDue+", "+liveDue+")"
	if s.Relay == nil {
		steps = []batchStep{prefilter(me, nobody), reassign(me, nobody, unsentMail)}
		due = "least(" + due + ", (SELECT now() FROM soloist.mail_owners WHERE owner = @owner))"
	}
	if err := s.Pool.QueryRow(ctx, "SELECT "+until(due), s.timing(me)).Scan(&wait); err != nil || wait > 0 {
		return wait, err
	}
	wait = lockedPause
	for _, step := range steps {
		for began := time.Now(); time.Since(began) < stint; {
			var done int64
			err := pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) (err error) {
				done, err = step.take(ctx, tx)
				return err
			})
			if err != nil {
				return 0, err
			}
			if done == 0 {
				break
			}
			wait = 0
			s.sendable.Send()
		}
	}
	if s.Relay == nil && wait == 0 {
		_, err = s.Pool.Exec(ctx, wakeAll)
	}
	return wait, err
}

// timing is the arguments of the expressions that say when work is due.
func (s *Service) timing(owner string) pgx.NamedArgs {
	return pgx.NamedArgs{"owner": owner, "grace": s.Grace, "reclaim_after": s.ReclaimAfter}
}
