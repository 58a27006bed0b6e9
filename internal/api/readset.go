package api

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/state"
)

// maxUncountedLimit is the highest limit that is taken at its word, which saves counting the range twice for each page.
const maxUncountedLimit = 1024

// readSet is what a request may read, in either branch. It tells the cost beforehand, which matters most for a write:
// that reads inside apply, where nothing can wait for memory.
type readSet struct {
	returned []*pb.RangeRequest
	compared []*pb.Compare // those of more than one key
}

func (s *readSet) addPut(r *pb.PutRequest) {
	if r.PrevKv {
		s.returned = append(s.returned, &pb.RangeRequest{Key: r.Key})
	}
}

func (s *readSet) addDelete(r *pb.DeleteRangeRequest) {
	if r.PrevKv {
		s.returned = append(s.returned, &pb.RangeRequest{Key: r.Key, RangeEnd: r.RangeEnd})
	}
}

func (s *readSet) addTxn(r *pb.TxnRequest) {
	for _, compare := range r.Compare {
		if len(compare.RangeEnd) > 0 {
			s.compared = append(s.compared, compare)
		}
	}
	for _, branch := range [...][]*pb.RequestOp{r.Success, r.Failure} {
		for _, op := range branch {
			switch op := requestOf(op).(type) {
			case *pb.RangeRequest:
				s.returned = append(s.returned, op)
			case *pb.PutRequest:
				s.addPut(op)
			case *pb.DeleteRangeRequest:
				s.addDelete(op)
			case *pb.TxnRequest:
				s.addTxn(op)
			}
		}
	}
}

func (s *readSet) visits(view *state.View) (keys int64) {
	limit := maxVisits(view)
	for i := 0; i < len(s.returned) && keys <= limit; i++ {
		keys += keysVisited(view, s.returned[i])
	}
	for i := 0; i < len(s.compared) && keys <= limit; i++ {
		keys += keysIn(view, s.compared[i].Key, s.compared[i].RangeEnd, 0)
	}
	return keys
}

// estimate is a plan with nothing to build.
type estimate int

func (e estimate) Size() int { return int(e) }

// reserve sets memory aside for the reply to a write, going by what its reads would return now.
func (s *readSet) reserve(c *call) error {
	if len(s.returned)+len(s.compared) == 0 {
		return nil
	}
	return read(c, reading[estimate]{
		visits: s.visits,
		plan: func(view *state.View) (size estimate, _ error) {
			for i := 0; i < len(s.returned) && size < largeRepliesBytes; i++ {
				// A read that fails here may lie in the branch that is not taken: apply is the judge.
				if keys, err := view.Select(c.caller, s.returned[i]); err == nil {
					size += estimate(keys.Size())
				}
			}
			return min(size, largeRepliesBytes), nil
		},
		build: func(*state.View, estimate) error { return nil },
	})
}

// keysVisited returns about how many keys a range walks over, without walking over them.
func keysVisited(view *state.View, r *pb.RangeRequest) int64 {
	switch {
	case len(r.RangeEnd) == 0 || r.CountOnly:
		return 1
	case r.Limit > 0 && r.Limit <= maxUncountedLimit && inKeyOrder(r) && !filtered(r):
		return r.Limit
	}
	return keysIn(view, r.Key, r.RangeEnd, r.Revision)
}

func keysIn(view *state.View, key, end []byte, revision int64) int64 {
	keys, err := view.Select(command.Internal(), &pb.RangeRequest{Key: key, RangeEnd: end, Revision: revision, CountOnly: true})
	if err != nil {
		return 0 // the read itself fails in the same way
	}
	// An old revision may have had more keys than there are now, and one range is never too much.
	return min(keys.Count, maxVisits(view))
}
