package replica

import "go.etcd.io/raft/v3/raftpb"

// acks drops an acknowledgement that would tell the leader nothing. Raft announces each commit with an empty append, and
// a follower would answer that with the index that it has just acknowledged: a quarter of a lone write's messages.
//
// Only an append that raises the commit index goes unanswered. So if the first acknowledgement was lost, the leader's
// next probe gets one.
type acks struct {
	// term and index are those of the last one sent.
	term, index uint64
	skipNext    bool
}

func (a *acks) expect(app *raftpb.Message, commit uint64) {
	a.skipNext = len(app.GetEntries()) == 0 && app.GetTerm() == a.term && app.GetIndex() == a.index &&
		min(app.GetCommit(), app.GetIndex()) > commit
}

func isAck(m *raftpb.Message) bool { return m.GetType() == raftpb.MsgAppResp && !m.GetReject() }

// skips reports whether an outgoing message is such an acknowledgement.
func (a *acks) skips(m *raftpb.Message) bool {
	if !isAck(m) {
		return false
	}
	skipped := a.skipNext && m.GetTerm() == a.term && m.GetIndex() == a.index
	*a = acks{term: m.GetTerm(), index: m.GetIndex()}
	return skipped
}
