package raftlog

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// Resume zeroes a torn tail, makes what Open read durable, and allows writes. A damaged log goes on in a new segment.
func (l *Log) Resume() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !errors.Is(l.tail.stopped(), errNotResumed) {
		return errors.New("the Raft log can be resumed only once")
	}
	if err := l.resume(); err != nil {
		err = fmt.Errorf("recover the Raft log in %s: %w", l.opts.Dir, err)
		l.tail.failure.Store(&err)
		return err
	}
	l.tail.failure.Store(nil)
	return nil
}

func (l *Log) resume() error {
	t, damaged := &l.tail, l.damage != nil
	t.zeroAhead = min(maxZeroAheadBytes, l.opts.SegmentBytes/8)
	if damaged {
		l.tornBytes = 0 // the next segment says where this one ends
	}
	if !damaged || t.end > t.durable {
		if err := l.rewriteTail(); err != nil {
			return err
		}
	}
	l.dropKeptPromise()
	// Before any record can supersede it, the promise is durable.
	claim := l.claim(l.index.summary())
	// Only a Prune raises it, or this would erase the sign of a lost file.
	first := l.provenFirst
	if first == 0 && len(l.segments) > 0 {
		first = l.segments[0].seq
	}
	if err := t.proof.open(l.opts, proof{place{t.seq, max(t.end, segmentHeaderBytes+1)}, claim}, first); err != nil {
		return err
	}
	if err := durable.SyncDir(l.opts.FS, l.opts.Dir); err != nil {
		return err
	}
	if damaged {
		// Damage may have taken the record that tells.
		for _, seg := range l.segments {
			seg.after = l.index.last().Index
		}
		l.condemned = t.seq
		return l.startSegment()
	}
	t.durable = t.end
	return t.mark(claim)
}

// rewriteTail syncs the records that are not known to be durable. They may be in the page cache alone, and after a
// failed sync they are marked clean there. Only writing them again makes a sync take them.
func (l *Log) rewriteTail() (err error) {
	t := &l.tail
	if t.file, err = l.opts.FS.OpenReadWrite(l.opts.path(t.seq), vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	buf := make([]byte, t.end+l.tornBytes-t.durable)
	if n, err := t.file.ReadAt(buf[:t.end-t.durable], int64(t.durable)); n < t.end-t.durable {
		return err
	}
	if _, err := t.file.WriteAt(buf, int64(t.durable)); err != nil {
		return err
	}
	return t.file.SyncData()
}
