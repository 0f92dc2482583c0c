package privatepg

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
)

func TestProcessesThatStartTogetherShareOneDownload(t *testing.T) {
	t.Parallel()
	jar := makeJar(t)
	var downloads atomic.Int32
	repository := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".sha256") {
			fmt.Fprintf(w, "%x", sha256.Sum256(jar))
			return
		}
		downloads.Add(1)
		_, _ = w.Write(jar)
	}))
	defer repository.Close()

	cache := t.TempDir() + "/soloist"
	var servers []func() (url, dir string)
	for range 3 {
		_, await := startOwner(t, repository.URL, cache)
		servers = append(servers, await)
	}
	for _, await := range servers {
		url, _ := await()
		if got := query(t, url, "SHOW cluster_name"); got != "downloaded" {
			t.Errorf("the cluster is named %q: it does not run from the archive", got)
		}
	}
	if n := downloads.Load(); n != 1 {
		t.Errorf("downloaded %d times, want once", n)
	}
}

func TestFailedDownloadSaysWhatToDoAndSpoilsNoLaterOne(t *testing.T) {
	t.Parallel()
	jar, cache := makeJar(t), t.TempDir()
	try := func(jar []byte, checksum [32]byte) error {
		repository := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".sha256") {
				fmt.Fprintf(w, "%x", checksum)
				return
			}
			_, _ = w.Write(jar)
		}))
		defer repository.Close()
		_, err := download(t.Context(), repository.URL, cache)
		return err
	}
	wantError(t, try(jar, [32]byte{}), "checksums do not match")
	wantError(t, try(jar[:100], sha256.Sum256(jar[:100])), "install PostgreSQL, or set $"+binVariable)
	must(t, try(jar, sha256.Sum256(jar)))
}

func TestStalledDownloadCanBeAbandoned(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	release := make(chan struct{})
	repository := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cancel()
		<-release
		http.NotFound(w, r)
	}))
	defer repository.Close()
	defer close(release)
	_, err := download(ctx, repository.URL, t.TempDir())
	wantError(t, err, "context canceled")
}

// makeJar returns an archive shaped like the published ones, a zip around a
// .txz with symbolic links, whose programs pass on to the installed server.
func makeJar(t *testing.T) []byte {
	dir, ok := installed(t.Context())
	if _, err := exec.LookPath("xz"); err != nil || !ok {
		t.Skip("making an archive takes xz and an installed PostgreSQL")
	}
	var tarball, jar bytes.Buffer
	files := tar.NewWriter(&tarball)
	for name, script := range map[string]string{
		"bin/initdb":   `exec '%s/initdb' "$@"`,
		"lib/postgres": `exec '%s/postgres' "$@" -c cluster_name=downloaded`,
	} {
		script = "#!/bin/sh\n" + fmt.Sprintf(script, dir)
		must(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(script))}))
		_, err := files.Write([]byte(script))
		must(t, err)
	}
	must(t, files.WriteHeader(&tar.Header{Name: "bin/postgres", Typeflag: tar.TypeSymlink, Linkname: "../lib/postgres"}))
	must(t, files.Close())

	archive := zip.NewWriter(&jar)
	entry, err := archive.Create("postgres.txz")
	must(t, err)
	xz := exec.Command("xz")
	xz.Stdin, xz.Stdout = &tarball, entry
	must(t, xz.Run())
	must(t, archive.Close())
	return jar.Bytes()
}
