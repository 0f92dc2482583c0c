package child

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const parentRole = "CHILD_TEST_PARENT"

func init() {
	// Go never ends the main thread, so keep the tests' goroutines off it.
	runtime.LockOSThread()
}

func TestMain(m *testing.M) {
	if os.Getenv(parentRole) == "" {
		goleak.VerifyTestMain(m)
	}
	cmd := exec.Command("sh", "-c", "sleep 20 >/dev/null & trap 'kill $!; echo signalled' USR1; echo ready; wait")
	cmd.Stdout = os.Stdout
	if err := errors.Join(Start(cmd, syscall.SIGUSR1), cmd.Wait()); err != nil {
		fmt.Println(err)
	}
}

func TestChildIsSignalledWhenItsParentIsKilled(t *testing.T) {
	parent := exec.Command(os.Args[0])
	parent.Env = append(os.Environ(), parentRole+"=1")
	pipe, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	defer func() { _ = parent.Wait() }()

	output := bufio.NewReader(pipe)
	_, err = output.ReadString('\n')
	must(t, err)
	must(t, parent.Process.Kill())
	if rest, _ := io.ReadAll(output); !regexp.MustCompile(`^(signalled\n)+$`).Match(rest) {
		t.Errorf("the child said %q, want it signalled", rest)
	}
}

func TestChildOutlivesTheThreadThatAskedForIt(t *testing.T) {
	cmd := exec.Command("cat")
	input, err := cmd.StdinPipe()
	must(t, err)
	thread := make(chan int)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with this goroutine
		err = Start(cmd, syscall.SIGKILL)
		thread <- syscall.Gettid()
	}()
	task := fmt.Sprintf("/proc/self/task/%d", <-thread)
	must(t, err)
	for ; err == nil; _, err = os.Stat(task) {
		time.Sleep(time.Millisecond)
	}
	must(t, input.Close())
	must(t, cmd.Wait())
}

func TestChildLeadsItsOwnGroupAndKeepsItsCredential(t *testing.T) {
	uid := os.Getuid()
	if uid == 0 {
		uid = 65534
	}
	var output strings.Builder
	cmd := exec.Command("sh", "-c", "id -u; cut -d' ' -f5 /proc/$$/stat")
	cmd.Dir, cmd.Stdout = "/", &output
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(os.Getgid()), NoSetGroups: true},
	}
	must(t, Start(cmd, syscall.SIGKILL))
	must(t, cmd.Wait())
	if want := fmt.Sprintf("%d\n%d\n", uid, cmd.Process.Pid); output.String() != want {
		t.Errorf("user and group are %q, want %q", output.String(), want)
	}
}

func TestMissingProgramIsAnError(t *testing.T) {
	if err := Start(exec.Command("/no/such/program"), syscall.SIGKILL); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v, want a missing file", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
