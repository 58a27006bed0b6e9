package state

import (
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// leaseCost is the room that a grant needs under the quota. Leases do not count towards Size.
const leaseCost = 64

// maxLeases is part of level 1. Only tests lower it.
var maxLeases = lease.MaxCount

func (m *Machine) grantLease(e *entry, caller *command.Caller, req *pb.LeaseGrantRequest) (proto.Message, error) {
	if err := m.admit(e, leaseCost, m.auth.Identify(caller)); err != nil {
		return nil, err
	}
	l := lease.Lease{ID: req.GetID(), TTL: req.GetTTL(), GrantIndex: e.Index}
	if e.etcd != nil {
		l.TTL, l.GrantIndex = max(l.TTL, m.opts.Etcd.MinLeaseTTL, 1), etcdlog.GrantIndex
	}
	switch _, exists := m.leases.Get(l.ID); {
	case l.ID == 0 || l.TTL < 1:
		return nil, ErrInvalidCommand
	case l.TTL > lease.MaxTTL:
		return nil, lease.ErrTTLTooLarge
	case exists:
		return nil, lease.ErrExists
	case m.leases.Len() >= maxLeases && caller.GetProof() != command.Caller_INTERNAL: // an import replays etcd's grants
		return nil, lease.ErrTooMany
	}
	m.journal.addLease(Point{e.Index, m.keys.Revision()}, l, false)
	m.setLease(l)
	m.applied.Tally.GrantedTTLs = append(m.applied.Tally.GrantedTTLs, l.TTL)
	return &pb.LeaseGrantResponse{Header: m.header(), ID: l.ID, TTL: l.TTL}, nil
}

func (m *Machine) revokeLease(e *entry, caller *command.Caller, req *pb.LeaseRevokeRequest) (proto.Message, error) {
	if err := m.admit(e, 0, m.auth.MayWriteAll(caller, m.keys.LeaseKeys(req.GetID()))); err != nil {
		return nil, err
	}
	l, ok := m.leases.Get(req.GetID())
	if !ok {
		return nil, lease.ErrNotFound
	}
	if err := m.endLease(e, l); err != nil {
		return nil, err
	}
	return &pb.LeaseRevokeResponse{Header: m.header()}, nil
}

// expireLeases ends each lease in a revision of its own. One that cannot be ended does not hold up the others.
func (m *Machine) expireLeases(e *entry, expire *command.LeaseExpire) (err error) {
	if err := m.admit(e, 0, nil); err != nil {
		return err
	}
	for _, ref := range expire.GetLeases() {
		if l, ok := m.leaseOf(ref); ok {
			failure := m.endLease(e, l)
			if err = errors.Join(err, failure); failure == nil && e.reply {
				m.applied.Tally.Expired++
			}
		}
	}
	return err
}

func (m *Machine) checkpointLeases(checkpoint *command.LeaseCheckpoint) {
	for _, mark := range checkpoint.GetMarks() {
		if l, ok := m.leaseOf(mark.GetLease()); ok {
			l.RemainingMs = min(max(mark.GetRemainingMs(), 0), l.TTL*1000)
			m.setLease(l)
		}
	}
}

func (m *Machine) leaseOf(ref *command.LeaseRef) (lease.Lease, bool) {
	l, ok := m.leases.Get(ref.GetId())
	return l, ok && l.GrantIndex == ref.GetGrantIndex()
}

func (m *Machine) setLease(l lease.Lease) {
	m.leases.Set(m.batch, l)
	m.applied.Leases = append(m.applied.Leases, lease.Change{Lease: l})
}

func (m *Machine) endLease(e *entry, l lease.Lease) error {
	before := m.keys.Revision()
	if err := m.keys.DeleteLeased(l.ID); err != nil {
		return err
	}
	m.journal.addLease(Point{e.Index, before}, l, true)
	m.leases.Delete(m.batch, l.ID)
	m.applied.Tally.Ended++
	m.applied.Leases = append(m.applied.Leases, lease.Change{Lease: l, Ended: true})
	return nil
}
