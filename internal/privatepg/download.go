package privatepg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres"
)

const (
	mavenCentral    = "https://repo1.maven.org/maven2"
	downloadVersion = embeddedpostgres.V18
	downloadTimeout = 10 * time.Minute
)

// download returns the binaries in cache, fetching them first if need be.
func download(ctx context.Context, repository, cache string) (binaries, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	home := filepath.Join(cache, "postgresql-"+string(downloadVersion))

	// The library takes no context, so a download can be abandoned but not
	// stopped. It touches only the cache, where its result is still of use.
	done := make(chan error, 1)
	go func() { done <- install(repository, home) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return binaries{}, fmt.Errorf("none is installed and the download failed: %w; install PostgreSQL, or set $%s to the folder of its initdb", err, binVariable)
	}
	return binaries{dir: filepath.Join(home, "bin"), cached: true}, nil
}

// install makes home appear whole or not at all. Of several processes, such as
// the test binaries of one `go test ./...`, one downloads and the others wait.
func install(repository, home string) error {
	if err := os.MkdirAll(filepath.Dir(home), 0o700); err != nil {
		return err
	}
	lock, err := openLocked(home+".lock", os.O_CREATE, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(home) {
		return nil
	}

	slog.Info("downloading PostgreSQL, since none is installed", "from", repository, "to", home)
	staging := home + ".partial"
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	unpacked, runtime := filepath.Join(staging, "unpacked"), filepath.Join(staging, "runtime")

	// The library downloads only as a step of running a server, which fails as
	// root and would outlive us. So we give it a data path that it cannot clear,
	// which stops it right after it has unpacked and made its runtime folder.
	err = embeddedpostgres.NewDatabase(embeddedpostgres.DefaultConfig().
		Version(downloadVersion).BinaryRepositoryURL(repository).
		CachePath(staging).BinariesPath(unpacked).RuntimePath(runtime).DataPath(runtime + "/.").
		Port(0).Logger(io.Discard)).Start()
	if !exists(runtime) {
		return err
	}
	if !hasServer(filepath.Join(unpacked, "bin")) {
		return errors.New("the archive lacks initdb or postgres")
	}
	return os.Rename(unpacked, home)
}
