package integration

import (
	"context"
	"testing"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/pgtest"
)

// A commit whose client gave up waiting for the replica shows on the primary
// alone. A repeat that was answered from there could be lost in a failover.
func TestARepeatedRequestWaitsForTheSynchronousReplica(t *testing.T) {
	t.Parallel()
	server := pgtest.Own(t, "fsync=off")
	c := newClusterOn(t, server.Database(t))
	a := c.start("a", "--priority=-1", "--database-url", c.url+"&pool_max_conns=30")
	a.putPage("p", everySecond, "/")
	requests := map[string]func(context.Context) error{
		"event":   func(ctx context.Context) error { _, err := a.PostEvents(ctx, event("e")); return err },
		"trigger": func(ctx context.Context) error { _, err := a.Trigger(ctx, "p", "key"); return err },
		"pause":   func(ctx context.Context) error { _, err := a.SetStatus(ctx, "p", api.Pause); return err },
		"user":    func(ctx context.Context) error { _, err := a.PutUsers(ctx, watcher("u")); return err },
	}
	answered := func(request func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return request(ctx) == nil
	}
	for _, request := range requests {
		pgtest.Must(t, request(t.Context()))
	}
	server.Admin(t, "ALTER SYSTEM SET synchronous_standby_names = 'absent'", "SELECT pg_reload_conf()")
	pgtest.Await(t, "commits to wait for the replica", func() bool {
		return !answered(func(ctx context.Context) error { _, err := a.Trigger(ctx, "p", ""); return err })
	})
	for name, request := range requests {
		if answered(request) {
			t.Errorf("a repeated %s was acknowledged with no replica", name)
		}
	}
}
