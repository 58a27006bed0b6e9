//go:build unix

package datadir

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

const canFlock = true

// flock locks f, and closes it if it cannot.
func flock(f vfs.File, shared bool) (io.Closer, error) {
	how := unix.LOCK_EX
	if shared {
		how = unix.LOCK_SH
	}
	if err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return flocked{f}, nil
}

type flocked struct{ file vfs.File }

// Close unlocks first, since a child process that is being started shares the descriptor for a moment.
func (l flocked) Close() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}
