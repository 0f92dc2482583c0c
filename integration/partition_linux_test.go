package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/jobs"
	"github.com/soloist/soloist/lock"
)

const (
	isolatedVariable = "TEST_IS_ISOLATED"
	// The two ends of the link. They exist only in the test's own namespaces.
	nearAddress, farAddress = "10.77.0.1", "10.77.0.2"
)

func inNewNetwork(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return cmd
}

// isolated runs the test again in a network namespace of its own, and reports
// whether this is that run. So the machine's network is never touched.
func isolated(t *testing.T) bool {
	if os.Getenv(isolatedVariable) != "" {
		return true
	}
	probe := inNewNetwork(exec.Command("sh", "-ec", `nsenter --version; ip link add near type veth peer name far
		nft 'add table t; add chain t c { type nat hook prerouting priority 0; }'`))
	if output, err := probe.CombinedOutput(); err != nil {
		t.Skipf("this needs root, network namespaces, iproute2 and nftables: %v: %s", err, output)
	}
	again := inNewNetwork(exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$"))
	again.Env = append(os.Environ(), isolatedVariable+"=1")
	if output, err := again.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func shell(t *testing.T, format string, arguments ...any) {
	t.Helper()
	if output, err := exec.Command("sh", "-ec", fmt.Sprintf(format, arguments...)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// farHost makes a second namespace, whose packets to nearAddress reach our
// loopback as if they came from it, and returns what moves a command there.
func farHost(t *testing.T) func(*exec.Cmd) {
	holder := inNewNetwork(exec.Command("sleep", "600"))
	pgtest.Must(t, child.Start(holder, syscall.SIGKILL))
	t.Cleanup(func() { _ = holder.Process.Kill(); _ = holder.Wait() })
	shell(t, `ip link set lo up
		ip link add near type veth peer name far netns %[1]d
		ip address add %[2]s/30 dev near; ip link set near up
		nsenter -t %[1]d -n sh -ec 'ip address add %[3]s/30 dev far; ip link set far up'
		echo 1 > /proc/sys/net/ipv4/conf/near/route_localnet
		nft 'add table link; add chain link in { type nat hook prerouting priority -100; }; add rule link in iifname near dnat to 127.0.0.1
			add chain link from { type nat hook input priority 100; }; add rule link from iifname near snat to 127.0.0.1'`,
		holder.Process.Pid, nearAddress, farAddress)
	return func(cmd *exec.Cmd) {
		cmd.Path = must(exec.LookPath("nsenter"))(t)
		cmd.Args = append([]string{"nsenter", "-t", strconv.Itoa(holder.Process.Pid), "-n"}, cmd.Args...)
	}
}

func TestAPartitionedSingletonLosesTheRoleAndComesBack(t *testing.T) {
	t.Parallel()
	if !isolated(t) {
		return
	}
	moveFar := farHost(t)
	c := newCluster(t, "--lease", "1500ms")
	fromAfar := strings.NewReplacer("127.0.0.1", nearAddress).Replace
	a := &member{cluster: c, id: "a", app: c.app.serve(t), prepare: moveFar}
	a.flags = []string{"--database-url", fromAfar(c.url), "--app-url", fromAfar(a.app.url()), "--listen", farAddress + ":0", "--priority", "1"}
	c.members = append(c.members, a)
	a.start()
	c.awaitSingleton(a)
	c.start("b").awaitRole(lock.Standby)
	a.putPage("tick", everySecond, "/")
	a.putPage("long", never, "/hold")
	long := must(a.Trigger(t.Context(), "long", ""))(t)
	c.app.awaitCall(t, "long", "to begin", anyCall)
	c.app.awaitTick(t, "tick")

	// Packets vanish both ways, with no reset. The member still reaches its app.
	_, port, _ := net.SplitHostPort(hostOf(c.url))
	shell(t, `nft 'add table cut
		add chain cut in { type filter hook input priority 0; }; add rule cut in ip saddr %[1]s tcp dport %[2]s drop
		add chain cut out { type filter hook output priority 0; }; add rule cut out ip daddr %[1]s tcp sport %[2]s drop'`, farAddress, port)
	taken := c.app.awaitCall(t, "tick", "on b", func(c call) bool { return c.member == "b" })
	c.awaitRun(long.ID, jobs.Lost)
	for _, call := range c.app.callsOf("tick") {
		if call.member == "a" && call.at.After(taken.at) {
			t.Errorf("a ran the tick of %s after b took over", call.tick)
		}
	}

	shell(t, "nft delete table cut")
	c.app.awaitCall(t, "tick", "on a again", func(c call) bool { return c.member == "a" && c.term > taken.term })
	c.checkEveryTick("tick")
	if calls := c.app.callsOf("long"); len(calls) != 1 {
		t.Errorf("the lost run was started %d times", len(calls))
	}
}
