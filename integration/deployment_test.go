package integration

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/inbox"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/lock"
)

// startPgBouncer returns the URL of a database through a real PgBouncer.
func startPgBouncer(t *testing.T, databaseURL, mode string) string {
	onPath, _ := exec.LookPath("pgbouncer")
	program, err := exec.LookPath(cmp.Or(onPath, "/usr/sbin/pgbouncer"))
	if err != nil {
		t.Skip("pgbouncer is not installed")
	}
	u, address, dir := must(url.Parse(databaseURL))(t), steadyAddress(t), t.TempDir()
	password, _ := u.User.Password()
	_, port, _ := net.SplitHostPort(address)
	users, config := filepath.Join(dir, "users"), filepath.Join(dir, "pgbouncer.ini")
	pgtest.Must(t, os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", u.User.Username(), password), 0o600))
	pgtest.Must(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = %s
default_pool_size = 60
`, u.Hostname(), u.Port(), port, users, mode), 0o600))
	cmd := exec.Command(program, "--quiet", config)
	if os.Geteuid() == 0 { // which it refuses
		cmd.Args = append(cmd.Args, "--user", "nobody")
	}
	pgtest.Must(t, child.Start(cmd, syscall.SIGKILL))
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	pgtest.Await(t, "PgBouncer to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return withHost(databaseURL, address)
}

// survivesItsSingletons runs a page and sends mail while one singleton is killed
// and the next is frozen.
func (c *mailCluster) survivesItsSingletons() {
	a, _, _ := c.startThree()
	a.putPage("tick", everySecond, "/")
	a.addWatchers(2)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		c.app.awaitTick(c.t, "tick")
		leader := c.singleton()
		leader.signal(signal)
		pgtest.Await(c.t, "another singleton", func() bool { return c.singleton() != leader })
	}
	c.singleton().post(dueEvent("e"))
	c.checkInbox(eachWatcher(2, "e"))
	c.checkEveryTick("tick")
}

// expectRefusal checks that a worker does not start, and says why.
func expectRefusal(t *testing.T, databaseURL, cause string) {
	t.Helper()
	out := runCommand(t, workerCommand("serve", "--database-url", databaseURL, "--token", token, "--listen", "127.0.0.1:0"), "")
	if out.status == 0 || !strings.Contains(out.stderr, cause) {
		t.Errorf("the worker gave %+v; want a refusal with %q", out, cause)
	}
}

func TestPgBouncerInSessionModeWorks(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	c.url = startPgBouncer(t, c.url, "session")
	c.survivesItsSingletons()
}

func TestPgBouncerInTransactionModeIsRefused(t *testing.T) {
	t.Parallel()
	expectRefusal(t, startPgBouncer(t, pgtest.Shared(t).Database(t), "transaction"), "a pooler in transaction mode")
}

func TestARolesHostileDefaultsChangeNothing(t *testing.T) {
	t.Parallel()
	c := newMailCluster(t, inbox.Config{})
	pgtest.Exec(t, c.db, `DO $$ DECLARE setting text; BEGIN
		FOREACH setting IN ARRAY ARRAY['statement_timeout = 500', 'lock_timeout = 1', 'idle_in_transaction_session_timeout = 1',
		        'idle_session_timeout = 500', 'default_transaction_isolation = serializable', 'search_path = nowhere',
		        'DateStyle = German', 'IntervalStyle = sql_standard', 'TimeZone = ''Pacific/Chatham''', 'standard_conforming_strings = off'] LOOP
		    EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I SET %s', current_database(), setting);
		END LOOP; END $$`)
	c.survivesItsSingletons()
}

func TestNobodyLeadsOnAHotStandbyUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	primary := pgtest.Own(t, "fsync=off")
	databaseURL := primary.Database(t)
	standby := primary.Replica(t)
	standbyURL := withHost(databaseURL, hostOf(standby.URL("")))
	expectRefusal(t, standbyURL, "is the primary")

	// A running member is led there, as by a change in DNS.
	c, p := newClusterOn(t, databaseURL), newProxy(t, databaseURL)
	c.url = p.url
	a := c.start("a")
	c.awaitSingleton(a)
	p.pointAt(standbyURL)
	tries := len(p.each("soloist lock", (*link).close))
	pgtest.Await(t, "a to try the standby", func() bool { return len(p.each("soloist lock", func(*link) {})) > tries+5 })
	standby.Admin(t, "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory'); END $$")
	if terms := strings.Count(a.log(), "became the singleton"); terms != 1 {
		t.Errorf("a has led %d times", terms)
	}

	pgtest.Must(t, primary.Close())
	standby.Promote(t)
	c.db = pgtest.Open(t, standbyURL)
	a.awaitRole(lock.Singleton)
}
