// Package flow decides when a call may go on. Memory, processors and room in the log are each behind a [Gate] that
// clients share fairly. Every call has an [Account], and waits in this order:
//
//  1. A long read waits for the memory to choose its keys, and then for a turn among the scans.
//  2. Its reply waits for memory, which stays charged until the client has been sent it ([Outbox]).
//  3. A write does both for whatever it reads, and then waits for room in the log.
//
// [AdmitRead] and [AdmitWrite] keep that order. No call waits at a gate with a view in hand, but for a watch
// in the middle of a large revision.
package flow

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/logging/tracing"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/kv"
)

const (
	// MaxReplyBytes is the most that a gRPC message can hold.
	MaxReplyBytes = math.MaxInt32
	// replyHeaderBytes is room for what a reply has beside its keys.
	replyHeaderBytes = 64

	// ShortReadKeys is the most keys that a read may visit without taking a turn among the scans.
	ShortReadKeys = 256
	// A scan that holds up to smallScanBytes needs no more than its turn.
	smallScanBytes   = 1 << 20
	maxWriteAttempts = 3

	// FreeBatchBytes is what a watch stream may hold without asking, so that no other stream can stop a live watch.
	FreeBatchBytes = 64 << 10
	// largeBatchBytes is what it asks for when it has more than that to send.
	largeBatchBytes = 512 << 10
)

// Requests that no wait would let in.
var (
	ErrRequestTooLarge = errors.New("the request is larger than --max-request-bytes")
	ErrTooManyVisits   = errors.New("the ranges of this txn cover too many keys")
	ErrReplyTooLarge   = errors.New("the reply is larger than the 2 GiB that a gRPC message can hold")
)

// ReplyTooLarge returns ErrReplyTooLarge for a reply of that size.
func ReplyTooLarge(size int) error {
	return fmt.Errorf("%w, at %d bytes: ask for fewer keys at a time, or use RangeStream", ErrReplyTooLarge, size)
}

// A Plan is a reply whose size is known, and whose values have not been read.
type Plan interface{ Size() int }

// An Estimate is a plan that is only a size.
type Estimate int

// Size implements Plan.
func (e Estimate) Size() int { return int(e) }

// A Read has three steps, of which the last two see the same view.
type Read[P Plan] struct {
	// Visits returns about how many keys Plan walks over.
	Visits func(*state.View) int64
	// Ranges are those that Plan selects.
	Ranges []*pb.RangeRequest
	Plan   func(*state.View) (P, error)
	// Memory returns what the reply holds at once. If it is nil, that is the plan's size.
	Memory func(P) int
	// Build makes the reply. If it is nil, the memory is only set aside.
	Build func(*state.View, P) error
}

// AdmitRead runs a read within the budget. If there is no memory for its reply, it lets go of its view, its plan and
// its turn, waits with nothing in hand, and starts again.
func AdmitRead[P Plan](ctx context.Context, a *Account, r Read[P]) error {
	a.DropCharge()
	lacking, err := r.try(ctx, a)
	if lacking == 0 {
		return err
	}
	grant, err := a.Acquire(ctx, a.budget.replies(lacking), lacking)
	if err != nil {
		return err
	}
	a.hold(grant, nil)
	_, err = r.try(ctx, a)
	return err
}

func (r Read[P]) try(ctx context.Context, a *Account) (lacking int, err error) {
	b := a.budget
	view := b.member.View()
	visits := r.Visits(view)
	if limit := maxVisits(view); visits > limit {
		view.Release()
		return 0, fmt.Errorf("%w: the limit is %d, which is twice the keys in the store and 10 million more; split it", ErrTooManyVisits, limit)
	}
	// A claim on more than the capacity would take the reserve from other clients too.
	if held := selectMemory(view, r.Ranges, b.scanMemory.limits.Capacity); visits > ShortReadKeys || held > smallScanBytes {
		view.Release()
		if held > smallScanBytes {
			memory, err := a.Acquire(ctx, b.scanMemory, held)
			if err != nil {
				return 0, err
			}
			defer memory.Release()
		}
		turn, err := a.Acquire(ctx, b.scans, 1)
		if err != nil {
			return 0, err
		}
		defer turn.Release()
		defer b.timeslicer.begin()()
		view = b.member.View()
	}
	defer view.Release()
	if err := Undisputed(view); err != nil {
		return 0, err
	}
	start := Now()
	defer func() {
		took := Now() - start
		a.Spent.Read += took
		a.Span.Finished(tracing.Read, took)
	}()

	plan, err := r.Plan(view)
	if err != nil {
		return 0, err
	}
	size := plan.Size()
	if size > MaxReplyBytes-replyHeaderBytes {
		return 0, ReplyTooLarge(size)
	}
	if r.Memory != nil {
		size = r.Memory(plan)
	}
	switch {
	case a.charge != nil:
		a.charge.resize(size)
	case size > tinyReplyBytes:
		grant, ok := b.replies(size).Try(a.Client, size)
		if !ok {
			return size, nil
		}
		a.hold(grant, nil)
	}
	if r.Build == nil {
		return 0, nil
	}
	return 0, r.Build(view, plan)
}

// Peek returns something of the applied state that stays valid without its view, so that its caller holds none.
func Peek[T any](m *member.Member, part func(*state.View) T) T {
	view := m.View()
	defer view.Release()
	return part(view)
}

// Undisputed refuses a view once the members have found that they differ, with no majority to say who is right.
func Undisputed(view *state.View) error {
	if view.Cluster().Disputed() {
		return state.ErrCorrupt
	}
	return nil
}

// AdmitWrite calls propose once there is room for a write's reply, and then for the write itself.
func AdmitWrite(ctx context.Context, a *Account, caller *command.Caller, f Footprint, propose func() (replica.Timing, error)) (err error) {
	if len(f.returned)+len(f.compared) > 0 {
		err := AdmitRead(ctx, a, Read[Estimate]{
			Visits: f.visitsInApply,
			Ranges: f.returned,
			Plan:   func(view *state.View) (Estimate, error) { return Estimate(f.replyBytes(view, caller)), nil },
		})
		if err != nil {
			return err
		}
	}
	if a.RequestBytes > a.budget.maxRequestBytes {
		return ErrRequestTooLarge
	}
	if f.checkDeletions(a.budget.member, caller) != nil { // this member may be behind the deletes that made room
		if err := a.Linearize(ctx); err != nil {
			return err
		}
		if err := f.checkDeletions(a.budget.member, caller); err != nil {
			return err
		}
	}
	for range maxWriteAttempts {
		// An entry fills up only if values have grown since they were measured. Nothing was applied.
		if err = a.tryWrite(ctx, f.repeatedBytes(a.budget.member), propose); !errors.Is(err, kv.ErrEntryFull) {
			break
		}
	}
	return err
}

func (a *Account) tryWrite(ctx context.Context, repeatedBytes int, propose func() (replica.Timing, error)) error {
	turn, err := a.Acquire(ctx, a.budget.writes, callBytes+a.RequestBytes+repeatedBytes)
	if err != nil {
		return err
	}
	defer turn.Release()
	var start time.Time
	if a.Span != nil {
		start = time.Now()
	}
	took, err := propose()
	if a.Span != nil {
		a.Span.Proposed(start, tracing.Proposal{Queue: took.Queue, Fsync: took.Fsync, Quorum: took.Quorum, Apply: took.Apply, Attempts: took.Attempts})
	}
	a.Spent.Queue += took.Queue
	a.Spent.Fsync += took.Fsync
	a.Spent.Quorum += took.Quorum
	a.Spent.Apply += took.Apply
	return err
}

// Batches admits the batches of events of one watch stream.
type Batches struct {
	// Need is the allowance that the last batch lacked.
	Need int
	// drained is closed once the last batch that was charged has been written.
	drained chan struct{}
}

// Admit returns the memory that the next batch may take. It waits for the budget only if one revision needs that.
func (b *Batches) Admit(ctx context.Context, a *Account) (allowance int, err error) {
	if b.Need == 0 {
		return FreeBatchBytes, nil
	}
	// A client that has stopped reading is left with one batch in memory, and a cursor.
	if b.drained != nil {
		select {
		case <-b.drained:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	gate, size := a.budget.WatchReplies, max(b.Need, largeBatchBytes)
	grant, ok := gate.Try(a.Client, size)
	if !ok && b.Need <= FreeBatchBytes {
		return FreeBatchBytes, nil
	}
	if !ok {
		if grant, err = a.Acquire(ctx, gate, size); err != nil {
			return 0, err
		}
	}
	b.drained = make(chan struct{})
	a.hold(grant, b.drained)
	return size, nil
}
