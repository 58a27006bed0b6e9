package core

import (
	"time"

	"go.etcd.io/raft/v3"
)

// LinkState is the state of the connection to a peer.
type LinkState int

const (
	// LinkDown says nothing about the peer's process.
	LinkDown LinkState = iota
	LinkUp
	// LinkDead means that the connection ended and a new one was refused, so the process is most likely gone.
	LinkDead
)

// roster is what this member has seen of each member, itself included.
type roster map[uint64]*Peer

func (r roster) get(id uint64, now time.Time) *Peer {
	if r[id] == nil {
		r[id] = &Peer{ID: id, Since: now}
	}
	return r[id]
}

func (r roster) setLink(id uint64, up bool, now time.Time) {
	p := r.get(id, now)
	if p.Connected != up {
		p.Connected, p.Since = up, now
	}
	if !up {
		p.Report = nil
	}
}

// Link says how the connection to a peer has changed.
func (c *Core) Link(peer uint64, link LinkState) {
	c.roster.setLink(peer, link == LinkUp, c.now)
	c.replica.SetReachable(peer, link == LinkUp)
	switch {
	case link == LinkUp && c.seen.Leader == raft.None && c.failover.active:
		c.failover.until = c.now.Add(c.cfg.ElectionTimeout)
	case link == LinkUp && c.seen.Leader == raft.None:
		c.hurryElection(raft.None)
	case link == LinkUp && peer == c.seen.Leader:
		c.asker.askAllAgain()
	case link == LinkDead && peer == c.seen.Leader:
		c.replica.ForgetLeader()
		c.hurryElection(peer)
	}
	if link == LinkUp {
		c.noteTo(peer).Report = c.report() // it may be waiting to hear how far this member is
	} else {
		c.agreement.forget(peer)
	}
}

// Outlook returns what the member knows now. It is valid until the next input.
func (c *Core) Outlook() *Outlook {
	o := &Outlook{
		Now:             c.now,
		ElectionTimeout: c.cfg.ElectionTimeout,
		Self:            c.id,
		Leader:          c.seen.Leader,
		Term:            c.seen.Term,
		Leading:         c.leading(),
		Commit:          c.seen.Commit,
		View:            c.view,
		History:         c.history(),
	}
	self := c.roster[c.id]
	self.Report, self.HeardAt = c.report(), c.now

	match := map[uint64]uint64{}
	c.replica.Progress(func(id, index uint64) { match[id] = index })
	cluster := c.view.Cluster()
	for _, m := range cluster.Members() {
		p := *c.roster.get(m.ID, c.now)
		p.Learner, p.Match = m.Learner, match[m.ID]
		o.Members = append(o.Members, p)
	}
	for id := range c.roster {
		if id != c.id && cluster.Removed(id) {
			delete(c.roster, id)
			c.agreement.forget(id)
		}
	}
	return o
}
