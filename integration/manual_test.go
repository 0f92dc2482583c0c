package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/soloist/soloist/internal/pgtest"
)

func TestTheDocsNameOnlyFilesAndTestsThatExist(t *testing.T) {
	t.Parallel()
	var tests strings.Builder
	pgtest.Must(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if strings.HasSuffix(path, "_test.go") {
			tests.Write(must(os.ReadFile(path))(t))
		}
		return err
	}))
	link, test := regexp.MustCompile(`\]\(([^):#]+)[)#]`), regexp.MustCompile("`(Test\\w+)`")
	for _, page := range append(must(filepath.Glob("../docs/*.md"))(t), "../README.md") {
		text := string(must(os.ReadFile(page))(t))
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), found[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		for _, found := range test.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+found[1]+"(") {
				t.Errorf("%s: there is no %s", page, found[1])
			}
		}
	}
}
