package limits

import (
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	crowd      = 24
	rangeBytes = 32 * megabyte
	maxGrowth  = 256 * megabyte
)

func TestACrowdReadsTheSameLargeRange(t *testing.T) {
	inTxn := &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: list("k")}}}}
	for _, c := range []struct {
		name       string
		valueBytes int
		txn        bool
	}{{"small values", 1 << 10, false}, {"large values", megabyte, false}, {"in a txn", 8 << 10, true}} {
		t.Run(c.name, func(t *testing.T) {
			m, ctx, keys := startOne(t), harness.Context(t), rangeBytes/c.valueBytes
			harness.Check(t, fill(ctx, m.Stubs().KV, "k", keys, c.valueBytes))
			check := limitGrowth(t, m, maxGrowth)
			var readers errgroup.Group
			for range crowd {
				kv := m.Dial(nil).KV
				readers.Go(func() (err error) {
					var reply *pb.RangeResponse
					if c.txn {
						var whole *pb.TxnResponse
						if whole, err = kv.Txn(ctx, inTxn); err == nil {
							reply = whole.Responses[0].GetResponseRange()
						}
					} else {
						reply, err = kv.Range(ctx, list("k"))
					}
					if err == nil && len(reply.Kvs) != keys {
						err = fmt.Errorf("got %d keys of %d", len(reply.Kvs), keys)
					}
					return err
				})
			}
			harness.Check(t, readers.Wait())
			check()
		})
	}
}

// A member scans on each processor, and one scan alone may take half of its budget.
func TestACrowdScansOnManyProcessors(t *testing.T) {
	const keys, budget = 100_000, 64 * megabyte
	c := harness.Start(t, harness.Options{Flags: []string{fmt.Sprint("--memory-budget=", budget)}, Env: []string{fmt.Sprint("GOMAXPROCS=", crowd)}})
	m, ctx := c.Members[0], bulkContext(t)
	harness.Check(t, fill(ctx, m.Stubs().KV, "k", keys, 0))
	check := limitGrowth(t, m, budget*3/2)
	var readers errgroup.Group
	for i := range crowd {
		kv, sorted := m.Dial(nil).KV, list("k")
		sorted.SortTarget, sorted.Limit = pb.RangeRequest_VALUE, 1
		read := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: sorted}}
		write := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("other")}}}
		readers.Go(func() (err error) {
			switch i % 3 {
			case 0:
				_, err = kv.Range(ctx, sorted)
			case 1:
				_, err = kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{read}})
			default:
				_, err = kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{write}, Failure: []*pb.RequestOp{read}})
			}
			return err
		})
	}
	harness.Check(t, readers.Wait())
	check()
}

// deaf returns a connection that takes no more of a stream than one small window unless the test reads it.
func deaf(m *harness.Member) *harness.Stubs {
	return m.Dial(nil, grpc.WithStaticStreamWindowSize(64<<10))
}

func watchFrom(t *testing.T, stubs *harness.Stubs, p string, revision int64) pb.Watch_WatchClient {
	t.Helper()
	stream, err := stubs.Watch.Watch(harness.Context(t))
	harness.Check(t, err)
	create := &pb.WatchCreateRequest{StartRevision: revision}
	create.Key, create.RangeEnd = prefix(p)
	harness.Check(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
	_, err = stream.Recv()
	harness.Check(t, err)
	return stream
}

func receiveEvents(t *testing.T, stream pb.Watch_WatchClient, n int) {
	t.Helper()
	for n > 0 {
		reply, err := stream.Recv()
		harness.Check(t, err)
		n -= len(reply.Events)
	}
}

func TestACrowdOfWatchesStopsReading(t *testing.T) {
	for _, valueBytes := range []int{1 << 10, megabyte} {
		t.Run(fmt.Sprint(valueBytes), func(t *testing.T) {
			m, ctx, keys := startOne(t), harness.Context(t), rangeBytes/valueBytes
			harness.Check(t, fill(ctx, m.Stubs().KV, "k", keys, valueBytes))
			check := limitGrowth(t, m, maxGrowth)
			var stalled []pb.Watch_WatchClient
			for range crowd {
				stalled = append(stalled, watchFrom(t, deaf(m), "k", 1))
			}

			live := watchFrom(t, m.Stubs(), "live", 0)
			for _, size := range []int{10, megabyte} {
				harness.Check(t, fill(ctx, m.Stubs().KV, "live", 3, size))
				receiveEvents(t, live, 3)
			}
			receiveEvents(t, stalled[0], keys)
			check()
			if closed := m.Metric("quoin_client_connections_stalled_total"); closed != 0 {
				t.Errorf("%v connections were closed, though there was memory for all", closed)
			}
		})
	}
}

func TestRepliesThatNobodyReadsMakeWayForOthers(t *testing.T) {
	t.Parallel()
	m, ctx := startOne(t), harness.Context(t)
	harness.Check(t, fill(ctx, m.Stubs().KV, "k", 32, megabyte))
	check := limitGrowth(t, m, maxGrowth)
	stuck := deaf(m)
	for range 3 {
		stream, err := stuck.Conn.NewStream(ctx, &grpc.StreamDesc{}, pb.KV_Range_FullMethodName)
		harness.Check(t, err)
		harness.Check(t, stream.SendMsg(list("k")))
	}
	await(t, "large reads queue", func() bool { return m.Metric("quoin_budget_waiting_clients", "budget=large_reply_bytes") > 0 })

	harness.Check(t, fill(ctx, m.Stubs().KV, "small", 10, 1<<10))
	_, err := m.Stubs().KV.Range(ctx, list("small"))
	harness.Check(t, err)

	reply, err := m.Stubs().KV.Range(ctx, list("k"))
	harness.Check(t, err)
	if closed := m.Metric("quoin_client_connections_stalled_total"); len(reply.Kvs) != 32 || closed != 1 {
		t.Errorf("got %d keys, after %v connections were closed", len(reply.Kvs), closed)
	}
	check()
}

func TestAFloodOfLargeWritesWaitsOrIsRefused(t *testing.T) {
	onlyInFullRuns(t)
	m, ctx := startOne(t, "--memory-budget=256MiB"), harness.Context(t)
	const writes = 700
	kv := m.Stubs().KV
	check := limitGrowth(t, m, 2*maxGrowth)
	r := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, megabyte), Lease: 1} // with no such lease, nothing is kept
	var callers errgroup.Group
	for range writes {
		callers.Go(func() error {
			_, err := kv.Put(ctx, r)
			if refusedWith(err, "too many requests") == nil {
				return nil
			}
			return refusedWith(err, "lease not found")
		})
	}
	harness.Check(t, callers.Wait())
	check()
}

func TestAFollowerThatIsAwayCostsTheLeaderLittle(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Size: 3, Flags: []string{"--memory-budget=256MiB"}})
	leader, ctx := c.Leader(), harness.Context(t)
	away, kv := c.Except(leader)[0], leader.Stubs().KV
	away.Pause()
	churn := func(rounds int) {
		for range rounds {
			harness.Check(t, fill(ctx, kv, "k", 1000, 16<<10))
			harness.Check(t, compactAll(ctx, kv))
		}
	}
	churn(8)
	check := limitGrowth(t, leader, maxGrowth/2)
	churn(16)
	check()
	await(t, "the leader's files hold less than half of the 384 MB written", func() bool {
		return directoryBytes(leader.DataDir) < 192*megabyte
	})
	away.Resume()
	c.WaitAgreed()
}
