package integration

import (
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/soloist/soloist/api"
	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/lock"
)

func TestDevRunsAClusterAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	output := must(os.Create(filepath.Join(t.TempDir(), "output")))(t)
	defer output.Close()
	cmd := workerCommand("dev", "--dev-port", "0")
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), output, output
	pgtest.Must(t, child.Start(cmd, syscall.SIGINT))
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGINT)
		if _ = cmd.Wait(); t.Failed() {
			t.Log(string(must(os.ReadFile(output.Name()))(t)))
		}
	})
	printed := func(pattern string) (found []string) {
		t.Helper()
		pgtest.Await(t, pattern, func() bool {
			found = regexp.MustCompile(pattern).FindStringSubmatch(string(must(os.ReadFile(output.Name()))(t)))
			return found != nil
		})
		return found
	}

	singleton := printed(`(member-\d) +singleton +\S+ +\S+ +(\d+)`)
	standby := &member{
		Client:  &api.Client{URL: printed(`member-\d +standby +(\S+)`)[1], Token: printed(`Token: +(\S+)`)[1]},
		cluster: &cluster{t: t},
	}
	printed(`app of ` + singleton[1] + ` +POST /heartbeat`)
	pgtest.Must(t, syscall.Kill(must(strconv.Atoi(singleton[2]))(t), syscall.SIGKILL))
	printed(`POST /heartbeat .* term 2`)
	back := must(strconv.Atoi(printed(singleton[1] + ` is back, with pid (\d+)`)[1]))(t)
	var members []lock.MemberStatus
	pgtest.Await(t, "it to stand again", func() bool {
		members = must(standby.Cluster(t.Context()))(t).Members
		return slices.ContainsFunc(members, func(m lock.MemberStatus) bool { return int(m.PID) == back && m.Role == lock.Standby })
	})
	for page, want := range map[string]string{"Example.DiskUsage": "Filesystem", "Example.ExpireSessions": "DELETE", "Example.FlakySync": "OK"} {
		expect(t, standby.succeed("", "pages", "trigger", page, "--wait"), want)
	}

	pgtest.Must(t, cmd.Process.Signal(syscall.SIGINT))
	pgtest.Must(t, cmd.Wait())
	for _, m := range members {
		if syscall.Kill(int(m.PID), 0) == nil {
			t.Errorf("%s still runs", m.ID)
		}
	}
	if conn, err := net.Dial("tcp", must(url.Parse(printed(`Database: +(\S+)`)[1]))(t).Host); err == nil {
		t.Error("PostgreSQL still runs", conn.Close())
	}
}
