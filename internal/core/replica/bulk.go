package replica

import (
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// smallBytes is the most that an entry or a message may hold and not hold up others: 8 ms at 2 MB a second.
const smallBytes = 16 << 10

// Bulk reports whether a message may wait for the link. Any other is urgent, and must pass those that do.
// Every append is bulk, even an empty one, since Raft rejects one that has passed another.
func Bulk(m *raftpb.Message) bool {
	switch m.GetType() {
	case raftpb.MsgApp, raftpb.MsgSnap:
		return true
	case raftpb.MsgProp:
		return large(m)
	}
	return false
}

func large(m *raftpb.Message) bool { return EntryBytes(m) > smallBytes }

// EntryBytes returns the size of the data in a message's entries.
func EntryBytes(m *raftpb.Message) (bytes int64) {
	for _, e := range m.GetEntries() {
		bytes += int64(len(e.GetData()))
	}
	return bytes
}

// backlog is the appends that a leader has sent to one member. Raft takes them to be as quick as its heartbeats: it
// tells of commits in them, and answers each reply to a heartbeat with another.
type backlog struct {
	// last ends the latest large append, and due is what last was at the previous tick.
	last, due uint64
	// slowTicks is above zero for an election timeout after an append has taken more than a tick.
	slowTicks int
	// latest is the latest append since the previous tick.
	latest span
	// announced is the commit index that was last sent ahead of the appends.
	announced uint64
}

// span is the entries that an append holds, after the one that it builds on.
type span struct{ after, entries uint64 }

// backlogs has the members that have been sent a large append in this term.
type backlogs struct {
	of      map[uint64]*backlog
	anySlow bool
}

// worthSending looks at an append that Raft wants sent, and may take its entries out.
func (r *Replica) worthSending(app *raftpb.Message) bool {
	b := r.backlogs.of[app.GetTo()]
	switch {
	case !large(app):
	case r.probing(app.GetTo()):
		// Raft repeats a probe until it is answered, and needs no entries to find where the logs match.
		app.Entries = nil
	default:
		if b == nil {
			b = &backlog{}
			r.backlogs.add(app.GetTo(), b)
		}
		b.last = app.GetIndex() + uint64(len(app.GetEntries()))
	}
	if b == nil || b.slowTicks == 0 {
		return true
	}
	previous := b.latest
	b.latest = span{app.GetIndex(), uint64(len(app.GetEntries()))}
	return b.latest != previous
}

func (bs *backlogs) add(member uint64, b *backlog) {
	if bs.of == nil {
		bs.of = map[uint64]*backlog{}
	}
	bs.of[member] = b
}

func (r *Replica) probing(member uint64) bool {
	p, known := r.progressOf(member)
	return known && p.State == tracker.StateProbe
}

func (r *Replica) tickBacklogs() {
	r.backlogs.anySlow = false
	r.Progress(func(member, match uint64) {
		b := r.backlogs.of[member]
		if b == nil {
			return
		}
		if b.slowTicks = max(b.slowTicks-1, 0); match < b.due {
			b.slowTicks = r.cfg.ElectionTicks
		}
		b.due, b.latest = b.last, span{}
		r.backlogs.anySlow = r.backlogs.anySlow || b.slowTicks > 0
	})
}

// announceCommits tells slow members of a commit by a heartbeat, so that their reads do not wait for the next append.
func (r *Replica) announceCommits() {
	if !r.backlogs.anySlow || r.ineligible {
		return
	}
	r.Progress(func(member, match uint64) {
		// A heartbeat may commit only what its receiver has acknowledged.
		if b, commit := r.backlogs.of[member], min(match, r.commit); b != nil && b.slowTicks > 0 && commit > b.announced {
			b.announced = commit
			r.outbox = append(r.outbox, &raftpb.Message{
				Type: raftpb.MsgHeartbeat.Enum(), From: new(r.cfg.ID), To: new(member), Term: new(r.term), Commit: new(commit),
			})
		}
	})
}
