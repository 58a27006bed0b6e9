package api

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// defaultSessionTTL is that of the lease which is granted to a caller who brings none.
const defaultSessionTTL = 60

var errSessionExpired = errors.New("mutex: session is expired")

// waitlist is the keys under a name, of which the oldest holds the lock or leads. The keys are those of clientv3's
// concurrency package, so that its users and the callers of these services exclude each other.
type waitlist struct {
	*Server
	call        *call
	prefix, end []byte
}

// ticket is one place on a waitlist.
type ticket struct {
	key     []byte
	lease   int64
	created int64
	// joined is the revision at which this call wrote the key. It is above created if the lease had the place already.
	joined int64
}

func (s *Server) waitlist(c *call, name []byte) waitlist {
	return waitlist{s, c, slices.Concat(name, []byte{'/'}), slices.Concat(name, []byte{'/' + 1})}
}

// acquire takes a place with a value, and waits until it is the first. It gives up the place if the caller does not
// wait that long. A place that the lease has already keeps its value, unless overwrite is set.
func (l waitlist) acquire(lease int64, value []byte, overwrite bool) (t ticket, revision int64, err error) {
	if lease == 0 {
		ctx, cancel := l.detach(l.call)
		defer cancel()
		granted, err := l.grant(ctx, 0, defaultSessionTTL)
		if err != nil {
			return t, 0, err
		}
		lease = granted.ID
	}
	t = ticket{key: fmt.Appendf(nil, "%s%x", l.prefix, lease), lease: lease}
	place, done := l.places.use(string(t.key))
	defer done()
	trying, giveUp := context.WithCancel(l.call)
	defer giveUp()
	ended := make(chan struct{})
	defer close(ended)

	var first bool
	patience, cancel := l.withTimeout(l.call)
	err = place.admit(patience, attempt{trying.Done(), ended}, func() (err error) {
		first, err = l.join(&t, value, overwrite)
		return err
	})
	if cancel(); err != nil || first {
		return t, t.joined, err
	}
	if revision, err = l.awaitTurn(t); err != nil {
		giveUp()
		l.leave(t)
	}
	return t, revision, err
}

// leave gives up a place, unless another call with the same lease may be counting on it. It can take effect long after
// the client has tried again elsewhere, and been given the lock.
func (l waitlist) leave(t ticket) {
	ctx, cancel := l.detach(l.call)
	defer cancel()
	remove := deleteOp(t.key)
	if t.joined != t.created {
		// An earlier call may have been told that the place is first, unless it still is not.
		noneOlder := &pb.Compare{
			Key: l.prefix, RangeEnd: l.end, Target: pb.Compare_CREATE, Result: pb.Compare_GREATER,
			TargetUnion: &pb.Compare_CreateRevision{CreateRevision: t.created - 1},
		}
		remove = txnOp(&pb.TxnRequest{Compare: []*pb.Compare{noneOlder}, Failure: []*pb.RequestOp{remove}})
	}
	noLaterCall := &pb.Compare{Key: t.key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: t.joined}}
	txn := &pb.TxnRequest{Compare: []*pb.Compare{noLaterCall}, Success: []*pb.RequestOp{remove}}
	// Not transact: this is about as large as joining was, and must not be refused for a few bytes more.
	_, _ = l.propose(ctx, &command.Command{Op: &command.Command_Txn{Txn: txn}}) // if this fails, the place ends with its lease
}

func (l waitlist) join(t *ticket, value []byte, overwrite bool) (first bool, err error) {
	// Not canceled with the call: a place that was taken without its caller's knowledge would block all behind it.
	ctx, cancel := l.detach(l.call)
	defer cancel()
	// The key is written even if it is there, which tells an earlier call's leave that it comes too late.
	put := putOp(t.key, value, t.lease)
	if !overwrite {
		touch := putOp(t.key, nil, t.lease)
		touch.GetRequestPut().IgnoreValue = true
		put = txnOp(&pb.TxnRequest{Compare: createdAt(t.key, 0), Success: []*pb.RequestOp{put}, Failure: []*pb.RequestOp{touch}})
	}
	ops := []*pb.RequestOp{put, rangeOp(&pb.RangeRequest{Key: t.key, KeysOnly: true}), rangeOp(l.oldest(true))}
	reply, err := l.transact(ctx, &pb.TxnRequest{Success: ops})
	if err != nil {
		return false, err
	}
	own, oldest := reply.Responses[1].GetResponseRange().Kvs[0], reply.Responses[2].GetResponseRange().Kvs[0]
	t.created, t.joined = own.CreateRevision, own.ModRevision
	if err := l.call.Err(); err != nil {
		l.leave(*t)
		return false, err
	}
	return oldest.CreateRevision == t.created, nil
}

// awaitTurn returns a revision at which the ticket is alive and no older one is.
func (l waitlist) awaitTurn(t ticket) (int64, error) {
	for confirmed := false; ; {
		ahead, revision, err := l.ahead(t)
		switch {
		case err != nil:
			return 0, err
		case ahead == nil && confirmed:
			return revision, nil
		case ahead == nil:
			// This member may not have heard yet that the waiter's own lease has ended.
			if err := l.linearize(l.call); err != nil {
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
		if err := l.follow(l.call, once, deletionOf(ahead), deletionOf(t.key)); err != nil && !errors.Is(err, kv.ErrCompacted) {
			return 0, err
		}
	}
}

// ahead returns the key just before a ticket, so that a release wakes one waiter and not all.
func (l waitlist) ahead(t ticket) (key []byte, revision int64, err error) {
	view := l.member.View()
	defer view.Release()
	if err := undisputed(view); err != nil {
		return nil, 0, err
	}
	own, err := view.Range(l.call.caller, &pb.RangeRequest{Key: t.key, KeysOnly: true})
	if err != nil {
		return nil, 0, err
	}
	if len(own.Kvs) == 0 || own.Kvs[0].CreateRevision != t.created {
		return nil, 0, errSessionExpired
	}
	r := l.oldest(true)
	r.SortOrder, r.MaxCreateRevision = pb.RangeRequest_DESCEND, t.created-1
	older, err := view.Range(l.call.caller, r)
	if err != nil || len(older.Kvs) == 0 {
		return nil, view.Revision(), err
	}
	return older.Kvs[0].Key, view.Revision(), nil
}

func (l waitlist) oldest(keysOnly bool) *pb.RangeRequest {
	return &pb.RangeRequest{
		Key: l.prefix, RangeEnd: l.end, Limit: 1, KeysOnly: keysOnly,
		SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND,
	}
}

// vacate deletes a key, unless it has been created anew.
func (s *Server) vacate(ctx context.Context, key []byte, created int64) (*pb.TxnResponse, error) {
	return s.transact(ctx, &pb.TxnRequest{Compare: createdAt(key, created), Success: []*pb.RequestOp{deleteOp(key)}})
}

// transact proposes a txn that was made from a request. It repeats the request's name, so the call is from then on
// limited and charged as if it had sent the txn.
func (*Server) transact(ctx context.Context, txn *pb.TxnRequest) (*pb.TxnResponse, error) {
	c := callOf(ctx)
	var reads readSet
	reads.addTxn(txn)
	c.received = max(c.received, proto.Size(txn))
	return applyRepeating[*pb.TxnResponse](ctx, &reads, &command.Command{Op: &command.Command_Txn{Txn: txn}})
}

func createdAt(key []byte, revision int64) []*pb.Compare {
	return []*pb.Compare{{Key: key, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}}
}

func putOp(key, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value, Lease: lease}}}
}

func rangeOp(r *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

func deleteOp(key []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}}
}

func txnOp(txn *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}
