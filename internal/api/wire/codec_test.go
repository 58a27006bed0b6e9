package wire

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

func TestBuffersFitAndWasteLittle(t *testing.T) {
	var pool bufferPool
	previous := 0
	for length := 0; length <= maxPooledBytes; length += 1 + length/37 {
		class, capacity := classOf(length)
		if class < previous || class > previous+1 || class >= len(pool.classes) || capacity < length || capacity > max(256, length+length/4) {
			t.Fatalf("the class of %d is %d, after %d, and holds %d", length, class, previous, capacity)
		}
		previous = class
	}
	pool.Put(new(make([]byte, 300))) // of no class
	if b := pool.Get(320); len(*b) != 320 {
		t.Fatalf("asked for 320 bytes, got %d", len(*b))
	}
}

func txnParts(txn *pb.TxnRequest) int {
	parts := len(txn.GetCompare())
	for _, op := range append(txn.GetSuccess(), txn.GetFailure()...) {
		parts += 1 + txnParts(op.GetRequestTxn())
	}
	return parts
}

// No encoding of a txn decodes to more parts than were counted.
func FuzzTxnDecoding(f *testing.F) {
	nested := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Compare: []*pb.Compare{{}, {}}}}}
	for _, ops := range [][]*pb.RequestOp{nil, {nested}, {nested, nested, {}}} {
		seed, err := proto.Marshal(&pb.TxnRequest{Success: ops, Failure: ops})
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	c := codec{pool: new(bufferPool), maxTxnParts: 6}
	f.Fuzz(func(t *testing.T, data []byte) {
		txn := new(pb.TxnRequest)
		if err := c.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data)}, &inbound{message: txn}); err == nil && txnParts(txn) > c.maxTxnParts {
			t.Fatalf("decoded %d parts", txnParts(txn))
		}
	})
}
