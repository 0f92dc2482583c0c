package privatepg

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const binVariable = "SOLOIST_POSTGRES_BIN"

// packagedDirs are where packages put a server that is not on the PATH.
var packagedDirs = []string{
	"/usr/lib/postgresql/*/bin",         // Debian, Ubuntu
	"/usr/pgsql-*/bin",                  // RHEL, Fedora
	"/opt/homebrew/opt/postgresql*/bin", // Homebrew on Arm
	"/usr/local/opt/postgresql*/bin",    // Homebrew on Intel
}

// binaries says where initdb and postgres are.
type binaries struct {
	dir    string
	cached bool // downloaded, and so readable by this user alone
}

func findBinaries(ctx context.Context) (binaries, error) {
	if dir := os.Getenv(binVariable); dir != "" {
		if !hasServer(dir) {
			return binaries{}, fmt.Errorf("$%s is %s, which lacks initdb or postgres", binVariable, dir)
		}
		dir, err := filepath.Abs(dir)
		return binaries{dir: dir}, err
	}
	if dir, ok := installed(ctx); ok {
		return binaries{dir: dir}, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return binaries{}, fmt.Errorf("none is installed, and there is no folder to download one to: %w", err)
	}
	return download(ctx, mavenCentral, filepath.Join(cache, "soloist"))
}

func installed(ctx context.Context) (string, bool) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) && hasServer(dir) {
			return dir, true
		}
	}
	// pg_config also comes with the client library alone.
	out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output()
	if dir := strings.TrimSpace(string(out)); err == nil && hasServer(dir) {
		return dir, true
	}
	return newest(packagedDirs)
}

func newest(patterns []string) (string, bool) {
	var dirs []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		dirs = append(dirs, matches...)
	}
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return !hasServer(dir) })
	if len(dirs) == 0 {
		return "", false
	}
	return slices.MaxFunc(dirs, func(a, b string) int { return cmp.Compare(majorVersion(a), majorVersion(b)) }), true
}

var number = regexp.MustCompile(`\d+`)

// majorVersion reads a path such as /usr/pgsql-16/bin, and is 0 if it has none.
func majorVersion(dir string) int {
	major, _ := strconv.Atoi(number.FindString(filepath.Base(filepath.Dir(dir))))
	return major
}

func hasServer(dir string) bool {
	return exists(filepath.Join(dir, "initdb")) && exists(filepath.Join(dir, "postgres"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
