package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
)

// DamageError says that a segment no longer holds what was written to it.
type DamageError struct {
	Path   string
	Offset int
	Reason string
	// HidesEnd is true if it keeps Open from telling what the log held last.
	HidesEnd bool
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("the Raft log file %s is damaged at byte %d (%s)", e.Path, e.Offset, e.Reason)
}

func (s *segment) damage(offset int, reason string) *DamageError {
	return &DamageError{Path: s.path, Offset: offset, Reason: reason}
}

// Damage returns the damage that Open found first, or that a read or Verify has found since, or nil. It stays after
// the damaged files have gone.
func (l *Log) Damage() *DamageError {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.damage
}

// HasDamagedFiles reports whether any segment that is known to be damaged has yet to be deleted.
func (l *Log) HasDamagedFiles() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.segments) > 0 && l.segments[0].seq <= l.condemned
}

// condemn notes damage in a segment, which must go as soon as the state covers it.
func (l *Log) condemn(seq uint64, damage *DamageError) {
	if seq > l.condemned {
		l.condemned, l.damage = seq, damage
	}
}

// IsolateDamage reports whether damaged segments are to be freed, and the index at which a Compact does that. If the
// last segment is one of them, it starts another.
func (l *Log) IsolateDamage() (through uint64, due bool, err error) {
	l.mu.Lock()
	sound := slices.IndexFunc(l.segments, func(s *segment) bool { return s.seq > l.condemned })
	if sound > 0 {
		// The log may have been truncated since, and need not grow so far again.
		for _, seg := range l.segments[:sound+1] {
			seg.after = min(seg.after, l.index.last().Index)
		}
		through = l.segments[sound].after
	}
	lost := l.lost()
	l.mu.Unlock()
	if sound < 0 {
		through, err = l.Roll()
	}
	return through, sound != 0 && !lost && err == nil, err
}

// Verify reads the log's files again and checks every record, but for the damage that is known. It blocks neither
// reads nor writes.
func (l *Log) Verify() error {
	l.mu.Lock()
	var segments []segment
	for _, seg := range l.segments {
		if seg.seq > l.condemned {
			segments = append(segments, *seg)
		}
	}
	l.mu.Unlock()

	// The latest damage first, since the segments before it go with it.
	for _, seg := range slices.Backward(segments) {
		damage, err := l.verify(&seg)
		if err != nil {
			return fmt.Errorf("read the Raft log: %w", err)
		}
		l.mu.Lock()
		kept := damage != nil && len(l.segments) > 0 && l.segments[0].seq <= seg.seq
		if kept {
			l.condemn(seg.seq, damage)
		}
		l.mu.Unlock()
		if kept {
			return damage
		}
	}
	return nil
}

func (l *Log) verify(seg *segment) (*DamageError, error) {
	f, err := l.opts.FS.Open(seg.path)
	if errors.Is(err, fs.ErrNotExist) {
		return seg.damage(0, reasonMissing), nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	data, unreadable, err := readAround(f, seg.end, nil)
	switch {
	case err != nil:
		return nil, err
	case unreadable.end > 0:
		return seg.damage(unreadable.start, reasonUnreadable), nil
	case !bytes.HasPrefix(data, seg.encode()):
		return seg.damage(0, "its header has changed"), nil
	}
	for s := (scan{segmentHeader: seg.segmentHeader, data: data, end: segmentHeaderBytes}); s.end < seg.end; {
		if r, ok := s.next(); !ok || r.kind == kindContinued {
			return seg.damage(s.end, reasonBadRecord), nil
		}
	}
	return nil, nil
}
