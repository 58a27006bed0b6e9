package store

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// tableWriteBytes is how much of a table goes to the kernel at once. Pebble writes a block at a time, and those system
// calls took a sixth of the CPU of a bulk load.
const tableWriteBytes = 256 << 10

// gatheringFS gathers the writes to Pebble's tables, which are written once, in order, and synced before they are read.
type gatheringFS struct{ vfs.FS }

func (fs gatheringFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	return &tableFile{File: f}, nil
}

func (fs gatheringFS) Unwrap() vfs.FS { return fs.FS }

type tableFile struct {
	vfs.File
	pending []byte
	failure error
}

func (f *tableFile) Write(b []byte) (int, error) {
	if f.pending = append(f.pending, b...); len(f.pending) >= tableWriteBytes && f.drain() != nil {
		return 0, f.failure
	}
	return len(b), f.failure
}

func (f *tableFile) drain() error {
	if f.failure == nil && len(f.pending) > 0 {
		_, f.failure = f.File.Write(f.pending)
	}
	f.pending = f.pending[:0]
	return f.failure
}

func (f *tableFile) Sync() error {
	if err := f.drain(); err != nil {
		return err
	}
	return f.File.Sync()
}

func (f *tableFile) SyncData() error {
	if err := f.drain(); err != nil {
		return err
	}
	return f.File.SyncData()
}

func (f *tableFile) SyncTo(length int64) (fullSync bool, err error) {
	if err := f.drain(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

func (f *tableFile) Close() error { return errors.Join(f.drain(), f.File.Close()) }
