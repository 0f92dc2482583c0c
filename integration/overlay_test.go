package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
)

// overlay maps source files to other contents. A worker that is built with one
// differs from the real one in those, and the product needs no hook for tests.
type overlay map[string]string

// patched is a source file with each old text, given in pairs, replaced by a new one.
func patched(t testing.TB, file string, oldNew ...string) overlay {
	source := string(must(os.ReadFile(file))(t))
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(source, oldNew[i]) {
			t.Fatalf("%s no longer has %q; bring this patch up to date", file, oldNew[i])
		}
	}
	return overlay{must(filepath.Abs(file))(t): strings.NewReplacer(oldNew...).Replace(source)}
}

// build returns the path of the worker.
func (o overlay) build(t testing.TB) string {
	dir, replace := t.TempDir(), map[string]string{}
	for file, content := range o {
		replace[file] = filepath.Join(dir, strconv.Itoa(len(replace)))
		pgtest.Must(t, os.WriteFile(replace[file], []byte(content), 0o600))
	}
	index, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "worker")
	pgtest.Must(t, os.WriteFile(index, must(json.Marshal(map[string]any{"Replace": replace}))(t), 0o600))
	if output, err := exec.Command("go", "build", "-overlay", index, "-o", binary, "../cmd/worker").CombinedOutput(); err != nil {
		t.Fatalf("cannot build the changed worker: %v\n%s", err, output)
	}
	return binary
}

const skewVariable = "SKEW_SECONDS"

// runAs makes a command run another build of the worker, with its clock set off if it can be.
func runAs(cmd *exec.Cmd, binary string, skew time.Duration) {
	cmd.Path, cmd.Env = binary, append(cmd.Env, fmt.Sprint(skewVariable, "=", skew.Seconds()))
}

// skewableClock makes time.Now add $SKEW_SECONDS to the wall clock, for our code
// and for every library. Go reads the clock without libc, so libfaketime cannot.
func skewableClock(t testing.TB) overlay {
	const read = "sec, nsec, mono := runtimeNow()"
	dir := filepath.Join(strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())(t))), "src", "time")
	o := patched(t, filepath.Join(dir, "time.go"), read, read+"; sec += skew")
	o[filepath.Join(dir, "skew.go")] = `package time

import "syscall"

var skew = func() int64 {
	text, _ := syscall.Getenv("` + skewVariable + `")
	seconds, _ := atoi(text)
	return int64(seconds)
}()
`
	return o
}
