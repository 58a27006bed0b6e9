package api

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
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
	// refusal is why the message was not decoded. gRPC would turn an error of the codec into Internal.
	refusal error
	// mayBorrow lets the message's keys and values lie within gRPC's buffer, which lent then holds until release.
	mayBorrow bool
	lent      mem.Buffer
}

// release ends the life of the message's bytes.
func (in *inbound) release() {
	if in.lent != nil {
		in.lent.Free()
		in.lent = nil
	}
}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(*message).buffers, nil }

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	in := v.(*inbound)
	whole := data.MaterializeToBuffer(c.pool)
	defer whole.Free()
	in.size = whole.Len()
	// An operation can take two bytes on the wire and a hundred times that once decoded, so they are counted first.
	if _, ok := in.message.(*pb.TxnRequest); ok && in.size/2 > c.maxTxnParts {
		if countTxnParts(whole.ReadOnlyData(), 0) > c.maxTxnParts {
			in.refusal = kv.ErrTooManyOps
			return nil
		}
	}
	if in.mayBorrow && command.Borrow(whole.ReadOnlyData(), in.message) {
		whole.Ref()
		in.lent = whole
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
