package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	minWindowBytes = 1 << 20
	// The window is what a quorum takes in during an election timeout divided by this.
	windowsPerElection = 3
	// An entry that has waited this long is refused, if another can use the link. Its callers would time out while it
	// was on its way, and so would all those behind it.
	maxWindowWait = 5 * time.Second
)

// window keeps large entries out of a leader's log until the links have room for them. Nothing passes an entry that is
// in the log, so a grant, a lease's checkpoint and a hand-over each wait for all that is uncommitted.
//
// It grows while it holds entries back and commits are quick, and shrinks to the rate of commits when they are not.
// One entry always fits.
type window struct {
	term uint64
	// extra is the window's size beyond minWindowBytes.
	extra int
	// admitted and committed count the bytes of large entries.
	admitted, committed int64
	flights             []flight // oldest first
	ticks               int

	waiting      []waitingEntry // oldest first
	waitingBytes int
}

// flight is a large entry that is not committed yet.
type flight struct {
	// index is the entry's or a later one, and zero until Raft has handed the entry over.
	index uint64
	bytes int
	// How things stood when it was admitted.
	committed int64
	tick      int
	at        time.Time
}

type waitingEntry struct {
	proposal *raftpb.Message
	// serial is zero for a follower's entry.
	serial uint64
	since  time.Time
}

func (e waitingEntry) bytes() int { return len(e.proposal.GetEntries()[0].GetData()) }

func (w *window) fits(bytes int) bool {
	return len(w.flights) == 0 || int(w.admitted-w.committed)+bytes <= minWindowBytes+w.extra
}

// holdsBack reports whether an entry that has just come must wait.
func (w *window) holdsBack(bytes int) bool {
	return bytes > smallBytes && (len(w.waiting) > 0 || !w.fits(bytes))
}

// hold reports false if too much is waiting already.
func (w *window) hold(e waitingEntry) bool {
	if w.waitingBytes >= maxUncommittedBytes {
		return false
	}
	w.waiting, w.waitingBytes = append(w.waiting, e), w.waitingBytes+e.bytes()
	return true
}

// count notes an entry that Raft has taken.
func (w *window) count(bytes int, now time.Time) {
	if bytes > smallBytes {
		w.admitted += int64(bytes)
		w.flights = append(w.flights, flight{bytes: bytes, committed: w.committed, tick: w.ticks, at: now})
	}
}

// appended takes the entries that Raft has added to the log.
func (w *window) appended(entries []*raftpb.Entry) {
	for i := len(w.flights) - 1; i >= 0 && w.flights[i].index == 0 && len(entries) > 0; i-- {
		w.flights[i].index = entries[len(entries)-1].GetIndex()
	}
}

// slideWindow makes room for what has been committed.
func (r *Replica) slideWindow() {
	w, target, done := &r.window, max(r.cfg.ElectionTicks/windowsPerElection, 1), 0
	for _, f := range w.flights {
		if f.index == 0 || f.index > r.commit {
			break
		}
		done++
		w.committed += int64(f.bytes)
		took := w.ticks - f.tick
		// A slow disk wants large batches, where a slow link wants a short queue.
		if took <= target || r.cfg.Now().Sub(f.at) < 3*r.disk.lastAppendTook {
			if len(w.waiting) > 0 {
				w.extra += f.bytes
			}
			continue
		}
		extra := max(int(w.committed-f.committed)*target/took-minWindowBytes, 0)
		if took <= r.cfg.ElectionTicks { // it may be a hiccup, which halves the window at most
			extra = max(extra, w.extra-f.bytes/2)
		}
		w.extra = min(w.extra, extra)
	}
	w.flights = slices.Delete(w.flights, 0, done)
}

// admitWaiting puts in the log the entries that now fit. This member's own are dropped if their callers have left.
func (r *Replica) admitWaiting() {
	w := &r.window
	for len(w.waiting) > 0 && w.fits(w.waiting[0].bytes()) && !r.paused() && !r.ineligible {
		e := w.waiting[0]
		w.waiting[0], w.waiting, w.waitingBytes = waitingEntry{}, w.waiting[1:], w.waitingBytes-e.bytes()
		switch {
		case e.serial != 0 && !r.proposals.awaits(e.serial):
		case len(w.waiting) > 0 && r.cfg.Now().Sub(e.since) > maxWindowWait:
			r.turnAway(e.proposal)
		default:
			r.admit(e.proposal)
		}
	}
}

func (r *Replica) turnAway(proposal *raftpb.Message) {
	// One of an earlier term is its proposer's to send again.
	if header, err := command.ReadHeader(proposal.GetEntries()[0].GetData()); err == nil && header.Term == r.term {
		r.refuse(header, ErrOverloaded)
	}
}

func (r *Replica) admit(proposal *raftpb.Message) {
	if err := r.node.Step(proposal); err != nil {
		r.cfg.Logger.Debug("dropped a proposal", "error", err)
		return
	}
	r.window.count(len(proposal.GetEntries()[0].GetData()), r.cfg.Now())
}

// followLinks does what the state of the links calls for. What a leader held back ends with its term, and its
// proposers send it again in the next.
func (r *Replica) followLinks() {
	if r.role != raft.StateLeader || r.window.term != r.term {
		r.window, r.backlogs = window{term: r.term}, backlogs{}
		return
	}
	r.announceCommits()
	r.slideWindow()
	r.admitWaiting()
}
