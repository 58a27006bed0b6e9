package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
)

// watchDelay measures the time from sending a put to each of its events. Streams and clients go round the members.
type watchDelay struct {
	streams, watchesPerStream int
	clients, puts, valueBytes int
}

func createWatch(stream pb.Watch_WatchClient, req *pb.WatchCreateRequest) error {
	// If sending fails, the reason comes from Recv.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}})
	resp, err := stream.Recv()
	if err == nil && (!resp.Created || resp.Canceled) {
		return fmt.Errorf("the watch was not created: %q", resp.CancelReason)
	}
	return err
}

func (w watchDelay) run(tr *trial) {
	const prefix, prefixEnd, keys = "/delay/", "/delay0", 1000
	conns, began := tr.connectAll(tr.login), time.Now()
	group, ctx := errgroup.WithContext(harness.Context(tr.t))
	millis := make([][]float64, w.streams)
	for i := range w.streams {
		stream, err := pb.NewWatchClient(conns[i%len(conns)]).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
		harness.Check(tr.t, err)
		for range w.watchesPerStream {
			harness.Check(tr.t, createWatch(stream, &pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: []byte(prefixEnd)}))
		}
		group.Go(func() (err error) {
			millis[i], err = receiveDelays(stream, w.watchesPerStream*w.puts, began)
			return err
		})
	}
	var next atomic.Int64
	for i := range w.clients {
		group.Go(func() error {
			ctx, cancel := context.WithCancel(ctx) // or all calls would contend for one context's lock
			defer cancel()
			kv, random := pb.NewKVClient(conns[i%len(conns)]), rand.NewChaCha8([32]byte{byte(i)})
			for n := next.Add(1); n <= int64(w.puts); n = next.Add(1) {
				put := &pb.PutRequest{Key: fmt.Append([]byte(prefix), n%keys), Value: make([]byte, w.valueBytes)}
				_, _ = random.Read(put.Value) // never fails
				binary.BigEndian.PutUint64(put.Value, uint64(time.Since(began)))
				if _, err := kv.Put(ctx, put); err != nil {
					return err
				}
			}
			return nil
		})
	}
	harness.Check(tr.t, group.Wait())
	all := slices.Concat(millis...)
	tr.note(measure{name: "delay p50", unit: "ms"}, percentile(all, 0.5))
	tr.note(measure{name: "delay p99", unit: "ms"}, percentile(all, 0.99))
}

// receiveDelays returns the milliseconds that each event took. Its value starts with when it was sent, since began.
func receiveDelays(stream pb.Watch_WatchClient, events int, began time.Time) ([]float64, error) {
	millis := make([]float64, 0, events)
	for len(millis) < events {
		resp, err := stream.Recv()
		if err != nil {
			return nil, err
		} else if resp.Canceled {
			return nil, fmt.Errorf("a watch was cancelled: %q", resp.CancelReason)
		}
		now := time.Since(began)
		for _, e := range resp.Events {
			millis = append(millis, (now-time.Duration(binary.BigEndian.Uint64(e.Kv.Value))).Seconds()*1000)
		}
	}
	return millis, nil
}
