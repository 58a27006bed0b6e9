package pebblestore

import (
	"sync"
	"sync/atomic"
)

const (
	// An sstable is written at least minWriteLead times as fast as batches are committed.
	minWriteLead = 4
	// Compactions are behind once level 0 is deeper than maxSublevels.
	maxSublevels = 6
)

// pacer balances commits against the writing of sstables. Commits wait while a flush is behind, and sstables are
// written with pauses while nothing needs them sooner.
type pacer struct {
	committed atomic.Int64 // bytes
	// waiters counts the callers that wait for a flush or a compaction.
	waiters atomic.Int32
	// behind is set by AdjustPace. To look at level 0 can mean waiting for an fsync, which no commit should.
	behind atomic.Bool

	maxBacklog int64
	mu         sync.Mutex
	flushing   chan struct{} // closed when the flush in progress ends; nil if there is none
	backlog    int64         // the bytes committed since it began
}

// hurry allows no pause until the function that it returns is called.
func (p *pacer) hurry() (done func()) {
	p.waiters.Add(1)
	return func() { p.waiters.Add(-1) }
}

// allowsPause judges an sstable of which so much is written, and that was begun when committed stood at committedBefore.
func (p *pacer) allowsPause(written, committedBefore int64) bool {
	return p.waiters.Load() == 0 && !p.behind.Load() && written > minWriteLead*(p.committed.Load()-committedBefore)
}

// admit holds a commit back while the disk is behind. Pebble can do that too, but nothing would wake the commit if
// the flush then failed.
func (p *pacer) admit(bytes int, stopped <-chan struct{}) {
	p.mu.Lock()
	flushing, behind := p.flushing, p.backlog > p.maxBacklog
	p.backlog += int64(bytes)
	p.mu.Unlock()
	p.committed.Add(int64(bytes))
	if flushing != nil && behind {
		defer p.hurry()()
		select {
		case <-flushing:
		case <-stopped:
		}
	}
}

func (p *pacer) flushBegan() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flushing == nil {
		p.flushing, p.backlog = make(chan struct{}), 0
	}
}

func (p *pacer) flushEnded() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flushing != nil {
		close(p.flushing)
		p.flushing = nil
	}
}
