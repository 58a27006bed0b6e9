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

// sortedValues bounds the values that one sort holds.
func (b Budget) sortedValues() int64 { return b.Shared / 8 }

// rowBytes returns what a request holds for each key, if so many of them have so many bytes.
func rowBytes(keys, keyBytes int64) int64 { return rowOverheadBytes + keyBytes/max(keys, 1) }

// mostAtOnce returns how many keys fit in one request, if so many of them have so many bytes.
func (v *View) mostAtOnce(keys, keyBytes int64) int64 {
	if v.budget.Request == 0 {
		return math.MaxInt64
	}
	memory := max(v.budget.Request-max(v.bytes()-v.budget.Request, 0), v.budget.Request/8)
	return max(memory/rowBytes(keys, keyBytes), minAtOnce)
}

// SelectMemory returns about the most that Select holds for a Range. That is next to nothing for whole leaves of the
// index, so it counts the keys that may be taken singly: to be sorted, past a filter, or as they were at an earlier revision.
func (v *View) SelectMemory(req *pb.RangeRequest) (memory int64) {
	within, past := span{req.GetKey(), req.GetRangeEnd()}, req.GetRevision() > 0 && req.GetRevision() < v.revision
	if within.single() || req.GetCountOnly() || InKeyOrder(req) && !Filtered(req) && !past {
		return 0
	}
	keys, limit := int64(countIn(&v.live, within)), req.GetLimit()
	if past {
		keys += int64(countIn(&v.deleted, within))
	}
	switch {
	case req.GetSortTarget() == pb.RangeRequest_VALUE:
		memory = v.budget.sortedValues()
	case limit > 0 && limit < keys/2:
		keys = 2 * limit
	}
	if InKeyOrder(req) && !Filtered(req) {
		keys = min(keys, int64(v.undo.entries))
	}
	return memory + keys*rowBytes(int64(v.live.Len()), v.liveKeyBytes)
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
