package rpc

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// firstStreamKeys is how many keys the first message of a RangeStream is chosen from.
const firstStreamKeys = 1024

var (
	errStreamSorted   = status.Error(codes.Unimplemented, "RangeStream does not support custom sort orders")
	errStreamFiltered = status.Error(codes.Unimplemented, "RangeStream does not support revision filters")
)

// kvService is described by hand, because its replies may be bytes that are encoded already, or as they are sent.
type kvService struct {
	store
	maxTxnOps int
	// maxPartBytes bounds one message of a RangeStream.
	maxPartBytes int
	wholeBytes   int
}

func (s kvService) describe() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: pb.KV_ServiceDesc.ServiceName,
		Methods: []grpc.MethodDesc{
			unary("Range", s.rangeKeys),
			unary("Put", s.put),
			unary("DeleteRange", s.deleteRange),
			unary("Txn", s.txn),
			unary("Compact", s.compact),
		},
		Streams: []grpc.StreamDesc{streaming("RangeStream", s.rangeStream)},
	}
}

func (s kvService) put(ctx context.Context, r *pb.PutRequest) (anyReply, error) {
	if err := kv.ValidatePut(r); err != nil {
		return nil, err
	}
	return s.change(ctx, flow.FootprintOf(r), command.Put(r))
}

func (s kvService) deleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (anyReply, error) {
	if err := kv.ValidateDelete(r); err != nil {
		return nil, err
	}
	return s.change(ctx, flow.FootprintOf(r), &command.Command{Op: &command.Command_DeleteRange{DeleteRange: r}})
}

func (s kvService) txn(ctx context.Context, r *pb.TxnRequest) (anyReply, error) {
	if err := kv.ValidateTxn(r, s.maxTxnOps); err != nil {
		return nil, err
	}
	if kv.IsReadOnly(r) {
		return s.readTxn(callOf(ctx), r, s.wholeBytes)
	}
	return s.change(ctx, flow.FootprintOf(r), command.Txn(r))
}

// change is apply for a write whose reply may be too large to hold.
func (s kvService) change(ctx context.Context, reads flow.Footprint, cmd *command.Command) (anyReply, error) {
	result, err := s.write(ctx, reads, cmd)
	unread, ok := errors.AsType[*kv.Unread](err)
	if !ok || unread.Memory() <= s.wholeBytes {
		r, err := complete[reply](s.store, result, err)
		if err != nil {
			return nil, err
		}
		return encodeWrite(callOf(ctx), r), nil
	}
	s.stamp(unread.Response.(reply).GetHeader())
	callOf(ctx).Flow.ForceCharge(longMemory(unread.PieceMemory()))
	view := s.member.View()
	defer view.Release()
	long, err := longReply(s.member.View, view, unread)
	return long, replyDropped(err)
}

// readTxn returns a *pb.TxnResponse, unless that would take more than wholeBytes.
func (s kvService) readTxn(c *Call, r *pb.TxnRequest, wholeBytes int) (result anyReply, err error) {
	if !kv.IsSerializable(r) {
		if err := c.Flow.Linearize(c); err != nil {
			return nil, err
		}
	}
	reads := flow.FootprintOf(r)
	err = flow.AdmitRead(c, &c.Flow, flow.Read[*kv.TxnReply]{
		Visits: reads.Visits,
		Ranges: reads.Ranges(),
		Plan:   func(view *state.View) (*kv.TxnReply, error) { return view.SelectTxn(c.Access.Caller, r) },
		Memory: func(planned *kv.TxnReply) int {
			if planned.Memory() > wholeBytes {
				return longMemory(planned.PieceMemory())
			}
			return planned.Size()
		},
		Build: func(view *state.View, planned *kv.TxnReply) (err error) {
			s.stamp(planned.Response.Header)
			s.member.CountReads(len(r.Compare)+len(planned.Response.Responses), 1)
			if planned.Memory() > wholeBytes {
				result, err = longReply(s.member.View, view, planned.Unread())
			} else {
				result, err = planned.Build()
			}
			return err
		},
	})
	return result, err
}

// compact does not wait for a physical removal: the history counts against nothing from the moment it is compacted.
func (s kvService) compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return apply[*pb.CompactionResponse](ctx, s.store, flow.Footprint{}, &command.Command{Op: &command.Command_Compact{Compact: r}})
}

func (s kvService) rangeKeys(ctx context.Context, r *pb.RangeRequest) (reply anyReply, err error) {
	c := callOf(ctx)
	if err := kv.ValidateRange(r); err != nil {
		return nil, err
	}
	if !r.Serializable {
		if err := c.Flow.Linearize(c); err != nil {
			return nil, err
		}
	}
	s.member.CountReads(1, 0)
	err = flow.AdmitRead(c, &c.Flow, flow.Read[*kv.Selection]{
		Visits: func(view *state.View) int64 { return flow.KeysVisited(view, r) },
		Ranges: []*pb.RangeRequest{r},
		Plan:   func(view *state.View) (*kv.Selection, error) { return view.Select(c.Access.Caller, r) },
		Memory: func(keys *kv.Selection) int {
			if s.isLong(c, keys) {
				return longMemory(keys.Unread(nil).PieceMemory())
			}
			return keys.Size()
		},
		Build: func(view *state.View, keys *kv.Selection) (err error) {
			if s.isLong(c, keys) {
				reply, err = longReply(s.member.View, view, keys.Unread(s.header(view.Revision())))
			} else {
				reply, err = s.encodeRange(c, view.Revision(), keys)
			}
			return err
		},
	})
	return reply, err
}

func (s kvService) isLong(c *Call, keys *kv.Selection) bool {
	return keys.Size() > s.wholeBytes || c.Wire.IsLocal() && keys.Memory() > s.wholeBytes
}

// rangeStream reads each message from a new view at the first one's revision, so a slow client pins no history.
func (s kvService) rangeStream(c *Call, r *pb.RangeRequest) error {
	switch err := kv.ValidateRange(r); {
	case err != nil:
		return err
	case r.SortOrder != pb.RangeRequest_NONE && !kv.InKeyOrder(r):
		return errStreamSorted
	case kv.Filtered(r):
		return errStreamFiltered
	}
	s.member.CountReads(1, 0)
	if !r.Serializable {
		if err := c.Flow.Linearize(c); err != nil {
			return err
		}
	}

	page := proto.CloneOf(r)
	if kv.InKeyOrder(r) {
		page.Limit = firstStreamKeys
	}
	var revision, count, sent int64
	for {
		if r.Limit > 0 {
			page.Limit = min(page.Limit, r.Limit-sent)
		}
		part, err := s.readPart(c, page)
		if err != nil {
			return err
		}
		if sent == 0 {
			revision, count = part.Header.Revision, part.Count
		}
		sent += int64(len(part.Kvs))
		reply := &pb.RangeResponse{Kvs: part.Kvs}
		last := len(part.Kvs) == 0 || sent == count || sent == r.Limit
		if !last && !kv.InKeyOrder(r) {
			// etcd takes a sort target that comes with no order. That can be honoured within one message only.
			return errStreamSorted
		}
		if last {
			reply.Header, reply.Count, reply.More = s.header(revision), count, sent < count && !r.CountOnly
		}
		if err := c.Wire.Send(&pb.RangeStreamResponse{RangeResponse: reply}); err != nil || last {
			return err
		}
		page.Key = slices.Concat(part.Kvs[len(part.Kvs)-1].Key, []byte{0})
		page.Limit = 2 * int64(len(part.Kvs))
		if page.Revision <= 0 {
			page.Revision = revision
		}
	}
}

// readPart returns as many of a range's first keys as one message of a stream holds.
func (s kvService) readPart(c *Call, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	var part pb.RangeResponse
	err := flow.AdmitRead(c, &c.Flow, flow.Read[*kv.Selection]{
		Visits: func(view *state.View) int64 { return flow.KeysVisited(view, r) },
		Ranges: []*pb.RangeRequest{r},
		Plan: func(view *state.View) (*kv.Selection, error) {
			if err := c.Err(); err != nil {
				return nil, err
			}
			keys, err := view.Select(c.Access.Caller, r)
			if err != nil {
				return nil, err
			}
			for first := range keys.Chunks(s.maxPartBytes) {
				return first, nil
			}
			return keys, nil
		},
		Build: func(view *state.View, keys *kv.Selection) (err error) {
			part.Header, part.Count = &pb.ResponseHeader{Revision: view.Revision()}, keys.Count
			part.Kvs, err = keys.KeyValues()
			return err
		},
	})
	return &part, err
}
