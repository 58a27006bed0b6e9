package raftlog

import (
	"errors"
	"io"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	reasonBadRecord  = "a record that was once durable is cut short or fails its checksum"
	reasonMissing    = "it is missing"
	reasonUnreadable = "the disk cannot read it"

	// pageBytes is the least that the kernel reads, and so the least that a bad sector costs.
	pageBytes = 4 << 10
)

// extent is a stretch of a file. The zero value is none.
type extent struct{ start, end int }

// readAround reads up to size bytes, into buf if they fit. It returns zeros for the pages that the disk cannot read, and
// an extent from the first of them to the last.
func readAround(f vfs.File, size int, buf []byte) (data []byte, unreadable extent, err error) {
	if cap(buf) < size {
		buf = make([]byte, size+size/8) // a segment ends with the record that fills it, so the next may be longer
	}
	data = buf[:size]
	n, err := f.ReadAt(data, 0)
	for errors.Is(err, syscall.EIO) {
		if unreadable.end == 0 {
			unreadable.start = n
		}
		unreadable.end = min((n/pageBytes+1)*pageBytes, size)
		clear(data[n:unreadable.end])
		if n = unreadable.end; n == size {
			return data, unreadable, nil
		}
		var more int
		more, err = f.ReadAt(data[n:], int64(n))
		n += more
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], unreadable, err
}

// readSegment is readAround for a whole segment.
func readSegment(f vfs.File, buf []byte) (data []byte, unreadable extent, err error) {
	info, err := f.Stat()
	if err != nil {
		return nil, unreadable, err
	}
	return readAround(f, int(min(info.Size(), maxSegmentBytes+maxPayloadBytes)), buf)
}

// scan walks the records of one segment, and steps over damage.
type scan struct {
	segmentHeader
	data []byte
	// end is where the records that have been passed stop.
	end int
	// synced is how much of the segment is known to have been durable.
	synced int
	// searched is true once synced has the word of all the headers past end.
	searched bool
}

// next returns the record at end, and passes it.
func (s *scan) next() (record, bool) {
	r, ok := s.recordAt(s.data, s.end)
	if ok && r.kind != kindContinued {
		s.synced = max(s.synced, r.durable)
		s.end += recordHeaderBytes + len(r.payload)
	}
	return r, ok
}

// skipDamage is for when next has failed. It reports false at the end of the segment, which may be a torn write.
// Otherwise it moves on to the next whole record, or if there is none to where the synced bytes ended.
func (s *scan) skipDamage() bool {
	for at := s.end + 1; at < len(s.data) && !s.searched; at++ {
		if s.hasHeaderAt(s.data, at) {
			s.synced = max(s.synced, int(le.Uint32(s.data[at+12:])))
		}
	}
	if s.searched = true; s.end >= s.synced {
		return false
	}
	for s.end++; s.end < len(s.data); s.end++ {
		if _, ok := s.recordAt(s.data, s.end); ok {
			return true
		}
	}
	s.end = s.synced
	return true
}
