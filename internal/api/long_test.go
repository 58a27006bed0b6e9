package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/quoinkv/quoin"
)

// In the smallest budget, a reply of more than 2 MiB is read as it is sent.
func smallBudget(c *quoin.Config) { c.MemoryBudget = 32 << 20 }
func largeBudget(c *quoin.Config) { c.MemoryBudget = 4 << 30 }

func TestLongRepliesAreThoseThatAreBuiltWhole(t *testing.T) {
	all, value := under("k"), strings.Repeat("v", 1_000_000)
	remove := func(key, end string) *pb.DeleteRangeRequest {
		return &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end), PrevKv: true}
	}
	var replies [2][]proto.Message
	for i, s := range []*stubs{startOne(t, smallBudget), startOne(t, largeBudget)} {
		add := func(reply interface {
			proto.Message
			GetHeader() *pb.ResponseHeader
		}) {
			if h := reply.GetHeader(); h.MemberId != s.member.ID() || h.RaftTerm == 0 {
				t.Errorf("a %T has the header %v", reply, h)
			}
			m := reply.ProtoReflect()
			m.Set(m.Descriptor().Fields().ByNumber(1), protoreflect.ValueOf((&pb.ResponseHeader{Revision: reply.GetHeader().Revision}).ProtoReflect()))
			replies[i] = append(replies[i], reply)
		}
		for n := range 9 {
			s.put(fmt.Sprint("k", n), value[n:])
		}
		add(got(s.Range(s.ctx, &pb.RangeRequest{Key: all.Key, RangeEnd: all.RangeEnd, Limit: 8, SortTarget: pb.RangeRequest_VALUE}))(t))
		add(got(s.Txn(s.ctx, &pb.TxnRequest{Success: []*pb.RequestOp{txnOp(rangeOp(all), txnOp()), rangeOp(under("none"))}}))(t))
		watching, endWatch := context.WithCancel(s.ctx)
		w := rawWatch{got(pb.NewWatchClient(s.conn).Watch(watching))(t), t}
		w.create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd, PrevKv: true})
		w.create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd, PrevKv: true, Fragment: true})
		add(got(s.Txn(s.ctx, &pb.TxnRequest{Success: []*pb.RequestOp{
			rangeOp(under("k0")), rangeOp(all), putOp("z", "v"),
			txnOp(&pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("k0"), PrevKv: true}}}),
			{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: remove("k1", "k5")}},
		}}))(t))
		for range 1 + 3 {
			add(w.next())
		}
		add(got(s.DeleteRange(s.ctx, remove("k", "l")))(t))
		for range 1 + 2 {
			add(w.next())
		}
		lease := got(s.LeaseGrant(s.ctx, &pb.LeaseGrantRequest{ID: 1, TTL: 1000}))(t).ID
		for n := range 3 {
			got(s.Put(s.ctx, &pb.PutRequest{Key: []byte(value[n:]), Lease: lease}))(t)
		}
		listed := got(s.LeaseTimeToLive(s.ctx, &pb.LeaseTimeToLiveRequest{ID: lease, Keys: true}))(t)
		listed.TTL = 0
		add(listed)
		endWatch()
		s.awaitEmptyBudgets()
	}
	for n, long := range replies[0] {
		if !proto.Equal(long, replies[1][n]) {
			t.Errorf("reply %d, a %T, has %d bytes in place of %d", n, long, proto.Size(long), proto.Size(replies[1][n]))
		}
	}
}

func TestALongReplyOutlastsACompactionAndMayBeLeft(t *testing.T) {
	s := startOne(t, smallBudget)
	const keys = 12
	s.fill("k", keys, 1_000_000)
	slow, all := dialStubs(t, s.member, grpc.WithStaticStreamWindowSize(64<<10)), under("k")
	begin := func(ctx context.Context) grpc.ClientStream {
		stream := got(slow.conn.NewStream(ctx, &grpc.StreamDesc{}, pb.KV_Range_FullMethodName))(t)
		if err := stream.SendMsg(all); err != nil {
			t.Fatal(err)
		}
		got(stream.Header())(t)
		return stream
	}
	leaving, leave := context.WithCancel(s.ctx)
	begin(leaving)
	read := begin(s.ctx)
	leave()
	revision := got(s.DeleteRange(s.ctx, &pb.DeleteRangeRequest{Key: all.Key, RangeEnd: all.RangeEnd}))(t).Header.Revision
	got(s.Compact(s.ctx, &pb.CompactionRequest{Revision: revision}))(t)
	var reply pb.RangeResponse
	if err := read.RecvMsg(&reply); err != nil || len(reply.Kvs) != keys {
		t.Fatalf("got %d keys: %v", len(reply.Kvs), err)
	}
	s.awaitEmptyBudgets()
}
