package fair

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"
)

// Lane is a kind of work. A client's calls wait only behind its own of the same kind.
type Lane int

// The lanes.
const (
	Writes Lane = iota
	Reads
	Scans
	LargeReplies
	lanes
)

const (
	// A client may owe the work of this long at the least rate before it waits. A quiet one owes under half of that.
	creditFor = 100 * time.Millisecond
	// Work that was not waited for may come all at once, so it puts a client no deeper in debt than this.
	maxForcedCredits = 4
	// groupCost is the work that goes on after each rest, so that small calls share an fsync and a packet.
	groupCost = time.Millisecond
)

// PaceLimits are the bounds of a Pacer.
type PaceLimits struct {
	// Processors is how many the process has, and CPU returns the time that it has used of them.
	Processors int
	CPU        func() time.Duration
	// QueueBytes and MaxWait are as in Limits.
	QueueBytes int
	MaxWait    time.Duration
}

// Work is one call's request to a Pacer.
type Work struct {
	Client string
	Lane   Lane
	// Began is when the call did. It tells the parts of one call from the next call.
	Began time.Time
	// Cost is a guess at the processor time that it takes.
	Cost time.Duration
	// Bytes is the memory that the call takes while it waits.
	Bytes int
}

// Pacer keeps processors free for quiet clients, by slowing the others for as long as a quiet one keeps calling.
//
// A Gate cannot do that. It puts a quiet call first in its own queue, but the call then waits with the flood for the
// scheduler, the collector and the disk, whose queues are short only while they are not kept busy.
//
// Every client is allowed the same rate, so one that wants less than a flooder gets never waits. A Pacer is safe for
// concurrent use.
type Pacer struct {
	limits PaceLimits
	credit time.Duration

	mu       sync.Mutex
	governor governor
	accounts map[string]*account
	sweptAt  time.Time
	// quiet are the last two clients that were seen to be so. That is enough to find one who is not the caller.
	quiet  [2]*account
	queued int // bytes
}

// account is one client's standing. It exists while the client waits, and for a while after its last call.
type account struct {
	// recent is all its work, paid off at the least rate.
	recent                debt
	lastBegan, quietUntil time.Time
	lanes                 [lanes]lane
	queued                int
}

type lane struct {
	// debt is the work done beside a quiet client, paid off at the governor's rate.
	debt
	waiting int
	// head is held by the oldest call that waits. Go serves a channel's senders in order.
	head chan struct{}
}

// debt is work that time pays off.
type debt struct {
	owed time.Duration
	at   time.Time
}

func (d *debt) pay(now time.Time, rate float64) {
	d.owed, d.at = time.Duration(max(float64(d.owed)-rate*float64(now.Sub(d.at)), 0)), now
}

// NewPacer returns a pacer that has seen no client.
func NewPacer(limits PaceLimits) *Pacer {
	g := newGovernor(limits.Processors, limits.CPU)
	return &Pacer{limits: limits, credit: time.Duration(g.least * float64(creditFor)), governor: g, accounts: map[string]*account{}}
}

// Try books the work if that needs no wait.
func (p *Pacer) Try(w Work) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	a := p.accountOf(w.Client, now)
	return a.lanes[w.Lane].waiting == 0 && p.book(a, w, now) == 0
}

// Force books work that is done already, or cannot wait. The client's next calls wait for it.
func (p *Pacer) Force(w Work) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	a := p.accountOf(w.Client, now)
	if p.anotherIsQuiet(a, now) {
		l := &a.lanes[w.Lane]
		l.pay(now, p.governor.rateAt(now))
		l.owed = max(l.owed, min(l.owed+w.Cost, maxForcedCredits*p.credit))
	}
	p.observe(a, w, now)
}

// Wait books the work when its time has come. It fails with ErrOverloaded, or with the context's error.
func (p *Pacer) Wait(ctx context.Context, w Work) error {
	a, err := p.enqueue(w)
	if err != nil {
		return err
	}
	defer p.dequeue(a, w)
	patience := time.NewTimer(p.limits.MaxWait)
	defer patience.Stop()

	head := a.lanes[w.Lane].head
	var rested <-chan time.Time
	for turn := head; ; {
		select {
		case turn <- struct{}{}:
			defer func() { <-head }()
			turn = nil
		case <-rested:
		case <-ctx.Done():
			return ctx.Err()
		case <-patience.C:
			return ErrOverloaded
		}
		p.mu.Lock()
		rest := p.book(a, w, time.Now())
		p.mu.Unlock()
		if rest == 0 {
			return nil
		}
		rested = time.After(rest)
	}
}

func (p *Pacer) enqueue(w Work) (*account, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.accountOf(w.Client, time.Now())
	if a.queued+w.Bytes > p.limits.QueueBytes-p.queued {
		return nil, ErrOverloaded
	}
	l := &a.lanes[w.Lane]
	if l.head == nil {
		l.head = make(chan struct{}, 1)
	}
	l.waiting++
	a.queued += w.Bytes
	p.queued += w.Bytes
	return a, nil
}

func (p *Pacer) dequeue(a *account, w Work) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a.lanes[w.Lane].waiting--
	a.queued -= w.Bytes
	p.queued -= w.Bytes
}

// book returns zero if the work may go ahead, and otherwise when to ask again.
func (p *Pacer) book(a *account, w Work, now time.Time) time.Duration {
	if p.anotherIsQuiet(a, now) {
		l, rate := &a.lanes[w.Lane], p.governor.rateAt(now)
		if l.pay(now, rate); l.owed > p.credit {
			due := l.owed - p.credit + max(groupCost-w.Cost, 0)
			return min(time.Duration(math.Ceil(float64(due)/rate)), lookEvery)
		}
		l.owed += w.Cost
	}
	p.observe(a, w, now)
	return 0
}

// observe finds out whether the client is quiet. One lone call, such as a probe's, slows nobody.
func (p *Pacer) observe(a *account, w Work, now time.Time) {
	again := now.Sub(a.recent.at) < lately && !w.Began.Equal(a.lastBegan)
	a.lastBegan = w.Began
	a.recent.pay(now, p.governor.least)
	switch {
	case a.recent.owed > p.credit/2:
		a.quietUntil = time.Time{}
	case again:
		a.quietUntil = now.Add(lately)
		if p.quiet[0] != a {
			p.quiet = [2]*account{a, p.quiet[0]}
		}
	}
	// Capped, so that a flooder is forgiven soon after it has calmed down.
	a.recent.owed = min(a.recent.owed+w.Cost, p.credit*(lately/creditFor))
}

func (p *Pacer) anotherIsQuiet(a *account, now time.Time) bool {
	for _, other := range p.quiet {
		if other != nil && other != a && now.Before(other.quietUntil) {
			return true
		}
	}
	return false
}

func (p *Pacer) accountOf(client string, now time.Time) *account {
	if now.Sub(p.sweptAt) >= lately {
		p.sweptAt = now
		maps.DeleteFunc(p.accounts, func(_ string, a *account) bool { return a.queued == 0 && now.Sub(a.recent.at) >= lately })
	}
	a := p.accounts[client]
	if a == nil {
		a = new(account)
		p.accounts[client] = a
	}
	return a
}
