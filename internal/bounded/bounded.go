// Package bounded reads whole files and replies up to a limit. One that is larger is an error,
// never a shortened result.
package bounded

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
)

// ErrTooLarge is wrapped by the error for input over its limit.
var ErrTooLarge = errors.New("larger than the limit")

// Read reads r to its end.
func Read(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%w of %d bytes", ErrTooLarge, limit)
	}
	return data, nil
}

// File reads the file at path.
func File(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return Read(file, limit)
}

// Entry reads a file of a zip archive. The limit is on its unpacked size.
func Entry(entry *zip.File, limit int64) ([]byte, error) {
	file, err := entry.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return Read(file, limit)
}
