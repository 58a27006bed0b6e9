package datadir

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// orderedFS syncs the directory before Pebble adds or removes a marker file. To change manifests, Pebble creates the
// new one, creates a marker that names it, removes the old marker, and only then syncs. A file system that does not keep
// those in order could be left with a marker for a missing manifest, or with no marker.
type orderedFS struct{ vfs.FS }

func (o orderedFS) syncBefore(path string) error {
	if !strings.HasPrefix(o.PathBase(path), "marker.") {
		return nil
	}
	return durable.SyncDir(o.FS, o.PathDir(path))
}

func (o orderedFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := o.syncBefore(path); err != nil {
		return nil, err
	}
	return o.FS.Create(path, category)
}

func (o orderedFS) Remove(path string) error {
	if err := o.syncBefore(path); err != nil {
		return err
	}
	return o.FS.Remove(path)
}
