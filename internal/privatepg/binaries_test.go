package privatepg

import (
	"os"
	"path/filepath"
	"testing"
)

func TestNewestPackagedServerIsChosen(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	for version, programs := range map[string][]string{
		"9.6": {"initdb", "postgres"},
		"16":  {"initdb", "postgres"},
		"17":  {"psql"},
	} {
		dir := filepath.Join(root, version, "bin")
		must(t, os.MkdirAll(dir, 0o755))
		for _, program := range programs {
			must(t, os.WriteFile(filepath.Join(dir, program), nil, 0o755))
		}
	}
	if got, _ := newest([]string{root + "/*/bin"}); got != root+"/16/bin" {
		t.Errorf("chose %q, want 16", got)
	}
	if got, ok := newest([]string{root + "/17/bin"}); ok {
		t.Errorf("chose %q, which has only a client", got)
	}
}
