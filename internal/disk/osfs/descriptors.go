// Package osfs adds to the operating system's file system what a running member needs of it.
package osfs

import (
	"errors"
	"log/slog"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// descriptorPatience outlasts the connections that never finish a handshake.
	descriptorPatience = 30 * time.Second
	descriptorPause    = 20 * time.Millisecond
)

// New returns a file system that waits for a file descriptor, where a failed open would stop the member. Clients cannot
// take the last ones, but a program that embeds the member can, and so can the rest of the machine.
func New(log *slog.Logger) vfs.FS { return patientFS{vfs.Default, log} }

type patientFS struct {
	vfs.FS
	log *slog.Logger
}

func patiently[T any](fs patientFS, path string, open func(string) (T, error)) (T, error) {
	for waited := time.Duration(0); ; waited += descriptorPause {
		opened, err := open(path)
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) || waited >= descriptorPatience {
			return opened, err
		}
		if waited == 0 {
			fs.log.Warn("waiting for a file descriptor; raise the limit on open files", "error", err)
		}
		time.Sleep(descriptorPause)
	}
}

func (fs patientFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return patiently(fs, path, func(path string) (vfs.File, error) { return fs.FS.Create(path, category) })
}

func (fs patientFS) Open(path string, opts ...vfs.OpenOption) (vfs.File, error) {
	return patiently(fs, path, func(path string) (vfs.File, error) { return fs.FS.Open(path, opts...) })
}

func (fs patientFS) OpenReadWrite(path string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return patiently(fs, path, func(path string) (vfs.File, error) { return fs.FS.OpenReadWrite(path, category, opts...) })
}

func (fs patientFS) OpenDir(path string) (vfs.File, error) { return patiently(fs, path, fs.FS.OpenDir) }

func (fs patientFS) List(path string) ([]string, error) { return patiently(fs, path, fs.FS.List) }

func (fs patientFS) RemoveAll(path string) error {
	_, err := patiently(fs, path, func(path string) (struct{}, error) { return struct{}{}, fs.FS.RemoveAll(path) })
	return err
}

func (fs patientFS) Unwrap() vfs.FS { return fs.FS }
