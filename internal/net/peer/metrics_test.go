package peer

import (
	"bytes"
	"io"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
)

func TestAFormerPeerLeavesNoSeries(t *testing.T) {
	a, b := startPair(t, onSnapshot(func(_ *raftpb.Message, body io.Reader) error {
		_, err := io.Copy(io.Discard, body)
		return err
	}))
	send := func(state io.WriterTo) error { return a.SendSnapshot(t.Context(), snapshotMessage(1, 2), state) }
	hasNone := func(n *node) bool {
		families, err := n.metrics.Gather()
		return err == nil && len(families) == 0
	}
	if err := send(bytes.NewReader(nil)); err != nil {
		t.Fatal(err)
	}
	// This transfer outlasts the links, however it ends, and the next finds none.
	_ = send(writerTo(func(io.Writer) error {
		a.SetPeers(nil)
		b.SetPeers(nil)
		eventually(t, "the series are gone", func() bool { return hasNone(a) && hasNone(b) })
		return nil
	}))
	wantError(t, send(bytes.NewReader(nil)), errUnknownPeer.Error())
	if !hasNone(a) || !hasNone(b) {
		t.Error("the series have come back")
	}
}
