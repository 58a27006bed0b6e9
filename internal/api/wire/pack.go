package wire

import (
	"encoding/binary"
	"reflect"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

const (
	// MaxPackBytes bounds a Pack. It is half of what gRPC queues for a stream, so that one is filled while another is written.
	MaxPackBytes = 32 << 10
	// PrefixBytes come before each of gRPC's messages: whether it is compressed, and its length.
	PrefixBytes = 5
)

// A Pack is several replies of a stream in one buffer. SendMsg would give each an HTTP/2 frame of its own, and a turn
// through the queue of gRPC's writer, which for a small reply costs far more than its bytes.
type Pack struct {
	message *Message
	buffer  *[]byte
	replies int
}

// A Packer sends the Packs of one stream.
type Packer struct {
	stream *Stream
	// write is the last step of gRPC's SendMsg. It takes options of an internal type, which only reflection can name.
	write, options reflect.Value
}

// Packer returns nil for a Local, and in a program that is built with a gRPC which has other steps.
func (s *Stream) Packer() *Packer {
	transport := grpc.ServerTransportStreamFromContext(s.raw.Context())
	if transport == nil || s.IsLocal() {
		return nil
	}
	write := reflect.ValueOf(transport).MethodByName("Write")
	if !write.IsValid() {
		return nil
	}
	t := write.Type()
	if t.NumIn() != 3 || t.In(0) != reflect.TypeFor[[]byte]() || t.In(1) != reflect.TypeFor[mem.BufferSlice]() ||
		t.In(2).Kind() != reflect.Pointer || t.NumOut() != 1 || t.Out(0) != reflect.TypeFor[error]() {
		return nil
	}
	return &Packer{stream: s, write: write, options: reflect.New(t.In(2).Elem())}
}

// Begin starts a Pack with room for size bytes, of which each reply takes PrefixBytes beside its own.
func (p *Packer) Begin(size int) Pack {
	m := p.stream.NewMessage()
	return Pack{message: m, buffer: m.Buffer(size)}
}

// Add has encode append one reply, and returns the bytes of that. They stay as they are until Send.
func (p *Pack) Add(encode func([]byte) []byte) []byte {
	var prefix [PrefixBytes]byte
	b := append(*p.buffer, prefix[:]...)
	start := len(b)
	b = encode(b)
	binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
	*p.buffer = b
	p.replies++
	return b[start:]
}

// Send queues the replies of a Pack. It waits while earlier replies of the call are unwritten.
func (p *Packer) Send(pack Pack) error {
	m := pack.message
	m.Add(pack.buffer)
	m.size -= pack.replies * PrefixBytes
	m.packer, m.packed = p, pack.replies
	return p.stream.SendMessage(m)
}

func (p *Packer) send(buffers mem.BufferSlice) error {
	defer buffers.Free() // gRPC takes references of its own
	result := p.write.Call([]reflect.Value{reflect.Zero(reflect.TypeFor[[]byte]()), reflect.ValueOf(buffers), p.options})
	err, _ := result[0].Interface().(error)
	if _, ok := status.FromError(err); !ok {
		return status.Error(codes.Unavailable, err.Error()) // the connection is closing
	}
	return err
}
