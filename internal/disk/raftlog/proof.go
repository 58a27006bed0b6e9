package raftlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// proofName sorts before the segments, so that most copies of a running member take it first.
	proofName = "0000000000000000.synced"
	// A proof lies within one sector. The file has two, a page apart, and one is left alone while it is being synced.
	proofBytes   = 64
	proofSpacing = 4 << 10
	// firstOffset has a proof of nothing but the number of the first segment, which tells a lost one from a deleted one.
	firstOffset = 512
)

// place is an offset in one of the log's segments.
type place struct {
	seq    uint64
	offset int
}

func (p place) before(q place) bool { return p.seq < q.seq || p.seq == q.seq && p.offset < q.offset }

// summary is all that a member promises by a sync, but for the content of its entries.
type summary struct {
	hard       HardState
	generation uint64
	last       Position
	// owed says that the log has lost entries, and that last and the commit index are from before that.
	owed bool
}

// owedBit marks that in a proof's offset, which has 31 bits.
const owedBit = 1 << 31

// appendMarker encodes the payload of a marker: a byte for owed, and a change with no entries.
func (s summary) appendMarker(b []byte) []byte {
	if b = append(b, 0); s.owed {
		b[len(b)-1] = 1
	}
	return appendChange(b, 0, &change{hard: s.hard, generation: s.generation, previous: s.last}, nil)
}

// proof says that the log was synced up to a place, and what it held then. It is kept apart from the segments, so that
// damage to the end of the log cannot take it too.
type proof struct {
	place
	summary
}

func (p proof) encode(b []byte, owner uint64) []byte {
	offset := uint32(p.offset)
	if p.owed {
		offset |= owedBit
	}
	b = le.AppendUint32(le.AppendUint64(b[:0], p.seq), offset)
	for _, v := range [...]uint64{p.hard.Term, p.hard.Vote, p.hard.Commit, p.generation, p.last.Index, p.last.Term, owner} {
		b = le.AppendUint64(b, v)
	}
	return le.AppendUint32(b[:proofBytes-4], checksum(b)) // the owner is checksummed, and not stored
}

func decodeProof(b []byte, owner uint64) (p proof, ok bool) {
	if len(b) < proofBytes {
		return p, false
	}
	field := func(i int) uint64 { return le.Uint64(b[12+8*i:]) }
	offset := le.Uint32(b[8:])
	p = proof{
		place{le.Uint64(b), int(offset &^ owedBit)},
		summary{HardState{field(0), field(1), field(2)}, field(3), Position{field(4), field(5)}, offset&owedBit != 0},
	}
	return p, bytes.Equal(p.encode(nil, owner), b[:proofBytes])
}

func (o Options) proofPath() string { return o.FS.PathJoin(o.Dir, proofName) }

// readProof returns the later of the file's proofs, and the first segment. Either is zero if it is not there, as after
// the first release.
func readProof(opts Options) (latest proof, first uint64, err error) {
	f, err := opts.FS.Open(opts.proofPath())
	if errors.Is(err, fs.ErrNotExist) {
		return latest, 0, nil
	} else if err != nil {
		return latest, 0, err
	}
	defer f.Close()
	data, _, err := readAround(f, proofSpacing+proofBytes, nil)
	for _, b := range [...][]byte{data, data[min(proofSpacing, len(data)):]} {
		if p, ok := decodeProof(b, opts.Owner); ok && latest.before(p.place) {
			latest = p
		}
	}
	if p, ok := decodeProof(data[min(firstOffset, len(data)):], opts.Owner); ok {
		first = p.seq
	}
	return latest, first, err
}

// proofFile is written after each sync of the log, and is itself synced apart from the write path.
type proofFile struct {
	owner uint64
	buf   []byte
	// slot is the offset that is written, and dirty says that it has been since the last sync.
	slot  atomic.Int64
	dirty atomic.Bool

	// mu keeps a sync from meeting the close.
	mu   sync.Mutex
	file vfs.File
}

// open writes p into both slots. The caller syncs the directory.
func (f *proofFile) open(opts Options, p proof, first uint64) (err error) {
	if f.file, err = opts.FS.OpenReadWrite(opts.proofPath(), vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	f.owner = opts.Owner
	for _, slot := range [...]int64{0, proofSpacing} {
		f.slot.Store(slot)
		if err := f.write(p); err != nil {
			return err
		}
	}
	return cmp.Or(f.writeFirst(first), f.sync())
}

func (f *proofFile) write(p proof) error {
	f.buf = p.encode(f.buf, f.owner)
	_, err := f.file.WriteAt(f.buf, f.slot.Load())
	f.dirty.Store(true)
	return err
}

func (f *proofFile) writeFirst(seq uint64) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil {
		_, err = f.file.WriteAt(proof{place: place{seq: seq}}.encode(nil, f.owner), firstOffset)
		f.dirty.Store(true)
	}
	return err
}

func (f *proofFile) sync() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil || !f.dirty.Swap(false) {
		return nil
	}
	f.slot.Store(proofSpacing - f.slot.Load())
	return f.file.SyncData()
}

func (f *proofFile) close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil {
		err, f.file = f.file.Close(), nil
	}
	return err
}

// SyncProof makes the proof of the last sync durable. Until then a power cut may lose it, and damage to the batches
// since the last SyncProof would pass for a torn write. It blocks neither reads nor writes.
func (l *Log) SyncProof() error {
	if l.tail.stopped() != nil {
		return nil
	}
	if err := l.tail.proof.sync(); err != nil {
		return l.fail(fmt.Errorf("write the Raft log in %s: %w", l.opts.Dir, err))
	}
	return nil
}
