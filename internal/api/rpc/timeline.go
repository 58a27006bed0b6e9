package rpc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/wire"
	"github.com/quoinkv/quoin/internal/disk/spool"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/keyset"
	"github.com/quoinkv/quoin/internal/transfer/timeline"
	"github.com/quoinkv/quoin/internal/transfer/timeline/timelinepb"
)

const (
	maxStamps = 1000
	// timelinePartBytes is the size at which a stream's message is sent.
	timelinePartBytes = 256 << 10
	// timelineSendTime is how long a stream may wait for its client, in all. No history is collected meanwhile.
	timelineSendTime = 5 * time.Minute
	// A call's temporary files leave half of the free disk space, and at least spoolReserve.
	spoolReserve = 1 << 30
)

var errTimelineUnread = status.Error(codes.Aborted, "quoin: the call was given up, because its client kept it waiting for five minutes in all: ask again, and keep reading")

type timelineService struct {
	timelinepb.UnimplementedTimelineServer
	store
	// backups has no Target if there are none.
	backups backup.Store
	dataDir string
	turns   *flow.Gate
}

// read calls fn with the past of the latest view, once it is the client's turn.
func (s timelineService) read(ctx context.Context, fn func(*state.View, *timeline.Timeline) error) error {
	turn, err := callOf(ctx).Flow.Acquire(ctx, s.turns, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	return s.peek(ctx, fn)
}

// peek is read for a short look at the store alone.
func (s timelineService) peek(ctx context.Context, fn func(*state.View, *timeline.Timeline) error) error {
	view, err := s.latestView(ctx)
	if err != nil {
		return err
	}
	defer view.Release()
	backups := timeline.Backups{Store: s.backups, Self: s.self(view)}
	if s.backups.Target != nil {
		if backups.Spool, err = s.spool(); err != nil {
			return err
		}
	}
	t := timeline.New(view, backups)
	defer t.Close()
	return s.redact(ctx, fn(view, t))
}

func (s timelineService) self(view *state.View) backup.Writer {
	status := s.member.Status()
	return backup.Writer{ClusterID: status.ClusterID, MemberID: status.ID, History: s.member.History(), Members: view.Cluster().Members()}
}

func (s timelineService) spool() (spool.Place, error) {
	disk, err := vfs.Default.GetDiskUsage(s.dataDir)
	return spool.Place{Near: s.dataDir, KeepFree: max(disk.AvailBytes/2, spoolReserve)}, err
}

// redact hides from all but root why the backups cannot be read.
func (s timelineService) redact(ctx context.Context, err error) error {
	if errors.Is(err, timeline.ErrBackups) && !callOf(ctx).Access.IsRoot(s.auth()) {
		return fmt.Errorf("%w, so what has been compacted is out of reach; root is told why", timeline.ErrBackups)
	}
	return err
}

func (s timelineService) Locate(ctx context.Context, m *timelinepb.Moment) (point *timelinepb.Point, err error) {
	read := s.peek
	if m.GetTimeMs() != 0 || m.GetAgoMs() != 0 {
		read = s.read // it may need the backups
	}
	err = read(ctx, func(_ *state.View, t *timeline.Timeline) error {
		point, err = t.Locate(ctx, m)
		return err
	})
	return point, err
}

func (s timelineService) Stamps(ctx context.Context, r *timelinepb.StampsRequest) (*timelinepb.StampsResponse, error) {
	if len(r.Changes) > maxStamps {
		return nil, fmt.Errorf("%w: ask about %d changes at most", timeline.ErrInvalid, maxStamps)
	}
	reply := &timelinepb.StampsResponse{}
	return reply, s.peek(ctx, func(view *state.View, t *timeline.Timeline) error {
		for _, c := range r.Changes {
			if err := view.Auth().MayRead(callOf(ctx).Access.Caller, c.GetKey(), nil); err != nil {
				return err
			}
			stamp, err := t.Stamp(c.GetKey(), c.GetRevision())
			if err != nil {
				return err
			}
			reply.Stamps = append(reply.Stamps, stamp)
		}
		return nil
	})
}

func (s timelineService) Changes(r *timelinepb.ChangesRequest, stream timelinepb.Timeline_ChangesServer) error {
	ctx := stream.Context()
	return s.stream(ctx, keyset.Span{Key: r.Key, End: r.RangeEnd}, func(_ *state.View, t *timeline.Timeline, out *timelineStream) error {
		list := parts[*timelinepb.Change]{send: func(changes []*timelinepb.Change) error {
			return out.send(&timelinepb.ChangesResponse{Changes: changes})
		}}
		unknownUser, err := t.Changes(ctx, r, list.add, func(why error) error {
			if err := list.finish(nil); err != nil {
				return err
			}
			return out.send(&timelinepb.ChangesResponse{Missing: strings.ToValidUTF8(s.redact(ctx, why).Error(), "?")})
		})
		if err = list.finish(err); err != nil || unknownUser == 0 {
			return err
		}
		return out.send(&timelinepb.ChangesResponse{UnknownUser: unknownUser})
	})
}

func (s timelineService) Read(r *timelinepb.ReadRequest, stream timelinepb.Timeline_ReadServer) error {
	ctx := stream.Context()
	return s.stream(ctx, keyset.Span{Key: r.Key, End: r.RangeEnd}, func(_ *state.View, t *timeline.Timeline, out *timelineStream) error {
		list := parts[*mvccpb.KeyValue]{send: func(kvs []*mvccpb.KeyValue) error { return out.send(&timelinepb.ReadResponse{Kvs: kvs}) }}
		for kv, err := range t.Keys(ctx, out.span, r.Revision) {
			if err == nil {
				err = list.add(kv)
			}
			if err != nil {
				return err
			}
		}
		return list.finish(nil)
	})
}

// PlanUndo refuses a plan with a write that the caller may not make, so that no undo stops half way for that.
func (s timelineService) PlanUndo(r *timelinepb.UndoRequest, stream timelinepb.Timeline_PlanUndoServer) error {
	ctx := stream.Context()
	return s.stream(ctx, keyset.Span{Key: r.Key, End: r.RangeEnd}, func(view *state.View, t *timeline.Timeline, out *timelineStream) error {
		list := parts[*keyset.Edit]{send: func(edits []*keyset.Edit) error { return out.send(&timelinepb.UndoResponse{Edits: edits}) }}
		return list.finish(t.PlanUndo(ctx, r, onlyPermitted(ctx, view, list.add)))
	})
}

// onlyPermitted passes on the edits of a plan, and fails at one that the caller may not make.
func onlyPermitted(ctx context.Context, view *state.View, next func(*keyset.Edit) error) func(*keyset.Edit) error {
	var allowed int64 // a lease whose keys need not be walked again
	return func(e *keyset.Edit) error {
		put := &pb.PutRequest{Key: e.Key}
		if e.Lease != allowed && e.Lease != 0 {
			put.Lease, allowed = e.Lease, e.Lease
		}
		if keyset.Writes(e.Action) && view.Auth().MayPut(callOf(ctx).Access.Caller, put, view.LeaseKeys) != nil {
			return status.Errorf(codes.PermissionDenied, "quoin: permission denied: that would write %q", e.Key)
		}
		return next(e)
	}
}

// stream is read for a caller who may read a span.
func (s timelineService) stream(ctx context.Context, span keyset.Span, fn func(*state.View, *timeline.Timeline, *timelineStream) error) error {
	if len(span.Key) == 0 {
		return kv.ErrEmptyKey
	}
	out := &timelineStream{store: s.store, call: callOf(ctx), span: span, timeLeft: timelineSendTime}
	return s.read(ctx, func(view *state.View, t *timeline.Timeline) error {
		if err := out.permitted(view); err != nil {
			return err
		}
		return fn(view, t, out)
	})
}

// A timelineStream sends for as long as its caller may read the span, and keeps up.
type timelineStream struct {
	store
	call     *Call
	span     keyset.Span
	timeLeft time.Duration
}

func (s *timelineStream) permitted(view *state.View) error {
	return view.Auth().MayRead(s.call.Access.Caller, s.span.Key, s.span.End)
}

func (s *timelineStream) send(m proto.Message) error {
	if err := flow.Peek(s.member, s.permitted); err != nil {
		return err
	}
	start := flow.Now()
	err := s.call.Wire.SendWithin(s.call, m, s.timeLeft)
	if s.timeLeft -= flow.Now() - start; errors.Is(err, wire.ErrSendTimeout) {
		return errTimelineUnread
	}
	return err
}

// parts gathers the items of a stream into messages.
type parts[Item proto.Message] struct {
	send  func([]Item) error
	items []Item
	bytes int
}

func (p *parts[Item]) add(item Item) error {
	if p.items, p.bytes = append(p.items, item), p.bytes+proto.Size(item); p.bytes < timelinePartBytes {
		return nil
	}
	return p.finish(nil)
}

// finish sends what is left, unless it is given an error.
func (p *parts[Item]) finish(err error) error {
	if err == nil && len(p.items) > 0 {
		err = p.send(p.items)
	}
	p.items, p.bytes = nil, 0
	return err
}
