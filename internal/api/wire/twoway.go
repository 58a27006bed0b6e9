package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// A request of a two-way stream is rarely over smallRequestBytes. One that is needs one of its connection's
	// maxLargeRequests slots, from its first byte until its handler takes it. The others stop at their window.
	smallRequestBytes = 16 << 10
	maxLargeRequests  = 16
)

var (
	errRequestCutShort = status.Error(codes.Internal, io.ErrUnexpectedEOF.Error())
	errBadCompression  = status.Error(codes.Internal, "grpc: failed to decompress the received message")
)

// Received is one request of a two-way stream, or why there are no more.
type Received[Request any] struct {
	Request *Request
	Err     error
}

// ReceiveAll reads the requests of a two-way stream, so that its handler can wait for them and for other things at
// once. It is one request ahead at most. The goroutine ends with the stream.
func ReceiveAll[Request any, P interface {
	*Request
	proto.Message
}](ctx context.Context, s *Stream) <-chan Received[Request] {
	requests := make(chan Received[Request])
	go func() {
		r := requestReader{Stream: s}
		r.source, _ = grpc.ServerTransportStreamFromContext(ctx).(messageSource)
		defer r.releaseSlot()
		for {
			request := new(Request)
			err := r.next(ctx, P(request))
			select {
			case requests <- Received[Request]{request, err}:
			case <-ctx.Done():
				return
			}
			if r.releaseSlot(); err != nil {
				return
			}
		}
	}()
	return requests
}

// messageSource is the two steps of gRPC's RecvMsg. Taken as one, they do not tell a stream that is idle, as it may be
// for ever, from one that has sent all but the last byte of a request.
type messageSource interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// requestReader reads the requests of one two-way stream.
type requestReader struct {
	*Stream
	// source is nil for a Local, and in a program that is built with a gRPC which has other steps.
	source  messageSource
	header  [PrefixBytes]byte
	hasSlot bool
}

func (r *requestReader) next(ctx context.Context, request proto.Message) error {
	in := &inbound{message: request}
	if r.source == nil {
		return r.count(in, r.raw.RecvMsg(in))
	}
	data, err := r.read(ctx)
	if err != nil {
		return err
	}
	defer data.Free()
	return r.count(in, r.Conn.transport.decode(data, in))
}

// read returns the next message. A client that begins one and never finishes it loses its connection.
func (r *requestReader) read(ctx context.Context) (mem.BufferSlice, error) {
	if err := r.source.ReadMessageHeader(r.header[:]); err != nil {
		return nil, err
	}
	compressed, size := r.header[0] != 0, int64(binary.BigEndian.Uint32(r.header[1:]))
	if err := r.Conn.transport.checkSize(size); err != nil {
		return nil, err
	}
	if compressed || size > smallRequestBytes {
		if err := acquire(ctx, r.Conn.largeRequests); err != nil {
			return nil, err
		}
		r.hasSlot = true
	}
	defer r.Conn.awaitRequest().Add(-1)
	data, err := r.source.Read(int(size))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errRequestCutShort
	}
	if err != nil || !compressed {
		return data, err
	}
	defer data.Free()
	return r.decompress(data)
}

func (r *requestReader) decompress(data mem.BufferSlice) (mem.BufferSlice, error) {
	packed := data.Reader()
	defer packed.Close()
	plain, err := r.inflate(packed)
	if err != nil {
		return nil, errBadCompression
	}
	return mem.BufferSlice{mem.SliceBuffer(plain)}, r.Conn.transport.checkSize(int64(len(plain)))
}

func (r *requestReader) inflate(packed io.Reader) ([]byte, error) {
	name, own := r.source.RecvCompress(), r.Conn.transport.inflater
	if name == own.Type() {
		return own.Do(packed)
	}
	// A program that embeds a member may have registered others.
	compressor := encoding.GetCompressor(name)
	if compressor == nil {
		return nil, errBadCompression
	}
	unpacked, err := compressor.Decompress(packed)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(unpacked, int64(own.limit)+1))
}

func (r *requestReader) releaseSlot() {
	if r.hasSlot {
		r.hasSlot = false
		<-r.Conn.largeRequests
	}
}
