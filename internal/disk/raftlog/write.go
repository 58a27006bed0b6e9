package raftlog

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// Batch is what one Append writes, all or nothing.
type Batch struct {
	// Hard replaces the HardState if it is set, but the commit index never falls.
	Hard *HardState
	// Swap, if it is set, takes effect before Entries.
	Swap *Swap
	// Entries are consecutive. They replace any that the log has from their first index on.
	Entries []*raftpb.Entry
}

// Swap makes the log continue another state, which is durable already.
type Swap struct {
	Generation uint64
	// At is the last entry in that state. Unless the log holds it, the log is emptied and starts again after it.
	At Position
}

// Create makes a log that continues a first state, in a directory that exists and is empty.
func Create(opts Options, first Swap) error {
	c := change{hard: HardState{Term: first.At.Term, Commit: first.At.Index}, generation: first.Generation, previous: first.At}
	if _, err := createSegment(opts, segmentHeader{owner: opts.Owner, seq: 1}, c); err != nil {
		return fmt.Errorf("create the Raft log: %w", err)
	}
	return nil
}

// createSegment writes a segment whole, with a first record that holds the log's state, and returns its size.
func createSegment(opts Options, h segmentHeader, c change) (int, error) {
	first := appendChange(make([]byte, recordHeaderBytes), segmentHeaderBytes, &c, nil)
	h.putHeader(first, kindAppend, segmentHeaderBytes, segmentHeaderBytes)
	data := append(h.encode(), first...)
	return len(data), durable.WriteFile(opts.FS, opts.path(h.seq), data)
}

// Append writes b as one record, and reports whether that took a sync.
func (l *Log) Append(b Batch) (synced bool, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.append(b, false)
}

// SyncCommit makes it durable that index, which the log holds, is committed.
func (l *Log) SyncCommit(index uint64) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	hard := l.HardState()
	hard.Commit = index
	_, err := l.append(Batch{Hard: &hard}, true)
	return err
}

func (l *Log) append(b Batch, forceSync bool) (synced bool, err error) {
	t := &l.tail
	if err := t.stopped(); err != nil {
		return false, err
	}
	old := l.HardState()
	c, kind, err := l.plan(b)
	if err != nil {
		return false, err
	}
	mustSync := forceSync || len(b.Entries) > 0 || b.Swap != nil || c.hard.Term != old.Term || c.hard.Vote != old.Vote
	if !mustSync && c.hard == old {
		return false, nil
	}
	buf := appendChange(t.begin(), t.end, &c, b.Entries)
	if len(buf) > maxPayloadBytes {
		return false, fmt.Errorf("%d bytes are too many for one append to the Raft log", len(buf))
	}
	// The old state is deleted after a swap, so even NoSync must not lose that.
	synced = mustSync && (!l.opts.NoSync || b.Swap != nil)
	if err = t.write(kind, buf); err == nil && synced {
		err = t.sync(l.claim(c.summary()))
	}
	// These are rare, and a member that forgot one could vote twice, or look for a state that is gone.
	if err == nil && synced && (b.Swap != nil || c.hard.Term != old.Term || c.hard.Vote != old.Vote) {
		err = t.proof.sync()
	}
	if err == nil {
		l.publish(&c, kind)
		if t.end >= l.segmentBytes() {
			err = l.roll()
		}
	}
	if err != nil {
		return false, l.fail(fmt.Errorf("write the Raft log in %s: %w", l.opts.Dir, err))
	}
	return synced, nil
}

// plan returns the record for b, having checked that it fits the log.
func (l *Log) plan(b Batch) (change, recordKind, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	x := &l.index
	c, kind := change{hard: x.hard, generation: x.generation, previous: x.last()}, kindAppend
	if b.Hard != nil {
		if b.Hard.Term < x.hard.Term {
			return c, kind, fmt.Errorf("the Raft term would fall from %d to %d", x.hard.Term, b.Hard.Term)
		}
		c.hard = HardState{Term: b.Hard.Term, Vote: b.Hard.Vote, Commit: max(b.Hard.Commit, x.hard.Commit)}
	}
	committed := x.hard.Commit
	if b.Swap != nil {
		c.generation, c.hard.Commit = b.Swap.Generation, max(c.hard.Commit, b.Swap.At.Index)
		if !x.holds(b.Swap.At) {
			kind, c.previous = kindReset, b.Swap.At
		}
	}
	if len(b.Entries) > 0 && kind == kindAppend {
		index := b.Entries[0].GetIndex() - 1
		term, ok := x.term(index)
		if !ok {
			return c, kind, fmt.Errorf("entry %d does not join a Raft log that ends at %d", index+1, x.last().Index)
		}
		c.previous = Position{Index: index, Term: term}
	}
	if c.previous.Index < committed {
		return c, kind, fmt.Errorf("entry %d would be replaced, though the Raft log is committed up to %d", c.previous.Index+1, committed)
	}
	last := c.previous
	for _, e := range b.Entries {
		if e.GetIndex() != last.Index+1 || e.GetTerm() < last.Term {
			return c, kind, fmt.Errorf("entry %d of term %d cannot follow entry %d of term %d", e.GetIndex(), e.GetTerm(), last.Index, last.Term)
		}
		last = Position{Index: e.GetIndex(), Term: e.GetTerm()}
	}
	if c.hard.Commit > last.Index {
		return c, kind, fmt.Errorf("the commit index %d is past the end of the Raft log, %d", c.hard.Commit, last.Index)
	}
	return c, kind, nil
}

// publish shows readers a record that has been written.
func (l *Log) publish(c *change, kind recordKind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seg := l.segments[len(l.segments)-1]
	seg.end, seg.size = l.tail.end, l.tail.size
	l.index.add(seg, c, kind == kindReset)
	l.index.evict(l.opts.CacheBytes)
	l.dropKeptPromise()
}

// Roll starts a new segment now, and returns the index at which a Compact frees all earlier ones.
func (l *Log) Roll() (last uint64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.tail.stopped(); err != nil {
		return 0, err
	}
	if err := l.roll(); err != nil {
		return 0, l.fail(fmt.Errorf("write the Raft log in %s: %w", l.opts.Dir, err))
	}
	_, end := l.Bounds()
	return end.Index, nil
}

func (l *Log) roll() error {
	// The next header will say that all of this segment is durable.
	if err := l.tail.file.SyncData(); err != nil {
		return err
	}
	l.tail.durable = l.tail.end
	return l.startSegment()
}

func (l *Log) startSegment() error {
	t := &l.tail
	l.mu.Lock()
	c := change{hard: l.index.hard, generation: l.index.generation, previous: l.index.last()}
	damaged := t.seq <= l.condemned
	l.mu.Unlock()
	h := segmentHeader{owner: t.owner, seq: t.seq + 1, previousEnd: uint32(t.end)}
	size, err := createSegment(l.opts, h, c)
	if err != nil {
		return err
	}
	if !damaged {
		if err := t.write(kindContinued, t.begin()); err != nil {
			return err
		}
	}
	seg := &segment{segmentHeader: h, path: l.opts.path(h.seq), after: c.previous.Index, end: size, size: size}
	if seg.file, err = l.opts.FS.Open(seg.path); err != nil {
		return err
	}
	l.mu.Lock()
	l.segments = append(l.segments, seg)
	l.mu.Unlock()

	file, err := l.opts.FS.OpenReadWrite(seg.path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	old := t.file
	t.file, t.segmentHeader, t.durable, t.end, t.size, t.dirty = file, h, size, size, size, false
	if err = t.mark(l.claim(c.summary())); old != nil {
		err = errors.Join(err, old.Close())
	}
	return err
}

// claim returns what a proof says of a log that stands at s: that, or the promise which it has yet to make good.
func (l *Log) claim(s summary) summary {
	if s.last.Before(l.promised.last) {
		s.last, s.hard.Commit, s.owed = l.promised.last, l.promised.hard.Commit, true
	}
	return s
}

// LimitSegments lowers the size past which a new segment starts, for a disk with little room.
func (l *Log) LimitSegments(bytes int) { l.segmentLimit.Store(int64(bytes)) }

func (l *Log) segmentBytes() int {
	return min(l.opts.SegmentBytes, cmp.Or(int(l.segmentLimit.Load()), maxSegmentBytes))
}

// fail stops all later writes, and returns err.
func (l *Log) fail(err error) error {
	l.tail.failure.CompareAndSwap(nil, &err)
	return err
}
