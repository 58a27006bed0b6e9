package state

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// These are part of command.HistoryLevel.
const (
	// compactorKey is where Kubernetes' API servers agree on who compacts next. None compacts until it has written there.
	compactorKey = "compact_rev_key"
	// maxCompactorValue is the digits of a revision.
	maxCompactorValue = 20
	// maxCompactorWrites bounds the key's uncompacted revisions, and so the room that this exception can take. A compactor
	// that works leaves two or three.
	maxCompactorWrites = 1024
)

// isCompactorsTurn reports whether a txn is the write with which Kubernetes begins a compaction. It is admitted under
// NOSPACE, since the compaction is what ends the alarm.
func (m *Machine) isCompactorsTurn(req *pb.TxnRequest) bool {
	if m.cluster.Level() < command.HistoryLevel || len(req.GetSuccess()) != 1 {
		return false
	}
	for _, op := range req.GetFailure() {
		if op.GetRequestRange() == nil {
			return false
		}
	}
	put := req.GetSuccess()[0].GetRequestPut()
	return string(put.GetKey()) == compactorKey && len(put.GetValue()) <= maxCompactorValue && !put.GetIgnoreValue() &&
		m.keys.Uncompacted(put.GetKey(), maxCompactorWrites) < maxCompactorWrites
}
