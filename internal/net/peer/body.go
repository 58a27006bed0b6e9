package peer

import (
	"errors"
	"fmt"
	"io"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// bodyFrameBytes is the size of the pieces in which a body travels.
const bodyFrameBytes = 128 << 10

// bodyWriter sends a stream of bytes as frames. Nothing is sure to be sent before finish.
type bodyWriter struct {
	wire  *wire
	limit int    // of one frame's payload
	frame []byte // the header's room, and the payload so far
	sent  func(bytes float64)
}

func newBodyWriter(w *wire, sent func(bytes float64)) *bodyWriter {
	return &bodyWriter{wire: w, limit: min(bodyFrameBytes, w.frames.maxPayload), frame: make([]byte, frameHeaderBytes), sent: sent}
}

func (b *bodyWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), frameHeaderBytes+b.limit-len(b.frame))
		b.frame, rest = append(b.frame, rest[:n]...), rest[n:]
		if len(b.frame) == frameHeaderBytes+b.limit {
			if err := b.flush(); err != nil {
				return len(p) - len(rest) - n, err
			}
		}
	}
	return len(p), nil
}

func (b *bodyWriter) flush() error {
	frame := b.frame
	if len(frame) == frameHeaderBytes {
		return nil
	}
	b.frame = frame[:frameHeaderBytes]
	writeFrameHeader(frame, frameData)
	if err := b.wire.write(frame); err != nil {
		return err
	}
	b.sent(float64(len(frame)))
	return nil
}

// finish ends the body: as complete, or with the failure that interrupted it.
func (b *bodyWriter) finish(failure error) error {
	if failure != nil {
		text := failure.Error()
		return b.wire.send(frameError, []byte(text[:min(len(text), peerhttp.MaxTextBytes, b.limit)]))
	}
	if err := b.flush(); err != nil {
		return err
	}
	return b.wire.send(frameEnd, nil)
}

// bodyReader reads what a bodyWriter sent.
type bodyReader struct {
	wire     *wire
	received func(bytes float64)
	rest     []byte
	err      error
}

func (b *bodyReader) Read(p []byte) (int, error) {
	if err := b.await(); err != nil {
		return 0, err
	}
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, nil
}

// await returns once there are bytes to read, or with the error that ends the body: io.EOF if it is complete.
func (b *bodyReader) await() error {
	for len(b.rest) == 0 && b.err == nil {
		kind, payload, err := b.wire.next()
		switch {
		case err != nil:
			b.err = err
		case kind == frameData:
			b.rest = payload
			b.received(float64(frameHeaderBytes + len(payload)))
		case kind == frameEnd:
			b.err = io.EOF
		case kind == frameError:
			b.err = errors.New(peerhttp.Printable(payload))
		default:
			b.err = fmt.Errorf("a frame of kind %d has no place in a body", kind)
		}
	}
	return b.err
}
