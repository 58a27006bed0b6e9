package differential

import (
	"math/rand/v2"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// noEnd, as a range end, means every key from the start on.
const noEnd = "\x00"

// There are twelve keys at most, because etcd's sort keeps ties in key order
// only up to that length.
var (
	keys     = []string{"\x00", "a", "a\x00", "a/1", "a/2", "ab", "b", "b/1", "c", "\xff", "\xff\xff"}
	values   = []string{"", "1", "2", "10", "\x00\xfe", strings.Repeat("long ", 300)}
	leaseIDs = []int64{1, 2, 3, -4, 1 << 62}
)

// generator makes random requests, mostly sound and now and then not.
type generator struct {
	*rand.Rand
	// The store's revision and its last compaction, which requests aim near.
	revision, compacted int64
	// guarded is set once auth is on, and steers around its listed differences.
	guarded bool
	// grantEnds is the one range end that a role uses with a key.
	grantEnds map[string][]byte
}

func newGenerator(seed uint64) *generator {
	return &generator{Rand: rand.New(rand.NewPCG(seed, 0)), grantEnds: map[string][]byte{}}
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// rarely returns value once in n times, and otherwise the zero value.
func rarely[T any](g *generator, n int, value T) T {
	if g.oneIn(n) {
		return value
	}
	var zero T
	return zero
}

func (g *generator) key() []byte {
	if g.oneIn(200) {
		return nil
	}
	return []byte(pick(g, keys...))
}

func (g *generator) anyEnd() []byte {
	return []byte(pick(g, "", noEnd, "a0", pick(g, keys...), pick(g, keys...)))
}

func (g *generator) rangeEnd(key []byte) []byte {
	end := g.anyEnd()
	if g.guarded && string(end) != noEnd && string(end) <= string(key) {
		return nil // listed: whether etcd permits an empty range is an accident
	}
	return end
}

func (g *generator) someRevision() int64 {
	switch g.IntN(4) {
	case 0:
		return g.compacted + g.Int64N(3) - 1
	case 1:
		return g.revision + g.Int64N(5) - 3
	default:
		return g.compacted + g.Int64N(g.revision-g.compacted+1)
	}
}

func (g *generator) rangeRequest() *pb.RangeRequest {
	key := g.key()
	return &pb.RangeRequest{
		Key:               key,
		RangeEnd:          g.rangeEnd(key),
		Limit:             rarely(g, 2, g.Int64N(6)-1),
		Revision:          rarely(g, 3, g.someRevision()),
		SortOrder:         rarely(g, 2, pb.RangeRequest_SortOrder(g.IntN(3))),
		SortTarget:        rarely(g, 2, pb.RangeRequest_SortTarget(g.IntN(5))),
		Serializable:      g.oneIn(4),
		KeysOnly:          g.oneIn(5),
		CountOnly:         g.oneIn(10),
		MinModRevision:    rarely(g, 10, g.someRevision()),
		MaxModRevision:    rarely(g, 10, g.someRevision()),
		MinCreateRevision: rarely(g, 10, g.someRevision()),
		MaxCreateRevision: rarely(g, 10, g.someRevision()),
	}
}

func (g *generator) put() *pb.PutRequest {
	r := &pb.PutRequest{Key: g.key(), PrevKv: g.oneIn(3), IgnoreValue: g.oneIn(12), IgnoreLease: g.oneIn(12)}
	if !r.IgnoreValue || g.oneIn(8) {
		r.Value = []byte(pick(g, values...))
	}
	if !r.IgnoreLease || g.oneIn(8) {
		r.Lease = rarely(g, 4, pick(g, leaseIDs...))
	}
	return r
}

func (g *generator) deleteRange() *pb.DeleteRangeRequest {
	key := g.key()
	return &pb.DeleteRangeRequest{Key: key, RangeEnd: rarely(g, 3, g.rangeEnd(key)), PrevKv: g.oneIn(2)}
}

func (g *generator) compare() *pb.Compare {
	key := g.key()
	c := &pb.Compare{
		Key:      key,
		RangeEnd: rarely(g, 3, g.rangeEnd(key)),
		Result:   pb.Compare_CompareResult(g.IntN(4)),
		Target:   pb.Compare_CompareTarget(g.IntN(5)),
	}
	operand := c.Target
	if g.oneIn(20) { // an operand of the wrong kind, or none
		operand = pb.Compare_CompareTarget(g.IntN(6))
	}
	switch operand {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: g.Int64N(4)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: rarely(g, 2, g.someRevision())}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: rarely(g, 2, g.someRevision())}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: []byte(pick(g, values...))}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: rarely(g, 2, pick(g, leaseIDs...))}
	}
	return c
}

func (g *generator) txn() *pb.TxnRequest {
	const deepest = 2
	for {
		if txn := g.nestedTxn(deepest); !escapesEtcdsCheck(txn) {
			return txn
		}
	}
}

func (g *generator) nestedTxn(depth int) *pb.TxnRequest {
	txn := &pb.TxnRequest{}
	for range g.IntN(3) {
		txn.Compare = append(txn.Compare, g.compare())
	}
	for range g.IntN(4) {
		txn.Success = append(txn.Success, g.op(depth))
	}
	for range g.IntN(3) {
		txn.Failure = append(txn.Failure, g.op(depth))
	}
	return txn
}

func (g *generator) op(depth int) *pb.RequestOp {
	switch n := g.IntN(10); {
	case n < 4:
		return putOp(g.put())
	case n < 5:
		return deleteOp(g.deleteRange())
	case n < 7 && depth > 0:
		return txnOp(g.nestedTxn(depth - 1))
	default:
		return rangeOp(g.rangeRequest())
	}
}

func (g *generator) watch() *pb.WatchCreateRequest {
	key := g.key()
	r := &pb.WatchCreateRequest{
		Key:           key,
		RangeEnd:      g.rangeEnd(key),
		StartRevision: pick(g, 0, g.someRevision(), g.someRevision(), g.revision+g.Int64N(5)),
		PrevKv:        g.oneIn(2),
		WatchId:       rarely(g, 4, g.Int64N(8)),
	}
	for range rarely(g, 3, 1+g.IntN(2)) {
		r.Filters = append(r.Filters, pb.WatchCreateRequest_FilterType(g.IntN(2)))
	}
	return r
}

func putOp(r *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
}

func deleteOp(r *pb.DeleteRangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func txnOp(r *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: r}}
}
