package mixed

import (
	"context"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// answerer takes the questions of etcd's members.
type answerer struct{ *Bridge }

func (a answerer) Members() []etcdlog.Member { return etcdlog.MembersOf(a.cluster().Members()) }
func (a answerer) Series() cluster.Series    { return a.cluster().EtcdSeries() }

func (a answerer) HashKV(ctx context.Context, revision int64) (etcdpeer.Hash, error) {
	// It has stepped aside already, and etcd's corruption check would stop all writes for it.
	if a.member.Status().Fenced != "" {
		return etcdpeer.Hash{}, core.ErrFenced
	}
	if err := a.hashing.Acquire(ctx, 1); err != nil {
		return etcdpeer.Hash{}, err
	}
	defer a.hashing.Release(1)
	view := a.member.View()
	defer view.Release()
	h, err := view.HashKV(ctx, revision)
	return etcdpeer.Hash{Hash: h.Hash, Compacted: h.Compacted, Current: view.Revision()}, err
}

// asLeader bounds a question that etcd puts again to the next leader.
func (a answerer) asLeader(ctx context.Context, answer func(context.Context) error) error {
	if status := a.member.Status(); status.Leader != status.ID {
		return replica.ErrNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, a.patience())
	defer cancel()
	return answer(ctx)
}

// patience is how long a question to the leader may take.
func (b *Bridge) patience() time.Duration { return 2 * b.opts.Config.ElectionTimeout }

func (a answerer) Renew(ctx context.Context, id int64) (ttl int64, err error) {
	err = a.asLeader(ctx, func(ctx context.Context) (err error) {
		if ttl, err = a.member.RenewLease(ctx, id); err == nil && ttl == 0 {
			return lease.ErrNotFound
		}
		return err
	})
	return ttl, err
}

func (a answerer) TimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	reply := &pb.LeaseTimeToLiveResponse{Header: &pb.ResponseHeader{}, ID: r.ID}
	return reply, a.asLeader(ctx, func(ctx context.Context) error {
		left, found, err := a.member.LeaseTimeLeft(ctx, r.ID)
		if err != nil {
			return err
		}
		view := a.member.View()
		defer view.Release()
		granted, exists := view.Lease(r.ID)
		if !found || !exists {
			return lease.ErrNotFound
		}
		if reply.TTL, reply.GrantedTTL = int64(left/time.Second), granted.TTL; r.Keys {
			reply.Keys = slices.Collect(view.LeaseKeys(r.ID))
		}
		return nil
	})
}

func (a answerer) Promote(ctx context.Context, id uint64, token string) error {
	return a.asLeader(ctx, func(ctx context.Context) (err error) {
		promote := &command.Command{Op: &command.Command_MemberChange{MemberChange: &command.MemberChange{Kind: command.MemberChange_PROMOTE, Id: id}}}
		if token = strings.TrimPrefix(token, "Bearer "); IsSimpleToken(token) {
			promote.Caller, err = a.CallerOf(ctx, token)
		} else if verify := a.opts.Tokens.VerifyJWT; verify != nil {
			promote.Caller = verify(token)
		}
		if err == nil {
			_, err = a.member.Propose(ctx, promote)
		}
		return err
	})
}
