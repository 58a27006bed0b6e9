package rpc

import (
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// maxHeaderFieldBytes is the most that appendHeader appends.
	maxHeaderFieldBytes = 2 + 4*(1+10)

	// Field numbers of RangeResponse.
	fieldMore  protowire.Number = 3
	fieldCount protowire.Number = 4
	// rangeOverheadBytes is the most that a RangeResponse takes beside its keys.
	rangeOverheadBytes = maxHeaderFieldBytes + 2 + 11

	// Field numbers of TxnResponse, and of ResponseOp.
	fieldSucceeded   protowire.Number = 2
	fieldResponses   protowire.Number = 3
	fieldResponsePut protowire.Number = 2
	// maxPutOpBytes is the most that a TxnResponse takes for a put without a previous value.
	maxPutOpBytes = 2 + 2 + maxHeaderFieldBytes

	// A value that takes this long to read came from the disk itself, and not from the operating system's cache.
	diskLatency = 50 * time.Microsecond
	// gatherParts is also the most reads that one call has waiting for the disk.
	gatherParts   = 16
	minGatherKeys = 2 * gatherParts
)

// appendHeader appends the header, which is field 1 of every reply.
func appendHeader(b []byte, h *pb.ResponseHeader) []byte {
	b = append(protowire.AppendTag(b, 1, protowire.BytesType), 0)
	start := len(b)
	b = appendNumber(b, 1, h.ClusterId)
	b = appendNumber(b, 2, h.MemberId)
	b = appendNumber(b, 3, uint64(h.Revision))
	b = appendNumber(b, 4, h.RaftTerm)
	b[start-1] = byte(len(b) - start)
	return b
}

func appendNumber(b []byte, field protowire.Number, v uint64) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), v)
}

// encodeWrite encodes the reply to a put, or to a txn that made only puts, which is nothing but headers. It returns any
// other as it is, for protobuf.
func encodeWrite(c *Call, r reply) anyReply {
	size, ok := maxWriteReplySize(r)
	if !ok {
		return r
	}
	c.Flow.ForceCharge(size)
	m := c.Wire.NewMessage()
	b := m.Buffer(size)
	*b = appendWriteReply(*b, r)
	m.Add(b)
	return m
}

func maxWriteReplySize(r reply) (size int, ok bool) {
	switch r := r.(type) {
	case *pb.PutResponse:
		return maxHeaderFieldBytes, isOnlyHeader(r)
	case *pb.TxnResponse:
		other := func(op *pb.ResponseOp) bool { return !isOnlyHeader(op.GetResponsePut()) }
		return maxHeaderFieldBytes + 2 + len(r.Responses)*maxPutOpBytes, !slices.ContainsFunc(r.Responses, other)
	}
	return 0, false
}

func isOnlyHeader(r *pb.PutResponse) bool { return r.GetHeader() != nil && r.PrevKv == nil }

func appendWriteReply(b []byte, r reply) []byte {
	b = appendHeader(b, r.GetHeader())
	txn, _ := r.(*pb.TxnResponse)
	b = appendNumber(b, fieldSucceeded, protowire.EncodeBool(txn.GetSucceeded()))
	for _, op := range txn.GetResponses() {
		b = append(protowire.AppendTag(b, fieldResponses, protowire.BytesType), 0)
		outer := len(b)
		b = append(protowire.AppendTag(b, fieldResponsePut, protowire.BytesType), 0)
		inner := len(b)
		b = appendHeader(b, op.GetResponsePut().Header)
		b[outer-1], b[inner-1] = byte(len(b)-outer), byte(len(b)-inner)
	}
	return b
}

// encodeRange copies the store's own encoding of each key into the reply.
func (s kvService) encodeRange(c *Call, revision int64, keys *kv.Selection) (*wire.Message, error) {
	m := c.Wire.NewMessage()
	left := keys.Len()
	add := func(part *kv.Selection) (err error) {
		b := m.Buffer(part.Size() + rangeOverheadBytes)
		if m.Len() == 0 {
			h := pb.ResponseHeader{Revision: revision}
			s.stamp(&h)
			*b = appendHeader(*b, &h)
		}
		if *b, err = appendKeys(*b, part, diskLatency); err != nil {
			m.Free()
			return err
		}
		if left -= part.Len(); left == 0 {
			*b = appendNumber(*b, fieldMore, protowire.EncodeBool(keys.More))
			*b = appendNumber(*b, fieldCount, uint64(keys.Count))
		}
		m.Add(b)
		return nil
	}
	if keys.Size() <= wire.ChunkBytes {
		return m, add(keys)
	}
	for part := range keys.Chunks(wire.ChunkBytes - rangeOverheadBytes) {
		if err := add(part); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// appendKeys is keys.AppendTo, for values that may lie all over the disk. Once reads prove to take longer than slow,
// they overlap. Until then they use one processor, as a turn among the scans allows.
func appendKeys(b []byte, keys *kv.Selection, slow time.Duration) ([]byte, error) {
	if keys.Len() < minGatherKeys || !keys.OnDisk() {
		return keys.AppendTo(b)
	}
	b = slices.Grow(b, keys.Size())
	var reads errgroup.Group
	reads.SetLimit(gatherParts)
	overlap := false
	for part := range keys.Chunks(keys.Size()/gatherParts + 1) {
		start, end := len(b), len(b)+part.Size()
		room := b[start:start:end]
		b = b[:end]
		read := func() (err error) {
			defer func() { // the call's own recovery does not reach other goroutines
				if cause := recover(); cause != nil {
					err = fmt.Errorf("reading a value panicked: %v", cause)
				}
			}()
			_, err = part.AppendTo(room)
			return err
		}
		if overlap {
			reads.Go(read)
			continue
		}
		began := time.Now()
		if err := read(); err != nil {
			return nil, err
		}
		overlap = time.Since(began) >= time.Duration(part.Len())*slow
	}
	return b, reads.Wait()
}
