package kv

import (
	"bytes"
	"slices"
	"sort"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// MaxTxnDepth bounds the nesting of txns. With etcd's default of 128 operations, no txn can be deeper than 129.
const MaxTxnDepth = 256

// ValidateRange makes the checks of a Range that need no state.
func ValidateRange(req *pb.RangeRequest) error {
	order, target := req.GetSortOrder(), req.GetSortTarget()
	switch {
	case len(req.GetKey()) == 0:
		return ErrEmptyKey
	case order < pb.RangeRequest_NONE || order > pb.RangeRequest_DESCEND,
		target < pb.RangeRequest_KEY || target > pb.RangeRequest_VALUE:
		return ErrInvalidSort
	}
	return nil
}

// ValidatePut makes the checks of a Put that need no state.
func ValidatePut(req *pb.PutRequest) error {
	switch {
	case len(req.GetKey()) == 0:
		return ErrEmptyKey
	case req.GetIgnoreValue() && len(req.GetValue()) != 0:
		return ErrValueProvided
	case req.GetIgnoreLease() && req.GetLease() != 0:
		return ErrLeaseProvided
	}
	return nil
}

// ValidateDelete makes the checks of a DeleteRange that need no state.
func ValidateDelete(req *pb.DeleteRangeRequest) error {
	if len(req.GetKey()) == 0 {
		return ErrEmptyKey
	}
	return nil
}

// ValidateTxn makes the checks of a Txn that need no state. A nested txn may have the operations that its parent left.
func ValidateTxn(req *pb.TxnRequest, maxOps int) error {
	if err := validateOps(req, maxOps, MaxTxnDepth); err != nil {
		return err
	}
	_, err := writesOf(req)
	return err
}

func validateOps(req *pb.TxnRequest, maxOps, depth int) error {
	maxOps -= max(len(req.GetCompare()), len(req.GetSuccess()), len(req.GetFailure()))
	switch {
	case maxOps < 0:
		return ErrTooManyOps
	case depth == 0:
		return ErrTooDeep
	}
	for _, c := range req.GetCompare() {
		if len(c.GetKey()) == 0 {
			return ErrEmptyKey
		}
	}
	for _, branch := range branches(req) {
		for _, op := range branch {
			err := ErrKeyNotFound // etcd's answer to an operation that is none of these
			switch {
			case op.GetRequestRange() != nil:
				err = ValidateRange(op.GetRequestRange())
			case op.GetRequestPut() != nil:
				err = ValidatePut(op.GetRequestPut())
			case op.GetRequestDeleteRange() != nil:
				err = ValidateDelete(op.GetRequestDeleteRange())
			case op.GetRequestTxn() != nil:
				err = validateOps(op.GetRequestTxn(), maxOps, depth-1)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func branches(req *pb.TxnRequest) [2][]*pb.RequestOp {
	return [2][]*pb.RequestOp{req.GetSuccess(), req.GetFailure()}
}

// write is a put or a deletion somewhere within an operation of a branch.
type write struct {
	span
	put bool
	op  int
}

// writesOf returns all that a txn might write, or ErrDuplicateKey if some path through it could change a key twice.
func writesOf(req *pb.TxnRequest) ([]write, error) {
	var all []write
	for _, branch := range branches(req) {
		all = slices.Grow(all, len(branch))
		start := len(all)
		for i, op := range branch {
			if put := op.GetRequestPut(); put != nil {
				all = append(all, write{span{key: put.GetKey()}, true, i})
			} else if del := op.GetRequestDeleteRange(); del != nil {
				all = append(all, write{span{del.GetKey(), del.GetRangeEnd()}, false, i})
			} else if txn := op.GetRequestTxn(); txn != nil {
				nested, err := writesOf(txn)
				if err != nil {
					return nil, err
				}
				for _, w := range nested {
					all = append(all, write{w.span, w.put, i})
				}
			}
		}
		if len(branch) > 1 && clash(all[start:]) {
			return nil, ErrDuplicateKey
		}
	}
	return all, nil
}

// clash reports whether one operation puts a key that another puts or deletes. It reorders writes.
func clash(writes []write) bool {
	n := 0
	for i, w := range writes {
		if w.put {
			writes[n], writes[i] = w, writes[n]
			n++
		}
	}
	puts, deletions := writes[:n], writes[n:]
	slices.SortFunc(puts, func(a, b write) int { return bytes.Compare(a.key, b.key) })
	for i := 1; i < n; i++ {
		if puts[i].op != puts[i-1].op && bytes.Equal(puts[i].key, puts[i-1].key) {
			return true
		}
	}
	if n == 0 || len(deletions) == 0 {
		return false
	}
	// nextOther[i] is the first put after i that belongs to another operation than i's.
	nextOther := make([]int, n)
	nextOther[n-1] = n
	for i := n - 2; i >= 0; i-- {
		if nextOther[i] = i + 1; puts[i+1].op == puts[i].op {
			nextOther[i] = nextOther[i+1]
		}
	}
	for _, d := range deletions {
		i := sort.Search(n, func(i int) bool { return bytes.Compare(puts[i].key, d.key) >= 0 })
		if i < n && puts[i].op == d.op {
			i = nextOther[i]
		}
		if i < n && (d.single() && bytes.Equal(puts[i].key, d.key) || !d.single() && d.reaches(puts[i].key)) {
			return true
		}
	}
	return false
}

// IsReadOnly reports whether a txn has nothing but Ranges, in its nested txns too.
func IsReadOnly(req *pb.TxnRequest) bool {
	for _, branch := range branches(req) {
		for _, op := range branch {
			if txn := op.GetRequestTxn(); op.GetRequestRange() == nil && (txn == nil || !IsReadOnly(txn)) {
				return false
			}
		}
	}
	return true
}

// IsSerializable reports whether each of a txn's operations is a Range that asks for no more than that.
func IsSerializable(req *pb.TxnRequest) bool {
	for _, branch := range branches(req) {
		for _, op := range branch {
			if !op.GetRequestRange().GetSerializable() {
				return false
			}
		}
	}
	return true
}

// Cost returns the most that a txn's puts would add to Size, not counting the values that ignore_value repeats. It is
// zero only if there is no put in either branch.
func Cost(req *pb.TxnRequest) (most int64) {
	for _, branch := range branches(req) {
		var sum int64
		for _, op := range branch {
			if txn := op.GetRequestTxn(); txn != nil {
				sum += Cost(txn)
			}
			sum += PutCost(op.GetRequestPut())
		}
		most = max(most, sum)
	}
	return most
}

// PutCost is Cost for one Put.
func PutCost(req *pb.PutRequest) int64 { return int64(len(req.GetKey()) + len(req.GetValue())) }
