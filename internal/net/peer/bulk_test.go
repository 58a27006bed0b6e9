package peer

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

// heldAppends takes no append until it is released, and so leaves them in the sockets and the queue.
type heldAppends struct {
	*node
	release chan struct{}
}

func (h heldAppends) Raft(msgs []*raftpb.Message) {
	if msgs[0].GetType() == raftpb.MsgApp {
		<-h.release
	}
	h.node.Raft(msgs)
}

func TestUrgentMessagesPassBulk(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	a, b := startNode(t, 1), startNode(t, 2, func(n *node, o *Options) { o.Handler = heldAppends{n, release} })
	connect(t, a, b)
	for m := []*raftpb.Message{appendOf(1, 2, 1, make([]byte, 1<<20))}; a.metric(t, "peer_sent_failures_total") == 0; {
		a.Send(m)
	}
	proposal := appendOf(1, 2, 0, []byte("a grant"))
	proposal.Type = raftpb.MsgProp.Enum()
	a.Send([]*raftpb.Message{heartbeatOf(1), proposal})
	a.SendControl(2, []byte("a keep-alive"))
	b.awaitMessages(t, 2)
	b.awaitControl(t, "a keep-alive")
}

// dialled keeps the connections that a node has opened.
type dialled struct {
	mu    sync.Mutex
	conns []net.Conn
}

func (d *dialled) tweak(_ *node, o *Options) {
	o.Dialer = peerhttp.NewDialer(nil)
	o.Prover = NewProver(ProverOptions{}) // its callbacks are not counted
	o.Dialer.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		d.mu.Lock()
		defer d.mu.Unlock()
		d.conns = append(d.conns, conn)
		return conn, err
	}
}

func TestAStreamEndsWithEitherConnection(t *testing.T) {
	for fromLast := range 2 {
		var d dialled
		a, b := startNode(t, 1, d.tweak), startNode(t, 2)
		connect(t, a, b)
		d.mu.Lock()
		d.conns[len(d.conns)-1-fromLast].Close()
		d.mu.Unlock()
		eventually(t, "the stream has ended, and is back", func() bool {
			return slices.Equal(eventsOf[roster.LinkState](a), []roster.LinkState{roster.LinkUp, roster.LinkDown, roster.LinkUp})
		})
		a.Send([]*raftpb.Message{appendOf(1, 2, 1, nil), heartbeatOf(1)})
		b.awaitMessages(t, 2)
	}
}

func TestASecondConnectionNeedsAnUnusedName(t *testing.T) {
	a := startNode(t, 1)
	from := admission.Hello{ClusterID: testCluster, MemberID: 2}
	open, ended := a.newBulkSlot(from), a.newBulkSlot(from)
	defer a.endBulkSlot(open)
	a.endBulkSlot(ended)
	for i, try := range []struct {
		name string
		want int
	}{{"made up", http.StatusGone}, {ended.name, http.StatusGone}, {open.name, http.StatusSwitchingProtocols}, {open.name, http.StatusGone}} {
		if code := knock(t, a, pathStream, func(_ *admission.Hello, header http.Header) { header.Set(headerBulk, try.name) }); code != try.want {
			t.Errorf("try %d got %d, want %d", i, code, try.want)
		}
	}
}
