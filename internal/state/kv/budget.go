package kv

import (
	"fmt"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// The index stores what names share only once, so it holds several times as many keys as a request can in as much memory.
// This file refuses such requests. The checks of writes are the proposer's: apply refuses nothing by a member's own settings.

// minAtOnce keys can be deleted or sorted whatever the budget.
const minAtOnce = 1024

// Budget is the memory that a keyspace may use.
type Budget struct {
	// Shared is for the index and the cached values together.
	Shared int64
	// Request is for the keys that one request deletes or sorts. An index that is larger than this takes the excess from
	// it, up to seven eighths. Zero means no limit.
	Request int64
}

// mostAtOnce returns how many keys fit in one request, if so many of them have so many bytes.
func (v *View) mostAtOnce(keys, keyBytes int64) int64 {
	if v.budget.Request == 0 {
		return math.MaxInt64
	}
	memory := max(v.budget.Request-max(v.bytes()-v.budget.Request, 0), v.budget.Request/8)
	return max(memory/(rowOverheadBytes+keyBytes/max(keys, 1)), minAtOnce)
}

// CheckDeletions refuses to delete some ranges in one revision, if this member lacks the memory for their tombstones.
func (v *View) CheckDeletions(ranges []*pb.DeleteRangeRequest) error {
	spans := make([]span, len(ranges))
	for i, r := range ranges {
		spans[i] = span{r.GetKey(), r.GetRangeEnd()}
	}
	keys := v.countWithin(spanOf(nil), spans)
	if keys <= minAtOnce {
		return nil
	}
	measured, keyBytes := int64(v.live.Len()), v.liveKeyBytes
	if len(spans) == 1 && keys <= v.mostAtOnce(0, 0) { // more need no measuring to be refused
		measured, keyBytes = keys, v.keyBytesIn(spans[0])
	}
	if most := v.mostAtOnce(measured, keyBytes); keys > most {
		return fmt.Errorf("%w: it deletes %d, and %d fit; delete a narrower range, compact, and go on", ErrTooManyAtOnce, keys, most)
	}
	return nil
}

// CheckAttachment refuses a lease one more key, if its end would then delete too many. That end cannot be refused.
func (v *View) CheckAttachment(put *pb.PutRequest) error {
	most := v.mostAtOnce(int64(v.live.Len())+1, v.liveKeyBytes+int64(len(put.GetKey())))
	if int64(v.attached.Len()) < most || v.get(put.GetKey(), v.revision).lease == put.GetLease() {
		return nil
	}
	if held := int64(countIn(&v.attached, spanOf(attachment(nil, put.GetLease(), nil)))); held >= most {
		return fmt.Errorf("%w: its lease holds %d already, which the end of the lease must delete; use another lease", ErrTooManyAtOnce, held)
	}
	return nil
}
