package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// ErrLevelRaised refuses a command that is for level 0, once the cluster has left that. Nothing was proposed.
var ErrLevelRaised = errors.New("the cluster has left level 0")

// EtcdEntry returns the entry that proposes a command at level 0, or nil if there is nothing to propose. It refuses what
// apply would above that level, and etcd's apply would let through.
func (v *View) EtcdEntry(id uint64, c *command.Command, quotaBytes int64) (*raftpb.Entry, error) {
	if err := v.checkForEtcd(c, quotaBytes); err != nil {
		return nil, err
	}
	r := &etcdlog.Request{ID: id, Command: c, User: c.GetCaller().GetUser()}
	switch c.GetCaller().GetProof() {
	case command.Caller_NONE:
	case command.Caller_INTERNAL:
		r.User, r.AuthRevision = auth.Root, etcdlog.AnyAuthRevision
	case command.Caller_CERTIFICATE:
		r.AuthRevision = etcdlog.AnyAuthRevision
	default: // a token, which is known to be good only as far as this view goes
		r.AuthRevision = v.auth.Revision()
	}
	if updated, listed := v.cluster.Member(c.GetMemberUpdate().GetId()); listed {
		r.Learner = updated.Learner
	}
	if checkpoint := c.GetLeaseCheckpoint(); checkpoint != nil {
		// An etcd leader that takes no checkpoints clears none either, and would renew a lease for only what one had left.
		checkpoint.Marks = slices.DeleteFunc(checkpoint.Marks, func(mark *command.LeaseCheckpoint_Mark) bool {
			l, _ := v.Lease(mark.GetLease().GetId())
			return mark.GetRemainingMs() != 0 || l.RemainingMs == 0
		})
		if len(checkpoint.Marks) == 0 {
			return nil, nil
		}
	}
	entry, err := etcdlog.Encode(r, v.cluster.EtcdSeries())
	if errors.Is(err, etcdlog.ErrNoRequest) {
		err = fmt.Errorf("%w: etcd %v has no such request, so it waits for `quoin upgrade finalize`", ErrLevelTooLow, v.cluster.EtcdSeries())
	}
	return entry, err
}

func (v *View) checkForEtcd(c *command.Command, quotaBytes int64) error {
	caller := c.GetCaller()
	if err := v.auth.Identify(caller); err != nil {
		return err
	}
	// Patch releases differ in which txns NOSPACE refuses, so none of the doubtful ones reaches the log.
	cost := kv.PutCost(c.GetPut()) + kv.Cost(c.GetTxn())
	if cost > 0 && (quotaBytes > 0 && v.Size()+cost > quotaBytes || v.cluster.HasAlarm(pb.AlarmType_NOSPACE)) {
		return ErrNoSpace
	}
	switch op := c.GetOp().(type) {
	case *command.Command_Put:
		return kv.ValidatePut(op.Put)
	case *command.Command_DeleteRange:
		return kv.ValidateDelete(op.DeleteRange)
	case *command.Command_Txn:
		if err := cmp.Or(kv.ValidateTxn(op.Txn, anyNumberOfOps), v.auth.MayTxn(caller, op.Txn, v.LeaseKeys)); err != nil {
			return err
		}
		if probe, readsPast := pastReads(op.Txn); readsPast {
			_, err := v.keyspace.SelectTxn(probe)
			return err
		}
	case *command.Command_Auth:
		if grant := op.Auth.GetRoleGrantPermission(); grant != nil && grant.GetPerm() == nil {
			return auth.ErrPermissionNotGiven
		}
	case *command.Command_Compact, *command.Command_Alarm, *command.Command_MemberChange, *command.Command_MemberUpdate:
		return v.auth.RequireRoot(caller)
	}
	return nil
}

// pastReads returns a txn that only reads, and that fails if txn would for a range at a revision that is compacted or to come.
func pastReads(txn *pb.TxnRequest) (probe *pb.TxnRequest, found bool) {
	keep := func(branch []*pb.RequestOp) (kept []*pb.RequestOp) {
		for _, op := range branch {
			if r := op.GetRequestRange(); r.GetRevision() != 0 {
				count := &pb.RangeRequest{Key: r.Key, Revision: r.Revision, CountOnly: true}
				kept = append(kept, &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: count}})
			} else if nested := op.GetRequestTxn(); nested != nil {
				if probe, found := pastReads(nested); found {
					kept = append(kept, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: probe}})
				}
			}
		}
		return kept
	}
	success, failure := keep(txn.GetSuccess()), keep(txn.GetFailure())
	if success == nil && failure == nil {
		return nil, false
	}
	return &pb.TxnRequest{Compare: txn.GetCompare(), Success: success, Failure: failure}, true
}
