package integration

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
)

// parallelTests is above the number of cores, since these tests mostly wait.
const parallelTests = 8

// workerBinary is built once from this checkout.
var workerBinary string

func TestMain(m *testing.M) {
	if settings := os.Getenv(peerVariable); settings != "" {
		if err := servePeer(settings); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return
	}
	flag.Parse()
	if parallel := flag.Lookup("test.parallel").Value; parallel.String() == strconv.Itoa(runtime.GOMAXPROCS(0)) {
		_ = parallel.Set(strconv.Itoa(parallelTests))
	}
	dir, err := os.MkdirTemp("", "soloist-integration-")
	if err == nil {
		workerBinary = filepath.Join(dir, "worker")
		build := exec.Command("go", "build", "-o", workerBinary, "../cmd/worker")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build the worker:", err)
		os.Exit(1)
	}
	pgtest.Main(m, printReport, func() { _ = os.RemoveAll(dir) })
}

// touchSources keeps go test from reusing a result after the worker has
// changed: its cache follows the files that a test looks at, not those that go
// build does.
var touchSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
})
