package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"go.etcd.io/raft/v3/raftpb"
)

const (
	segmentMagic  = "QUOINLOG"
	segmentFormat = 1

	segmentHeaderBytes = 36
	recordHeaderBytes  = 17

	// Offsets in a segment are 32 bits wide, and a segment ends with the record that fills it.
	maxSegmentBytes = 1 << 30
	maxPayloadBytes = math.MaxInt32 - maxSegmentBytes
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

type segmentHeader struct {
	owner, seq uint64
	// previousEnd is where the records of the segment before this one end.
	previousEnd uint32
}

func (h segmentHeader) encode() []byte {
	b := le.AppendUint32([]byte(segmentMagic), segmentFormat)
	b = le.AppendUint64(le.AppendUint64(b, h.owner), h.seq)
	b = le.AppendUint32(b, h.previousEnd)
	return le.AppendUint32(b, checksum(b))
}

var errBadHeader = errors.New("its header is unreadable")

func decodeSegmentHeader(b []byte) (segmentHeader, error) {
	if len(b) < segmentHeaderBytes || string(b[:8]) != segmentMagic || le.Uint32(b[32:]) != checksum(b[:32]) {
		return segmentHeader{}, errBadHeader
	}
	if format := le.Uint32(b[8:]); format != segmentFormat {
		return segmentHeader{}, fmt.Errorf("it has the unknown format %d", format)
	}
	return segmentHeader{owner: le.Uint64(b[12:]), seq: le.Uint64(b[20:]), previousEnd: le.Uint32(b[28:])}, nil
}

// recordKind starts at one, so that zeroed space holds no record.
type recordKind byte

const (
	// kindAppend replaces whatever follows its previous entry with its own entries.
	kindAppend recordKind = iota + 1
	// kindReset drops the whole log, which starts again after its previous entry.
	kindReset
	// kindSynced is a marker. It follows a sync, and has the log's summary.
	kindSynced
	// kindContinued is empty. It says that a later segment exists.
	kindContinued
)

type record struct {
	kind recordKind
	// durable is how much of the segment had been synced when this record was written.
	durable int
	payload []byte
}

// headerChecksum ties a record to its log, segment and offset, so that neither a misdirected write nor a stored
// value passes for one.
func (h segmentHeader) headerChecksum(offset int, header []byte) uint32 {
	var b [20 + recordHeaderBytes - 4]byte
	le.PutUint64(b[0:], h.owner)
	le.PutUint64(b[8:], h.seq)
	le.PutUint32(b[16:], uint32(offset))
	copy(b[20:], header[4:recordHeaderBytes])
	return checksum(b[:])
}

// putHeader fills in the header of b, which is room for one and then the payload.
func (h segmentHeader) putHeader(b []byte, kind recordKind, offset, durable int) {
	payload := b[recordHeaderBytes:]
	le.PutUint32(b[4:], uint32(len(payload)))
	le.PutUint32(b[8:], checksum(payload))
	le.PutUint32(b[12:], uint32(durable))
	b[16] = byte(kind)
	le.PutUint32(b, h.headerChecksum(offset, b))
}

func (h segmentHeader) hasHeaderAt(data []byte, offset int) bool {
	b := data[min(offset, len(data)):]
	return len(b) >= recordHeaderBytes && b[16] != 0 && int64(le.Uint32(b[12:])) <= int64(offset) &&
		le.Uint32(b) == h.headerChecksum(offset, b)
}

// recordAt returns the record at offset, if a whole one is there.
func (h segmentHeader) recordAt(data []byte, offset int) (record, bool) {
	if !h.hasHeaderAt(data, offset) {
		return record{}, false
	}
	b := data[offset:]
	size := int64(le.Uint32(b[4:]))
	if size > int64(len(b)-recordHeaderBytes) {
		return record{}, false
	}
	r := record{kind: recordKind(b[16]), durable: int(le.Uint32(b[12:])), payload: b[recordHeaderBytes:][:size]}
	return r, le.Uint32(b[8:]) == checksum(r.payload)
}

// change is the payload of an append or a reset. It repeats all of the log's state but the entries, so that any
// segment can be the first.
type change struct {
	hard       HardState
	generation uint64
	previous   Position
	slots      []slot
}

func (c *change) last() Position { return lastAfter(c.previous, c.slots) }

func (c *change) summary() summary {
	return summary{hard: c.hard, generation: c.generation, last: c.last()}
}

// appendChange encodes c with entries, and sets c.slots to where their data will lie once b is written at offset.
func appendChange(b []byte, offset int, c *change, entries []*raftpb.Entry) []byte {
	for _, v := range [...]uint64{c.hard.Term, c.hard.Vote, c.hard.Commit, c.generation, c.previous.Index, c.previous.Term} {
		b = binary.AppendUvarint(b, v)
	}
	c.slots = make([]slot, len(entries))
	for i, e := range entries {
		b = binary.AppendUvarint(b, e.GetTerm())
		b = binary.AppendUvarint(b, uint64(e.GetType()))
		b = binary.AppendUvarint(b, uint64(len(e.GetData())))
		c.slots[i] = newSlot(e.GetTerm(), e.GetType(), offset+len(b), e.GetData())
		c.slots[i].cached = e
		b = append(b, e.GetData()...)
	}
	return b
}

// decodeChange reads a payload that lies at offset in its segment.
func decodeChange(payload []byte, offset int) (change, error) {
	rest, ok := payload, true
	next := func() uint64 {
		v, n := binary.Uvarint(rest)
		if n <= 0 {
			ok = false
			return 0
		}
		rest = rest[n:]
		return v
	}
	c := change{
		hard:       HardState{Term: next(), Vote: next(), Commit: next()},
		generation: next(),
		previous:   Position{Index: next(), Term: next()},
	}
	for ok && len(rest) > 0 {
		term, kind, size := next(), next(), next()
		if ok = ok && size <= uint64(len(rest)) && kind <= uint64(raftpb.EntryConfChangeV2); ok {
			c.slots = append(c.slots, newSlot(term, raftpb.EntryType(kind), offset+len(payload)-len(rest), rest[:size]))
			rest = rest[size:]
		}
	}
	if !ok || c.previous.Index > math.MaxInt64 {
		return change{}, errors.New("a record is malformed")
	}
	return c, nil
}
