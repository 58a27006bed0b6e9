package pebblestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A stream is streamMagic, then frames of whole rows in key order, then an empty frame. A frame is its length, a
// CRC-32C of all the frames' lengths and payloads so far, and its payload.
const (
	streamMagic      = "quoin-rows-1\n"
	frameHeaderBytes = 8
	// frameBytes is the size at which a frame is ended. One large row makes a larger frame.
	frameBytes = 256 << 10
	// maxFrameBytes leaves room for the largest value that protobuf can carry.
	maxFrameBytes = 1<<31 + 2*frameBytes
)

// errBadStream marks a stream that Import cannot take.
var errBadStream = errors.New("the state stream is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteTo writes every row, as the stream that Import reads.
func (s *Snapshot) WriteTo(w io.Writer) (int64, error) {
	n, err := io.WriteString(w, streamMagic)
	if err != nil {
		return int64(n), err
	}
	out := frameWriter{w: w, written: int64(n), frame: make([]byte, frameHeaderBytes)}
	if err := s.scan(nil, nil, out.add); err != nil {
		return out.written, err
	}
	if len(out.frame) > frameHeaderBytes {
		if err := out.endFrame(); err != nil {
			return out.written, err
		}
	}
	err = out.endFrame()
	return out.written, err
}

type frameWriter struct {
	w       io.Writer
	written int64
	frame   []byte
	sum     uint32
}

func (f *frameWriter) add(key, value []byte) error {
	f.frame = append(binary.AppendUvarint(f.frame, uint64(len(key))), key...)
	f.frame = append(binary.AppendUvarint(f.frame, uint64(len(value))), value...)
	if len(f.frame) < frameBytes {
		return nil
	}
	return f.endFrame()
}

func (f *frameWriter) endFrame() error {
	payload := f.frame[frameHeaderBytes:]
	binary.BigEndian.PutUint32(f.frame, uint32(len(payload)))
	f.sum = crc32.Update(crc32.Update(f.sum, castagnoli, f.frame[:4]), castagnoli, payload)
	binary.BigEndian.PutUint32(f.frame[4:], f.sum)
	n, err := f.w.Write(f.frame)
	f.written += int64(n)
	f.frame = f.frame[:frameHeaderBytes]
	return err
}

// Import builds a durable store in dir, which must hold none, from the stream that a Snapshot wrote. It reads no
// further than the stream's end. If it fails, the caller removes dir.
func Import(fs vfs.FS, dir string, opts Options, r io.Reader) (err error) {
	opts.ReadOnly, opts.MustExist = false, false
	s, err := Open(fs, dir, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.requireEmpty(); err != nil {
		return fmt.Errorf("import into %s: %w", dir, err)
	}
	batch := s.NewBatch()
	var last []byte
	err = readFrames(r, func(payload []byte) error {
		for len(payload) > 0 {
			var key, value []byte
			var ok bool
			if key, payload, ok = cutField(payload); ok {
				value, payload, ok = cutField(payload)
			}
			if !ok || bytes.Compare(key, last) <= 0 {
				return fmt.Errorf("%w: a row is cut short or out of order", errBadStream)
			}
			last = append(last[:0], key...)
			copy(batch.Reserve(Table(key[0]), key[1:], len(value)), value)
		}
		return batch.Commit()
	})
	if err != nil {
		return err
	}
	return s.Flush()
}

func (s *Store) requireEmpty() error {
	snap, err := s.Snapshot()
	if err != nil {
		return err
	}
	defer snap.Close()
	return snap.scan(nil, nil, func(_, _ []byte) error { return errors.New("it already holds a state") })
}

// readFrames passes on the payload of each frame, once its checksum has been found good.
func readFrames(r io.Reader, fn func(payload []byte) error) error {
	var buf bytes.Buffer
	// The buffer grows as bytes arrive, so a damaged length costs no memory.
	read := func(n int64) ([]byte, error) {
		buf.Reset()
		if _, err := io.CopyN(&buf, r, n); errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%w: %w", errBadStream, io.ErrUnexpectedEOF)
		} else if err != nil {
			return nil, fmt.Errorf("read the state stream: %w", err)
		}
		return buf.Bytes(), nil
	}
	magic, err := read(int64(len(streamMagic)))
	if err != nil {
		return err
	}
	if string(magic) != streamMagic {
		return fmt.Errorf("%w: it starts with %q", errBadStream, magic)
	}
	var sum uint32
	for {
		header, err := read(frameHeaderBytes)
		if err != nil {
			return err
		}
		size, want := int64(binary.BigEndian.Uint32(header)), binary.BigEndian.Uint32(header[4:])
		if size > maxFrameBytes {
			return fmt.Errorf("%w: a frame claims %d bytes", errBadStream, size)
		}
		sum = crc32.Update(sum, castagnoli, header[:4])
		payload, err := read(size)
		if err != nil {
			return err
		}
		if sum = crc32.Update(sum, castagnoli, payload); sum != want {
			return fmt.Errorf("%w: a frame fails its checksum", errBadStream)
		}
		if size == 0 {
			return nil
		}
		if err := fn(payload); err != nil {
			return err
		}
	}
}

func cutField(b []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil, false
	}
	return b[n : n+int(size)], b[n+int(size):], true
}
