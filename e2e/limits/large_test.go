package limits

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
)

const (
	smallBudget = 256 * megabyte
	// The large data is so many keys of one megabyte.
	largeKeys = 600
)

var anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

func startSmall(t *testing.T, flags ...string) *harness.Member {
	return startOne(t, append(flags, fmt.Sprint("--memory-budget=", smallBudget))...)
}

// withinBudget runs a subtest, during which the member's resident memory must stay within its budget.
func withinBudget(t *testing.T, m *harness.Member, name string, run func(context.Context) error) {
	t.Run(name, func(t *testing.T) {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", m.Pid()), []byte("5"), 0); err != nil {
			t.Logf("the peak includes all that came before: %v", err)
		}
		err := run(harness.Context(t))
		peak := memory(t, m, "VmHWM")
		if t.Logf("the peak is %d MB", peak/megabyte); peak > smallBudget || err != nil {
			t.Errorf("the budget is %d MB, and the error is %v", smallBudget/megabyte, err)
		}
	})
}

func wantCount(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("got %d %s, want %d", got, what, want)
	}
	return nil
}

func deletion(p string, prevKV bool) *pb.DeleteRangeRequest {
	key, end := prefix(p)
	return &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: prevKV}
}

// watchDeletion expects one response with all the large values.
func watchDeletion(ctx context.Context, client *clientv3.Client, revision int64, options ...clientv3.OpOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := <-client.Watch(ctx, "k", append(options, clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithRev(revision))...)
	for i, e := range r.Events {
		if string(e.Kv.Key) != fmt.Sprintf("k%07d", i) || len(e.PrevKv.GetValue()) != megabyte || !bytes.Equal(e.PrevKv.Value, r.Events[0].PrevKv.Value) {
			return fmt.Errorf("event %d has key %s, and another value than was put", i, e.Kv.Key)
		}
	}
	return errors.Join(r.Err(), wantCount("events", len(r.Events), largeKeys))
}

func TestARevisionLargerThanTheBudget(t *testing.T) {
	m := startSmall(t)
	kv := m.Stubs().KV
	withinBudget(t, m, "is written", func(ctx context.Context) error { return fill(ctx, kv, "k", largeKeys, megabyte) })
	var revision int64
	withinBudget(t, m, "is deleted", func(ctx context.Context) error {
		reply, err := kv.DeleteRange(ctx, deletion("k", false))
		revision = reply.GetHeader().GetRevision()
		return err
	})
	withinBudget(t, m, "goes to a watch in fragments", func(ctx context.Context) error {
		return watchDeletion(ctx, m.Client(), revision, clientv3.WithFragment())
	})
	withinBudget(t, m, "goes to a watch whole", func(ctx context.Context) error { return watchDeletion(ctx, m.Client(), revision) })
	before := list("k")
	before.Revision = revision - 1
	withinBudget(t, m, "is listed", func(ctx context.Context) error {
		reply, err := kv.Range(ctx, before, anySize)
		return errors.Join(err, wantCount("keys", len(reply.GetKvs()), largeKeys))
	})
	if !harness.Full() {
		return
	}
	withinBudget(t, m, "goes to a crowd of watches that stop reading, and to one that reads", func(ctx context.Context) error {
		for i := range 8 {
			stream, err := deaf(m).Watch.Watch(ctx)
			if err != nil {
				return err
			}
			create := &pb.WatchCreateRequest{Key: before.Key, RangeEnd: before.RangeEnd, StartRevision: revision, PrevKv: true, Fragment: i%2 == 0}
			if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil {
				return err
			}
		}
		return watchDeletion(ctx, m.Client(), revision)
	})
	withinBudget(t, m, "is listed by a crowd", func(ctx context.Context) error {
		var readers errgroup.Group
		for range 3 {
			readers.Go(func() error {
				reply, err := kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: before}}}}, anySize)
				if err != nil {
					return err
				}
				return wantCount("keys", len(reply.Responses[0].GetResponseRange().Kvs), largeKeys)
			})
		}
		return readers.Wait()
	})
	withinBudget(t, m, "is streamed", func(ctx context.Context) error {
		stream, err := kv.RangeStream(ctx, before)
		keys := 0
		for err == nil {
			var part *pb.RangeStreamResponse
			part, err = stream.Recv()
			keys += len(part.GetRangeResponse().GetKvs())
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		return wantCount("keys", keys, largeKeys)
	})
	withinBudget(t, m, "is sorted by value", func(ctx context.Context) error {
		r := &pb.RangeRequest{Key: before.Key, RangeEnd: []byte("k0000500"), Revision: before.Revision, SortTarget: pb.RangeRequest_VALUE, KeysOnly: true}
		reply, err := kv.Range(ctx, r)
		return errors.Join(err, wantCount("keys", len(reply.GetKvs()), 500))
	})
	withinBudget(t, m, "is listed as JSON", func(ctx context.Context) error {
		return readJSON(ctx, m, "/v3/kv/range", fmt.Sprintf(`{"key":"aw==","range_end":"bA==","revision":%d}`, before.Revision))
	})
	withinBudget(t, m, "is watched as JSON", func(ctx context.Context) error {
		return readJSON(ctx, m, "/v3/watch", fmt.Sprintf(`{"create_request":{"key":"aw==","range_end":"bA==","prev_kv":true,"start_revision":%d}}`, revision))
	})
}

// readJSON reads a reply until it has seen all the large values.
func readJSON(ctx context.Context, m *harness.Member, path, body string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.ClientURL+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text := bufio.NewReader(reply.Body)
	for values := 0; values < largeKeys; {
		object, err := text.ReadBytes('}')
		if err != nil && !errors.Is(err, io.EOF) || len(object) == 0 {
			return fmt.Errorf("after %d values: %w", values, err)
		}
		if len(object) > megabyte {
			values++
		}
	}
	return nil
}

func TestAWriteWhoseReplyIsLargerThanTheBudget(t *testing.T) {
	onlyInFullRuns(t)
	const keys = 500
	m, ctx := startSmall(t), harness.Context(t)
	harness.Check(t, fill(ctx, m.Stubs().KV, "k", keys, megabyte))
	m.Restart()
	withinBudget(t, m, "is answered", func(ctx context.Context) error {
		reply, err := m.Stubs().KV.DeleteRange(ctx, deletion("k", true), anySize)
		return errors.Join(err, wantCount("values", len(reply.GetPrevKvs()), keys))
	})
	m.Kill()
	m.Start()
	harness.Eventually(t, "it has replayed its log", func(ctx context.Context) error { return put(ctx, m.Stubs().KV, "after") })
	peak := memory(t, m, "VmHWM")
	if t.Logf("the peak of the replay is %d MB", peak/megabyte); peak > smallBudget {
		t.Error("that is over the budget")
	}
}

func TestALeaseWhoseValuesAreLargerThanTheBudget(t *testing.T) {
	onlyInFullRuns(t)
	m := startSmall(t, "--backup-url=file://"+t.TempDir())
	client, value := m.Client(), string(randomBytes(megabyte))
	lease, err := client.Grant(harness.Context(t), 3600)
	harness.Check(t, err)
	for i := range largeKeys {
		_, err = client.Put(harness.Context(t), fmt.Sprintf("k%07d", i), value, clientv3.WithLease(lease.ID))
		harness.Check(t, err)
	}
	m.Restart()
	withinBudget(t, m, "is revoked under a watch", func(ctx context.Context) error {
		reply, err := client.Revoke(ctx, lease.ID)
		if err != nil {
			return err
		}
		return watchDeletion(ctx, client, reply.Header.Revision)
	})
}

func TestALeaseWithLongKeys(t *testing.T) {
	onlyInFullRuns(t)
	const keys = 800
	m, ctx := startSmall(t), harness.Context(t)
	client := m.Client()
	lease, err := client.Grant(ctx, 3600)
	harness.Check(t, err)
	for i := range keys {
		_, err = client.Put(ctx, fmt.Sprintf("%0100000d", i), "", clientv3.WithLease(lease.ID))
		harness.Check(t, err)
	}
	m.Restart()
	withinBudget(t, m, "lists them", func(ctx context.Context) error {
		reply, err := client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())
		if err != nil {
			return err
		}
		return wantCount("keys", len(reply.Keys), keys)
	})
	withinBudget(t, m, "is revoked", func(ctx context.Context) error { _, err := client.Revoke(ctx, lease.ID); return err })
}

func TestARevisionThatNoMessageHolds(t *testing.T) {
	onlyInFullRuns(t)
	m := startSmall(t, "--unsafe-no-fsync")
	kv, client, value := m.Stubs().KV, m.Client(), make([]byte, megabyte)
	for i := range 2050 {
		_, err := kv.Put(harness.Context(t), &pb.PutRequest{Key: fmt.Appendf(nil, "k%07d", i), Value: value})
		harness.Check(t, err)
	}
	ctx := harness.Context(t)
	_, err := kv.Range(ctx, list("k"))
	harness.Check(t, refusedWith(err, "larger than the 2 GiB that a gRPC message can hold"))

	harness.Check(t, put(ctx, kv, "elsewhere")) // clientv3 resumes a watch that has had no event at its creation's revision
	ended, other := client.Watch(ctx, "k", clientv3.WithPrefix(), clientv3.WithPrevKV()), client.Watch(ctx, "k", clientv3.WithPrefix())
	harness.Check(t, put(ctx, kv, "elsewhere"))
	_, err = kv.DeleteRange(ctx, deletion("k", true))
	harness.Check(t, refusedWith(err, "was applied, but its reply was dropped: the reply is larger than the 2 GiB"))
	var last clientv3.WatchResponse
	for last = range ended {
		harness.Check(t, wantCount("events", len(last.Events), 0))
	}
	harness.Check(t, refusedWith(last.Err(), "watch with fragment or without prev_kv"))
	harness.Check(t, wantCount("events on the stream's other watch", len((<-other).Events), 2050))
}
