package bench

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// watch opens streams, each with some watches on the run's prefix, and returns once all are created. Drain returns
// once every watch has had one event for each operation.
func (r *Run) watch(ctx context.Context, streams, watches int, req *pb.WatchCreateRequest) (drain func(context.Context) error, err error) {
	req.Key, req.RangeEnd = []byte(r.prefix), r.end()
	created, finished := make(chan struct{}, streams), make(chan struct{}, streams)
	for i := range streams {
		r.background.Go(func() error {
			stream, err := pb.NewWatchClient(r.opts.Conns[i%len(r.opts.Conns)]).Watch(r.streams, anySize)
			if err == nil {
				err = createWatches(stream, watches, req)
			}
			if err == nil {
				created <- struct{}{}
				err = r.receive(stream, watches*r.opts.Ops, req.PrevKv)
			}
			if err != nil {
				return fmt.Errorf("watch: %w", err)
			}
			finished <- struct{}{}
			return nil
		})
	}
	await := func(ctx context.Context, signals <-chan struct{}) error {
		for range streams {
			select {
			case <-signals:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	}
	return func(ctx context.Context) error { return await(ctx, finished) }, await(ctx, created)
}

func createWatches(stream pb.Watch_WatchClient, n int, req *pb.WatchCreateRequest) error {
	for range n {
		// If sending fails, the reason comes from Recv.
		_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}})
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		if !resp.Created || resp.Canceled {
			return fmt.Errorf("not created: %q", resp.CancelReason)
		}
	}
	return nil
}

func (r *Run) receive(stream pb.Watch_WatchClient, events int, prevKV bool) error {
	last := map[int64]int64{} // the revision that each watch has reached
	for ; events > 0; r.activity.Add(1) {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		if resp.Canceled {
			return fmt.Errorf("cancelled, with the compaction at %d: %q", resp.CompactRevision, resp.CancelReason)
		}
		reached := last[resp.WatchId]
		for _, e := range resp.Events {
			if e.GetKv().GetModRevision() <= reached || prevKV && e.PrevKv == nil {
				return errors.New("an event is out of order, or lacks its previous value")
			}
			reached = e.Kv.ModRevision
		}
		last[resp.WatchId], events = reached, events-len(resp.Events)
	}
	return nil
}
