// Package osfs wraps the operating system's file system for a running member: [New] waits for a free file descriptor,
// [Patient] waits for room, and [Trash] deletes large files without stalling fsyncs. None changes what survives a crash.
package osfs

import (
	"errors"
	"log/slog"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// descriptorTimeout outlasts the connections that never finish a handshake.
	descriptorTimeout = 30 * time.Second
	descriptorPause   = 20 * time.Millisecond
)

// New returns a file system that waits for a file descriptor, where a failed open would stop the member. Clients cannot
// take the last ones, but a program that embeds the member can, and so can the rest of the machine.
func New(log *slog.Logger) vfs.FS { return retryingFS{vfs.Default, log} }

type retryingFS struct {
	vfs.FS
	log *slog.Logger
}

func retryOpen[T any](fs retryingFS, path string, open func(string) (T, error)) (T, error) {
	for waited := time.Duration(0); ; waited += descriptorPause {
		opened, err := open(path)
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) || waited >= descriptorTimeout {
			return opened, err
		}
		if waited == 0 {
			fs.log.Warn("waiting for a file descriptor; raise the limit on open files", "error", err)
		}
		time.Sleep(descriptorPause)
	}
}

func (fs retryingFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return retryOpen(fs, path, func(path string) (vfs.File, error) { return fs.FS.Create(path, category) })
}

func (fs retryingFS) Open(path string, opts ...vfs.OpenOption) (vfs.File, error) {
	return retryOpen(fs, path, func(path string) (vfs.File, error) { return fs.FS.Open(path, opts...) })
}

func (fs retryingFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return retryOpen(fs, path, func(path string) (vfs.File, error) { return fs.FS.OpenReadWrite(path, category, opts...) })
}

func (fs retryingFS) OpenDir(path string) (vfs.File, error) {
	return retryOpen(fs, path, fs.FS.OpenDir)
}

func (fs retryingFS) List(path string) ([]string, error) { return retryOpen(fs, path, fs.FS.List) }

func (fs retryingFS) RemoveAll(path string) error {
	_, err := retryOpen(fs, path, func(path string) (struct{}, error) { return struct{}{}, fs.FS.RemoveAll(path) })
	return err
}

func (fs retryingFS) Unwrap() vfs.FS { return fs.FS }
