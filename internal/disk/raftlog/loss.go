package raftlog

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

// Damage splits a log into runs of entries. One of them is the log's index. The others stay in their segments until the
// loss has been made good, since they may be the last copy of an entry.

// Loss is what a log had synced, and lacks.
type Loss struct {
	// After is the last index that the log has.
	After uint64
	// Last is the entry at which it ended, and Commit the commit index that it had then.
	Last   Position
	Commit uint64
}

// Count returns how many entries are lacking. It is one if the log has another entry in the place of the last.
func (l Loss) Count() uint64 { return max(l.Last.Index, l.After+1) - l.After }

// Entries names the entries that are lacking.
func (l Loss) Entries() string {
	if l.Count() == 1 {
		return fmt.Sprintf("entry %d", l.Last.Index)
	}
	return fmt.Sprintf("the %d entries from %d to %d", l.Count(), l.After+1, l.Last.Index)
}

// Loss reports whether the log is behind what it had synced. That lasts, across restarts, until appends have brought it
// as far again, or to an entry of a later term.
func (l *Log) Loss() (Loss, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Loss{After: l.index.last().Index, Last: l.promised.last, Commit: l.promised.hard.Commit}, l.lost()
}

func (l *Log) lost() bool { return l.index.last().Before(l.promised.last) }

func (l *Log) dropKeptPromise() {
	if !l.lost() {
		l.promised, l.runs = summary{}, nil
	}
}

// settle takes the commit index from the promise, if the log keeps it.
func (l *Log) settle() {
	if l.index.holds(l.promised.last) {
		l.index.hard.Commit = max(l.index.hard.Commit, l.promised.hard.Commit)
	}
}

// switchRun makes the index the run that holds p and reaches furthest back, or else an empty one that starts after p.
func (l *Log) switchRun(p Position) {
	old, best := l.index, -1
	for i := range l.runs {
		if l.runs[i].holds(p) && (best < 0 || l.runs[i].base.Index < l.runs[best].base.Index) {
			best = i
		}
	}
	if best < 0 {
		l.index, l.runs = index{base: p, evicted: p.Index, hard: HardState{Commit: p.Index}}, append(l.runs, old)
	} else {
		l.index, l.runs[best] = l.runs[best], old
	}
	l.index.hard.Term, l.index.hard.Vote, l.index.generation = old.hard.Term, old.hard.Vote, old.generation
}

// Continue chooses the run that follows a state, whose last entry is at. It must come before Resume. It reports false
// if no damage to the log explains why that lacks the entry.
func (l *Log) Continue(at Position) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.index.holds(at) {
		return true
	}
	if l.damage == nil && at.Index < l.index.base.Index && l.provenFirst != 0 && l.provenFirst < l.segments[0].seq {
		l.damage = &DamageError{Path: l.opts.path(l.provenFirst), Reason: reasonMissing}
	}
	_, spans := l.index.term(at.Index)
	if l.damage == nil || at.Index > l.promised.last.Index || at.Term > l.promised.last.Term || spans && at.Index <= l.index.hard.Commit {
		return false
	}
	l.switchRun(at)
	l.settle()
	return true
}

// PresumeLoss makes a log open that cannot tell what it held last, or that ends before its state. It will say that it has
// lost the entry after the last one known. Its vote may be forgotten, so this is only for a member that is alone.
func PresumeLoss(opts Options, state Swap) error {
	r := replay{Log: &Log{opts: opts}}
	r.tail.failure.Store(&errNotResumed)
	err := r.run()
	if damage, found := errors.AsType[*DamageError](err); found && damage.HidesEnd {
		err = nil
	}
	if err = errors.Join(err, r.Close()); err != nil {
		return err
	}
	p := proof{place{r.tail.seq + 1, segmentHeaderBytes + 1}, summary{generation: state.Generation, last: state.At, owed: true}}
	if p.last.Before(r.written.last) {
		p.last = r.written.last
	}
	p.last.Index++
	p.hard.Term = max(r.written.hard.Term, p.last.Term)
	var file proofFile
	return errors.Join(file.open(opts, p, r.provenFirst), file.close(), durable.SyncDir(opts.FS, opts.Dir))
}

// AcceptLoss gives up the entries that the log lacks.
func (l *Log) AcceptLoss() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	l.promised, l.runs, l.damage = summary{}, nil, nil
	l.mu.Unlock()
	if _, err := l.append(Batch{}, true); err != nil {
		return err
	}
	return l.SyncProof()
}

// Ancestors returns entries that lead up to anchor, from any run that holds it. They follow previous, which has the
// index after if the run reaches back so far. Otherwise there are none, and previous is where the run starts.
func (l *Log) Ancestors(anchor Position, after, maxBytes uint64) (previous Position, entries []*raftpb.Entry, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if after >= anchor.Index || l.segments == nil {
		return previous, nil, false
	}
	for _, run := range append([]index{l.index}, l.runs...) {
		if !run.holds(anchor) || run.base == anchor {
			continue
		}
		if term, reaches := run.term(after); !reaches {
			if !found || run.base.Index < previous.Index {
				previous, found = run.base, true
			}
		} else if entries, err := l.read(&run, after+1, anchor.Index+1, maxBytes); err == nil {
			return Position{Index: after, Term: term}, entries, true
		}
	}
	return previous, nil, found
}
