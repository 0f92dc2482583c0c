package privatepg

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	folderPattern    = "soloist-postgres-*"
	logName          = "postgres.log"
	maxLogExcerpt    = 2000
	unprivilegedUser = "nobody"
)

// A folder holds everything that one server writes.
type folder struct {
	dir   string
	owner *syscall.Credential // nil when the server runs as we do

	// The log is locked. The server's processes inherit it as their output, so
	// the lock is free only once they and we are all gone.
	log *os.File
}

func newFolder() (*folder, error) {
	owner, err := serverUser()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", folderPattern)
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir, owner: owner}
	f.log, err = openLocked(f.path(logName), os.O_CREATE|os.O_APPEND, syscall.LOCK_EX)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return f, nil
}

// serverUser avoids root, which PostgreSQL refuses, and "postgres", who owns
// the machine's real databases.
func serverUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	u, err := user.Lookup(unprivilegedUser)
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
	}
	uid, uidErr := strconv.ParseInt(u.Uid, 10, 64)
	gid, gidErr := strconv.ParseInt(u.Gid, 10, 64)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (f *folder) path(name string) string {
	return filepath.Join(f.dir, name)
}

// handOver gives the folder and its contents to the server's user.
func (f *folder) handOver() error {
	if f.owner == nil {
		return nil
	}
	chown := func(path string) error { return os.Lchown(path, int(f.owner.Uid), int(f.owner.Gid)) }
	err := filepath.WalkDir(f.dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == f.dir {
			return err
		}
		return chown(path)
	})
	if err != nil {
		return err
	}
	// The top goes last, so that its new owner cannot plant links under the walk.
	return chown(f.dir)
}

func (f *folder) logSize() int64 {
	info, err := f.log.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// logSince returns the end of what was logged after offset, on one line.
func (f *folder) logSince(offset int64) string {
	excerpt := make([]byte, maxLogExcerpt)
	n, _ := f.log.ReadAt(excerpt, max(offset, f.logSize()-maxLogExcerpt)) // short reads are the rule
	return strings.Join(strings.Fields(string(excerpt[:n])), " ")
}

func (f *folder) remove() error {
	return errors.Join(os.RemoveAll(f.dir), f.log.Close())
}

// removeAbandonedFolders cleans up, as far as it can, after processes that died
// before they could call Close. Each such folder holds 40 MB or more.
func removeAbandonedFolders() {
	logs, _ := filepath.Glob(filepath.Join(os.TempDir(), folderPattern, logName))
	for _, path := range logs {
		// An empty log may be a new one that is about to be locked.
		if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			continue
		}
		if log, err := openLocked(path, 0, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			_ = (&folder{dir: filepath.Dir(path), log: log}).remove()
		}
	}
}

// openLocked opens a file under a lock that lasts until it is closed.
func openLocked(path string, flag, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}
