package raftlog

import (
	"cmp"
	"encoding/binary"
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
	maxMarkerBytes     = recordHeaderBytes + 1 + 6*binary.MaxVarintLen64
)

var (
	errClosed     = errors.New("the Raft log is closed")
	errNotResumed = errors.New("the Raft log is open for reading only")
)

// tail writes records at the end of the last segment.
type tail struct {
	segmentHeader
	file  vfs.File
	proof proofFile
	// The segment's records stop at end, and its zeros at size. What lies before durable has been synced.
	durable, end, size int
	// dirty says that more than a marker awaits a sync.
	dirty     bool
	zeroAhead int
	buf       []byte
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
	if kind == kindAppend || kind == kindReset {
		if t.dirty = true; end+maxMarkerBytes > t.size && len(b) <= maxSmallRecordBytes {
			b = append(b, make([]byte, t.zeroAhead)...)
		}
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

// sync makes all records durable.
func (t *tail) sync(s summary) error {
	if err := t.file.SyncData(); err != nil {
		return err
	}
	t.durable, t.dirty = t.end, false
	return t.mark(s)
}

// mark records a sync twice: in the proof's file, and in a marker after the records. Both are left to the kernel.
func (t *tail) mark(s summary) error {
	if err := t.proof.write(proof{place{t.seq, t.durable}, s}); err != nil {
		return err
	}
	return t.write(kindSynced, s.appendMarker(t.begin()))
}

// close takes what the log stands at.
func (t *tail) close(s summary) (err error) {
	if t.stopped() == nil {
		if t.dirty {
			err = t.sync(s)
		}
		if err == nil {
			err = cmp.Or(t.file.SyncData(), t.proof.sync())
		}
	}
	t.failure.Store(&errClosed)
	if t.file != nil {
		err = errors.Join(err, t.file.Close())
		t.file = nil
	}
	return errors.Join(err, t.proof.close())
}
