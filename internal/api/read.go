package api

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/command"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// shortReadKeys is the most keys that a read may visit without taking a turn among the scans.
const shortReadKeys = 256

// plan is a reply whose size is known, and whose values have not been read.
type plan interface{ Size() int }

// reading is a read in three steps, of which the last two see the same view.
type reading[P plan] struct {
	long  func(*state.View) bool
	plan  func(*state.View) (P, error)
	build func(*state.View, P) error
}

// read builds a reply within the budget. If there is no memory for it, the read lets go of its view, its plan and its
// turn, waits with nothing in hand, and starts again.
func read[P plan](c *call, r reading[P]) error {
	need, err := r.attempt(c, false)
	if need == 0 {
		return err
	}
	if err := c.reserve(need); err != nil {
		return err
	}
	_, err = r.attempt(c, true)
	return err
}

func (r reading[P]) attempt(c *call, reserved bool) (need int, err error) {
	s := c.server
	view := s.member.View()
	if r.long(view) {
		view.Release()
		turn, err := c.acquire(c, s.budget.scans, 1)
		if err != nil {
			return 0, err
		}
		defer turn.Release()
		view = s.member.View()
	}
	defer view.Release()
	start := time.Since(c.started)
	defer func() { c.spent.Read += time.Since(c.started) - start }()

	planned, err := r.plan(view)
	if err != nil {
		return 0, err
	}
	switch size := planned.Size(); {
	case size > maxReplyBytes-rangeOverheadBytes:
		return 0, kv.ErrReplyTooLarge
	case reserved:
		c.account(size)
	case !c.tryReserve(size):
		return size, nil
	}
	return 0, r.build(view, planned)
}

// keysVisited returns about how many keys a range walks over, without walking over them.
func keysVisited(view *state.View, r *pb.RangeRequest) int64 {
	switch {
	case len(r.RangeEnd) == 0 || r.CountOnly:
		return 1
	case r.Limit > 0 && r.Limit <= shortReadKeys && inKeyOrder(r) && !filtered(r):
		return r.Limit
	}
	return keysIn(view, r.Key, r.RangeEnd, r.Revision)
}

func keysIn(view *state.View, key, end []byte, revision int64) int64 {
	if len(end) == 0 {
		return 1
	}
	keys, err := view.Select(command.Internal(), &pb.RangeRequest{Key: key, RangeEnd: end, Revision: revision, CountOnly: true})
	if err != nil {
		return 0 // the read itself fails in the same way
	}
	return keys.Count
}

func txnIsLong(view *state.View, r *pb.TxnRequest) bool {
	var keys int64
	var count func(*pb.TxnRequest)
	count = func(r *pb.TxnRequest) {
		for _, compare := range r.Compare {
			keys += keysIn(view, compare.Key, compare.RangeEnd, 0)
		}
		for _, branch := range [...][]*pb.RequestOp{r.Success, r.Failure} {
			for _, op := range branch {
				if keys > shortReadKeys {
					return
				}
				switch op := requestOf(op).(type) {
				case *pb.RangeRequest:
					keys += keysVisited(view, op)
				case *pb.TxnRequest:
					count(op)
				}
			}
		}
	}
	count(r)
	return keys > shortReadKeys
}

// estimate is the reads that a write will do inside apply, where nothing can wait for memory.
type estimate struct{ reads []*pb.RangeRequest }

func (e *estimate) put(r *pb.PutRequest) {
	if r.PrevKv {
		e.reads = append(e.reads, &pb.RangeRequest{Key: r.Key})
	}
}

func (e *estimate) deleteRange(r *pb.DeleteRangeRequest) {
	if r.PrevKv {
		e.reads = append(e.reads, &pb.RangeRequest{Key: r.Key, RangeEnd: r.RangeEnd})
	}
}

func (e *estimate) txn(r *pb.TxnRequest) {
	for _, branch := range [...][]*pb.RequestOp{r.Success, r.Failure} {
		for _, op := range branch {
			switch op := requestOf(op).(type) {
			case *pb.RangeRequest:
				e.reads = append(e.reads, op)
			case *pb.PutRequest:
				e.put(op)
			case *pb.DeleteRangeRequest:
				e.deleteRange(op)
			case *pb.TxnRequest:
				e.txn(op)
			}
		}
	}
}

// size is a plan with nothing to build.
type size int

func (s size) Size() int { return int(s) }

// reserveForWrite sets memory aside for the reply to a write, going by what its reads would return now.
func (s *Server) reserveForWrite(c *call, describe func(*estimate)) error {
	var e estimate
	if describe(&e); len(e.reads) == 0 {
		return nil
	}
	return read(c, reading[size]{
		long: func(view *state.View) bool {
			var keys int64
			for i := 0; i < len(e.reads) && keys <= shortReadKeys; i++ {
				keys += keysVisited(view, e.reads[i])
			}
			return keys > shortReadKeys
		},
		plan: func(view *state.View) (total size, _ error) {
			for i := 0; i < len(e.reads) && total < largeRepliesBytes; i++ {
				// A read that fails here may lie in the branch that is not taken: apply is the judge.
				if keys, err := view.Select(c.caller, e.reads[i]); err == nil {
					total += size(keys.Size())
				}
			}
			return min(total, largeRepliesBytes), nil
		},
		build: func(*state.View, size) error { return nil },
	})
}
