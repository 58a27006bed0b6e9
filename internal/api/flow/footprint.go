package flow

import (
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// A request may visit each key twice, and spareVisits keys more. A txn that writes does so inside apply, where it
	// holds up every member.
	spareVisits = 10_000_000
	// maxUncountedLimit is the highest limit that is taken at its word, which saves counting the range twice for each page.
	maxUncountedLimit = 1024
	// maxRepeatedCharge is enough to keep all other writes waiting, so there is no need to count on.
	maxRepeatedCharge = 2 * writesBytes
)

// A Footprint is what a command may read, in either branch. It tells the cost beforehand, which matters most for a
// write: that reads inside apply, where nothing can wait for memory.
type Footprint struct {
	returned []*pb.RangeRequest
	compared []*pb.Compare            // those of more than one key
	repeated [][]byte                 // the keys of puts with ignore_value
	deleted  []*pb.DeleteRangeRequest // those of more than one key
	leased   []*pb.PutRequest
}

// FootprintOf returns the footprint of a request of the KV service.
func FootprintOf(request proto.Message) (f Footprint) {
	f.add(request)
	return f
}

// WithoutReply returns the footprint of the same write, if its result is not sent to the client.
func (f Footprint) WithoutReply() Footprint {
	return Footprint{repeated: f.repeated, deleted: f.deleted, leased: f.leased}
}

func (f *Footprint) add(request proto.Message) {
	switch r := request.(type) {
	case *pb.RangeRequest:
		f.returned = append(f.returned, r)
	case *pb.PutRequest:
		if r.PrevKv {
			f.returned = append(f.returned, &pb.RangeRequest{Key: r.Key})
		}
		if r.Lease != 0 {
			f.leased = append(f.leased, r)
		}
		if r.IgnoreValue {
			f.repeated = append(f.repeated, r.Key)
		}
	case *pb.DeleteRangeRequest:
		if len(r.RangeEnd) > 0 {
			f.deleted = append(f.deleted, r)
		}
		if r.PrevKv {
			f.returned = append(f.returned, &pb.RangeRequest{Key: r.Key, RangeEnd: r.RangeEnd})
		}
	case *pb.TxnRequest:
		for _, compare := range r.Compare {
			if len(compare.RangeEnd) > 0 {
				f.compared = append(f.compared, compare)
			}
		}
		for _, branch := range [...][]*pb.RequestOp{r.Success, r.Failure} {
			for _, op := range branch {
				f.add(RequestOf(op))
			}
		}
	}
}

// RequestOf returns the request within an operation of a txn, or nil.
func RequestOf(op *pb.RequestOp) proto.Message {
	switch op := op.GetRequest().(type) {
	case *pb.RequestOp_RequestRange:
		return op.RequestRange
	case *pb.RequestOp_RequestPut:
		return op.RequestPut
	case *pb.RequestOp_RequestDeleteRange:
		return op.RequestDeleteRange
	case *pb.RequestOp_RequestTxn:
		return op.RequestTxn
	}
	return nil
}

// Ranges returns the ranges whose keys the command may return.
func (f *Footprint) Ranges() []*pb.RangeRequest { return f.returned }

// Visits returns about how many keys the reads walk over, if they run on this view.
func (f *Footprint) Visits(view *state.View) int64 { return f.visits(view, false) }

func (f *Footprint) visitsInApply(view *state.View) int64 { return f.visits(view, true) }

func (f *Footprint) visits(view *state.View, inApply bool) (keys int64) {
	limit := maxVisits(view)
	for i := 0; i < len(f.returned) && keys <= limit; i++ {
		keys += keysVisited(view, f.returned[i], inApply)
	}
	for i := 0; i < len(f.compared) && keys <= limit; i++ {
		keys += view.Extent(f.compared[i].Key, f.compared[i].RangeEnd, 0).Live
	}
	return keys
}

// replyBytes goes by what the reads would return now.
func (f *Footprint) replyBytes(view *state.View, caller *command.Caller) (size int) {
	for i := 0; i < len(f.returned) && size < largeRepliesBytes; i++ {
		// A read that fails here may lie in the branch that is not taken: apply is the judge.
		if keys, err := view.Select(caller, f.returned[i]); err == nil {
			size += keys.Size()
		}
	}
	return min(size, largeRepliesBytes)
}

// repeatedBytes is the size of the stored values that the command writes again.
func (f *Footprint) repeatedBytes(m *member.Member) (bytes int) {
	if len(f.repeated) == 0 {
		return 0
	}
	view := m.View()
	defer view.Release()
	for i := 0; i < len(f.repeated) && bytes < maxRepeatedCharge; i++ {
		// The caller may have the right to write the key and not to read it.
		if current, err := view.Select(command.Internal(), &pb.RangeRequest{Key: f.repeated[i]}); err == nil {
			bytes += current.Size()
		}
	}
	return bytes
}

// checkDeletions refuses a command whose tombstones would not fit in memory, now or when a lease ends. What the caller
// may not do is for apply to refuse, so that no count of keys is given away.
func (f *Footprint) checkDeletions(m *member.Member, caller *command.Caller) error {
	if len(f.deleted)+len(f.leased) == 0 {
		return nil
	}
	view := m.View()
	defer view.Release()
	for _, put := range f.leased {
		if err := view.CheckAttachment(put); err != nil && view.Auth().MayPut(caller, put, view.LeaseKeys) == nil {
			return err
		}
	}
	denied := func(r *pb.DeleteRangeRequest) bool { return view.Auth().MayDelete(caller, r) != nil }
	return view.CheckDeletions(slices.DeleteFunc(slices.Clone(f.deleted), denied))
}

// KeysVisited returns about how many keys a read of a range walks over, without walking over them.
func KeysVisited(view *state.View, r *pb.RangeRequest) int64 { return keysVisited(view, r, false) }

// keysVisited is KeysVisited for a range that may run later, inside apply.
func keysVisited(view *state.View, r *pb.RangeRequest, inApply bool) int64 {
	wanted := int64(math.MaxInt32)
	switch {
	case len(r.RangeEnd) == 0:
		return 1
	case r.CountOnly:
		wanted = 1
	case r.Limit > 0 && r.Limit <= maxUncountedLimit && kv.InKeyOrder(r) && !kv.Filtered(r):
		wanted = r.Limit
	}
	if wanted <= maxUncountedLimit && r.Revision <= 0 {
		return wanted
	}
	e := view.Extent(r.Key, r.RangeEnd, r.Revision)
	keys := e.Live + e.Deleted
	// At a named revision a read also passes over the keys that have come or gone since. By the time that it runs
	// those can be all, if the revision is yet to come or the txn itself writes.
	if !inApply && r.Revision <= view.Revision() {
		if !r.CountOnly {
			wanted += e.Deleted
		}
		keys = min(keys, wanted+e.Turnover)
	}
	return min(keys, maxVisits(view)) // one range is never too much
}

func selectMemory(view *state.View, ranges []*pb.RangeRequest, most int) (memory int) {
	for i := 0; i < len(ranges) && memory < most; i++ {
		memory += int(view.SelectMemory(ranges[i]))
	}
	return min(memory, most)
}

func maxVisits(view *state.View) int64 { return spareVisits + 2*int64(view.KeyCount()) }
