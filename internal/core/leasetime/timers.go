package leasetime

import (
	"container/heap"
	"time"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const (
	// Clients renew at a third or a half of the TTL, give or take their own polling. The slack keeps such regular
	// keep-alives from ever causing a checkpoint.
	checkpointSlack = time.Second
	// After the first, checkpoints come each time that the time left has halved, within these bounds.
	minCheckpointGap = time.Second
	maxCheckpointGap = 5 * time.Minute
)

// timer is the leader's clock for one lease. Its times are on keeper.clock.
type timer struct {
	id         int64
	grantIndex uint64
	ttl        time.Duration
	// Once deadline has passed it never moves again: the lease is being expired.
	deadline time.Duration
	// wake is the time of its next checkpoint, or else its deadline.
	wake time.Duration
	// The log may hold a checkpoint of this lease while cleared is less than marks.
	marks, cleared uint64
	// late has the inquiries that came after the deadline. They are answered once the expiry has been applied.
	late []inquiry
	// position is its place in the heap, or -1 once its expiry has been proposed.
	position int
}

func (t *timer) ref() *command.LeaseRef {
	return &command.LeaseRef{Id: t.id, GrantIndex: t.grantIndex}
}

// timers holds the timers by ID and by when they wake.
type timers struct {
	byID  map[int64]*timer
	queue timerHeap
}

// start times a lease from its checkpoint, or else from its full TTL, so that it cannot end early.
func (ts *timers) start(l lease.Lease, now time.Duration) {
	t := &timer{id: l.ID, grantIndex: l.GrantIndex, ttl: time.Duration(l.TTL) * time.Second}
	ts.byID[l.ID] = t
	heap.Push(&ts.queue, t)
	if l.RemainingMs == 0 {
		ts.renew(t, now)
		return
	}
	t.deadline = now + time.Duration(l.RemainingMs)*time.Millisecond
	ts.checkpoint(t, now)
}

func (ts *timers) renew(t *timer, now time.Duration) {
	t.deadline = now + t.ttl
	ts.wakeAt(t, now+t.ttl/2+checkpointSlack)
}

// checkpoint returns the mark that records t's time left, and schedules the next.
func (ts *timers) checkpoint(t *timer, now time.Duration) *command.LeaseCheckpoint_Mark {
	left := t.deadline - now
	t.marks++
	ts.wakeAt(t, now+min(max(left/2, minCheckpointGap), maxCheckpointGap))
	return &command.LeaseCheckpoint_Mark{Lease: t.ref(), RemainingMs: max(left.Milliseconds()+1, 1)}
}

func (ts *timers) wakeAt(t *timer, at time.Duration) {
	t.wake = min(at, t.deadline)
	heap.Fix(&ts.queue, t.position)
}

func (ts *timers) unqueue(t *timer) {
	if t.position >= 0 {
		heap.Remove(&ts.queue, t.position)
	}
}

func (ts *timers) requeue(id int64) {
	if t := ts.byID[id]; t != nil && t.position < 0 {
		heap.Push(&ts.queue, t)
	}
}

type timerHeap []*timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	return h[i].wake < h[j].wake || h[i].wake == h[j].wake && h[i].id < h[j].id
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	t.position = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.position = -1
	return t
}
