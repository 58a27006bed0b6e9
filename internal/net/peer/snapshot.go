package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// maxSnapshots bounds the snapshots that a member receives at once: an old leader's, and a new one's.
const maxSnapshots = 2

// SendSnapshot sends a MsgSnap and the state that it stands for. It returns nil once the receiver's handler has.
func (t *Transport) SendSnapshot(ctx context.Context, msg *raftpb.Message, body io.WriterTo) error {
	err := t.observe(t.metrics.snapshotsSent, msg.GetTo(), func() error {
		l, err := t.linkTo(msg.GetTo())
		if err != nil {
			return err
		}
		frame, err := appendMessage(nil, msg)
		if err != nil {
			return err
		}
		reply, err := t.exchange(ctx, l, pathSnapshot, func(w *wire, out io.Writer) error {
			if err := w.write(frame); err != nil {
				return err
			}
			_, err := body.WriteTo(out)
			return err
		})
		if err != nil {
			return err
		}
		return reply.Close()
	})
	if err != nil {
		return fmt.Errorf("send a snapshot to member %x: %w", msg.GetTo(), err)
	}
	return nil
}

func (t *Transport) serveSnapshot(rw http.ResponseWriter, c caller) {
	from := c.MemberID
	if !t.snapshots.TryAcquire(1) {
		http.Error(rw, fmt.Sprintf("member %x is receiving %d snapshots already", t.self.MemberID, maxSnapshots), http.StatusTooManyRequests)
		return
	}
	w, err := t.accept(rw, c)
	if err != nil {
		t.snapshots.Release(1)
		return
	}
	defer w.close()
	sent, received := t.byteCounters(from)
	err = t.observe(t.metrics.snapshotsReceived, from, func() error {
		defer t.snapshots.Release(1)
		msg, err := t.readSnapshotMessage(w, from)
		if err != nil {
			return err
		}
		// A sender that only beats would otherwise keep out the next leader's snapshot.
		return t.handler.Snapshot(msg, peerhttp.CancelOnStall(&bodyReader{wire: w, received: received}, t.stallTimeout, w.cancel))
	})
	if err != nil {
		t.log.Warn("could not receive a snapshot", "peer", hex(from), "error", err)
	}
	timer := time.AfterFunc(t.handshakeTimeout(), w.close)
	defer timer.Stop()
	if newBodyWriter(w, sent).finish(err) == nil {
		w.awaitHangUp()
	}
}

func (t *Transport) readSnapshotMessage(w *wire, from uint64) (*raftpb.Message, error) {
	kind, payload, err := w.next()
	if err != nil {
		return nil, err
	}
	if kind != frameRaft {
		return nil, errors.New("the snapshot does not start with a Raft message")
	}
	msg, err := DecodeMessage(payload)
	if err != nil {
		return nil, err
	}
	if msg.GetType() != raftpb.MsgSnap || msg.GetFrom() != from || msg.GetTo() != t.self.MemberID || msg.GetSnapshot().GetMetadata() == nil {
		return nil, fmt.Errorf("the message is not a snapshot from member %x to member %x", from, t.self.MemberID)
	}
	return msg, nil
}
