package state

import (
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/kv"
)

// These are the checks that need no state, so that a bad request is refused before it is proposed. Apply makes them
// again, all but the limit on operations, which is each member's own.

const anyNumberOfOps = math.MaxInt

// ValidateRange checks a Range.
func ValidateRange(req *pb.RangeRequest) error { return kv.ValidateRange(req) }

// ValidatePut checks a Put.
func ValidatePut(req *pb.PutRequest) error { return kv.ValidatePut(req) }

// ValidateDelete checks a DeleteRange.
func ValidateDelete(req *pb.DeleteRangeRequest) error { return kv.ValidateDelete(req) }

// ValidateTxn checks a Txn: its size, its depth, each operation, and that no key can be changed twice.
func ValidateTxn(req *pb.TxnRequest, maxOps int) error { return kv.ValidateTxn(req, maxOps) }

// IsReadOnly reports whether a txn has nothing but Ranges, and so needs no log entry.
func IsReadOnly(req *pb.TxnRequest) bool { return kv.IsReadOnly(req) }

// IsSerializable reports whether each of a txn's operations is a serializable Range.
func IsSerializable(req *pb.TxnRequest) bool { return kv.IsSerializable(req) }
