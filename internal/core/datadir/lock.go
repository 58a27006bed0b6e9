package datadir

import (
	"errors"
	"io"
	"io/fs"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// lockFile locks the file at path without changing it, which vfs.FS.Lock cannot. A shared lock excludes only exclusive
// ones, and works on a read-only disk.
func lockFile(fsys vfs.FS, path string, shared bool) (io.Closer, error) {
	var f vfs.File
	var err error
	if shared {
		if f, err = fsys.Open(path); errors.Is(err, fs.ErrNotExist) {
			return io.NopCloser(nil), nil // a copy that nobody has opened
		}
	} else {
		f, err = fsys.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	}
	if err != nil {
		return nil, err
	}
	var lock io.Closer
	if f.Fd() != vfs.InvalidFd {
		lock, err = flock(f, shared)
	} else if err = f.Close(); err == nil {
		lock, err = fsys.Lock(path)
	}
	if errors.Is(err, syscall.EAGAIN) {
		return nil, ErrLocked
	}
	return lock, err
}

// flock locks f, and closes it if it cannot.
func flock(f vfs.File, shared bool) (io.Closer, error) {
	how := syscall.LOCK_EX
	if shared {
		how = syscall.LOCK_SH
	}
	if err := syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return flocked{f}, nil
}

type flocked struct{ file vfs.File }

// Close unlocks first, since a child process that is being started shares the descriptor for a moment.
func (l flocked) Close() error {
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}

// unlockedFS spares Pebble its lock file, which it would truncate, and would hold for good after a start on a full disk.
// The directory's own lock covers it.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }
