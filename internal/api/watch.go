package api

import (
	"errors"
	"io"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/watch"
)

const (
	// freeBatchBytes is what a stream may hold without asking the budget, so that no other stream can stop a live watch.
	freeBatchBytes = 64 << 10
	// largeBatchBytes is what it asks for when it has more than that to send.
	largeBatchBytes = 512 << 10

	// Each watch that has events costs a message, however few they are. So a stream that has just sent many messages
	// rests for a moment, in which the next events gather. One with a few watches never does.
	minRestingResponses = 8
	restPerResponse     = 100 * time.Microsecond
	maxRest             = 20 * time.Millisecond

	minProgressInterval = 100 * time.Millisecond

	fieldCancelReason protowire.Number = 6
)

var errAccessChanged = status.Error(codes.Unavailable, "quoin: a watch of this stream has lost its permission; resume the others")

type watchService struct {
	pb.UnimplementedWatchServer
	*Server
}

// watcher serves one watch stream.
type watcher struct {
	*Server
	call    *call
	watches *watch.Stream
	lag     *lag
	// need is the allowance that the last batch lacked.
	need int
	// drained is closed once gRPC has written the last batch that was charged.
	drained chan struct{}
	// rested, if not nil, fires when the stream is to look for events again.
	rested <-chan time.Time
}

func (s watchService) Watch(stream pb.Watch_WatchServer) error {
	c, woken := callOf(stream.Context()), newNudge()
	w := &watcher{Server: s.Server, call: c, watches: s.watches.Open(woken.send), lag: s.lags.add()}
	defer w.watches.Close()
	defer s.lags.remove(w.lag)

	interval := max(s.opts.ProgressNotifyInterval, minProgressInterval)
	intervals := time.NewTicker(interval + rand.N(interval/10))
	defer intervals.Stop()
	requests := receiveAll[pb.WatchRequest](c)
	for {
		events := woken
		if w.rested != nil {
			events = nil
		}
		select {
		case in := <-requests:
			// A client that has nothing more to ask still gets its events.
			if errors.Is(in.err, io.EOF) {
				continue
			}
			if in.err != nil {
				return in.err
			}
			if err := w.handle(in.request); err != nil {
				return err
			}
		case <-intervals.C:
			w.withView(w.watches.EndInterval)
		case <-events:
		case <-w.rested:
		case <-c.Done():
			return c.Err()
		}
		more, err := w.sendBatch()
		if err != nil {
			return err
		}
		if more {
			woken.send()
		}
	}
}

func (w *watcher) withView(use func(*state.View)) {
	view := w.member.View()
	defer view.Release()
	use(view)
}

func (w *watcher) handle(r *pb.WatchRequest) error {
	var reply watch.Response
	var replied bool
	switch {
	case r.GetCreateRequest() != nil:
		reply, replied = w.create(r.GetCreateRequest()), true
		// The grant may have been acknowledged by a member that is ahead of this one.
		if errors.Is(reply.Err, auth.ErrPermissionDenied) && w.member.Status().Leader != 0 && w.linearize(w.call) == nil {
			reply = w.create(r.GetCreateRequest())
		}
		w.Server.watches.created.send()
		if create := r.GetCreateRequest(); reply.Err != nil && watchReasons[reply.Err] == "" {
			w.access.refused(w.call, create.Key, create.RangeEnd, reply.Err)
		}
	case r.GetCancelRequest() != nil:
		w.withView(func(view *state.View) { reply, replied = w.watches.Cancel(view, r.GetCancelRequest().WatchId) })
	case r.GetProgressRequest() != nil:
		w.withView(w.watches.RequestProgress)
	}
	if !replied {
		return nil
	}
	return w.send([]watch.Response{reply})
}

func (w *watcher) create(r *pb.WatchCreateRequest) watch.Response {
	caller, err := w.access.identity(w.call)
	view := w.member.View()
	defer view.Release()
	if err != nil {
		return watch.Refusal(view, err)
	}
	return w.watches.Create(view, caller, r)
}

func (w *watcher) sendBatch() (more bool, err error) {
	allowance, err := w.allowance()
	if err != nil {
		return false, err
	}
	defer w.call.dropCharge()
	var batch watch.Batch
	w.withView(func(view *state.View) { batch, err = nextBatch(w.watches, view, allowance) })
	if err != nil {
		return false, err
	}
	w.need, w.rested = batch.Need, nil
	if n := len(batch.Responses); n >= minRestingResponses && batch.Need == 0 {
		w.rested = time.After(min(time.Duration(n)*restPerResponse, maxRest))
	}
	if w.call.charge != nil {
		w.call.account(batch.Bytes)
	}
	if len(batch.Responses) > 0 || batch.More {
		w.lag.begin(w.watches.Len())
	}
	if err = w.send(batch.Responses); !batch.More {
		w.lag.end()
	}
	return batch.More, err
}

func nextBatch(watches *watch.Stream, view *state.View, allowance int) (watch.Batch, error) {
	if err := undisputed(view); err != nil {
		return watch.Batch{}, err
	}
	return watches.Next(view, allowance)
}

// allowance returns the memory that the next batch may take. It waits for the budget only if one revision needs that.
func (w *watcher) allowance() (int, error) {
	if w.need == 0 {
		return freeBatchBytes, nil
	}
	// A client that has stopped reading is left with one batch in memory, and a cursor.
	if w.drained != nil {
		select {
		case <-w.drained:
		case <-w.call.Done():
			return 0, w.call.Err()
		}
	}
	gate, size := w.budget.watchReplies, max(w.need, largeBatchBytes)
	grant, ok := gate.Try(w.call.client(), size)
	if !ok && w.need <= freeBatchBytes {
		return freeBatchBytes, nil
	}
	if !ok {
		var err error
		if grant, err = w.call.acquire(w.call, gate, size); err != nil {
			return 0, status.Error(codes.Unavailable, statusOf(err).Message()) // on which clients resume
		}
	}
	w.drained = make(chan struct{})
	w.call.hold(gate, grant, w.drained)
	return size, nil
}

func (w *watcher) send(responses []watch.Response) error {
	var header pb.ResponseHeader
	w.stamp(&header)
	events := 0
	defer func() { w.metrics.events.Add(float64(events)) }()
	for i := range responses {
		r := &responses[i]
		if r.Err != nil && !r.Created {
			w.access.refused(w.call, []byte(r.Key), []byte(r.End), r.Err)
			// clientv3 would close the watch's channel and drop the reason. Made to resume, it is refused, and says why.
			if w.call.metadata(rpctypes.MetadataClientAPIVersionKey) != "" {
				return errAccessChanged
			}
		}
		header.Revision = r.Revision
		events += len(r.Events)
		for piece := range r.Pieces(w.opts.maxMessageBytes() - maxHeaderFieldBytes) {
			if err := w.sendOne(&header, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watcher) sendOne(header *pb.ResponseHeader, r *watch.Response) error {
	size := maxHeaderFieldBytes + r.MaxSize()
	if size > maxReplyBytes {
		return kv.ErrReplyTooLarge
	}
	m := w.call.newMessage()
	b := m.buffer(size)
	*b = r.AppendTo(appendHeader(*b, header))
	if r.Err != nil {
		*b = protowire.AppendString(protowire.AppendTag(*b, fieldCancelReason, protowire.BytesType), cancelReason(r.Err))
	}
	w.opts.Traffic.RecordEvents(w.call.client(), *b)
	m.add(b)
	return w.call.send(m)
}

// watchReasons are the refusals that have nothing to do with who asks.
var watchReasons = map[error]string{
	watch.ErrNegativeStart: rpctypes.ErrCompacted.Error(),
	watch.ErrEmptyRange:    "mvcc: watcher range is empty",
	watch.ErrDuplicateID:   "mvcc: duplicate watch ID provided on the WatchStream",
	watch.ErrTooMany:       "quoin: too many watches",
}

func cancelReason(err error) string {
	if reason, ok := watchReasons[err]; ok {
		return reason
	}
	return statusOf(err).Err().Error()
}
