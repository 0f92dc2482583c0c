package integration

import (
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
	"github.com/soloist/soloist/lock"
)

const (
	smtpConnections = 2
	securityAddress = "security@example.com"
	flawedExtension = "g:blog"
)

// installed are the versions of flawedExtension that the members have, in turn.
var installed = []string{"1", "2"}

// stage is a cluster with everything around it: apps, a relay, a repository and
// OSV. Each member reaches PostgreSQL through a proxy of its own.
type stage struct {
	*cluster
	primary, replica *pgtest.Server
	gateway          *proxy // the test's own way to the primary
	players          []*player
	apps             *witnessApp
	relay            *witnessRelay
	store            *standin.XWiki
	osv              *standin.OSV
}

// player is a member on a stage.
type player struct {
	*member
	network *proxy
	skew    time.Duration              // of its next process
	leaving bool                       // it was told to exit
	client  atomic.Pointer[api.Client] // of its latest process
}

func newStage(t testing.TB, flags ...string) *stage {
	s := &stage{
		primary: pgtest.Own(t, "fsync=off", "wal_retrieve_retry_interval=50ms", "wal_keep_size=128MB", "shared_buffers=32MB"),
		apps:    &witnessApp{}, relay: &witnessRelay{address: steadyAddress(t), accepted: map[string][]time.Time{}},
		store: standin.NewXWiki(standin.Release{ID: flawedExtension, Version: "1"}, standin.Release{ID: flawedExtension, Version: "2"}),
		osv:   standin.NewOSV(),
	}
	s.relay.start(t)
	s.store.SetLatency(50 * time.Millisecond) // so that faults meet crawls and scans under way
	s.osv.SetLatency(50 * time.Millisecond)
	s.gateway = newProxy(t, s.primary.Database(t))
	s.cluster = newClusterOn(t, s.gateway.url, append([]string{
		"--smtp-url", "smtp://" + s.relay.address, "--smtp-connections", strconv.Itoa(smtpConnections),
		"--mail-from", "wiki@example.com", "--notify", securityAddress, "--grace", "500ms",
		"--repository", "store:xwiki:" + serveStandIn(t, s.store), "--index-every", "3s",
		"--osv", serveStandIn(t, s.osv), "--scan-every", "2s",
	}, flags...)...)
	return s
}

// replicate gives the primary a synchronous replica.
func (s *stage) replicate() {
	s.replica = s.primary.Replica(s.t)
	s.primary.Admin(s.t, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
}

// cast starts one member for each skew.
func (s *stage) cast(binary string, skews ...time.Duration) {
	for i, skew := range skews {
		p, extensions := &player{network: newProxy(s.t, s.url), skew: skew}, s.t.TempDir()
		p.network.pointAt(s.primary.URL(""))
		pgtest.Must(s.t, standin.WriteDescriptor(extensions, flawedExtension, installed[i%len(installed)]))
		p.member = &member{
			cluster: s.cluster, id: string(rune('a' + i)), app: serveApp(s.t, steadyAddress(s.t), s.apps),
			flags:   []string{"--database-url", p.network.url, "--extensions-dir", extensions},
			prepare: func(cmd *exec.Cmd) { runAs(cmd, binary, p.skew) },
		}
		s.players, s.members = append(s.players, p), append(s.members, p.member)
		p.enter()
	}
	s.awaitCalm()
}

// enter starts the process, and checks that its clock is as wrong as it should be.
func (p *player) enter() {
	t := p.cluster.t
	p.start()
	p.client.Store(p.Client)
	p.leaving = false
	reply, err := http.Get(p.URL + "/healthz")
	pgtest.Must(t, err)
	defer reply.Body.Close()
	if off := time.Until(must(http.ParseTime(reply.Header.Get("Date")))(t)); (off - p.skew).Abs() > time.Minute {
		t.Fatalf("the clock of %s is off by %s, not %s", p.id, off, p.skew)
	}
}

// awaitCalm waits until one member leads and all the others stand, and returns the one.
func (s *stage) awaitCalm() (leader *player) {
	s.t.Helper()
	pgtest.Await(s.t, "one member to lead and the others to stand", func() bool {
		members := s.status().Members
		leader = nil
		for _, p := range s.players {
			i := slices.IndexFunc(members, func(m lock.MemberStatus) bool { return int(m.PID) == p.cmd.Process.Pid })
			switch {
			case i >= 0 && members[i].Role == lock.Singleton:
				leader = p
			case i < 0 || members[i].Role != lock.Standby:
				return false
			}
		}
		return leader != nil
	})
	return leader
}
