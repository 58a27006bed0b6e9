package sim

import (
	"cmp"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// origin returns how a new data directory came about. A joiner is told that by the cluster.
func (n *node) origin() *command.History {
	switch {
	case !n.founder:
		return cmp.Or(n.ledger.history, n.ledger.origin)
	case n.cfg.Restored:
		return &command.History{Cause: command.History_RESTORED, Raises: true}
	}
	return &command.History{Cause: command.History_FOUNDED}
}

// listens reports whether clients reach the process. A server opens its client port once it is ready. Only a restored
// cluster depends on that, so the others are called at any time.
func (p *process) listens() bool { return !p.cfg.Restored || p.status.Ready }

// fork begins a new history with a raised revision, as a member does that finds other writes in its backups.
func (n *node) fork() {
	p := n.proc
	if p == nil {
		return
	}
	p.look(func(view *state.View) {
		if old := view.Cluster().History(); old != nil {
			p.order(&command.Command{Op: &command.Command_BeginHistory{BeginHistory: &command.History{
				Id: n.rng.Uint64() | 1, Cause: command.History_FORKED, Start: old.GetStart(), Root: old.GetRoot(),
				Parent: &command.History_Parent{Id: old.GetId()},
				Raises: true, RaisedTo: state.RaisedRevision(view.Revision(), n.clock()),
			}}})
		}
	})
}

// commitHistory holds a cluster to one history, which only a fork of it replaces, and to a revision that never falls.
func (l *ledger) commitHistory(at raftlog.Position, h *command.History, err error) {
	w, forked := l.w, h.GetCause() == command.History_FORKED
	follows := forked == (l.history != nil) && (!forked || h.GetParent().GetId() == l.history.GetId())
	valid := follows && (!h.GetRaises() || h.GetRaisedTo() > l.state.Revision)
	w.notef("entry %d begins the history %x: %v", at.Index, h.GetId(), err)
	switch {
	case valid != (err == nil):
		w.failf("the history %v, after %v at revision %d, is applied with the error %v", h, l.history, l.state.Revision, err)
	case !valid:
		return
	case !forked:
		l.checkFirstHistory(h)
	}
	if l.history = h; h.GetRaises() {
		w.reachIf(forked && len(w.watchers) > 0, RaisedAtFork)
		l.commitCall(at, w.clients.ownCall(l.proposedAt[at], model.Request{Kind: model.Raise, Revision: h.GetRaisedTo()}), nil)
	}
}

// checkFirstHistory requires that a restored cluster raises its revision before any client has seen one, or never.
func (l *ledger) checkFirstHistory(h *command.History) {
	w := l.w
	cause := l.origin.GetCause()
	if w.beganMixed() {
		cause = command.History_CONVERTED
	}
	switch {
	case h.GetId() == 0 || h.GetRoot() != h.GetId() || h.GetStart() != l.origin.GetStart() || h.GetCause() != cause:
		w.failf("the founders began with %v, and the history is %v", l.origin, h)
	case h.GetRaises() != (w.cfg.Restored && !l.settled):
		w.failf("the history is %v, with a restore: %v, and a lower level before it: %v", h, w.cfg.Restored, l.settled)
	case h.GetRaises() && w.clients.revision != 0:
		w.failf("a client was told of revision %d before the raise", w.clients.revision)
	}
	w.reachIf(h.GetRaises(), RaisedAtRestore)
	w.reachIf(l.settled && w.clients.revision > 1, HistoryInService)
}
