package pebblestore

import (
	"bufio"
	"errors"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// sstBufferBytes is how much of an sstable goes to the kernel at once. Pebble writes a block at a time, and those
	// system calls took a sixth of the CPU of a bulk load.
	sstBufferBytes = 256 << 10
	// An sstable that is written at full speed holds up the log's fsyncs, and takes a processor from the calls, until it
	// is done. So, where the pacer allows, its writer pauses after each buffer or time slice.
	sstTimeSlice = time.Millisecond
	sstPause     = 2 * time.Millisecond
)

// pacedFS buffers and paces the writes to sstables, which are written once, in order, and synced before they are read.
type pacedFS struct {
	vfs.FS
	pacer *pacer
}

func (fs pacedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return f, err
	}
	buf := bufio.NewWriterSize(f, sstBufferBytes)
	return &sstFile{File: f, buf: buf, pacer: fs.pacer, committedBefore: fs.pacer.committed.Load(), pausedAt: time.Now()}, nil
}

func (fs pacedFS) Unwrap() vfs.FS { return fs.FS }

type sstFile struct {
	vfs.File
	buf *bufio.Writer

	pacer                    *pacer
	written, committedBefore int64
	pausedAt                 time.Time
}

func (f *sstFile) Write(b []byte) (int, error) {
	full := f.written%sstBufferBytes+int64(len(b)) >= sstBufferBytes
	n, err := f.buf.Write(b)
	f.written += int64(n)
	if err == nil && f.pacer.allowsPause(f.written, f.committedBefore) && (full || time.Since(f.pausedAt) >= sstTimeSlice) {
		time.Sleep(sstPause)
		f.pausedAt = time.Now()
	}
	return n, err
}

func (f *sstFile) Sync() error {
	if err := f.buf.Flush(); err != nil {
		return err
	}
	return f.File.Sync()
}

func (f *sstFile) SyncData() error {
	if err := f.buf.Flush(); err != nil {
		return err
	}
	return f.File.SyncData()
}

func (f *sstFile) SyncTo(length int64) (fullSync bool, err error) {
	if err := f.buf.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

func (f *sstFile) Close() error { return errors.Join(f.buf.Flush(), f.File.Close()) }
