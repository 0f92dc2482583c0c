package filetree

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestWalkFollowsLinksAndReportsBrokenOnes(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(
		os.Mkdir("..data", 0o700), os.WriteFile("..data/a.JAR", nil, 0o600), os.WriteFile("..data/b.txt", nil, 0o600),
		os.Symlink("..data", "lib"), os.Symlink("..", "..data/loop"), os.Symlink("absent", "broken"),
	); err != nil {
		t.Fatal(err)
	}
	var files, failed []string
	for file, err := range Walk(".", ".jar") {
		if err != nil {
			failed = append(failed, file.Path)
		} else {
			files = append(files, filepath.ToSlash(file.Path))
		}
	}
	if !slices.Equal(files, []string{"lib/a.JAR"}) || !slices.Equal(failed, []string{"broken"}) {
		t.Errorf("files %v, failed %v", files, failed)
	}
}
