package kv

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

// savedFrameBytes is the size at which a frame of a saved index is ended.
const savedFrameBytes = 256 << 10

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errSavedDamaged = errors.New("it is damaged")
)

// A frame is its payload's length, a checksum of all payloads so far, and the payload. No field spans two.
const frameHeaderBytes = 12

type frameWriter struct {
	w       io.Writer
	payload []byte
	sum     uint32
	err     error
}

func (f *frameWriter) number(n int64) { f.payload = binary.AppendVarint(f.payload, n) }

func (f *frameWriter) bytes(b []byte) {
	f.number(int64(len(b)))
	f.payload = append(f.payload, b...)
}

func (f *frameWriter) endIfFull() error {
	if len(f.payload) < savedFrameBytes {
		return nil
	}
	return f.end()
}

func (f *frameWriter) end() error {
	f.sum = crc32.Update(f.sum, castagnoli, f.payload)
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(len(f.payload))), f.sum)
	if _, f.err = f.w.Write(header); f.err == nil {
		_, f.err = f.w.Write(f.payload)
	}
	f.payload = f.payload[:0]
	return f.err
}

// frameReader reads zeros once it has failed.
type frameReader struct {
	r            io.Reader
	limit        int64
	buffer, rest []byte
	sum          uint32
	err          error
}

func (f *frameReader) fill(b []byte) error {
	if _, f.err = io.ReadFull(f.r, b); errors.Is(f.err, io.EOF) || errors.Is(f.err, io.ErrUnexpectedEOF) {
		f.err = errors.New("it is cut short")
	}
	return f.err
}

func (f *frameReader) nextFrame() {
	var header [frameHeaderBytes]byte
	if f.fill(header[:]) != nil {
		return
	}
	size := binary.BigEndian.Uint64(header[:])
	if size == 0 || size > uint64(f.limit) {
		f.err = errSavedDamaged
		return
	}
	if f.buffer = slices.Grow(f.buffer[:0], int(size))[:size]; f.fill(f.buffer) != nil {
		return
	}
	if f.sum = crc32.Update(f.sum, castagnoli, f.buffer); f.sum != binary.BigEndian.Uint32(header[8:]) {
		f.err = errSavedDamaged
		return
	}
	f.rest = f.buffer
}

func (f *frameReader) number() int64 {
	if len(f.rest) == 0 && f.err == nil {
		f.nextFrame()
	}
	n, size := binary.Varint(f.rest)
	f.rest = f.rest[max(size, 0):]
	return n
}

// bytes are valid until the next frame is read.
func (f *frameReader) bytes() []byte {
	size := f.number()
	b := f.rest[:size]
	f.rest = f.rest[size:]
	return b
}
