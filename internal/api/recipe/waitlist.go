package recipe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/state/kv"
)

// A waitlist is the keys under one name.
type waitlist struct {
	*Service
	prefix, end []byte
}

// A ticket is one key on a waitlist.
type ticket struct {
	key     []byte
	lease   int64
	created int64
	// joined is the revision at which this call wrote the key. It is above created if the lease had the key already.
	joined int64
}

func (s *Service) waitlist(name []byte) waitlist {
	return waitlist{s, slices.Concat(name, []byte{'/'}), slices.Concat(name, []byte{'/' + 1})}
}

// acquire joins the list with the operation that write returns, and waits until it is the first. It leaves the list if
// the caller does not wait that long. The operation must write the key even if it is there, which tells an earlier
// call's leave that it comes too late.
func (l waitlist) acquire(ctx context.Context, lease int64, write func(key []byte, lease int64) *pb.RequestOp) (t ticket, revision int64, err error) {
	// Not canceled with the call: a key that was written without its caller's knowledge would block all behind it.
	detached, cancel := l.detach(ctx)
	defer cancel()
	if lease == 0 {
		if lease, err = l.Client.Grant(detached, defaultSessionTTL); err != nil {
			return t, 0, err
		}
	}
	t = ticket{key: fmt.Appendf(nil, "%s%x", l.prefix, lease), lease: lease}
	slot, done := l.slots.use(string(t.key))
	defer done()
	trying, giveUp := context.WithCancel(ctx)
	defer giveUp()
	ended := make(chan struct{})
	defer close(ended)

	var first bool
	joining, joined := context.WithTimeout(ctx, l.Timeout)
	err = slot.admit(joining, attempt{trying.Done(), ended}, func() (err error) {
		if first, err = l.join(detached, &t, write(t.key, lease)); err == nil && ctx.Err() != nil {
			l.leave(detached, t)
			return ctx.Err()
		}
		return err
	})
	if joined(); err != nil || first {
		return t, t.joined, err
	}
	if revision, err = l.awaitTurn(ctx, t); err != nil {
		giveUp()
		l.leave(detached, t)
	}
	return t, revision, err
}

func (l waitlist) join(ctx context.Context, t *ticket, write *pb.RequestOp) (first bool, err error) {
	ops := []*pb.RequestOp{write, rangeOp(&pb.RangeRequest{Key: t.key, KeysOnly: true}), rangeOp(l.oldest(true))}
	reply, err := l.Client.Txn(ctx, &pb.TxnRequest{Success: ops})
	if err != nil {
		return false, err
	}
	own, oldest := reply.Responses[1].GetResponseRange().Kvs[0], reply.Responses[2].GetResponseRange().Kvs[0]
	t.created, t.joined = own.CreateRevision, own.ModRevision
	return oldest.CreateRevision == t.created, nil
}

// leave deletes the key, unless another call with the same lease may be counting on it. It can take effect long after
// the client has tried again elsewhere, and been given the lock.
func (l waitlist) leave(ctx context.Context, t ticket) {
	remove := deleteOp(t.key)
	if t.joined != t.created {
		// An earlier call may have been told that the key is first, unless it still is not.
		noneOlder := &pb.Compare{
			Key: l.prefix, RangeEnd: l.end, Target: pb.Compare_CREATE, Result: pb.Compare_GREATER,
			TargetUnion: &pb.Compare_CreateRevision{CreateRevision: t.created - 1},
		}
		remove = txnOp(&pb.TxnRequest{Compare: []*pb.Compare{noneOlder}, Failure: []*pb.RequestOp{remove}})
	}
	noLaterCall := &pb.Compare{Key: t.key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: t.joined}}
	txn := &pb.TxnRequest{Compare: []*pb.Compare{noLaterCall}, Success: []*pb.RequestOp{remove}}
	_ = l.Client.Undo(ctx, txn) // if this fails, the key ends with its lease
}

// awaitTurn returns a revision at which the ticket is alive and no older one is.
func (l waitlist) awaitTurn(ctx context.Context, t ticket) (int64, error) {
	for confirmed := false; ; {
		ahead, revision, err := l.ahead(ctx, t)
		switch {
		case err != nil:
			return 0, err
		case ahead == nil && confirmed:
			return revision, nil
		case ahead == nil:
			// This member may not have heard yet that the waiter's own lease has ended.
			if err := l.Client.Linearize(ctx); err != nil {
				return 0, err
			}
			confirmed = true
			continue
		}
		deletionOf := func(key []byte) *pb.WatchCreateRequest {
			noPut := []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
			return &pb.WatchCreateRequest{Key: key, StartRevision: revision + 1, Filters: noPut}
		}
		once := func(*mvccpb.Event) (bool, error) { return false, nil }
		if err := l.Client.Watch(ctx, once, deletionOf(ahead), deletionOf(t.key)); err != nil && !errors.Is(err, kv.ErrCompacted) {
			return 0, err
		}
	}
}

// ahead returns the key just before a ticket, so that a release wakes one waiter and not all.
func (l waitlist) ahead(ctx context.Context, t ticket) (key []byte, revision int64, err error) {
	previous := l.oldest(true)
	previous.SortOrder, previous.MaxCreateRevision = pb.RangeRequest_DESCEND, t.created-1
	replies, revision, err := l.Client.Peek(ctx, &pb.RangeRequest{Key: t.key, KeysOnly: true}, previous)
	if err != nil {
		return nil, 0, err
	}
	switch own, older := replies[0].Kvs, replies[1].Kvs; {
	case len(own) == 0 || own[0].CreateRevision != t.created:
		return nil, 0, ErrSessionExpired
	case len(older) > 0:
		key = older[0].Key
	}
	return key, revision, nil
}

func (l waitlist) oldest(keysOnly bool) *pb.RangeRequest {
	return &pb.RangeRequest{
		Key: l.prefix, RangeEnd: l.end, Limit: 1, KeysOnly: keysOnly,
		SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND,
	}
}
