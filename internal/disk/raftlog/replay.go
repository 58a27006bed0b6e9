package raftlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// Open reads and checks a whole log, and changes nothing.
func Open(opts Options) (*Log, error) {
	opts.SegmentBytes = min(cmp.Or(opts.SegmentBytes, defaultSegmentBytes), maxSegmentBytes)
	opts.CacheBytes = cmp.Or(opts.CacheBytes, defaultCacheBytes)
	l := &Log{opts: opts}
	l.tail.failure.Store(&errNotResumed)
	if err := l.replay(); err != nil {
		_ = l.Close() // nothing was written
		return nil, err
	}
	return l, nil
}

// TornBytes returns the size of the unfinished write that Open found at the end of the log.
func (l *Log) TornBytes() int { return l.tornBytes }

func (l *Log) replay() error {
	names, err := l.opts.FS.List(l.opts.Dir)
	if err != nil {
		return fmt.Errorf("read the Raft log: %w", err)
	}
	var seqs []uint64
	for _, name := range names {
		if seq, ok := parseSegmentName(name); ok {
			seqs = append(seqs, seq)
		}
	}
	if len(seqs) == 0 {
		return &DamageError{Path: l.opts.path(1), Reason: "it is missing, and so are all later ones"}
	}
	slices.Sort(seqs)
	for i, seq := range seqs {
		if i > 0 && seq != seqs[i-1]+1 {
			return l.missing(seqs[i-1] + 1)
		}
		if err := l.replaySegment(seq, i == len(seqs)-1); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) missing(seq uint64) error {
	return &DamageError{Path: l.opts.path(seq), Reason: "it is missing"}
}

func (l *Log) replaySegment(seq uint64, isLast bool) error {
	seg := &segment{path: l.opts.path(seq)}
	data, err := durable.ReadFile(l.opts.FS, seg.path, maxSegmentBytes+maxPayloadBytes)
	if err != nil {
		return fmt.Errorf("read the Raft log: %w", err)
	}
	if seg.segmentHeader, err = decodeSegmentHeader(data); err != nil {
		return seg.damage(0, err.Error())
	}
	if seg.owner != l.opts.Owner || seg.seq != seq {
		return seg.damage(0, "it belongs to another log, or was renamed")
	}
	if n := len(l.segments); n > 0 && l.segments[n-1].end != int(seg.previousEnd) {
		return l.segments[n-1].damage(l.segments[n-1].end, reasonBadRecord)
	}

	durableEnd, continued, err := l.replayRecords(seg, data)
	switch {
	case err != nil:
		return err
	case seg.end == segmentHeaderBytes || isLast && !continued && seg.wasDurable(data, seg.end):
		return seg.damage(seg.end, reasonBadRecord)
	case isLast && continued:
		return l.missing(seq + 1)
	}
	if seg.file, err = l.opts.FS.Open(seg.path, vfs.RandomReadsOption); err != nil {
		return fmt.Errorf("read the Raft log: %w", err)
	}
	seg.size = len(data)
	l.segments = append(l.segments, seg)
	if isLast {
		t := &l.tail
		t.segmentHeader, t.durable, t.end, t.size = seg.segmentHeader, durableEnd, seg.end, seg.size
		l.tornBytes = len(bytes.TrimRight(data[seg.end:], "\x00"))
	}
	return nil
}

const reasonBadRecord = "a record that was once durable is cut short or fails its checksum"

// replayRecords takes in the whole records at the start of a segment, and sets seg.end to where they stop.
func (l *Log) replayRecords(seg *segment, data []byte) (durableEnd int, continued bool, err error) {
	seg.end = segmentHeaderBytes
	for {
		r, ok := seg.recordAt(data, seg.end)
		if !ok || r.kind == kindContinued {
			return durableEnd, ok, nil
		}
		if err := l.replayRecord(seg, r); err != nil {
			return 0, false, seg.damage(seg.end, err.Error())
		}
		durableEnd = max(durableEnd, r.durable)
		seg.end += recordHeaderBytes + len(r.payload)
	}
}

func (l *Log) replayRecord(seg *segment, r record) error {
	opensSegment := seg.end == segmentHeaderBytes
	switch {
	case r.kind == kindSynced && !opensSegment:
		return nil
	case r.kind != kindAppend && r.kind != kindReset:
		return fmt.Errorf("a record has the unexpected kind %d", r.kind)
	}
	c, err := decodeChange(r.payload, seg.end+recordHeaderBytes)
	if err != nil {
		return err
	}
	if opensSegment {
		seg.after = c.previous.Index
	}
	// A record may overwrite entries of a segment that has since been deleted, and so reach below the log's start.
	reset := r.kind == kindReset || opensSegment && len(l.segments) == 0 || c.previous.Index < l.index.base.Index
	if !reset && !l.index.holds(c.previous) {
		return fmt.Errorf("a record follows entry %d of term %d, which the log lacks", c.previous.Index, c.previous.Term)
	}
	l.index.add(seg, &c, reset)
	if c.hard.Commit > l.index.last().Index {
		return errors.New("a record commits entries that the log lacks")
	}
	return nil
}

// Verify reads the log's files again and checks every record. It blocks neither reads nor writes.
func (l *Log) Verify() error {
	l.mu.Lock()
	segments := make([]segment, len(l.segments))
	for i, seg := range l.segments {
		segments[i] = *seg
	}
	l.mu.Unlock()

	for _, seg := range segments {
		data, err := durable.ReadFile(l.opts.FS, seg.path, maxSegmentBytes+maxPayloadBytes)
		switch {
		case errors.Is(err, fs.ErrNotExist) && !l.keeps(seg.seq):
			continue
		case errors.Is(err, fs.ErrNotExist):
			return l.missing(seg.seq)
		case err != nil:
			return fmt.Errorf("read the Raft log: %w", err)
		case !bytes.HasPrefix(data, seg.encode()):
			return seg.damage(0, "its header has changed")
		}
		for offset := segmentHeaderBytes; offset < seg.end; {
			r, ok := seg.recordAt(data, offset)
			if !ok {
				return seg.damage(offset, reasonBadRecord)
			}
			offset += recordHeaderBytes + len(r.payload)
		}
	}
	return nil
}

func (l *Log) keeps(seq uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.segments) > 0 && l.segments[0].seq <= seq
}
