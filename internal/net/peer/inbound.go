package peer

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"sync"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/admission"
)

var (
	errReplaced = errors.New("the peer opened a newer stream")
	errUnlisted = errors.New("the peer is no longer a member")
)

// inbound is the stream from a peer.
type inbound struct {
	wire   *wire
	serial uint64
	// done is closed once nothing more will be delivered from it.
	done chan struct{}
}

func (t *Transport) serveStream(rw http.ResponseWriter, from caller) {
	slot := t.newBulkSlot(from.Hello)
	defer t.endBulkSlot(slot)
	from.bulkName = slot.name
	serial := t.beginHandshake(from.MemberID)
	w, err := t.accept(rw, from)
	if err != nil {
		t.endHandshake(from.MemberID)
		return
	}
	defer w.close()
	in := &inbound{wire: w, serial: serial, done: make(chan struct{})}
	defer close(in.done)
	l, previous := t.attach(from.Hello, in)
	t.endHandshake(from.MemberID)
	if l == nil {
		return
	}
	defer t.detach(l, in)
	if previous != nil {
		previous.wire.cancel(errReplaced)
		<-previous.done
	}
	// The second connection ends with the first, so that nothing is delivered once the peer counts as dead.
	var second sync.WaitGroup
	second.Go(func() { t.receiveBulk(w.ctx, l, slot) })
	t.receiveAll(l, w, from.Hello)
	w.cancel(net.ErrClosed)
	second.Wait()
}

func (t *Transport) receiveAll(l *link, w *wire, from admission.Hello) {
	if err := t.receive(l, w, from); err != nil && w.ctx.Err() == nil {
		l.metrics.receiveFailures.Inc()
		if !gone(err) {
			l.dropLog.Do(func() { t.log.Warn("closed the stream from a peer", "peer", hex(l.id), "error", err) })
		}
	}
}

// receive delivers what comes on w. The handler is called on this goroutine, with all that one read yielded.
func (t *Transport) receive(l *link, w *wire, from admission.Hello) error {
	var (
		batch    []*raftpb.Message
		received int
	)
	deliver := func() {
		l.metrics.receivedBytes.Add(float64(received))
		if len(batch) > 0 {
			t.handler.Raft(batch)
		}
		batch, received = nil, 0
	}
	defer deliver()
	for {
		if !w.frames.ready() {
			deliver()
		}
		kind, payload, err := w.frames.next()
		if err != nil {
			return err
		}
		switch kind {
		case frameRaft:
			received += frameHeaderBytes + len(payload)
			m, err := DecodeMessage(payload)
			if err != nil {
				return err
			}
			if Streamable(m, l.id, t.self.MemberID) {
				batch = append(batch, m)
			} else {
				l.metrics.receiveFailures.Inc()
			}
		case frameControl:
			received += frameHeaderBytes + len(payload)
			deliver()
			t.handler.Control(l.id, bytes.Clone(payload))
		case frameBeat:
			// What this member knows of the peer may have changed. Its next dial is told why.
			if refusal := t.handler.Admit(from); refusal != nil {
				return refusal
			}
			w.echo(payload)
		case frameEnd:
			return nil
		}
	}
}

// Streamable reports whether m may come on the stream between these members. It lists what is allowed, because
// Raft obeys its local messages without a look at their term.
func Streamable(m *raftpb.Message, from, to uint64) bool {
	if m.GetTo() != to || m.GetSnapshot() != nil || len(m.GetResponses()) > 0 {
		return false
	}
	switch m.GetType() {
	case raftpb.MsgTransferLeader: // its From names the member that is to lead
		return true
	case raftpb.MsgProp, raftpb.MsgReadIndex: // Raft takes the first entry for granted
		return m.GetFrom() == from && len(m.GetEntries()) > 0
	case raftpb.MsgApp, raftpb.MsgAppResp, raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp,
		raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgPreVote, raftpb.MsgPreVoteResp,
		raftpb.MsgTimeoutNow, raftpb.MsgReadIndexResp:
		return m.GetFrom() == from
	}
	return false
}
