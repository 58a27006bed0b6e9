package api

import (
	"context"
	"errors"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// maxUncountedLimit is the highest limit that is taken at its word, which saves counting the range twice for each page.
	maxUncountedLimit = 1024
	// maxRepeatedCharge is enough to keep all other writes waiting, so there is no need to count on.
	maxRepeatedCharge = 2 * writesBytes
	maxWriteAttempts  = 3
)

// readSet is what a request may read, in either branch. It tells the cost beforehand, which matters most for a write:
// that reads inside apply, where nothing can wait for memory.
type readSet struct {
	returned []*pb.RangeRequest
	compared []*pb.Compare // those of more than one key
	repeated [][]byte      // the keys of puts with ignore_value
	inApply  bool
}

func (s *readSet) addPut(r *pb.PutRequest) {
	if r.PrevKv {
		s.returned = append(s.returned, &pb.RangeRequest{Key: r.Key})
	}
	if r.IgnoreValue {
		s.repeated = append(s.repeated, r.Key)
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
		keys += keysVisitedBy(view, s.returned[i], s.inApply)
	}
	for i := 0; i < len(s.compared) && keys <= limit; i++ {
		keys += view.Extent(s.compared[i].Key, s.compared[i].RangeEnd, 0).Live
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
	s.inApply = true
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

// write proposes the command whose reads these are, once there is room for its reply and for the values that it repeats.
func write[R reply](c *call, reads *readSet, cmd *command.Command) (resp R, err error) {
	if err := reads.reserve(c); err != nil {
		return resp, err
	}
	return applyRepeating[R](c, reads, cmd)
}

// applyRepeating applies a command, charged for the values that it repeats, and again if its entry had no room for them.
func applyRepeating[R reply](ctx context.Context, reads *readSet, cmd *command.Command) (resp R, err error) {
	c := callOf(ctx)
	for range maxWriteAttempts {
		c.repeated = reads.repeatedBytes(c)
		// An entry fills up only if values have grown since they were measured. Nothing was applied.
		if resp, err = apply[R](ctx, c.server, cmd); !errors.Is(err, kv.ErrEntryFull) {
			break
		}
	}
	return resp, err
}

func (s *readSet) repeatedBytes(c *call) (bytes int) {
	if len(s.repeated) == 0 {
		return 0
	}
	view := c.server.member.View()
	defer view.Release()
	for i := 0; i < len(s.repeated) && bytes < maxRepeatedCharge; i++ {
		// The caller may have the right to write the key and not to read it.
		if current, err := view.Select(command.Internal(), &pb.RangeRequest{Key: s.repeated[i]}); err == nil {
			bytes += current.Size()
		}
	}
	return bytes
}

// keysVisited returns about how many keys a read of a range walks over, without walking over them.
func keysVisited(view *state.View, r *pb.RangeRequest) int64 { return keysVisitedBy(view, r, false) }

// keysVisitedBy is keysVisited for a range that may run later, inside apply.
func keysVisitedBy(view *state.View, r *pb.RangeRequest, inApply bool) int64 {
	wanted := int64(math.MaxInt32)
	switch {
	case len(r.RangeEnd) == 0:
		return 1
	case r.CountOnly:
		wanted = 1
	case r.Limit > 0 && r.Limit <= maxUncountedLimit && inKeyOrder(r) && !filtered(r):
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
