// Package filetree lists the files under a folder. Unlike filepath.WalkDir it follows symbolic
// links, which mounted volumes and Debian's Java packages are made of.
package filetree

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A File is a regular file. Its Info is nil when it comes with an error.
type File struct {
	Path string
	Info fs.FileInfo
}

// Walk yields, in name order, the files under root that have one of the lower-case suffixes, or root
// itself if it is a file. Whatever cannot be listed or followed is yielded with an error, and the
// walk goes on. Names that start with a dot are passed over: they are editors' and archivers'
// leftovers, or Kubernetes' second copy of a volume.
func Walk(root string, suffixes ...string) iter.Seq2[File, error] {
	return func(yield func(File, error) bool) {
		walker{suffixes, yield}.visit(filepath.Clean(root), nil)
	}
}

type walker struct {
	suffixes []string
	yield    func(File, error) bool
}

func (w walker) visit(path string, parents []fs.FileInfo) bool {
	info, err := os.Stat(path)
	if err != nil {
		return w.yield(File{Path: path}, err)
	}
	if !info.IsDir() {
		wanted := len(parents) == 0 || slices.Contains(w.suffixes, strings.ToLower(filepath.Ext(path)))
		if !wanted {
			return true
		}
		if !info.Mode().IsRegular() { // opening a pipe would block
			return w.yield(File{Path: path}, errors.New("not a regular file"))
		}
		return w.yield(File{path, info}, nil)
	}
	if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
		return true
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		// The root of a volume holds this folder, which only root may read.
		return info.Name() == "lost+found" || w.yield(File{Path: path}, err)
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && !w.visit(filepath.Join(path, entry.Name()), append(parents, info)) {
			return false
		}
	}
	return true
}
