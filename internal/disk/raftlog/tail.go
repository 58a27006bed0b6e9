package raftlog

import (
	"errors"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// An fdatasync that grows a file must also commit the file system's journal, and fallocate does not spare it that.
	// So zeros are written ahead, and most small records land in blocks that exist already. A large record would
	// gain little for being written twice.
	maxZeroAheadBytes   = 256 << 10
	maxSmallRecordBytes = 32 << 10

	maxKeptBufferBytes = 4 << 20
)

var (
	errClosed     = errors.New("the Raft log is closed")
	errNotResumed = errors.New("the Raft log is open for reading only")
)

// tail writes records at the end of the last segment.
type tail struct {
	segmentHeader
	file vfs.File
	// The segment's records stop at end, and its zeros at size. What lies before durable has been synced.
	durable, end, size int
	zeroAhead          int
	buf                []byte
	// failure is why there can be no write. It alone may be used without the log's writeMu.
	failure atomic.Pointer[error]
}

func (t *tail) stopped() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// begin returns the buffer to append a payload to.
func (t *tail) begin() []byte { return append(t.buf[:0], make([]byte, recordHeaderBytes)...) }

// write adds the record that was built on begin.
func (t *tail) write(kind recordKind, b []byte) error {
	t.putHeader(b, kind, t.end, t.durable)
	end := t.end + len(b)
	if needed := end + recordHeaderBytes; needed > t.size && len(b) > recordHeaderBytes && len(b) <= maxSmallRecordBytes {
		b = append(b, make([]byte, t.zeroAhead)...)
	}
	if cap(b) <= maxKeptBufferBytes {
		t.buf = b
	}
	if _, err := t.file.WriteAt(b, int64(t.end)); err != nil {
		return err
	}
	t.end, t.size = end, max(t.size, t.end+len(b))
	return nil
}

// sync makes all records durable. The marker that says so is left to the kernel: if it is lost, the next Open
// would only take damage to the last record for a torn write.
func (t *tail) sync() error {
	if err := t.file.SyncData(); err != nil {
		return err
	}
	t.durable = t.end
	return t.write(kindSynced, t.begin())
}

// dirty reports whether more than a marker awaits a sync.
func (t *tail) dirty() bool { return t.end-t.durable > recordHeaderBytes }

func (t *tail) close() error {
	var err error
	if t.stopped() == nil {
		if t.dirty() {
			err = t.sync()
		}
		if err == nil {
			err = t.file.SyncData()
		}
	}
	t.failure.Store(&errClosed)
	if t.file != nil {
		err = errors.Join(err, t.file.Close())
		t.file = nil
	}
	return err
}
