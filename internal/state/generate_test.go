package state

import (
	"bytes"
	"fmt"
	"math/rand/v2"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// generator draws requests over so few keys and leases that they run into each other.
type generator struct {
	*rand.Rand
	keys                int
	revision, compacted int64 // near which it draws revisions
}

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	g.keys = pick(g, 3, 12, 12, 120)
	return g
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }
func (g *generator) key() []byte      { return fmt.Appendf(nil, "k%d", g.IntN(g.keys)) }
func (g *generator) lease() int64     { return pick[int64](g, 1, 2, -3) }

func (g *generator) value() []byte {
	return bytes.Repeat([]byte{byte('a' + g.IntN(3))}, pick(g, 0, 1, 1, 2, 130))
}

func (g *generator) end() []byte { return pick(g, nil, g.key(), g.key(), []byte{0}) }

// anyRevision is now and then compacted, or in the future.
func (g *generator) anyRevision() int64 {
	low := max(g.compacted-1, 0)
	return pick(g, low+g.Int64N(g.revision+2-low), low+g.Int64N(g.revision+2-low), g.revision, max(g.compacted, 0))
}

func (g *generator) sometimes(n int, v int64) int64 {
	if g.oneIn(n) {
		return v
	}
	return 0
}

func (g *generator) read() *pb.RangeRequest {
	r := &pb.RangeRequest{
		Key: pick(g, g.key(), g.key(), []byte("k")), RangeEnd: g.end(),
		Revision: g.sometimes(2, g.anyRevision()), Limit: g.sometimes(2, g.Int64N(5)-1),
		KeysOnly: g.oneIn(6), CountOnly: g.oneIn(6),
		MinModRevision: g.sometimes(10, g.anyRevision()), MaxModRevision: g.sometimes(10, g.anyRevision()),
		MinCreateRevision: g.sometimes(10, g.anyRevision()), MaxCreateRevision: g.sometimes(10, g.anyRevision()),
	}
	if g.oneIn(3) {
		r.SortOrder, r.SortTarget = pb.RangeRequest_SortOrder(g.IntN(3)), pb.RangeRequest_SortTarget(g.IntN(5))
	}
	return r
}

func (g *generator) put() *pb.PutRequest {
	r := &pb.PutRequest{Key: g.key(), PrevKv: g.oneIn(2), IgnoreValue: g.oneIn(12), IgnoreLease: g.oneIn(12)}
	if !r.IgnoreValue {
		r.Value = g.value()
	}
	if !r.IgnoreLease {
		r.Lease = g.sometimes(4, g.lease())
	}
	return r
}

func (g *generator) deleteRange() *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: g.key(), RangeEnd: pick(g, nil, nil, g.end()), PrevKv: g.oneIn(2)}
}

func (g *generator) compare() *pb.Compare {
	c := pick(g,
		&pb.Compare{Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: g.value()}},
		&pb.Compare{Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: g.Int64N(3)}},
		&pb.Compare{Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: g.anyRevision()}},
		&pb.Compare{Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: g.anyRevision()}},
		&pb.Compare{Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: g.sometimes(2, g.lease())}})
	c.Key, c.RangeEnd, c.Result = g.key(), pick(g, nil, g.end()), pb.Compare_CompareResult(g.IntN(4))
	return c
}

func (g *generator) txn(depth int, writes bool) *pb.TxnRequest {
	r := &pb.TxnRequest{}
	for range g.IntN(3) {
		r.Compare = append(r.Compare, g.compare())
	}
	for _, branch := range []*[]*pb.RequestOp{&r.Success, &r.Failure} {
		for range g.IntN(4) {
			op := &pb.RequestOp{}
			switch n := g.IntN(8); {
			case n < 3 && writes:
				op.Request = &pb.RequestOp_RequestPut{RequestPut: g.put()}
			case n == 3 && writes:
				op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: g.deleteRange()}
			case n == 4 && depth > 0:
				op.Request = &pb.RequestOp_RequestTxn{RequestTxn: g.txn(depth-1, writes)}
			default:
				op.Request = &pb.RequestOp_RequestRange{RequestRange: g.read()}
			}
			*branch = append(*branch, op)
		}
	}
	return r
}

// command draws one of the commands that the model knows.
func (g *generator) command() *command.Command {
	switch n := g.IntN(40); {
	case n < 20:
		return &command.Command{Op: &command.Command_Put{Put: g.put()}}
	case n < 23:
		return &command.Command{Op: &command.Command_DeleteRange{DeleteRange: g.deleteRange()}}
	case n < 35:
		return &command.Command{Op: &command.Command_Txn{Txn: g.txn(2, true)}}
	case n < 37:
		return &command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: g.anyRevision()}}}
	case n < 39:
		return &command.Command{Op: &command.Command_LeaseGrant{LeaseGrant: &pb.LeaseGrantRequest{ID: g.lease(), TTL: 10}}}
	}
	return &command.Command{Op: &command.Command_LeaseRevoke{LeaseRevoke: &pb.LeaseRevokeRequest{ID: g.lease()}}}
}

func (g *generator) options() Options {
	return Options{
		Member: pick[uint64](g, 0, self, self+1), MemoryBudget: pick[int64](g, 1, 2000, 8000, 0),
		Linger: g.oneIn(2), CollectStep: pick(g, 1, 3, 0),
	}
}
