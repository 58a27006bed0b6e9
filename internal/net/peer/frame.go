package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A frame is the length of its payload (4 bytes, big-endian), a CRC-32C of what follows (4), its kind (1), and
// the payload. TCP's own checksum is too weak for entries that end up in every member's log.
const (
	frameHeaderBytes = 9
	readBufferBytes  = 256 << 10
)

type frameKind byte

// A stream passes over kinds that it does not know.
const (
	frameBeat    frameKind = iota + 1 // the sender is alive; holds its clock
	frameEcho                         // a beat's payload, sent back
	frameRaft                         // a raftpb.Message
	frameControl                      // bytes for Handler.Control
	frameData                         // a piece of a body
	frameEnd                          // the body or the stream is complete
	frameError                        // the body is not complete; holds the cause as text
	frameAdmit                        // the dialler admits the listener
	frameRefusal                      // the dialler refuses the listener; holds a Reason and text
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errChecksum      = errors.New("a frame was damaged on the way")
	errFrameTooLarge = errors.New("a frame is too large")
)

func appendFrame(b []byte, kind frameKind, payload []byte) []byte {
	start := len(b)
	b = append(b, make([]byte, frameHeaderBytes)...)
	b = append(b, payload...)
	writeFrameHeader(b[start:], kind)
	return b
}

// appendMessage encodes m in place, so that its entries are copied once on their way to the socket.
func appendMessage(b []byte, m *raftpb.Message) ([]byte, error) {
	start := len(b)
	grown, err := proto.MarshalOptions{}.MarshalAppend(append(b, make([]byte, frameHeaderBytes)...), m)
	if err != nil {
		return b, err
	}
	writeFrameHeader(grown[start:], frameRaft)
	return grown, nil
}

func writeFrameHeader(frame []byte, kind frameKind) {
	frame[8] = byte(kind)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeaderBytes))
	binary.BigEndian.PutUint32(frame[4:], crc32.Checksum(frame[8:], castagnoli))
}

// DecodeMessage reads a Raft message from a peer.
func DecodeMessage(payload []byte) (*raftpb.Message, error) {
	const maxDepth = 8 // a snapshot's ConfState is the deepest, at 4
	m := new(raftpb.Message)
	if err := (proto.UnmarshalOptions{RecursionLimit: maxDepth}).Unmarshal(payload, m); err != nil {
		return nil, fmt.Errorf("a Raft message cannot be read: %w", err)
	}
	return m, nil
}

// frameReader splits a byte stream into frames, which it checks where they lie in its buffer.
type frameReader struct {
	source     io.Reader
	maxPayload int
	buf        []byte // buf[start:] has been read and not yet returned
	start      int
}

// ready reports whether next would return without reading.
func (r *frameReader) ready() bool {
	held := r.buf[r.start:]
	return len(held) >= frameHeaderBytes && int64(len(held)-frameHeaderBytes) >= int64(binary.BigEndian.Uint32(held))
}

// next returns the next frame. Its payload is valid until the following call. Streams and bodies have their own
// end marks, so the end of the source is always io.ErrUnexpectedEOF.
func (r *frameReader) next() (frameKind, []byte, error) {
	if err := r.fill(frameHeaderBytes); err != nil {
		return 0, nil, err
	}
	size := int64(binary.BigEndian.Uint32(r.buf[r.start:]))
	if size > int64(r.maxPayload) {
		return 0, nil, fmt.Errorf("%w: %d bytes, and the limit is %d", errFrameTooLarge, size, r.maxPayload)
	}
	total := frameHeaderBytes + int(size)
	if err := r.fill(total); err != nil {
		return 0, nil, err
	}
	frame := r.buf[r.start : r.start+total]
	r.start += total
	if binary.BigEndian.Uint32(frame[4:]) != crc32.Checksum(frame[8:], castagnoli) {
		return 0, nil, errChecksum
	}
	return frameKind(frame[8]), frame[frameHeaderBytes:], nil
}

// fill reads until n bytes are held. The buffer grows with the bytes that arrive, not with the length claimed.
func (r *frameReader) fill(n int) error {
	const firstBufferBytes = 4 << 10
	if len(r.buf)-r.start >= n {
		return nil
	}
	wasFull := len(r.buf) == cap(r.buf)
	if held := r.buf[r.start:]; cap(r.buf) > keptBufferBytes && n <= readBufferBytes {
		r.buf = append(make([]byte, 0, readBufferBytes), held...)
	} else {
		r.buf = r.buf[:copy(r.buf, held)]
	}
	r.start = 0
	if wasFull && cap(r.buf) < readBufferBytes {
		r.buf = slices.Grow(r.buf, max(2*cap(r.buf), firstBufferBytes)-len(r.buf))
	}
	for len(r.buf) < n {
		if len(r.buf) == cap(r.buf) {
			r.buf = slices.Grow(r.buf, min(len(r.buf), n-len(r.buf)))
		}
		got, err := r.source.Read(r.buf[len(r.buf):cap(r.buf)])
		r.buf = r.buf[:len(r.buf)+got]
		if err != nil && len(r.buf) < n {
			if errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			}
			return err
		}
	}
	return nil
}
