package etcdfile

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A WAL is a series of segment files, each a series of frames. A frame is a little-endian word, a record, and
// padding to a multiple of 8 bytes. The word's low 56 bits are the record's size; if its top bit is set, bits 56 to
// 58 are the size of the padding. A zero word starts the unused rest of the file.
//
// A record is a protobuf message of type (1), checksum (2) and data (3). The checksum is a CRC-32C that runs on
// through the data of all records, and from segment to segment.
const (
	metadataRecord = iota + 1
	entryRecord
	stateRecord
	checksumRecord
	snapshotRecord

	frameWordSize = 8
	maxRecordSize = 1 << 30
)

// ErrWALDamaged means that a write-ahead log has damage that a crash does not explain.
var ErrWALDamaged = errors.New("the write-ahead log is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Position names a Raft entry.
type Position struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}

// After reports whether a log that ends at p is more up to date, by Raft's rule, than one that ends at other.
func (p Position) After(other Position) bool {
	return p.Term > other.Term || p.Term == other.Term && p.Index > other.Index
}

// WAL is a member's Raft log. It keeps where each entry lies, and reads entries when they are asked for.
type WAL struct {
	ClusterID, MemberID uint64
	// Commit is the saved commit index. etcd does not sync it, so later entries may have been acknowledged too.
	Commit     uint64
	Term, Vote uint64

	dir      fs.FS
	segments []string
	snapshot Position // the last one
	base     Position // the entry before entries[0]; its term may be unknown
	entries  []entryRef
}

type entryRef struct {
	term    uint64
	offset  int64 // of the frame
	segment int32
}

// ReadWAL reads and checks the segments in dir. A last write that a crash tore is left out, as etcd leaves it out.
func ReadWAL(dir fs.FS) (*WAL, error) {
	segments, err := listSegments(dir)
	if err != nil {
		return nil, err
	}
	w := &WAL{dir: dir, segments: segments}
	scan := walScan{WAL: w}
	for i, name := range segments {
		if err := scan.segment(i); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if w.MemberID == 0 {
		return nil, fmt.Errorf("%w: it does not name its member", ErrWALDamaged)
	}
	scan.findSnapshot()
	return w, nil
}

func listSegments(dir fs.FS) ([]string, error) {
	names, err := fs.Glob(dir, "????????????????-????????????????.wal")
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, errors.New("there is no write-ahead log")
	}
	var prev uint64
	for i, name := range names {
		var sequence, index uint64
		if _, err := fmt.Sscanf(name, "%016x-%016x.wal", &sequence, &index); err != nil {
			return nil, fmt.Errorf("%w: %q is not the name of a segment", ErrWALDamaged, name)
		}
		if i > 0 && sequence != prev+1 {
			return nil, fmt.Errorf("%w: the segment before %s is missing", ErrWALDamaged, name)
		}
		prev = sequence
	}
	return names, nil
}

// Last returns the end of the log.
func (w *WAL) Last() Position {
	if len(w.entries) == 0 {
		return w.base
	}
	return Position{Term: w.entries[len(w.entries)-1].term, Index: w.base.Index + uint64(len(w.entries))}
}

// TermAt returns the term of an entry, and false if the log does not say.
func (w *WAL) TermAt(index uint64) (term uint64, known bool) {
	switch {
	case index == w.base.Index:
		return w.base.Term, w.base.Term != 0 || index == 0
	case index < w.base.Index || index > w.Last().Index:
		return 0, false
	}
	return w.entries[index-w.base.Index-1].term, true
}

// HoldsAfter reports whether the log still has every entry of its own that follows index.
func (w *WAL) HoldsAfter(index uint64) bool { return index >= w.base.Index }

// Entries calls fn for each entry after the given index, until fn fails.
func (w *WAL) Entries(after uint64, fn func(*raftpb.Entry) error) error {
	if !w.HoldsAfter(after) {
		return fmt.Errorf("%w: entries %d to %d are missing", ErrWALDamaged, after+1, w.base.Index)
	}
	refs := w.entries[min(after-w.base.Index, uint64(len(w.entries))):]
	for len(refs) > 0 {
		n := slices.IndexFunc(refs, func(r entryRef) bool { return r.segment != refs[0].segment })
		if n < 0 {
			n = len(refs)
		}
		if err := w.readSegment(refs[:n], fn); err != nil {
			return err
		}
		refs = refs[n:]
	}
	return nil
}

func (w *WAL) readSegment(refs []entryRef, fn func(*raftpb.Entry) error) error {
	frames, err := openFrames(w.dir, w.segments[refs[0].segment])
	if err != nil {
		return err
	}
	defer frames.file.Close()
	for _, ref := range refs {
		if err := frames.skipTo(ref.offset); err != nil {
			return err
		}
		e := &raftpb.Entry{}
		record, err := frames.next()
		if err = cmp.Or(err, proto.Unmarshal(record.bytes[3], e)); err != nil {
			return fmt.Errorf("the write-ahead log changed while it was read: %w", err)
		}
		if err := fn(e); err != nil {
			return err
		}
	}
	return nil
}

// walScan is the first pass over the log.
type walScan struct {
	*WAL
	sum    uint32
	seeded bool
	marks  []snapshotMark
}

type snapshotMark struct {
	Position
	at entryRef
}

func (s *walScan) segment(i int) error {
	frames, err := openFrames(s.dir, s.segments[i])
	if err != nil {
		return err
	}
	defer frames.file.Close()
	for {
		offset := frames.offset
		record, err := frames.next()
		if err == nil && !s.chain(record) {
			err = errBadFrame
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errBadFrame) && i == len(s.segments)-1 && frames.torn():
			return nil
		case errors.Is(err, errBadFrame):
			return fmt.Errorf("%w: the record at byte %d fails its checksum", ErrWALDamaged, offset)
		case err != nil:
			return err
		}
		if err := s.record(record, entryRef{segment: int32(i), offset: offset}); err != nil {
			return fmt.Errorf("%w: at byte %d: %w", ErrWALDamaged, offset, err)
		}
	}
}

// chain reports whether a record carries the running checksum on. The first takes it over from deleted segments.
func (s *walScan) chain(record message) bool {
	stated := uint32(record.numbers[2])
	if !s.seeded {
		s.sum, s.seeded = stated, true
		return record.numbers[1] == checksumRecord
	}
	s.sum = crc32.Update(s.sum, castagnoli, record.bytes[3])
	return s.sum == stated
}

func (s *walScan) record(record message, ref entryRef) error {
	kind, data := record.numbers[1], record.bytes[3]
	if kind == entryRecord {
		e := &raftpb.Entry{}
		if err := proto.Unmarshal(data, e); err != nil {
			return err
		}
		ref.term = e.GetTerm()
		return s.append(e.GetIndex(), ref)
	}
	m, err := parseMessage(data)
	if err != nil {
		return err
	}
	switch kind {
	case metadataRecord:
		if s.MemberID != 0 && (s.MemberID != m.numbers[1] || s.ClusterID != m.numbers[2]) {
			return errors.New("the segment is another member's")
		}
		s.MemberID, s.ClusterID = m.numbers[1], m.numbers[2]
	case stateRecord:
		s.Term, s.Vote, s.Commit = m.numbers[1], m.numbers[2], m.numbers[3]
	case snapshotRecord:
		s.marks = append(s.marks, snapshotMark{Position{Index: m.numbers[1], Term: m.numbers[2]}, ref})
	case checksumRecord:
	default:
		return fmt.Errorf("a record is of unknown type %d", kind)
	}
	return nil
}

func (s *walScan) append(index uint64, ref entryRef) error {
	switch last := s.Last().Index; {
	case index == 0:
		return errors.New("an entry has no index")
	case index > s.base.Index && index <= last+1:
		// An entry that repeats an index is a new leader's, and replaces the rest of the log.
		s.entries = s.entries[:index-s.base.Index-1]
	default:
		// The log starts here, or goes on from a leader's snapshot. Whether the database bridges the gap is
		// judged when entries are asked for.
		s.base, s.entries = Position{Index: index - 1}, s.entries[:0]
	}
	s.entries = append(s.entries, ref)
	return nil
}

// findSnapshot finds the last snapshot that counts: as in etcd, one after which the commit index was saved. If the log does
// not hold its entry, it came from a leader, and replaced all that was written before it.
func (s *walScan) findSnapshot() {
	var mark snapshotMark
	for _, m := range s.marks {
		if m.Index <= s.Commit {
			mark = m
		}
	}
	s.snapshot = mark.Position
	if mark.Index < s.base.Index {
		return
	}
	n := mark.Index - s.base.Index
	if n > 0 && n <= uint64(len(s.entries)) && s.entries[n-1].term == mark.Term {
		return
	}
	s.base, s.entries = mark.Position, s.entries[min(n, uint64(len(s.entries))):]
	if n > 0 && len(s.entries) > 0 && s.entries[0].before(mark.at) {
		s.entries = nil
	}
}

func (r entryRef) before(other entryRef) bool {
	return r.segment < other.segment || r.segment == other.segment && r.offset < other.offset
}
