package rpc

import (
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/api/access"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/watch"
)

const (
	// Each watch that has events costs a message, however few they are. So a stream that has just sent many messages
	// rests for a moment, in which the next events gather. One with a few watches never does.
	minRestingResponses = 8
	restPerResponse     = 100 * time.Microsecond
	maxRest             = 20 * time.Millisecond

	minProgressInterval = 100 * time.Millisecond

	fieldCancelReason protowire.Number = 6
)

var (
	errAccessChanged    = status.Error(codes.Unavailable, "quoin: a watch of this stream has lost its permission; resume the others")
	errRevisionTooLarge = status.Error(codes.Unavailable, "quoin: a watch of this stream has met a revision of more than 2 GiB; resume the others")
	errCompactedMidway  = status.Error(codes.Unavailable, "quoin: a revision was compacted while it was being sent; resume the watches")
)

type watchService struct {
	pb.UnimplementedWatchServer
	store
	hub              *WatchHub
	auditor          *access.Auditor
	traffic          *traffic.Meter
	progressInterval time.Duration
	maxMessageBytes  int
	// A revision that takes more than wholeBytes is sent in pieces. Through the gateway it is wholeLineBytes, since
	// some clients there need each line in one HTTP chunk.
	wholeBytes, wholeLineBytes int
}

// watcher serves one watch stream.
type watcher struct {
	*watchService
	call    *Call
	watches *watch.Stream
	lag     lag
	batches flow.Batches
	// packer is nil if each response must be sent by itself.
	packer *wire.Packer
	// held is set while a batch is being sent in pieces.
	held *heldView
	// rested, if not nil, fires when the stream is to look for events again.
	rested <-chan time.Time
}

func (s *watchService) Watch(stream pb.Watch_WatchServer) error {
	c, woken := callOf(stream.Context()), make(wakeup, 1)
	limits := watch.Limits{Whole: s.wholeBytes, Message: maxEventBytes}
	if c.Wire.IsLocal() {
		limits.Whole = min(s.wholeLineBytes, maxEventBytes)
	}
	w := &watcher{watchService: s, call: c, watches: s.hub.hub.Open(limits, woken.send), packer: c.Wire.Packer()}
	defer w.watches.Close()
	s.hub.lags.Store(&w.lag, nil)
	defer s.hub.lags.Delete(&w.lag)

	intervals := time.NewTicker(s.progressInterval + rand.N(s.progressInterval/10))
	defer intervals.Stop()
	requests := wire.ReceiveAll[pb.WatchRequest](c, &c.Wire)
	for {
		events := woken
		if w.rested != nil {
			events = nil
		}
		select {
		case in := <-requests:
			// A client that has nothing more to ask still gets its events.
			if errors.Is(in.Err, io.EOF) {
				continue
			}
			if in.Err != nil {
				return in.Err
			}
			if err := w.handle(in.Request); err != nil {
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
		if errors.Is(reply.Err, auth.ErrPermissionDenied) && w.call.Flow.CatchUp(w.call) {
			reply = w.create(r.GetCreateRequest())
		}
		w.hub.created.send()
		if create := r.GetCreateRequest(); reply.Err != nil && plainReason(reply.Err) == "" {
			w.auditor.RefusedWatch(&w.call.Access, w.call.Wire.Conn.Remote, create.Key, create.RangeEnd, reply.Err)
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
	view := w.member.View()
	defer view.Release()
	caller, err := w.call.Access.Identity(view.Auth())
	if err != nil {
		return watch.Refusal(view, err)
	}
	return w.watches.Create(view, caller, r)
}

func (w *watcher) admit() (allowance int, err error) {
	allowance, err = w.batches.Admit(w.call, &w.call.Flow)
	if errors.Is(err, flow.ErrOverloaded) {
		err = status.Error(codes.Unavailable, Status(err).Message()) // on which clients resume
	}
	return allowance, err
}

func (w *watcher) sendBatch() (more bool, err error) {
	account := &w.call.Flow
	allowance, err := w.admit()
	if err != nil {
		return false, err
	}
	defer account.DropCharge()
	batch, held, err := w.hub.next(w.watches, allowance)
	if err != nil {
		return false, err
	}
	defer held.release()
	defer batch.Release()
	w.batches.Need, w.held, w.rested = batch.Need, held, nil
	if n := len(batch.Responses); n >= minRestingResponses && batch.Need == 0 {
		w.rested = time.After(min(time.Duration(n)*restPerResponse, maxRest))
	}
	if account.Charge() != nil {
		account.ForceCharge(batch.Bytes)
	}
	if len(batch.Responses) > 0 || batch.More {
		w.lag.begin(w.watches.Len())
	}
	if err = w.send(batch.Responses); !batch.More {
		w.lag.end()
	}
	return batch.More, err
}

func (w *watcher) send(responses []watch.Response) error {
	var header pb.ResponseHeader
	w.stamp(&header)
	events := 0
	defer func() { w.hub.events.Add(float64(events)) }()
	for len(responses) > 0 {
		if count, size := w.packable(responses); count > 1 {
			for i := range count {
				events += len(responses[i].Events)
			}
			if err := w.sendPack(&header, responses[:count], size); err != nil {
				return err
			}
			responses = responses[count:]
			continue
		}
		r := &responses[0]
		responses = responses[1:]
		if r.Err != nil && !r.Created {
			if err := w.beforeEnding(&header, r); err != nil {
				return err
			}
		}
		header.Revision = r.Revision
		if r.Large != nil {
			events += r.Large.Events()
			if err := w.sendLarge(&header, r); err != nil {
				return err
			}
			continue
		}
		events += len(r.Events)
		for piece := range r.Fragments(w.maxMessageBytes - maxHeaderFieldBytes) {
			if err := w.sendOne(&header, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// beforeEnding ends the whole stream if it is clientv3's, which would close the watch's channel and drop the reason.
// Made to resume, the watch is refused, and says why.
func (w *watcher) beforeEnding(header *pb.ResponseHeader, r *watch.Response) error {
	tooLarge, isTooLarge := errors.AsType[*watch.TooLargeError](r.Err)
	if !isTooLarge {
		w.auditor.RefusedWatch(&w.call.Access, w.call.Wire.Conn.Remote, []byte(r.Key), []byte(r.End), r.Err)
	}
	switch {
	case wire.Metadata(w.call, rpctypes.MetadataClientAPIVersionKey) == "":
		return nil
	case !isTooLarge:
		return errAccessChanged
	}
	// A progress notification has it resume at that very revision.
	header.Revision = tooLarge.Revision - 1
	return cmp.Or(w.sendOne(header, &watch.Response{WatchID: r.WatchID}), errRevisionTooLarge)
}

func (w *watcher) sendOne(header *pb.ResponseHeader, r *watch.Response) error {
	m := w.call.Wire.NewMessage()
	b := m.Buffer(maxHeaderFieldBytes + r.MaxSize())
	*b = r.AppendTo(appendHeader(*b, header))
	if r.Err != nil {
		*b = protowire.AppendString(protowire.AppendTag(*b, fieldCancelReason, protowire.BytesType), cancelReason(r.Err))
	}
	w.traffic.RecordEvents(w.call.Flow.Client, *b)
	m.Add(b)
	return w.call.Wire.SendMessage(m)
}

// watchReasons are etcd's texts.
var watchReasons = map[error]string{
	watch.ErrNegativeStart: rpctypes.ErrCompacted.Error(),
	watch.ErrEmptyRange:    "mvcc: watcher range is empty",
	watch.ErrDuplicateID:   "mvcc: duplicate watch ID provided on the WatchStream",
}

// plainReason returns the text of a refusal that has nothing to do with who asks, or "".
func plainReason(err error) string {
	if _, tooLarge := errors.AsType[*watch.TooLargeError](err); tooLarge || errors.Is(err, watch.ErrStreamFull) || errors.Is(err, watch.ErrMemberFull) {
		return "quoin: " + err.Error()
	}
	return watchReasons[err]
}

func cancelReason(err error) string { return cmp.Or(plainReason(err), Status(err).Err().Error()) }
