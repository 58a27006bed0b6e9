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
	"github.com/quoinkv/quoin/quointest"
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

// beginRange returns once the member has begun its reply, and leaves that unread.
func (s *stubs) beginRange(ctx context.Context, r *pb.RangeRequest) grpc.ClientStream {
	s.t.Helper()
	stream := got(s.conn.NewStream(ctx, &grpc.StreamDesc{}, pb.KV_Range_FullMethodName))(s.t)
	if err := stream.SendMsg(r); err != nil {
		s.t.Fatal(err)
	}
	got(stream.Header())(s.t)
	return stream
}

func TestALongReplyOutlastsACompactionAndMayBeLeft(t *testing.T) {
	s := startOne(t, smallBudget)
	const keys = 12
	s.fill("k", keys, 1_000_000)
	slow, all := dialStubs(t, s.member, grpc.WithStaticStreamWindowSize(64<<10)), under("k")
	leaving, leave := context.WithCancel(s.ctx)
	slow.beginRange(leaving, all)
	read := slow.beginRange(s.ctx, all)
	leave()
	revision := got(s.DeleteRange(s.ctx, &pb.DeleteRangeRequest{Key: all.Key, RangeEnd: all.RangeEnd}))(t).Header.Revision
	got(s.Compact(s.ctx, &pb.CompactionRequest{Revision: revision}))(t)
	var reply pb.RangeResponse
	if err := read.RecvMsg(&reply); err != nil || len(reply.Kvs) != keys {
		t.Fatalf("got %d keys: %v", len(reply.Kvs), err)
	}
	s.awaitEmptyBudgets()
}

func TestLongMessagesOutlastASnapshot(t *testing.T) {
	const keys, size = 8, 1_000_000
	cluster := quointest.NewCluster(t, 3, smallBudget, func(cfg *quoin.Config) { cfg.SnapshotCount, cfg.SnapshotCatchupEntries = 10, 5 })
	follower, _ := followerAndLeader(t, cluster)
	slow, all := dialStubs(t, follower.member, grpc.WithStaticStreamWindowSize(64<<10)), under("k")
	follower.fill("k", keys, size)
	read := slow.beginRange(slow.ctx, all)
	watches := []rawWatch{slow.watch(), slow.watch()}
	for i, w := range watches {
		w.create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd, PrevKv: true, Fragment: i == 0})
	}
	got(follower.DeleteRange(follower.ctx, &pb.DeleteRangeRequest{Key: all.Key, RangeEnd: all.RangeEnd}))(t)
	follower.await("both watches have begun", func() bool { return follower.metric("etcd_debugging_mvcc_slow_watcher_total") == 2 })

	const received = "etcd_network_snapshot_receive_success"
	for before := follower.metric(received); follower.metric(received) == before; {
		cluster.Partition(follower.member)
		leader := dialStubs(t, cluster.Leader())
		for range 100 {
			leader.put("other", "")
		}
		cluster.Heal()
		follower.count("k") // waits until it has caught up
	}
	last := follower.put("k", "")

	var reply pb.RangeResponse
	if err := read.RecvMsg(&reply); err != nil || len(reply.Kvs) != keys || len(reply.Kvs[keys-1].Value) != size {
		t.Errorf("got %d keys: %v", len(reply.Kvs), err)
	}
	for i, w := range watches {
		bytes := 0
		for more := true; more; {
			r := w.next()
			for _, e := range r.Events {
				bytes += len(e.PrevKv.GetValue())
			}
			more = r.Fragment
		}
		if next := w.next().Events; bytes != keys*size || len(next) != 1 || next[0].Kv.ModRevision != last {
			t.Errorf("watch %d got %d bytes of values, and then %v", i, bytes, next)
		}
	}
}
