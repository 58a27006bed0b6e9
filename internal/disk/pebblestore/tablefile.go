package pebblestore

import (
	"errors"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// tableWriteBytes is how much of a table goes to the kernel at once. Pebble writes a block at a time, and those
	// system calls took a sixth of the CPU of a bulk load.
	tableWriteBytes = 256 << 10
	// A table that is written at full speed holds up the log's fsyncs, and takes a processor from the calls, until it is
	// done. So, where demand allows, its writer pauses after each piece or stint.
	tableStint = time.Millisecond
	tablePause = 2 * time.Millisecond
)

// gatheringFS gathers the writes to Pebble's tables, which are written once, in order, and synced before they are read.
type gatheringFS struct {
	vfs.FS
	demand *demand
}

func (fs gatheringFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	return &tableFile{File: f, demand: fs.demand, committedBefore: fs.demand.committed.Load(), pausedAt: time.Now()}, nil
}

func (fs gatheringFS) Unwrap() vfs.FS { return fs.FS }

type tableFile struct {
	vfs.File
	pending []byte
	failure error

	demand                   *demand
	written, committedBefore int64
	pausedAt                 time.Time
}

func (f *tableFile) Write(b []byte) (int, error) {
	f.pending, f.written = append(f.pending, b...), f.written+int64(len(b))
	full := len(f.pending) >= tableWriteBytes
	if full && f.drain() != nil {
		return 0, f.failure
	}
	if f.demand.allowsPause(f.written, f.committedBefore) && (full || time.Since(f.pausedAt) >= tableStint) {
		time.Sleep(tablePause)
		f.pausedAt = time.Now()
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
