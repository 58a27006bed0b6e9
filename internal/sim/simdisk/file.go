package simdisk

import (
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// file is an open file or directory.
type file struct {
	disk     *Disk
	inode    *inode
	name     string
	position int64
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	n := copy(p, f.inode.data[min(int(offset), len(f.inode.data)):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.position)
	if f.position += int64(n); n > 0 {
		return n, nil
	}
	return 0, err
}

// WriteAt on a full disk writes as much as fits.
func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	growth := max(int(offset)+len(p)-len(f.inode.data), 0)
	n := max(len(p)-growth+f.disk.space.take(growth), 0)
	if n > 0 {
		f.inode.write(p[:n], int(offset))
	}
	if n < len(p) {
		f.disk.failures.Writes++
		return n, syscall.ENOSPC
	}
	return n, nil
}

// Preallocate takes room, and leaves the file's size alone.
func (f *file) Preallocate(offset, length int64) error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.inode.allocated += f.disk.space.take(max(int(offset+length)-f.inode.allocated, 0))
	return nil
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.position)
	f.position += int64(n)
	return n, err
}

func (f *file) Stat() (vfs.FileInfo, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return info{f.name, int64(len(f.inode.data)), f.inode.isDir()}, nil
}

func (f *file) Sync() error              { return f.disk.sync(f.inode) }
func (f *file) SyncData() error          { return f.disk.sync(f.inode) }
func (*file) SyncTo(int64) (bool, error) { return false, nil }
func (*file) Prefetch(_, _ int64) error  { return nil }
func (*file) Fd() uintptr                { return vfs.InvalidFd }
func (*file) Close() error               { return nil }

type info struct {
	name string
	size int64
	dir  bool
}

func (i info) Name() string         { return i.name }
func (i info) Size() int64          { return i.size }
func (i info) IsDir() bool          { return i.dir }
func (info) ModTime() time.Time     { return time.Time{} }
func (info) Sys() any               { return nil }
func (info) DeviceID() vfs.DeviceID { return vfs.DeviceID{} }

func (i info) Mode() fs.FileMode {
	if i.dir {
		return fs.ModeDir | 0o700
	}
	return 0o600
}
