package extension

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/soloist/soloist/internal/bounded"
	"github.com/soloist/soloist/internal/filetree"
)

// Size limits. A descriptor with the text of its licence is some 50 KB; an SBOM of a large app, 5 MB.
const (
	maxDescriptorBytes = 8 << 20
	maxSBOMBytes       = 64 << 20
)

// Sources says where a member's extensions are.
type Sources struct {
	// ExtensionDirs hold .xed files, at any depth. Those marked installed count.
	ExtensionDirs []string
	// CoreDirs hold .xed files and jars, as WEB-INF/lib does. All count, as core.
	CoreDirs []string
	// SBOMs are CycloneDX files, in JSON or XML. Their Maven packages count, as core.
	SBOMs []string
}

// An Inventory is what one reading of the sources found.
type Inventory struct {
	// Extensions is sorted, and the same for the same files.
	Extensions []Extension
	// Problems names what could not be read. With any, the inventory is partial.
	Problems []Problem
	// Unidentified lists sound jars with no descriptor and no Maven metadata. No scan covers them.
	Unidentified []string
}

// A Problem is a file or folder that could not be read, or not all of it.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

func (p Problem) String() string { return p.Path + ": " + p.Reason }

// Read reads every source.
func (s Sources) Read() Inventory {
	var inv Inventory
	for _, dir := range s.ExtensionDirs {
		for file, err := range filetree.Walk(dir, ".xed") {
			inv.read(file.Path, err, readInstalled)
		}
	}
	for _, dir := range s.CoreDirs {
		empty := true
		for file, err := range filetree.Walk(dir, ".xed", ".jar") {
			empty = false
			inv.read(file.Path, err, inv.readCore)
		}
		if empty { // an app has a core, so this is a volume that is not mounted or not yet filled
			inv.Problems = append(inv.Problems, Problem{filepath.Clean(dir), "holds no .jar or .xed file"})
		}
	}
	for _, path := range s.SBOMs {
		inv.read(filepath.Clean(path), nil, readSBOM)
	}
	inv.Extensions = sorted(inv.Extensions)
	return inv
}

// Stamp returns a value that changes when a file that Read would open is added, removed, written or
// made readable. It opens none of them. Take it before Read, so that a change during Read is seen
// next time, and read again whatever it says while the inventory has problems.
func (s Sources) Stamp() string {
	var listing []byte
	for _, root := range slices.Concat(s.ExtensionDirs, s.CoreDirs, s.SBOMs) {
		for file, err := range filetree.Walk(root, ".xed", ".jar") {
			listing = fmt.Appendln(listing, file.Path, err)
			if err == nil {
				listing = fmt.Appendln(listing, file.Info.Size(), file.Info.Mode(), file.Info.ModTime().UnixNano())
			}
		}
	}
	sum := sha256.Sum256(listing)
	return hex.EncodeToString(sum[:])
}

// Keeping returns the extensions found, and those of previous that came from a file or folder that
// could not be read this time. This is the list to publish.
func (inv Inventory) Keeping(previous []Extension) []Extension {
	all := slices.Clone(inv.Extensions)
	for _, e := range previous {
		if slices.ContainsFunc(inv.Problems, func(p Problem) bool { return p.covers(e.Origin) }) {
			all = append(all, e)
		}
	}
	return sorted(all)
}

func (p Problem) covers(file string) bool {
	below, err := filepath.Rel(p.Path, file)
	return file != "" && err == nil && filepath.IsLocal(below)
}

func (inv *Inventory) read(path string, err error, reader func(path string) ([]Extension, error)) {
	var found []Extension
	if err == nil {
		found, err = reader(path)
	}
	for _, e := range found {
		e.Origin = path
		inv.Extensions = append(inv.Extensions, e)
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err // the problem has the path already
	}
	if err != nil {
		inv.Problems = append(inv.Problems, Problem{path, err.Error()})
	}
}

func readInstalled(path string) ([]Extension, error) {
	e, err := readDescriptor(path)
	if err != nil || len(e.Namespaces) == 0 {
		return nil, err
	}
	return []Extension{e}, nil
}

func (inv *Inventory) readCore(path string) ([]Extension, error) {
	suffix := filepath.Ext(path)
	if strings.EqualFold(suffix, ".jar") {
		if _, err := os.Stat(strings.TrimSuffix(path, suffix) + ".xed"); err == nil {
			return nil, nil
		}
		found, err := readJar(path)
		if err == nil && len(found) == 0 {
			inv.Unidentified = append(inv.Unidentified, path)
		}
		return found, err
	}
	e, err := readDescriptor(path)
	if err != nil {
		return nil, err
	}
	e.Core, e.Namespaces, e.Transitive = true, nil, false
	return []Extension{e}, nil
}

func readDescriptor(path string) (Extension, error) {
	data, err := bounded.File(path, maxDescriptorBytes)
	if err != nil {
		return Extension{}, err
	}
	return parseDescriptor(data)
}

func readSBOM(path string) ([]Extension, error) {
	data, err := bounded.File(path, maxSBOMBytes)
	if err != nil {
		return nil, err
	}
	return parseSBOM(data)
}

// sorted leaves one entry for each version. The first one read wins, unless a descriptor says more.
func sorted(all []Extension) []Extension {
	slices.SortStableFunc(all, func(a, b Extension) int { return cmp.Or(a.Compare(b.Ref), a.vagueness()-b.vagueness()) })
	var merged []Extension
	for _, e := range all {
		if len(merged) == 0 || merged[len(merged)-1].Ref != e.Ref {
			merged = append(merged, e)
		} else if first := &merged[len(merged)-1]; !first.Core {
			first.Namespaces = slices.Compact(slices.Sorted(slices.Values(slices.Concat(first.Namespaces, e.Namespaces))))
		}
	}
	return merged
}

// vagueness ranks a core descriptor before an installed one, and both before a bare package name.
func (e *Extension) vagueness() int {
	switch {
	case e.Opaque:
		return 2
	case e.Core:
		return 0
	}
	return 1
}
