package flow

import (
	"container/heap"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// ErrOverloaded is the answer to a client that has too much waiting, or has waited too long.
var ErrOverloaded = errors.New("too many requests are waiting")

// lately is for how long a client's claim holds the others to their portion.
const lately = time.Second

// gateLimits are the bounds of a Gate.
type gateLimits struct {
	// Capacity is how much may be held at once. A claim of more than half of it is let in once half is free.
	Capacity int
	// Reserve may be held beyond Capacity, by clients that hold nothing or next to nothing.
	Reserve int
	Portion portion
	// QueueBytes bounds the memory of the calls that wait. One client may take as much as it leaves free.
	QueueBytes int
	// MaxWait bounds one wait.
	MaxWait time.Duration
}

// A portion is what one client may hold while others have lately come too. It is for a gate before a queue, where
// whatever is let in delays all that follows, and must be enough to keep that queue busy. The zero portion is no bound.
type portion struct {
	// A client has its portion once it holds both this Amount and this many Grants.
	Amount, Grants int
	// Overhead is the part of each grant that does not count, since it adds nothing to the queue.
	Overhead int
	// Reached, if set, is told of each claim that must wait for this reason. It must not use the gate.
	Reached func()
}

// Claim is one call's request to a Gate.
type Claim struct {
	Client string
	Amount int
	// Bytes is the memory that the call takes while it waits.
	Bytes int
}

// Gate shares something scarce among clients: bytes of memory, or turns at a processor. A client alone may have all
// of it. Once there is a queue, whoever holds least is served first, so a client that floods waits behind its own calls
// and a quiet one does not. It is safe for concurrent use.
type Gate struct {
	limits gateLimits

	mu     sync.Mutex
	held   int
	queued int // bytes
	shares map[string]*share
	spare  *share // saves an allocation for each call of a client that makes one at a time
	queue  queue
	turns  uint64
	// last is the client of the latest claim, and changedAt when that became another.
	last      string
	changedAt time.Time
}

// share is what one client holds and waits for. It is forgotten when that is nothing.
type share struct {
	client  string
	held    int
	grants  int
	queued  int
	waiters list.List // of *waiter, oldest first
	turn    uint64    // breaks ties: the longest unserved goes first
	index   int       // in queue, while it has waiters
}

type waiter struct {
	Claim
	admitted chan struct{}
}

// Grant is an amount that is held. It must be released once. The zero Grant holds nothing.
type Grant struct {
	gate   *Gate
	share  *share
	amount int
}

func newGate(limits gateLimits) *Gate { return &Gate{limits: limits, shares: map[string]*share{}} }

// Held returns how much is in use.
func (g *Gate) Held() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held
}

// Waiting returns how many clients wait.
func (g *Gate) Waiting() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.queue)
}

// Force grants an amount that is in use already, whatever the capacity.
func (g *Gate) Force(client string, amount int) Grant {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.shareOf(client)
	grant := g.grant(s, amount)
	g.reorder(s)
	return grant
}

// Try grants an amount if that needs no wait.
func (g *Gate) Try(client string, amount int) (Grant, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.shareOf(client)
	if g.mayEnter(s, amount) {
		return g.grant(s, amount), true
	}
	g.forgetIfIdle(s)
	return Grant{}, false
}

// Acquire waits for the claim's turn. It fails with ErrOverloaded, or with the context's error.
func (g *Gate) Acquire(ctx context.Context, claim Claim) (Grant, error) {
	g.mu.Lock()
	s := g.shareOf(claim.Client)
	if g.mayEnter(s, claim.Amount) {
		defer g.mu.Unlock()
		return g.grant(s, claim.Amount), nil
	}
	if s.queued+claim.Bytes > g.limits.QueueBytes-g.queued {
		defer g.mu.Unlock()
		g.forgetIfIdle(s)
		return Grant{}, ErrOverloaded
	}
	w := &waiter{Claim: claim, admitted: make(chan struct{})}
	element := g.enqueue(s, w)
	if reached := g.limits.Portion.Reached; reached != nil && g.hasPortion(s) {
		reached()
	}
	g.mu.Unlock()

	grant := Grant{g, s, claim.Amount}
	timer := time.NewTimer(g.limits.MaxWait)
	defer timer.Stop()
	var err error
	select {
	case <-w.admitted:
		return grant, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-timer.C:
		err = ErrOverloaded
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-w.admitted:
		return grant, nil
	default:
	}
	g.dequeue(s, element)
	g.forgetIfIdle(s)
	g.admit()
	return Grant{}, err
}

// Resize changes the amount to what turned out to be needed. It never waits.
func (grant *Grant) Resize(amount int) { grant.change(amount, 0) }

// Release gives the amount back, and leaves the zero Grant.
func (grant *Grant) Release() {
	grant.change(0, -1)
	*grant = Grant{}
}

func (grant *Grant) change(amount, grants int) {
	g, s := grant.gate, grant.share
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held += amount - grant.amount
	s.held += amount - grant.amount
	s.grants += grants
	grant.amount = amount
	g.reorder(s)
	g.forgetIfIdle(s)
	g.admit()
}

func (g *Gate) mayEnter(s *share, amount int) bool {
	return s.waiters.Len() == 0 && (len(g.queue) == 0 || s.held < g.queue[0].held) && g.fits(s, amount)
}

func (g *Gate) hasPortion(s *share) bool {
	p := &g.limits.Portion
	return p.Amount > 0 && s.grants >= p.Grants && s.held-s.grants*p.Overhead >= p.Amount && time.Since(g.changedAt) < lately
}

func (g *Gate) fits(s *share, amount int) bool {
	if g.hasPortion(s) {
		return false
	}
	room := g.limits.Capacity - g.held
	if amount <= g.limits.Reserve && (s.held == 0 || s.held+amount <= g.limits.Reserve/8) {
		room += g.limits.Reserve
	}
	return min(amount, (g.limits.Capacity+1)/2) <= room
}

// admit lets in the head of the queue while it fits. Nobody passes a head that does not, so large claims get their turn.
func (g *Gate) admit() {
	for len(g.queue) > 0 {
		s := g.queue[0]
		oldest := s.waiters.Front()
		w := oldest.Value.(*waiter)
		if !g.fits(s, w.Amount) {
			return
		}
		g.grant(s, w.Amount)
		g.dequeue(s, oldest)
		g.reorder(s)
		close(w.admitted)
	}
}

func (g *Gate) grant(s *share, amount int) Grant {
	g.held += amount
	s.held += amount
	s.grants++
	g.turns++
	s.turn = g.turns
	return Grant{g, s, amount}
}

func (g *Gate) enqueue(s *share, w *waiter) *list.Element {
	g.queued += w.Bytes
	s.queued += w.Bytes
	if s.waiters.Len() == 0 {
		g.turns++
		s.turn = g.turns
		heap.Push(&g.queue, s)
	}
	return s.waiters.PushBack(w)
}

func (g *Gate) dequeue(s *share, element *list.Element) {
	w := s.waiters.Remove(element).(*waiter)
	g.queued -= w.Bytes
	s.queued -= w.Bytes
	if s.waiters.Len() == 0 {
		heap.Remove(&g.queue, s.index)
	}
}

func (g *Gate) reorder(s *share) {
	if s.waiters.Len() > 0 {
		heap.Fix(&g.queue, s.index)
	}
}

func (g *Gate) shareOf(client string) *share {
	if g.limits.Portion.Amount > 0 && client != g.last {
		if g.last != "" {
			g.changedAt = time.Now()
		}
		g.last = client
	}
	s := g.shares[client]
	if s == nil {
		if s, g.spare = g.spare, nil; s == nil {
			s = new(share)
		}
		s.client = client
		g.shares[client] = s
	}
	return s
}

func (g *Gate) forgetIfIdle(s *share) {
	if s.grants == 0 && s.waiters.Len() == 0 {
		delete(g.shares, s.client)
		g.spare = s
	}
}

// queue is a heap of the clients that wait, with the one that holds least on top.
type queue []*share

func (l queue) Len() int { return len(l) }

func (l queue) Less(i, j int) bool {
	if l[i].held != l[j].held {
		return l[i].held < l[j].held
	}
	return l[i].turn < l[j].turn
}

func (l queue) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].index, l[j].index = i, j
}

func (l *queue) Push(x any) {
	s := x.(*share)
	s.index = len(*l)
	*l = append(*l, s)
}

func (l *queue) Pop() any {
	last := len(*l) - 1
	s := (*l)[last]
	(*l)[last] = nil
	*l = (*l)[:last]
	return s
}
