// Package simdisk is a disk in memory whose failures follow from a seed.
//
// Pebble's own MemFS draws its losses in map order, so no seed replays them, and it has no page cache that outlives a
// process. Here a killed process leaves its unsynced writes for the next, a power cut keeps any share of them, and a
// failed sync drops its pages in silence, as Linux does.
//
// Faults are counted in syncs and never in other calls, since Pebble deletes old files on a goroutine of its own.
package simdisk

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Disk is a vfs.FS.
type Disk struct {
	mu   sync.Mutex
	root *inode

	space space
	// These count down to the sync that fails, and to the one before which the process stops. Zero is never.
	syncsToFailure, syncsToStop int
	stop                        Stop
	stopped                     *Disk
	failures                    Failures
}

// Failures counts the errors that a disk has returned.
type Failures struct{ Syncs, Writes int }

// New returns an empty disk.
func New() *Disk { return &Disk{root: newDir()} }

// FailSync makes the nth sync of a file from now fail.
func (d *Disk) FailSync(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.syncsToFailure = n
}

// StopAtSync stops the process just before the nth sync from now. The call in progress runs on and succeeds, but
// nothing that it does from there is on the disk that Stopped returns.
func (d *Disk) StopAtSync(n int, stop Stop) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.syncsToStop, d.stop = n, stop
}

// Stopped returns the disk as StopAtSync left it, or nil if that sync has not come.
func (d *Disk) Stopped() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stopped
}

// Failures returns the errors so far.
func (d *Disk) Failures() Failures {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failures
}

// After returns the disk as the next process would find it, were this one to stop now. It has as much room as d.
func (d *Disk) After(stop Stop) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.after(stop)
}

func (d *Disk) after(stop Stop) *Disk {
	if stop.PowerCut {
		return &Disk{root: d.root.afterPowerCut(stop, ""), space: d.space}
	}
	return &Disk{root: d.root.clone(map[*inode]*inode{}), space: d.space}
}

func (d *Disk) sync(n *inode) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.syncsToStop--; d.syncsToStop == 0 && d.stopped == nil {
		d.stopped = d.after(d.stop)
	}
	if !n.isDir() {
		if d.syncsToFailure--; d.syncsToFailure == 0 {
			d.failures.Syncs++
			n.dirty = nil
			return syscall.EIO
		}
	}
	n.sync()
	return nil
}

// find returns the directory that holds name, the last part of name, and what is there, which may be nil.
func (d *Disk) find(name string) (dir *inode, base string, n *inode, err error) {
	n = d.root
	for base = range strings.SplitSeq(strings.Trim(path.Clean(name), "/"), "/") {
		if n == nil || !n.isDir() {
			return nil, "", nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
		}
		if base != "." && base != "" {
			dir, n = n, n.entries[base]
		}
	}
	return dir, base, n, nil
}

func (d *Disk) existing(name string) (dir *inode, base string, n *inode, err error) {
	if dir, base, n, err = d.find(name); err == nil && n == nil {
		err = &fs.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
	}
	return dir, base, n, err
}

func (d *Disk) create(name string, replace bool) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, base, n, err := d.find(name)
	if err != nil {
		return nil, err
	}
	if n == nil || replace {
		n = &inode{}
		dir.change(nameChange{to: base, inode: n})
	}
	return &file{disk: d, inode: n, name: base}, nil
}

// Create implements vfs.FS.
func (d *Disk) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	return d.create(name, true)
}

// OpenReadWrite implements vfs.FS.
func (d *Disk) OpenReadWrite(name string, _ vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	return d.create(name, false)
}

// Open implements vfs.FS.
func (d *Disk) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, base, n, err := d.existing(name)
	if err != nil {
		return nil, err
	}
	return &file{disk: d, inode: n, name: base}, nil
}

// OpenDir implements vfs.FS.
func (d *Disk) OpenDir(name string) (vfs.File, error) { return d.Open(name) }

// Stat implements vfs.FS.
func (d *Disk) Stat(name string) (vfs.FileInfo, error) {
	f, err := d.Open(name)
	if err != nil {
		return nil, err
	}
	return f.Stat()
}

// Remove implements vfs.FS.
func (d *Disk) Remove(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, base, n, err := d.existing(name)
	if err != nil {
		return err
	}
	if len(n.entries) > 0 {
		return &fs.PathError{Op: "remove", Path: name, Err: syscall.ENOTEMPTY}
	}
	// Pebble's files count only at a Recount.
	if d.space.free += n.allocated; strings.HasSuffix(base, ".tmp") {
		d.space.free += len(n.data)
	}
	dir.change(nameChange{from: base})
	return nil
}

// RemoveAll implements vfs.FS. As on a real disk, a power cut can undo any part of it.
func (d *Disk) RemoveAll(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if dir, base, _, err := d.existing(name); err == nil {
		dir.removeAll(base)
	}
	return nil
}

// Rename implements vfs.FS. One between directories is durable at once, which a journal allows and which keeps it atomic.
func (d *Disk) Rename(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, base, n, err := d.existing(from)
	if err != nil {
		return err
	}
	toDir, toBase, old, err := d.find(to)
	switch {
	case err != nil:
		return err
	case old != nil && len(old.entries) > 0:
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: syscall.ENOTEMPTY}
	case toDir == dir:
		dir.change(nameChange{from: base, to: toBase, inode: n})
		return nil
	}
	dir.change(nameChange{from: base})
	toDir.change(nameChange{to: toBase, inode: n})
	dir.sync()
	toDir.sync()
	return nil
}

// MkdirAll implements vfs.FS.
func (d *Disk) MkdirAll(name string, _ os.FileMode) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir := d.root
	for base := range strings.SplitSeq(strings.Trim(path.Clean(name), "/"), "/") {
		if dir.entries[base] == nil {
			dir.change(nameChange{to: base, inode: newDir()})
		}
		dir = dir.entries[base]
	}
	return nil
}

// List implements vfs.FS.
func (d *Disk) List(name string) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, _, n, err := d.existing(name)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(n.entries)), nil
}

// Lock implements vfs.FS. A Disk only ever has one process.
func (d *Disk) Lock(name string) (io.Closer, error) { return d.create(name, false) }

// Link implements vfs.FS, and is not needed.
func (*Disk) Link(_, _ string) error { return vfs.ErrUnsupported }

// ReuseForWrite implements vfs.FS, and is not needed.
func (*Disk) ReuseForWrite(_, _ string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	return nil, vfs.ErrUnsupported
}

// PathBase implements vfs.FS.
func (*Disk) PathBase(name string) string { return path.Base(name) }

// PathJoin implements vfs.FS.
func (*Disk) PathJoin(parts ...string) string { return path.Join(parts...) }

// PathDir implements vfs.FS.
func (*Disk) PathDir(name string) string { return path.Dir(name) }

// Unwrap implements vfs.FS.
func (*Disk) Unwrap() vfs.FS { return nil }
