package kv

import (
	"fmt"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/keytree"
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

// SelectMemory estimates the most that Select holds for a Range. That is next to nothing for whole leaves of the
// index, so it counts the keys that may be taken singly: to be sorted, past a filter, or at an earlier revision.
// It walks over none of them, since it runs before the read has its turn.
func (v *View) SelectMemory(req *pb.RangeRequest) (memory int64) {
	within, rev := span{req.GetKey(), req.GetRangeEnd()}, req.GetRevision()
	past := rev > 0 && rev < v.revision
	if within.single() || req.GetCountOnly() || InKeyOrder(req) && !Filtered(req) && !past {
		return 0
	}
	if !past {
		rev = 0
	}
	extent := v.Extent(req.GetKey(), req.GetRangeEnd(), rev)
	keys, limit := extent.Live+extent.Deleted, req.GetLimit()
	if limit <= 0 || limit > keys {
		limit = keys
	}
	switch {
	case keys < 2:
		return 0
	case req.GetSortTarget() == pb.RangeRequest_VALUE:
		return keys*v.rowBytesIn(within, keys) + min(v.budget.sortedValues(), v.size)
	case !InKeyOrder(req):
		keys = min(keys, 2*limit)
		return keys * v.rowBytesIn(within, keys)
	case Filtered(req):
		memory = min(keys/2, limit) * runBytes
	}
	if past {
		// A key that has been created since has no undo entry, and splits a run too.
		changed := min(limit, int64(v.undo.entries)+extent.Turnover)
		memory += changed * v.rowBytesIn(within, changed)
	}
	return memory
}

// rowBytesIn is rowBytes for so many keys of a range. For more than a few it samples the range's own names.
func (v *View) rowBytesIn(s span, keys int64) int64 {
	const samples = 8
	if keys <= minAtOnce {
		return rowBytes(int64(v.live.Len()), v.liveKeyBytes)
	}
	var total, keyBytes int64
	for _, t := range [...]*keytree.Tree{&v.live, &v.deleted} {
		in := ranksIn(t, s)
		count := in.to - in.from
		for i := 0; i < samples && count > 0; i++ {
			keyBytes += int64(len(t.KeyAt(in.from+i*count/samples))) * int64(count) / samples
		}
		total += int64(count)
	}
	return rowBytes(total, keyBytes)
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
