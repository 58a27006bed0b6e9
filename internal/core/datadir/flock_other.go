//go:build !unix

package datadir

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const canFlock = false

func flock(f vfs.File, _ bool) (io.Closer, error) {
	return nil, errors.Join(errors.ErrUnsupported, f.Close())
}
