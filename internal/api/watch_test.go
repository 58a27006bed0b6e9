package api_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/quointest"
)

type rawWatch struct {
	pb.Watch_WatchClient
	t *testing.T
}

func (s *stubs) watch() rawWatch {
	s.t.Helper()
	return rawWatch{got(pb.NewWatchClient(s.conn).Watch(s.ctx))(s.t), s.t}
}

func (w rawWatch) ask(r *pb.WatchRequest) {
	w.t.Helper()
	if err := w.Send(r); err != nil {
		w.t.Fatal(err)
	}
}

func (w rawWatch) create(r *pb.WatchCreateRequest) *pb.WatchResponse {
	w.t.Helper()
	w.ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: r}})
	return w.next()
}

func (w rawWatch) cancel(id int64) {
	w.t.Helper()
	w.ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}})
}

func (w rawWatch) requestProgress() {
	w.t.Helper()
	w.ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

func (w rawWatch) next() *pb.WatchResponse {
	w.t.Helper()
	return got(w.Recv())(w.t)
}

func wantResponse(t *testing.T, have *pb.WatchResponse, revision int64, want *pb.WatchResponse) {
	t.Helper()
	want.Header = have.Header
	if !proto.Equal(have, want) || have.Header.Revision != revision || have.Header.MemberId == 0 {
		t.Fatalf("got %v, want %v at revision %d", have, want, revision)
	}
}

func TestWatchReplies(t *testing.T) {
	s := startOne(t)
	s.put("k", "1")
	s.put("k", "2")
	got(s.Compact(s.ctx, &pb.CompactionRequest{Revision: 3}))(t)
	w, k := s.watch(), []byte("k")

	wantResponse(t, w.create(&pb.WatchCreateRequest{Key: k, WatchId: 5}), 3, &pb.WatchResponse{WatchId: 5, Created: true})
	for reason, r := range map[string]*pb.WatchCreateRequest{
		"etcdserver: mvcc: required revision has been compacted": {Key: k, StartRevision: -1},
		"mvcc: watcher range is empty":                           {Key: k, RangeEnd: k},
		"mvcc: duplicate watch ID provided on the WatchStream":   {Key: k, WatchId: 5},
	} {
		wantResponse(t, w.create(r), 3, &pb.WatchResponse{WatchId: -1, Created: true, Canceled: true, CancelReason: reason})
	}
	wantResponse(t, w.create(&pb.WatchCreateRequest{Key: k, StartRevision: 2}), 3, &pb.WatchResponse{Created: true})
	wantResponse(t, w.next(), 0, &pb.WatchResponse{Canceled: true, CompactRevision: 3})

	w.cancel(77)
	w.ask(&pb.WatchRequest{})
	w.requestProgress()
	wantResponse(t, w.next(), 3, &pb.WatchResponse{WatchId: -1})
	w.cancel(5)
	wantResponse(t, w.next(), 3, &pb.WatchResponse{WatchId: 5, Canceled: true})

	w.create(&pb.WatchCreateRequest{Key: k, PrevKv: true})
	if err := w.CloseSend(); err != nil {
		t.Fatal(err)
	}
	s.put("k", "3")
	if r := w.next(); r.WatchId != 1 || len(r.Events) != 1 || string(r.Events[0].PrevKv.Value) != "2" {
		t.Fatalf("after a half-close, got %v", r)
	}
}

func TestProgressNotificationsComeByThemselves(t *testing.T) {
	s := startOne(t, func(cfg *quoin.Config) { cfg.WatchProgressNotifyInterval = 100 * time.Millisecond })
	revision, w := s.put("other", ""), s.watch()
	w.create(&pb.WatchCreateRequest{Key: []byte("k")})
	w.create(&pb.WatchCreateRequest{Key: []byte("k"), ProgressNotify: true})
	for range 2 {
		wantResponse(t, w.next(), revision, &pb.WatchResponse{WatchId: 1})
	}
}

func TestALargeRevisionComesWholeOrInFragments(t *testing.T) {
	s := startOne(t)
	s.fill("k", 6, 1_000_000)
	w, all := s.watch(), under("k")
	for _, fragment := range []bool{false, true} {
		w.create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd, PrevKv: true, Fragment: fragment})
	}
	got(s.DeleteRange(s.ctx, &pb.DeleteRangeRequest{Key: all.Key, RangeEnd: all.RangeEnd}))(t)
	var have []string
	for range 4 {
		r := w.next()
		have = append(have, fmt.Sprint(r.WatchId, len(r.Events), r.Fragment))
	}
	if want := "0 6 false, 1 2 true, 1 2 true, 1 2 false"; strings.Join(have, ", ") != want {
		t.Fatalf("got %q, want %q", have, want)
	}
}

func TestAStalledWatchHoldsLittleAndLosesNothing(t *testing.T) {
	s := startOne(t)
	slow := dialStubs(t, s.member, grpc.WithStaticStreamWindowSize(64<<10)).watch()
	live, all := s.watch(), under("k")
	slow.create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd})
	live.create(&pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd})
	const keys = 100
	s.fill("k", keys, 100_000)
	for _, w := range []rawWatch{live, slow} {
		if held := s.metric(`quoin_budget_held{budget="watch_reply_bytes"}`); held > 1<<20 {
			t.Errorf("two streams hold %.0f bytes", held)
		}
		for next := int64(2); next < 2+keys; {
			for _, e := range w.next().Events {
				if e.Kv.ModRevision != next || len(e.Kv.Value) != 100_000 {
					t.Fatalf("got revision %d, want %d", e.Kv.ModRevision, next)
				}
				next++
			}
		}
	}
}

// etcd moves such a watch back to the revision of the snapshot, and sends it events from before its start.
func TestAFutureWatchOnAFollowerThatTakesASnapshot(t *testing.T) {
	const start, last, received = 1000, 1100, "etcd_network_snapshot_receive_success"
	cluster := quointest.NewCluster(t, 3, func(cfg *quoin.Config) { cfg.SnapshotCount, cfg.SnapshotCatchupEntries = 10, 5 })
	var followers []*quointest.Member
	leader := dialStubs(t, cluster.Leader())
	for _, m := range cluster.Members() {
		if m != leader.member {
			followers = append(followers, m)
		}
	}
	follower, successor := dialStubs(t, followers[0]), dialStubs(t, followers[1])
	raw, client := follower.watch(), follower.member.Client()
	raw.create(&pb.WatchCreateRequest{Key: []byte("k"), StartRevision: start})
	events := client.Watch(follower.ctx, "k", clientv3.WithRev(start), clientv3.WithCreatedNotify())
	<-events
	askBoth := func() {
		raw.requestProgress()
		if err := client.RequestProgress(follower.ctx); err != nil {
			t.Fatal(err)
		}
	}

	// A restart makes clientv3 resume from whatever progress it was told.
	follower.put("k", "")
	askBoth()
	cluster.Stop(follower.member)
	wantStatus(t, failure(raw.Recv()), rpctypes.ErrGRPCStopped)
	cluster.Start(follower.member)
	follower = dialStubs(t, follower.member)
	raw = follower.watch()
	raw.create(&pb.WatchCreateRequest{Key: []byte("k"), StartRevision: start})
	follower.await("clientv3 has resumed", func() bool { return follower.metric("etcd_debugging_mvcc_watcher_total") == 2 })

	revision := int64(2)
	cutOffUntil := func(target int64) {
		cluster.Partition(follower.member)
		if now := cluster.Leader(); now != successor.member {
			got(leader.MoveLeader(leader.ctx, &pb.MoveLeaderRequest{TargetID: successor.member.ID()}))(t)
		}
		for ; revision < target; revision++ {
			successor.put("k", "")
		}
		before := follower.metric(received)
		cluster.Heal()
		follower.count("k") // waits until it has caught up
		if revision = follower.put("k", ""); follower.metric(received) == before {
			t.Fatal("the follower caught up without a snapshot")
		}
		askBoth()
		leader, successor = successor, leader
	}
	cutOffUntil(start / 2)
	cutOffUntil(last)

	for name, receive := range map[string]func() (int64, []*clientv3.Event){
		"raw":      func() (int64, []*clientv3.Event) { r := raw.next(); return r.Header.Revision, r.Events },
		"clientv3": func() (int64, []*clientv3.Event) { r := <-events; return r.Header.GetRevision(), r.Events },
	} {
		for next := int64(start); next <= revision; {
			at, events := receive()
			if len(events) == 0 && (at < start || at >= next) {
				t.Fatalf("%s: progress %d while %d is owed", name, at, next)
			}
			for _, e := range events {
				if e.Kv.ModRevision != next {
					t.Fatalf("%s: got revision %d, want %d", name, e.Kv.ModRevision, next)
				}
				next++
			}
		}
	}
}

func TestWatchesOfManyStreamsSeeConcurrentWritesInOrder(t *testing.T) {
	const streams, watches, writers, each = 4, 25, 8, 50
	s := startOne(t)
	var all errgroup.Group
	for range streams {
		w := s.watch()
		for range watches {
			w.create(&pb.WatchCreateRequest{Key: []byte("k")})
		}
		all.Go(func() error {
			var seen [watches]int64
			for total := 0; total < watches*writers*each; {
				r, err := w.Recv()
				if err != nil {
					return err
				}
				for _, e := range r.Events {
					if seen[r.WatchId]++; e.Kv.Version != seen[r.WatchId] {
						return fmt.Errorf("watch %d got version %d, want %d", r.WatchId, e.Kv.Version, seen[r.WatchId])
					}
					total++
				}
			}
			return nil
		})
	}
	for range writers {
		all.Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				_, err = s.Put(s.ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 500)})
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestWatchRequestsMayBeLargeOrCompressed(t *testing.T) {
	s := startOne(t)
	key := []byte(strings.Repeat("k", 200_000))
	for _, compressor := range []string{encoding.Identity, gzip.Name} {
		w := dialStubs(t, s.member, grpc.WithDefaultCallOptions(grpc.UseCompressor(compressor))).watch()
		for range 20 { // more than a connection has slots for, so each must be given back
			w.create(&pb.WatchCreateRequest{Key: key})
		}
		if s.put(string(key), "v"); len(w.next().Events) != 1 {
			t.Errorf("%s: no event", compressor)
		}
	}
}

func TestManyWatchesOfOneRangeEachGetWhatTheyAskedFor(t *testing.T) {
	s := startOne(t)
	w, all := s.watch(), under("k")
	first := s.put("k", "before") + 1
	const watches, writes = 240, 12
	want, have := map[int64]string{}, map[int64]string{}
	events := 0
	for id := range int64(watches) {
		r := &pb.WatchCreateRequest{Key: all.Key, RangeEnd: all.RangeEnd, PrevKv: id/5%2 == 1, Fragment: id%2 == 1, StartRevision: first + id/80}
		noPut, noDelete := id/10%4 == 1, id/10%4 == 2
		if noPut {
			r.Filters = append(r.Filters, pb.WatchCreateRequest_NOPUT)
		} else if noDelete {
			r.Filters = append(r.Filters, pb.WatchCreateRequest_NODELETE)
		}
		w.create(r)
		for n := id / 80; n < writes; n++ {
			if deleted := n%3 == 2; deleted && !noDelete || !deleted && !noPut {
				want[id] += fmt.Sprintln(first+n, deleted, r.PrevKv && (n == 0 || n%3 != 0))
				events++
			}
		}
	}
	sent := s.metric(`grpc_server_msg_sent_total{grpc_method="Watch"`)
	for n := range writes {
		if n%3 == 2 {
			got(s.DeleteRange(s.ctx, &pb.DeleteRangeRequest{Key: []byte("k")}))(t)
		} else {
			s.put("k", strings.Repeat("v", n*n*n*n*4)) // the last is too large for a pack
		}
	}
	for ; events > 0; sent++ {
		r := w.next()
		for _, e := range r.Events {
			if r.Header.Revision < e.Kv.ModRevision || r.Header.MemberId == 0 {
				t.Fatalf("an event of revision %d has the header %v", e.Kv.ModRevision, r.Header)
			}
			have[r.WatchId] += fmt.Sprintln(e.Kv.ModRevision, e.Type == mvccpb.Event_DELETE, e.PrevKv != nil)
		}
		events -= len(r.Events)
	}
	for id := range want {
		if have[id] != want[id] {
			t.Fatalf("watch %d got\n%swant\n%s", id, have[id], want[id])
		}
	}
	if counted := s.metric(`grpc_server_msg_sent_total{grpc_method="Watch"`); counted != sent {
		t.Errorf("%v replies were counted, of %v", counted, sent)
	}
	s.await("no reply is charged", func() bool { return s.metric(`quoin_budget_held{budget="watch_reply_bytes"`) == 0 })
}
