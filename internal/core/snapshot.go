package core

import "go.etcd.io/raft/v3/raftpb"

// beginSnapshot reports whether a MsgSnap may go out. A state that is in doubt is never passed on.
func (c *Core) beginSnapshot(m *raftpb.Message) bool {
	if !c.fit() {
		c.replica.SnapshotSent(m.GetTo(), false)
		return false
	}
	c.catchingUp[m.GetTo()] = m.GetSnapshot().GetMetadata().GetIndex()
	return true
}

// SnapshotSent says how the transfer for a MsgSnap ended.
func (c *Core) SnapshotSent(peer uint64, ok bool) {
	c.replica.SnapshotSent(peer, ok)
	if !ok {
		delete(c.catchingUp, peer)
	}
}

// OfferSnapshot takes a MsgSnap whose state has been staged. If it reports false, the driver discards that state.
func (c *Core) OfferSnapshot(m *raftpb.Message) (accepted bool) {
	if c.AwaitsSnapshot() || m.GetType() != raftpb.MsgSnap || c.replica.Step(m) != nil {
		return false
	}
	c.send(c.replica.Flush())
	return c.AwaitsSnapshot()
}

// AwaitsSnapshot reports whether a snapshot has been accepted and not yet installed. No other is taken meanwhile.
func (c *Core) AwaitsSnapshot() bool { return c.replica.AwaitsSnapshot() }

// KeepFrom returns the index from which the log should be kept, or zero. Were it cut while a peer takes in a
// snapshot, that peer would need another, and under load might never catch up.
func (c *Core) KeepFrom() (index uint64) {
	for _, needed := range c.catchingUp {
		if index == 0 || needed < index {
			index = needed
		}
	}
	return index
}

func (c *Core) followCatchUp(o *Outlook) {
	for id, needed := range c.catchingUp {
		if p, _ := o.Member(id); !o.Leading || !p.Connected || p.Match >= c.seen.Applied {
			delete(c.catchingUp, id)
		} else {
			c.catchingUp[id] = max(needed, p.Match)
		}
	}
}
