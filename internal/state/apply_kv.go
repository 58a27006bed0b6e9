package state

import (
	"errors"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// Each command is checked in etcd's order: the request, the alarms, the caller, the quota, and then the keys.
// The quotas by prefix come before the store's, so that a write which they refuse raises no alarm.

func (m *Machine) put(e *entry, caller *command.Caller, req *pb.PutRequest) (proto.Message, error) {
	if err := kv.ValidatePut(req); err != nil {
		return nil, err
	}
	denied := m.auth.MayPut(caller, req, m.keys.LeaseKeys)
	if denied == nil {
		denied = m.keys.PutFitsQuotas(req)
	}
	if err := m.admit(e, kv.PutCost(req), denied); err != nil {
		return nil, err
	}
	return reply(m.keys.Put(req, m.leases, e.reply))
}

func (m *Machine) deleteRange(e *entry, caller *command.Caller, req *pb.DeleteRangeRequest) (proto.Message, error) {
	if err := kv.ValidateDelete(req); err != nil {
		return nil, err
	}
	if err := m.admit(e, 0, m.auth.MayDelete(caller, req)); err != nil {
		return nil, err
	}
	return reply(m.keys.DeleteRange(req, e.reply))
}

func (m *Machine) txn(e *entry, caller *command.Caller, req *pb.TxnRequest) (proto.Message, error) {
	if err := kv.ValidateTxn(req, anyNumberOfOps); err != nil {
		return nil, err
	}
	denied := m.auth.MayTxn(caller, req, m.keys.LeaseKeys)
	if denied == nil {
		denied = m.keys.TxnFitsQuotas(req)
		if _, failed := errors.AsType[*kv.DiskError](denied); failed { // no alarm may hide it
			return nil, denied
		}
		if denied != nil && m.startsCompaction(req) {
			denied = nil
		}
	}
	err := m.admit(e, kv.Cost(req), denied)
	if errors.Is(err, ErrNoSpace) && denied == nil && m.startsCompaction(req) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	return reply(m.keys.Txn(req, m.leases, e.reply))
}

func (m *Machine) compact(e *entry, caller *command.Caller, req *pb.CompactionRequest) (proto.Message, error) {
	if err := m.admit(e, 0, m.auth.RequireRoot(caller)); err != nil {
		return nil, err
	}
	if err := m.keys.Compact(req.GetRevision()); err != nil {
		return nil, err
	}
	return &pb.CompactionResponse{Header: m.header()}, nil
}

func (m *Machine) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: m.keys.Revision()} }

// reply keeps a reply that was not built from becoming an interface that is not nil.
func reply[R interface {
	comparable
	proto.Message
}](resp R, err error) (proto.Message, error) {
	var none R
	if resp == none {
		return nil, err
	}
	return resp, err
}

// The limit on a txn's operations is each member's own, so apply has none.
const anyNumberOfOps = math.MaxInt
