package wire

import (
	"compress/gzip"
	"io"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	// maxMessageDepth bounds the nesting that is decoded at all. It is well above what package state lets a txn have.
	maxMessageDepth = 1024
	// txnPartsPerOp times the limit on a txn's operations is the limit on those of all its depths together.
	txnPartsPerOp = 128
)

// codec passes replies through, because calls encode their own, and tells a call the size of its request.
type codec struct {
	pool *bufferPool
	// maxTxnParts bounds the compares and operations of a txn at all its depths together.
	maxTxnParts int
}

// inbound is where a request is decoded to.
type inbound struct {
	message proto.Message
	size    int
	// tooManyOps says why the message was not decoded. gRPC would turn an error of the codec into Internal.
	tooManyOps bool
	// mayBorrow lets the message's keys and values lie within gRPC's buffer, which borrowed then holds until Stream.Close.
	mayBorrow bool
	borrowed  mem.Buffer
}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(*Message).buffers, nil }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	in := v.(*inbound)
	whole := data.MaterializeToBuffer(c.pool)
	defer whole.Free()
	in.size = whole.Len()
	// An operation can take two bytes on the wire and a hundred times that once decoded, so they are counted first.
	if _, ok := in.message.(*pb.TxnRequest); ok && in.size/2 > c.maxTxnParts {
		if countTxnParts(whole.ReadOnlyData(), 0) > c.maxTxnParts {
			in.tooManyOps = true
			return nil
		}
	}
	if in.mayBorrow && command.Borrow(whole.ReadOnlyData(), in.message) {
		whole.Ref()
		in.borrowed = whole
		return nil
	}
	// The message is new, and Merge saves clearing it.
	options := proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxMessageDepth, Merge: true}
	return options.Unmarshal(whole.ReadOnlyData(), in.message)
}

// countTxnParts counts the compares and operations of an encoded txn, as far as it can be decoded.
func countTxnParts(txn []byte, depth int) (parts int) {
	const fieldCompare, fieldNestedTxn = 1, 4
	if 2*depth > maxMessageDepth {
		return 0
	}
	for field, part := range command.NestedFields(txn) {
		if parts++; field == fieldCompare {
			continue
		}
		for field, nested := range command.NestedFields(part) {
			if field == fieldNestedTxn {
				parts += countTxnParts(nested, depth+1)
			}
		}
	}
	return parts
}

// inflater reads requests that are compressed with gzip. It is not registered with gRPC, which would then compress the
// replies too, in memory that no budget counts.
type inflater struct {
	limit int
	// turns bound the requests that grow at once. A few bytes on the wire can ask for limit bytes of memory.
	turns   chan struct{}
	readers sync.Pool
}

// Type implements grpc.Decompressor.
func (*inflater) Type() string { return "gzip" }

// Do stops one byte past the limit, for its caller to refuse. All of packed has arrived, so a turn never waits on a client.
func (f *inflater) Do(packed io.Reader) ([]byte, error) {
	f.turns <- struct{}{}
	defer func() { <-f.turns }()
	r, ok := f.readers.Get().(*gzip.Reader)
	if !ok {
		r = new(gzip.Reader)
	}
	defer f.readers.Put(r)
	if err := r.Reset(packed); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, int64(f.limit)+1))
}
