package peer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

func sampleFrames() []byte {
	b, _ := appendMessage(appendFrame(nil, frameControl, []byte("note")), appendOf(1, 2, 3, []byte("data")))
	return appendFrame(appendFrame(b, frameBeat, make([]byte, 8)), frameEnd, nil)
}

// reframe reads frames up to the first error, and writes them out again.
func reframe(source io.Reader) ([]byte, error) {
	r := frameReader{source: source, maxPayload: 1 << 20}
	var out []byte
	for {
		kind, payload, err := r.next()
		if err != nil {
			return out, err
		}
		out = appendFrame(out, kind, payload)
	}
}

func TestNoFlippedBitIsDelivered(t *testing.T) {
	sound := sampleFrames()
	for bit := range 8 * len(sound) {
		damaged := bytes.Clone(sound)
		damaged[bit/8] ^= 1 << (bit % 8)
		if got, _ := reframe(bytes.NewReader(damaged)); len(got) > bit/8 || !bytes.HasPrefix(sound, got) {
			t.Fatalf("with bit %d flipped, %d bytes were delivered", bit, len(got))
		}
	}
}

func TestAClaimedLengthCostsNoMemory(t *testing.T) {
	header := append(binary.BigEndian.AppendUint32(nil, defaultMaxFrameBytes), make([]byte, 100)...)
	r := frameReader{source: bytes.NewReader(header), maxPayload: defaultMaxFrameBytes}
	if _, _, err := r.next(); !errors.Is(err, io.ErrUnexpectedEOF) || cap(r.buf) > readBufferBytes {
		t.Errorf("got %v, with a buffer of %d bytes", err, cap(r.buf))
	}
}

func TestQueueingAMessageAllocatesNothing(t *testing.T) {
	out, m := outbox{maxPayload: defaultMaxFrameBytes}, appendOf(1, 2, 3, make([]byte, 256))
	var spare []byte
	// AllocsPerRun rounds down, which passes over the two buffers.
	if allocs := testing.AllocsPerRun(100, func() { _ = out.putMessage(m); spare, _ = out.take(spare) }); allocs > 0 {
		t.Errorf("%v allocations a message", allocs)
	}
}

// FuzzFrames holds that the reader yields exactly a prefix of its input, however that is cut into reads.
func FuzzFrames(f *testing.F) {
	f.Add(sampleFrames())
	f.Add(appendFrame(nil, frameData, make([]byte, 5000)))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, wholeErr := reframe(iotest.DataErrReader(bytes.NewReader(data)))
		bytewise, bytewiseErr := reframe(iotest.OneByteReader(bytes.NewReader(data)))
		if !bytes.HasPrefix(data, whole) || !bytes.Equal(whole, bytewise) || wholeErr.Error() != bytewiseErr.Error() {
			t.Errorf("read %x (%v) at once, and %x (%v) by bytes", whole, wholeErr, bytewise, bytewiseErr)
		}
	})
}

// FuzzMessages gets behind the checksum, which FuzzFrames seldom does.
func FuzzMessages(f *testing.F) {
	for _, m := range []*raftpb.Message{appendOf(1, 2, 3, []byte("data")), snapshotMessage(1, 2)} {
		frame, _ := appendMessage(nil, m)
		f.Add(frame[frameHeaderBytes:])
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		m, err := DecodeMessage(payload)
		if err == nil && Streamable(m, 1, 2) && (raft.IsLocalMsg(m.GetType()) || m.GetType() == raftpb.MsgSnap || m.GetTo() != 2) {
			t.Errorf("%v would be delivered", m)
		}
	})
}
