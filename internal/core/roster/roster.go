package roster

import (
	"github.com/quoinkv/quoin/internal/core/control"
)

// LinkState is how the connection to a peer stands. A link starts down.
type LinkState uint8

const (
	// LinkDown means that the peer cannot be reached. It may well be running.
	LinkDown LinkState = iota
	LinkUp
	// LinkDead means that the connection broke, nothing more will be delivered from it, and the peer's address turns a
	// new dial away. It is strong evidence that the process has ended, but no proof.
	LinkDead
)

// Roster holds the link to each member, and its last report. A member is on its own roster.
type Roster struct {
	self    *Self
	members map[uint64]*Member
}

// New returns the roster of a member that has just started.
func New(self *Self) *Roster {
	r := &Roster{self: self, members: map[uint64]*Member{}}
	r.SetLink(self.ID, LinkUp)
	return r
}

func (r *Roster) get(id uint64) *Member {
	if r.members[id] == nil {
		r.members[id] = &Member{ID: id, Since: r.self.Now}
	}
	return r.members[id]
}

// SetLink takes a change in the connection to a member.
func (r *Roster) SetLink(id uint64, link LinkState) {
	m, up := r.get(id), link == LinkUp
	if m.Connected != up {
		m.Connected, m.Since = up, r.self.Now
	}
	if !up {
		m.Report = nil
	}
}

// Hear takes a member's report.
func (r *Roster) Hear(from uint64, report *control.Report) {
	m := r.get(from)
	m.Report, m.HeardAt = report, r.self.Now
}

// Room returns what a member last said of its room, or nil.
func (r *Roster) Room(id uint64) *control.Room {
	if m := r.members[id]; m != nil {
		return m.Report.GetRoom()
	}
	return nil
}

// View returns the cluster as it is now. match has how much of the log each member holds.
func (r *Roster) View(match map[uint64]uint64) *View {
	v := &View{Self: *r.self}
	for _, listed := range v.State.Cluster().Members() {
		m := *r.get(listed.ID)
		m.Learner, m.Match = listed.Learner, match[m.ID]
		v.Members = append(v.Members, m)
	}
	if leader := r.members[v.Raft.Leader]; leader != nil {
		v.Leader = *leader
	}
	return v
}

// DropRemoved forgets the peers that the cluster has removed, and calls dropped for each.
func (r *Roster) DropRemoved(dropped func(id uint64)) {
	for id := range r.members {
		if id != r.self.ID && r.self.State.Cluster().Removed(id) {
			delete(r.members, id)
			dropped(id)
		}
	}
}
