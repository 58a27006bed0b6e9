package replica

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
)

// Raft makes a message for each event, and a batch has many events. Each message costs its receiver a step, and each
// step may make more messages. So those that leave together are merged, where one can say it all.

// appendResponse adds m to outbox. An acknowledgement takes the place of one just before it that says no more.
func appendResponse(outbox []*raftpb.Message, m *raftpb.Message) []*raftpb.Message {
	if n := len(outbox); n > 0 && isAck(m) {
		if last := outbox[n-1]; isAck(last) && last.GetTo() == m.GetTo() && last.GetTerm() == m.GetTerm() && last.GetIndex() <= m.GetIndex() {
			outbox = outbox[:n-1]
		}
	}
	return append(outbox, m)
}

// appendApp adds a MsgApp to outbox. It joins the last message for its member if it continues that, and either of them
// only tells of a commit. That news does not join a large append, which it would have to wait for.
func appendApp(outbox []*raftpb.Message, app *raftpb.Message) []*raftpb.Message {
	for _, last := range slices.Backward(outbox) {
		if last.GetTo() != app.GetTo() {
			continue
		}
		continues := last.GetType() == raftpb.MsgApp && last.GetTerm() == app.GetTerm() &&
			last.GetIndex()+uint64(len(last.GetEntries())) == app.GetIndex()
		if !continues || large(app) || len(last.GetEntries()) > 0 && len(app.GetEntries()) > 0 {
			break
		}
		if last.Commit = app.Commit; len(app.GetEntries()) > 0 {
			last.Entries = app.Entries
		}
		return outbox
	}
	return append(outbox, app)
}
