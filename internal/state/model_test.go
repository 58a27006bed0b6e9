package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// model is etcd's keyspace in the plainest form: a whole copy of the keys for each revision. It shares no code with
// the machine.
type model struct {
	revisions []map[string]*mvccpb.KeyValue
	history   []kv.Record
	compacted int64
	leases    map[int64]bool
	changing  bool
}

func newModel() *model {
	return &model{revisions: []map[string]*mvccpb.KeyValue{{}, {}}, compacted: -1, leases: map[int64]bool{}}
}

// frozen returns a model that later commands do not touch.
func (m *model) frozen() *model {
	c := *m
	c.leases = maps.Clone(m.leases)
	return &c
}

func (m *model) revision() int64            { return int64(len(m.revisions) - 1) }
func (m *model) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: m.revision()} }

func covers(key, end, k []byte) bool {
	if len(end) == 0 {
		return bytes.Equal(k, key)
	}
	return bytes.Compare(k, key) >= 0 && (string(end) == "\x00" || bytes.Compare(k, end) < 0)
}

func (m *model) keys(key, end []byte, rev int64) (kvs []*mvccpb.KeyValue) {
	for _, k := range slices.Sorted(maps.Keys(m.revisions[rev])) {
		if covers(key, end, []byte(k)) {
			kvs = append(kvs, m.revisions[rev][k])
		}
	}
	return kvs
}

func (m *model) get(key []byte) *mvccpb.KeyValue { return m.revisions[m.revision()][string(key)] }

func (m *model) change(record *mvccpb.KeyValue, tombstone bool) {
	var sub int64
	if m.changing {
		sub = m.history[len(m.history)-1].Sub + 1
	} else {
		m.revisions, m.changing = append(m.revisions, maps.Clone(m.revisions[m.revision()])), true
	}
	m.history = append(m.history, kv.Record{KV: record, Revision: m.revision(), Sub: sub, Tombstone: tombstone})
	if tombstone {
		delete(m.revisions[m.revision()], string(record.Key))
		return
	}
	record.ModRevision, record.CreateRevision = m.revision(), cmp.Or(record.CreateRevision, m.revision())
	m.revisions[m.revision()][string(record.Key)] = record
}

func (m *model) apply(c *command.Command) (proto.Message, error) {
	m.changing = false
	switch op := c.Op.(type) {
	case *command.Command_Put:
		if err := m.checkPut(op.Put); err != nil {
			return nil, err
		}
		return m.put(op.Put), nil
	case *command.Command_DeleteRange:
		return m.deleteRange(op.DeleteRange), nil
	case *command.Command_Txn:
		return m.txn(op.Txn)
	case *command.Command_Compact:
		if op.Compact.Revision <= m.compacted {
			return nil, kv.ErrCompacted
		} else if op.Compact.Revision > m.revision() {
			return nil, kv.ErrFutureRev
		}
		m.compacted = op.Compact.Revision
		return &pb.CompactionResponse{Header: m.header()}, nil
	case *command.Command_LeaseGrant:
		if m.leases[op.LeaseGrant.ID] {
			return nil, lease.ErrExists
		}
		m.leases[op.LeaseGrant.ID] = true
		return &pb.LeaseGrantResponse{Header: m.header(), ID: op.LeaseGrant.ID, TTL: op.LeaseGrant.TTL}, nil
	default:
		id := c.GetLeaseRevoke().ID
		if !m.leases[id] {
			return nil, lease.ErrNotFound
		}
		delete(m.leases, id)
		for _, key := range m.leaseKeys(id) {
			m.change(&mvccpb.KeyValue{Key: key}, true)
		}
		return &pb.LeaseRevokeResponse{Header: m.header()}, nil
	}
}

func (m *model) leaseKeys(id int64) (keys [][]byte) {
	for _, record := range m.keys(nil, []byte{0}, m.revision()) {
		if record.Lease == id {
			keys = append(keys, record.Key)
		}
	}
	return keys
}

func (m *model) checkPut(r *pb.PutRequest) error {
	if r.Lease != 0 && !m.leases[r.Lease] {
		return lease.ErrNotFound
	}
	if (r.IgnoreLease || r.IgnoreValue) && m.get(r.Key) == nil {
		return kv.ErrKeyNotFound
	}
	return nil
}

func (m *model) put(r *pb.PutRequest) *pb.PutResponse {
	prev := m.get(r.Key)
	next := &mvccpb.KeyValue{
		Key: r.Key, Value: r.Value, Lease: r.Lease, CreateRevision: prev.GetCreateRevision(), Version: prev.GetVersion() + 1,
	}
	if r.IgnoreValue {
		next.Value = prev.Value
	}
	if r.IgnoreLease {
		next.Lease = prev.Lease
	}
	m.change(next, false)
	if !r.PrevKv {
		prev = nil
	}
	return &pb.PutResponse{Header: m.header(), PrevKv: prev}
}

func (m *model) deleteRange(r *pb.DeleteRangeRequest) *pb.DeleteRangeResponse {
	kvs := m.keys(r.Key, r.RangeEnd, m.revision())
	for _, record := range kvs {
		m.change(&mvccpb.KeyValue{Key: record.Key}, true)
	}
	resp := &pb.DeleteRangeResponse{Header: m.header(), Deleted: int64(len(kvs))}
	if r.PrevKv {
		resp.PrevKvs = kvs
	}
	return resp
}

func (m *model) checkRevision(rev int64) error {
	if rev > m.revision() {
		return kv.ErrFutureRev
	} else if rev > 0 && rev < m.compacted {
		return kv.ErrCompacted
	}
	return nil
}

func (m *model) read(r *pb.RangeRequest) (*pb.RangeResponse, error) {
	if err := m.checkRevision(r.Revision); err != nil {
		return nil, err
	}
	kvs := m.keys(r.Key, r.RangeEnd, cmp.Or(r.Revision, m.revision()))
	resp := &pb.RangeResponse{Header: m.header(), Count: int64(len(kvs))}
	if r.CountOnly {
		return resp, nil
	}
	kvs = slices.DeleteFunc(kvs, func(x *mvccpb.KeyValue) bool {
		return x.ModRevision < r.MinModRevision || r.MaxModRevision != 0 && x.ModRevision > r.MaxModRevision ||
			x.CreateRevision < r.MinCreateRevision || r.MaxCreateRevision != 0 && x.CreateRevision > r.MaxCreateRevision
	})
	slices.SortStableFunc(kvs, func(a, b *mvccpb.KeyValue) int {
		if r.SortOrder == pb.RangeRequest_DESCEND {
			a, b = b, a
		}
		return [...]int{
			bytes.Compare(a.Key, b.Key), cmp.Compare(a.Version, b.Version), cmp.Compare(a.CreateRevision, b.CreateRevision),
			cmp.Compare(a.ModRevision, b.ModRevision), bytes.Compare(a.Value, b.Value),
		}[r.SortTarget]
	})
	if r.Limit > 0 && int64(len(kvs)) > r.Limit {
		kvs, resp.More = kvs[:r.Limit], true
	}
	for _, record := range kvs {
		if record = proto.CloneOf(record); r.KeysOnly {
			record.Value = nil
		}
		resp.Kvs = append(resp.Kvs, record)
	}
	return resp, nil
}

func (m *model) branch(r *pb.TxnRequest, rev int64) (bool, []*pb.RequestOp) {
	for _, c := range r.Compare {
		kvs := m.keys(c.Key, c.RangeEnd, rev)
		if len(kvs) == 0 {
			if c.Target == pb.Compare_VALUE {
				return false, r.Failure
			}
			kvs = []*mvccpb.KeyValue{{}}
		}
		for _, x := range kvs {
			order := [...]int{
				cmp.Compare(x.Version, c.GetVersion()), cmp.Compare(x.CreateRevision, c.GetCreateRevision()),
				cmp.Compare(x.ModRevision, c.GetModRevision()), bytes.Compare(x.Value, c.GetValue()), cmp.Compare(x.Lease, c.GetLease()),
			}[c.Target]
			if ![...]bool{order == 0, order > 0, order < 0, order != 0}[c.Result] {
				return false, r.Failure
			}
		}
	}
	return true, r.Success
}

// mayClash reports whether two operations of a branch, at any depth, could change one key.
func mayClash(r *pb.TxnRequest) bool {
	var leaves func(*pb.RequestOp) []*pb.RequestOp
	leaves = func(op *pb.RequestOp) []*pb.RequestOp {
		all := []*pb.RequestOp{op}
		for _, inner := range slices.Concat(op.GetRequestTxn().GetSuccess(), op.GetRequestTxn().GetFailure()) {
			all = append(all, leaves(inner)...)
		}
		return all
	}
	for _, ops := range [][]*pb.RequestOp{r.GetSuccess(), r.GetFailure()} {
		for i, op := range ops {
			if mayClash(op.GetRequestTxn()) {
				return true
			}
			others := &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: ops[:i], Failure: ops[i+1:]}}
			for _, a := range leaves(op) {
				for _, b := range leaves(&pb.RequestOp{Request: others}) {
					put, other, del := a.GetRequestPut(), b.GetRequestPut(), b.GetRequestDeleteRange()
					if put != nil && (other != nil && bytes.Equal(put.Key, other.Key) || del != nil && covers(del.Key, del.RangeEnd, put.Key)) {
						return true
					}
				}
			}
		}
	}
	return false
}

func (m *model) txn(r *pb.TxnRequest) (proto.Message, error) {
	if mayClash(r) {
		return nil, kv.ErrDuplicateKey
	}
	if err := m.checkTxn(r); err != nil {
		return nil, err
	}
	resp := m.runTxn(r, m.revision())
	resp.Header = m.header()
	return resp, nil
}

func (m *model) checkTxn(r *pb.TxnRequest) (err error) {
	_, ops := m.branch(r, m.revision())
	for _, op := range ops {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			err = cmp.Or(err, m.checkRevision(op.RequestRange.Revision))
		case *pb.RequestOp_RequestPut:
			err = cmp.Or(err, m.checkPut(op.RequestPut))
		case *pb.RequestOp_RequestTxn:
			err = cmp.Or(err, m.checkTxn(op.RequestTxn))
		}
	}
	return err
}

func (m *model) runTxn(r *pb.TxnRequest, before int64) *pb.TxnResponse {
	succeeded, ops := m.branch(r, before)
	resp := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: succeeded}
	for _, op := range ops {
		out := &pb.ResponseOp{}
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			out.Response = &pb.ResponseOp_ResponseRange{ResponseRange: must(m.read(op.RequestRange))}
		case *pb.RequestOp_RequestPut:
			out.Response = &pb.ResponseOp_ResponsePut{ResponsePut: m.put(op.RequestPut)}
		case *pb.RequestOp_RequestDeleteRange:
			out.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: m.deleteRange(op.RequestDeleteRange)}
		case *pb.RequestOp_RequestTxn:
			out.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: m.runTxn(op.RequestTxn, before)}
		}
		resp.Responses = append(resp.Responses, out)
	}
	return resp
}

func (m *model) liveAt(r kv.Record, rev int64) bool {
	return m.revisions[rev][string(r.KV.Key)] == r.KV
}

// kept returns the records that compaction has left.
func (m *model) kept() []kv.Record {
	return slices.DeleteFunc(slices.Clone(m.history), func(r kv.Record) bool {
		return r.Revision < m.compacted && !m.liveAt(r, m.compacted)
	})
}

func (m *model) size() (size int64) {
	for _, r := range m.kept() {
		if !r.Tombstone || r.Revision != m.compacted {
			size += int64(len(r.KV.Key) + len(r.KV.Value))
		}
	}
	return size
}

func (m *model) hashKV(rev int64) uint32 {
	all := []byte("key")
	for _, r := range m.kept() {
		if r.Revision > rev || r.Revision <= m.compacted && len(m.revisions[rev]) > 0 && !m.liveAt(r, rev) ||
			r.Tombstone && r.Revision == m.compacted {
			continue
		}
		all = binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(all, uint64(r.Revision)), '_'), uint64(r.Sub))
		if r.Tombstone {
			all = append(all, 't')
		}
		all = append(all, must(proto.Marshal(r.KV))...)
	}
	return crc32.Checksum(all, crc32.MakeTable(crc32.Castagnoli))
}
