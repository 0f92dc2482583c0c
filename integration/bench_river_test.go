package integration

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"golang.org/x/sync/errgroup"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/migrations"
)

// peerVariable makes the test binary act as one process of the peer.
const peerVariable = "RIVER_PEER"

// peer is River used as a clustered cron: periodic jobs and its own election.
type peer struct {
	ID, Database, App string
	// Tuned lowers the fetch cooldown to 1 ms, and has a new leader enqueue at once.
	Tuned bool
	// Bare is no River and no database: the workers do the jobs and nothing else.
	Bare    bool
	Workers int
	Jobs    int
	Period  time.Duration
	Offset  time.Duration // of each tick within its period
	// First, if set, is the first tick.
	First time.Time
}

var peers = []peer{{Workers: 100}, {Tuned: true, Workers: 2000}}

func (p peer) name() string {
	if p.Tuned {
		return "River tuned"
	}
	return "River stock"
}

// Next is a river.PeriodicSchedule.
func (p peer) Next(after time.Time) time.Time {
	if after.Before(p.First) {
		return p.First
	}
	return after.Add(-p.Offset).Truncate(p.Period).Add(p.Period + p.Offset)
}

type peerJob struct{}

func (peerJob) Kind() string { return "tick" }

// run serves until ctx ends.
func (p peer) run(ctx context.Context, work func(tick time.Time) error) error {
	if p.Bare {
		return p.runBare(ctx, work)
	}
	pool, err := pgxpool.New(ctx, p.Database+"&pool_max_conns=8")
	if err != nil {
		return err
	}
	defer pool.Close()
	config := &river.Config{
		ID: p.ID, Schema: migrations.Schema, Logger: slog.New(slog.DiscardHandler), Workers: river.NewWorkers(),
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: p.Workers}},
	}
	if p.Tuned {
		config.FetchCooldown = time.Millisecond
	}
	river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, job *river.Job[peerJob]) error { return work(job.ScheduledAt) }))
	for range p.Jobs {
		config.PeriodicJobs = append(config.PeriodicJobs, river.NewPeriodicJob(p,
			func() (river.JobArgs, *river.InsertOpts) { return peerJob{}, nil }, &river.PeriodicJobOpts{RunOnStart: p.Tuned && p.First.IsZero()}))
	}
	var client *river.Client[pgx.Tx]
	if client, err = river.NewClient(riverpgxv5.New(pool), config); err == nil {
		err = client.Start(context.WithoutCancel(ctx))
	}
	if err != nil {
		return err
	}
	<-ctx.Done()
	return client.Stop(context.WithoutCancel(ctx))
}

func (p peer) runBare(ctx context.Context, work func(tick time.Time) error) error {
	for tick := p.First; loop.Sleep(ctx, time.Until(tick), nil); tick = p.Next(tick) {
		var jobs errgroup.Group
		jobs.SetLimit(p.Workers)
		for range p.Jobs {
			jobs.Go(func() error { return work(tick) })
		}
		if err := jobs.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// servePeer calls the app at each tick, as a page would.
func servePeer(settings string) error {
	var p peer
	if err := json.Unmarshal([]byte(settings), &p); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	transport := &http.Transport{MaxIdleConnsPerHost: p.Workers}
	return p.run(ctx, func(tick time.Time) error {
		request, _ := http.NewRequest(http.MethodPost, p.App, nil)
		request.Header = http.Header{"Soloist-Page": {"tick"}, "Soloist-Member": {p.ID}, "Soloist-Scheduled-At": {tick.Format(time.RFC3339Nano)}}
		reply, err := transport.RoundTrip(request)
		if err == nil {
			_, _ = io.Copy(io.Discard, reply.Body)
			err = reply.Body.Close()
		}
		return err
	})
}

// start runs the peer as a process, until the test ends.
func (p peer) start(t testing.TB) *os.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = []string{peerVariable + "=" + string(must(json.Marshal(p))(t))}, os.Stderr
	pgtest.Must(t, child.Start(cmd, syscall.SIGKILL))
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	return cmd.Process
}
