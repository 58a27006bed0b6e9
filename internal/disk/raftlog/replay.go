package raftlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Open reads and checks a whole log, and changes nothing. It reads on past damage: see Damage and Loss. It fails with
// a *DamageError only if it cannot tell what the log held last.
func Open(opts Options) (*Log, error) {
	opts.SegmentBytes = min(cmp.Or(opts.SegmentBytes, defaultSegmentBytes), maxSegmentBytes)
	opts.CacheBytes = cmp.Or(opts.CacheBytes, defaultCacheBytes)
	l := &Log{opts: opts}
	l.tail.failure.Store(&errNotResumed)
	r := replay{Log: l}
	if err := r.run(); err != nil {
		_ = l.Close() // nothing was written
		if _, damaged := errors.AsType[*DamageError](err); !damaged {
			err = fmt.Errorf("read the Raft log: %w", err)
		}
		return nil, err
	}
	return l, nil
}

// TornBytes returns the size of the unfinished write that Open found at the end of the log.
func (l *Log) TornBytes() int { return l.tornBytes }

// replay is one Open.
type replay struct {
	*Log
	// proof is from its file, marker from the last whole one, and written from the last append or reset.
	proof, marker, written proof
	// lastDamage ends at damageEnd.
	lastDamage *DamageError
	damageEnd  place
	// buf holds each segment in turn. New memory would cost more than the reading does.
	buf []byte
}

func (r *replay) run() (err error) {
	if r.proof, r.provenFirst, err = readProof(r.opts); err != nil {
		return err
	}
	if err := r.openSegments(); err != nil {
		return err
	}
	continued := false
	for i, seg := range r.segments {
		if i > 0 && seg.seq != r.segments[i-1].seq+1 {
			r.missing(r.segments[i-1].seq+1, seg.seq-1)
		}
		var next *segment
		if i+1 < len(r.segments) && r.segments[i+1].seq == seg.seq+1 {
			next = r.segments[i+1]
		}
		if continued, err = r.replaySegment(seg, next); err != nil {
			return err
		}
	}
	if t := &r.tail; continued || t.seq < r.proof.seq || t.seq == 0 {
		last := max(t.seq+1, r.proof.seq)
		r.missing(last, last)
		t.segmentHeader, t.durable, t.end, r.tornBytes = segmentHeader{owner: r.opts.Owner, seq: last}, 0, 0, 0
	}
	return r.conclude()
}

// openSegments opens the files in order, and reads their headers. previousEnd stays zero if one is unreadable.
func (r *replay) openSegments() error {
	names, err := r.opts.FS.List(r.opts.Dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		seq, ok := parseSegmentName(name)
		if !ok {
			continue
		}
		seg := &segment{segmentHeader: segmentHeader{owner: r.opts.Owner, seq: seq}, path: r.opts.path(seq)}
		if seg.file, err = r.opts.FS.Open(seg.path, vfs.RandomReadsOption); err != nil {
			return err
		}
		r.segments = append(r.segments, seg)
		data, _, err := readAround(seg.file, segmentHeaderBytes, nil)
		if err != nil {
			return err
		}
		// A whole header that is wrong is somebody's mistake, which is not for a repair to overwrite.
		switch h, err := decodeSegmentHeader(data); {
		case errors.Is(err, errBadHeader):
		case err != nil:
			return seg.damage(0, err.Error())
		case h.owner != seg.owner || h.seq != seq:
			return seg.damage(0, "it belongs to another log, or was renamed")
		default:
			seg.segmentHeader = h
		}
	}
	return nil
}

func (r *replay) found(damage *DamageError, end place) {
	r.damage, r.lastDamage = cmp.Or(r.damage, damage), damage
	if r.damageEnd.before(end) {
		r.damageEnd = end
	}
}

func (r *replay) missing(first, last uint64) {
	r.found(&DamageError{Path: r.opts.path(first), Reason: reasonMissing}, place{last, segmentHeaderBytes + 1})
}

// replaySegment takes in a segment's whole records, and reports whether they say that a later segment exists.
func (r *replay) replaySegment(seg, next *segment) (continued bool, err error) {
	data, unreadable, err := readSegment(seg.file, r.buf)
	if err != nil {
		return false, err
	}
	r.buf = data
	if seg.size = len(data); unreadable.end > 0 {
		r.found(seg.damage(unreadable.start, reasonUnreadable), place{})
	}
	if !bytes.HasPrefix(data, seg.encode()) {
		r.found(seg.damage(0, errBadHeader.Error()), place{})
	}
	// A segment is made whole with its first record.
	s := scan{segmentHeader: seg.segmentHeader, data: data, end: segmentHeaderBytes, synced: segmentHeaderBytes + 1}
	if next != nil && next.previousEnd != 0 {
		s.synced = int(next.previousEnd)
		s.data = data[:min(s.synced, len(data))]
	} else if r.proof.seq == seg.seq {
		s.synced = max(s.synced, r.proof.offset)
	}
	for !continued {
		at := s.end
		if rec, ok := s.next(); ok && rec.kind == kindContinued {
			continued = true
		} else if ok {
			if err := r.replayRecord(seg, rec, at); err != nil {
				return false, seg.damage(at, err.Error())
			}
		} else if s.skipDamage() {
			r.found(seg.damage(at, reasonBadRecord), place{seg.seq, s.end})
		} else {
			break
		}
	}
	seg.end = s.end
	t := &r.tail
	t.segmentHeader, t.durable, t.end, t.size = seg.segmentHeader, min(s.synced, s.end), s.end, seg.size
	// Unreadable pages may hide more records, unless the proof is as late as any that can be read.
	if proven := r.proof.seq == seg.seq && r.proof.offset >= t.durable; unreadable.end > s.end && next == nil && !proven {
		r.found(seg.damage(s.end, reasonUnreadable), place{seg.seq, unreadable.end})
	}
	r.tornBytes = len(bytes.TrimRight(data[min(s.end, len(data)):], "\x00"))
	return continued, nil
}

func (r *replay) replayRecord(seg *segment, rec record, offset int) error {
	switch {
	case rec.kind == kindSynced && len(rec.payload) == 0: // as the first release writes it
		return nil
	case rec.kind != kindAppend && rec.kind != kindReset && rec.kind != kindSynced:
		return fmt.Errorf("a record has the unexpected kind %d", rec.kind)
	}
	payload := rec.payload
	if rec.kind == kindSynced {
		payload = payload[1:]
	}
	c, err := decodeChange(payload, offset+recordHeaderBytes)
	if err != nil {
		return err
	}
	if c.hard.Commit > c.last().Index {
		return errors.New("a record commits entries that the log lacks")
	}
	said := proof{place{seg.seq, offset + recordHeaderBytes + len(rec.payload)}, c.summary()}
	if rec.kind == kindSynced {
		said.owed = rec.payload[0] != 0
		r.marker = said
		return nil
	}
	if offset == segmentHeaderBytes {
		seg.after = c.previous.Index
	}
	// A record that joins nothing starts a run. That follows damage, or overwrites entries of a deleted segment.
	switch {
	case rec.kind == kindReset || r.written.seq == 0:
		r.index, r.runs = index{base: c.previous, evicted: c.previous.Index}, nil
	case !r.index.holds(c.previous):
		r.switchRun(c.previous)
	}
	r.index.add(seg, &c, false)
	r.written = said
	return nil
}

// conclude settles what the log held last, by the latest word that is left.
func (r *replay) conclude() error {
	claim := r.marker
	if !r.proof.before(claim.place) {
		claim = r.proof
	}
	if r.lastDamage == nil && r.proof.seq == 0 && r.written.seq == 0 {
		r.found(r.segments[0].damage(segmentHeaderBytes, reasonBadRecord), place{})
	}
	if claim.before(r.damageEnd) && r.written.before(r.damageEnd) || r.proof.seq == 0 && r.written.seq == 0 {
		r.lastDamage.HidesEnd = true
		return r.lastDamage
	}
	x := &r.index
	for _, s := range [...]summary{r.marker.summary, r.proof.summary} {
		if s.hard.Term > x.hard.Term || s.hard.Term == x.hard.Term && x.hard.Vote == 0 {
			x.hard.Term, x.hard.Vote = s.hard.Term, s.hard.Vote
		}
		x.generation = max(x.generation, s.generation)
	}
	// A record after the claim supersedes it, unless the claim is of a loss that is still being made good.
	r.promised = r.written.summary
	if (!claim.before(r.written.place) || r.damage != nil || claim.owed) && !claim.last.Before(r.promised.last) {
		r.promised = claim.summary
	}
	r.settle()
	return nil
}
