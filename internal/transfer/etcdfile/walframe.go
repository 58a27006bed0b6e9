package etcdfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

var errBadFrame = errors.New("a record cannot be read")

type frameReader struct {
	file         fs.File
	in           *bufio.Reader
	size, offset int64

	// Of the last frame: what follows its word, the size that the word gives, and whether the file ended within it.
	body       []byte
	recordSize int64
	cut        bool
}

func openFrames(dir fs.FS, name string) (*frameReader, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &frameReader{file: file, in: bufio.NewReaderSize(file, 64<<10), size: info.Size()}, nil
}

func (r *frameReader) skipTo(offset int64) error {
	_, err := r.in.Discard(int(offset - r.offset))
	r.offset = offset
	return err
}

// next returns the next record, which is valid until the call after, or io.EOF.
func (r *frameReader) next() (message, error) {
	var word [frameWordSize]byte
	r.body = r.body[:0]
	if _, err := io.ReadFull(r.in, word[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		r.cut = true
		return message{}, errBadFrame
	} else if err != nil {
		return message{}, err
	}
	r.offset += frameWordSize
	n := binary.LittleEndian.Uint64(word[:])
	if n == 0 {
		return message{}, io.EOF
	}
	size, padding := int64(n&(1<<56-1)), int64(0)
	if n>>63 == 1 {
		padding = int64(n >> 56 & 7)
	}
	if size > maxRecordSize || (size+padding)%frameWordSize != 0 {
		return message{}, errBadFrame
	}
	r.recordSize = size
	have := min(size+padding, max(0, r.size-r.offset))
	r.body = slices.Grow(r.body, int(have))[:have]
	if _, err := io.ReadFull(r.in, r.body); errors.Is(err, io.EOF) {
		return message{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return message{}, err
	}
	r.offset += have
	if r.cut = have < size+padding; r.cut {
		return message{}, errBadFrame
	}
	record, err := parseMessage(r.body[:size])
	if err != nil {
		return message{}, errBadFrame
	}
	return record, nil
}

// torn reports whether a crash explains the last frame: the file ends within it, or one of its sectors was never
// written. That is etcd's own rule. A damaged size would pass it, by taking in the log's blank end, so the size
// must also agree with the record's own, where that can be read.
func (r *frameReader) torn() bool {
	if size, ok := recordSize(r.body); ok && size != r.recordSize {
		return false
	}
	if r.cut {
		return true
	}
	at := r.offset - int64(len(r.body))
	for rest := r.body; len(rest) > 0; {
		n := min(len(rest), int(sectorSize-at%sectorSize))
		if !slices.ContainsFunc(rest[:n], func(b byte) bool { return b != 0 }) {
			return true
		}
		rest, at = rest[n:], at+int64(n)
	}
	return false
}

// recordSize works out a record's size from its first bytes, if they are all there.
func recordSize(b []byte) (int64, bool) {
	var at int
	var value uint64
	for field := protowire.Number(1); field <= 3; field++ {
		got, _, n := protowire.ConsumeTag(b[at:])
		if got != field {
			return 0, false
		}
		at += n
		if value, n = protowire.ConsumeVarint(b[at:]); n < 0 {
			return 0, false
		}
		at += n
	}
	// Data starts with a field's tag. A zero there means that the size before it may be half written.
	return int64(at) + int64(value), at < len(b) && b[at] != 0
}
