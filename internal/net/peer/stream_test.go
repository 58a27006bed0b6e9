package peer

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

func TestEachClassOfMessagesKeepsItsOrder(t *testing.T) {
	a, b := startPair(t)
	var bulk, urgent []any
	for i := range uint64(500) {
		size := int(i * i % 3000)
		if i%250 == 7 {
			size = keptBufferBytes + 1
		}
		m := appendOf(1, 2, i, bytes.Repeat([]byte{byte(i)}, size+1))
		a.Send([]*raftpb.Message{m})
		if bulk = append(bulk, m); i%3 == 0 {
			beat, message := heartbeatOf(i), strconv.FormatUint(i, 10)
			a.Send([]*raftpb.Message{beat})
			a.SendControl(2, []byte(message))
			urgent = append(urgent, beat, message)
		}
	}
	eventually(t, "all has arrived", func() bool { return len(b.events()) == 1+len(bulk)+len(urgent) })
	for i, got := range b.events()[1:] {
		m, isRaft := got.(*raftpb.Message)
		class := &urgent
		if isRaft && m.GetType() == raftpb.MsgApp {
			class = &bulk
		}
		if want, _ := (*class)[0].(*raftpb.Message); got != (*class)[0] && (!isRaft || !proto.Equal(m, want)) {
			t.Fatalf("event %d is not what was sent", i)
		}
		*class = (*class)[1:]
	}
	eventually(t, "both ends have counted the same bytes", func() bool {
		n := a.metric(t, "peer_sent_bytes_total")
		return n > 2*keptBufferBytes && n == b.metric(t, "peer_received_bytes_total")
	})
}

type countingListener struct {
	net.Listener
	reads *atomic.Int64
}

type countingConn struct {
	net.Conn
	reads *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.reads}, err
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.reads.Add(1)
	}
	return n, err
}

func TestABatchTravelsTogether(t *testing.T) {
	l := countingListener{listen(t, "tcp", "127.0.0.1:0"), new(atomic.Int64)}
	a, b := startNode(t, 1), startNodeOn(t, 2, l, "http://"+l.Addr().String())
	connect(t, a, b)
	a.SendControl(2, []byte("settled"))
	b.awaitControl(t, "settled")
	a.Send([]*raftpb.Message{appendOf(1, 2, 0, nil)})
	b.awaitMessages(t, 1)
	before := l.reads.Load()
	var batch []*raftpb.Message
	for i := range uint64(50) {
		batch = append(batch, appendOf(1, 2, i, []byte("x")))
	}
	a.Send(batch)
	b.awaitMessages(t, 1+len(batch))
	if reads := l.reads.Load() - before; reads > 1 {
		t.Errorf("the batch took %d reads", reads)
	}
}

func TestOnlyAPeersOwnNetworkMessagesAreDelivered(t *testing.T) {
	a, b := startPair(t)
	of := func(kind raftpb.MessageType) *raftpb.Message {
		return &raftpb.Message{Type: &kind, From: new(uint64(1)), To: new(uint64(2))}
	}
	bad := []*raftpb.Message{
		appendOf(3, 2, 1, nil), of(raftpb.MsgHup), of(raftpb.MsgStorageAppendResp), of(raftpb.MsgForgetLeader),
		of(raftpb.MsgSnap), of(raftpb.MsgSnapStatus), of(raftpb.MsgProp), of(raftpb.MsgReadIndex), of(99),
	}
	a.Send(append(bad, of(raftpb.MsgHeartbeat)))
	a.SendControl(2, []byte("end"))
	b.awaitControl(t, "end")
	eventually(t, "each has been counted", func() bool { return b.metric(t, "peer_received_failures_total") == float64(len(bad)) })
	if got := eventsOf[*raftpb.Message](b); len(got) != 1 || got[0].GetType() != raftpb.MsgHeartbeat {
		t.Errorf("delivered %v, want the heartbeat alone", got)
	}
}

func TestEveryScheme(t *testing.T) {
	certified := httptest.NewTLSServer(nil) // for its certificate, which covers 127.0.0.1 and example.com
	certified.Close()
	trust := certified.Client().Transport.(*http.Transport).TLSClientConfig
	trust.ServerName = "example.com"
	t.Chdir(t.TempDir())
	for _, form := range []string{"http://localhost:%s", "https://127.0.0.1:%s", "unix://a:%s", "unixs://b:%s", "unix:c%s", "unix://./d%s"} {
		t.Run(form, func(t *testing.T) {
			start := func(id uint64) *node {
				var l net.Listener
				url := fmt.Sprintf(form, hex(id))
				if _, file, _ := strings.Cut(url, ":"); strings.HasPrefix(form, "unix") {
					l = listen(t, "unix", strings.TrimPrefix(file, "//"))
				} else {
					l = listen(t, "tcp", "127.0.0.1:0")
					url = fmt.Sprintf(form, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
				}
				if strings.Contains(form, "s://") {
					l = tls.NewListener(l, certified.TLS)
				}
				return startNodeOn(t, id, l, url, func(_ *node, o *Options) { o.Dialer = peerhttp.NewDialer(func() *tls.Config { return trust }) })
			}
			a, b := start(1), start(2)
			connect(t, a, b)
			a.SendControl(2, []byte("hello"))
			b.awaitControl(t, "hello")

			_, _, err := a.dialer.Fetch(t.Context(), peerhttp.Request{PeerURL: b.url, Path: pathStream}, 0)
			if status, ok := errors.AsType[*peerhttp.StatusError](err); !ok || status.Code != http.StatusUpgradeRequired {
				t.Errorf("a plain request got %v", err)
			}
			b.kill()
			a.awaitLink(t, roster.LinkDead)
		})
	}
}

// The timeout is a minute, so only the broken socket can have told.
func TestDeathIsReportedAfterTheLastMessage(t *testing.T) {
	for name, start := range map[string]func() *node{
		"direct":  func() *node { return startNode(t, 2) },
		"proxied": func() *node { n, _ := startProxiedNode(t, 2); return n },
	} {
		a, b := startNode(t, 1), start()
		connect(t, a, b)
		b.SendControl(1, []byte("last words"))
		eventually(t, "the message has left", func() bool { return b.metric(t, "peer_sent_bytes_total") > 0 })
		b.kill()
		a.awaitLink(t, roster.LinkDead)
		if got := a.events(); len(got) != 4 || !slices.Contains(got[:3], "last words") {
			t.Errorf("%s: got %v, want up, down and the control message, and then dead", name, got)
		}
	}
}

func TestAPeerThatStillTalksIsNotDead(t *testing.T) {
	a, b := startPair(t)
	// The dialler reports its link up a moment before the listener has attached the stream.
	inboundOf := func(tr *Transport, from uint64) *inbound {
		tr.mu.RLock()
		defer tr.mu.RUnlock()
		return tr.links[from].inbound
	}
	eventually(t, "both streams are attached", func() bool {
		return inboundOf(a.Transport, 2) != nil && inboundOf(b.Transport, 1) != nil
	})
	b.server.Close()
	inboundOf(b.Transport, 1).wire.cancel(nil)
	a.awaitLink(t, roster.LinkDown)
	eventually(t, "a dial has been refused", func() bool {
		a.SendControl(2, nil)
		return a.metric(t, "peer_sent_failures_total") > 3
	})
	if got := eventsOf[roster.LinkState](a); !slices.Equal(got, []roster.LinkState{roster.LinkUp, roster.LinkDown}) {
		t.Fatalf("got %v, want up and down", got)
	}
	b.kill()
	a.awaitLink(t, roster.LinkDead)
}

func TestAPeerThatComesBackIsFoundAtItsNewAddress(t *testing.T) {
	a, b := startPair(t)
	b.kill()
	a.awaitLink(t, roster.LinkDead)
	b = startNode(t, 2)
	a.located.Store(uint64(2), []string{b.url})
	b.SetPeers(map[uint64][]string{1: {a.url}})
	a.awaitLink(t, roster.LinkUp)
	a.SendControl(2, []byte("again"))
	b.awaitControl(t, "again")
}

func TestSilenceEitherWayEndsTheStream(t *testing.T) {
	for _, way := range []string{"in", "out"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			quick := withTimeout(200 * time.Millisecond)
			a := startNode(t, 1, quick)
			b, p := startProxiedNode(t, 2, quick)
			connect(t, a, b)
			eventually(t, "a round trip is measured", func() bool { return a.metric(t, "peer_round_trip_time_seconds") > 0 })
			mute := map[string]*atomic.Bool{"in": &p.muteIn, "out": &p.muteOut}[way]
			mute.Store(true)
			a.awaitLink(t, roster.LinkDown)
			mute.Store(false)
			a.awaitLink(t, roster.LinkUp)
		})
	}
}

// stuckHandler takes no Raft message until it is released.
type stuckHandler struct {
	*node
	release chan struct{}
}

func (h stuckHandler) Raft([]*raftpb.Message) { <-h.release }

func TestTheQueueForAStuckPeerIsBounded(t *testing.T) {
	release := make(chan struct{})
	a, b := startNode(t, 1), startNode(t, 2, func(n *node, o *Options) { o.Handler = stuckHandler{n, release} })
	connect(t, a, b)
	m := []*raftpb.Message{appendOf(1, 2, 1, make([]byte, 1<<20))}
	for sent := 0; a.metric(t, "peer_sent_failures_total") == 0; sent += 1 << 20 {
		if a.Send(m); sent > 4*maxQueuedBytes { // the queue, the write under way, and the sockets
			t.Errorf("%d bytes were taken, and none dropped", sent)
			break
		}
	}
	close(release)
	eventually(t, "the peer is served again", func() bool {
		a.SendControl(2, []byte("again"))
		return len(eventsOf[string](b)) > 0
	})
}

func TestOversizedFrames(t *testing.T) {
	limit := func(n int) tweak { return func(_ *node, o *Options) { o.MaxFrameBytes = n } }
	a, b := startNode(t, 1, limit(2000)), startNode(t, 2, limit(1000))
	connect(t, a, b)
	a.SendControl(2, make([]byte, 2001))
	if got := a.metric(t, "peer_sent_failures_total"); got != 1 {
		t.Errorf("the sender dropped %v controls, want 1", got)
	}
	a.SendControl(2, make([]byte, 1001))
	eventually(t, "the receiver has ended the stream, and it is back", func() bool { return len(eventsOf[roster.LinkState](a)) == 3 })
	a.SendControl(2, []byte("small"))
	b.awaitControl(t, "small")
	if got := eventsOf[string](b); len(got) != 1 {
		t.Errorf("%d controls were delivered, want 1", len(got))
	}
}

func TestRefusals(t *testing.T) {
	refusing := func(n *node, _ *Options) {
		n.onAdmit = func(h admission.Hello) *admission.Refusal {
			return &admission.Refusal{Reason: admission.LostDisk, Message: fmt.Sprintf("no %d\n\x1b%d-%d", h.Incarnation, h.MinLevel, h.MaxLevel)}
		}
	}
	dial := func(t *testing.T, ofA, ofB tweak) (a, b *node) {
		a, b = startNode(t, 1, ofA), startNode(t, 2, ofB)
		b.located.Store(uint64(1), []string{a.url})
		a.SetPeers(map[uint64][]string{2: {b.url}})
		a.SendControl(2, []byte("secret"))
		t.Cleanup(func() {
			if got := append(a.events(), b.events()...); len(got) > 0 {
				t.Errorf("%v got through", got)
			}
		})
		return a, b
	}
	plain := withTimeout(patient)
	t.Run("another cluster", func(t *testing.T) {
		a, _ := dial(t, plain, func(_ *node, o *Options) { o.Self.ClusterID = 0xc2 })
		if text := a.awaitRefusal(t, admission.OtherCluster); !strings.Contains(text, "cluster c2") {
			t.Errorf("got %q", text)
		}
	})
	t.Run("by the listener", func(t *testing.T) {
		a, _ := dial(t, plain, refusing)
		if text := a.awaitRefusal(t, admission.LostDisk); text != "no 7  1-2" {
			t.Errorf("got %q", text)
		}
	})
	t.Run("by the dialler", func(t *testing.T) {
		_, b := dial(t, refusing, plain)
		if text := b.awaitRefusal(t, admission.LostDisk); text != "no 14  1-2" {
			t.Errorf("got %q", text)
		}
	})
	t.Run("another member at the address", func(t *testing.T) {
		a, _ := dial(t, plain, func(_ *node, o *Options) { o.Self.MemberID = 3 })
		if _, err := a.Call(t.Context(), 2, "m", nil); err == nil || !strings.Contains(err.Error(), "this is member 3") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAMemberThatIsNotListedYetIsAnswered(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	b.located.Store(uint64(1), []string{a.url})
	a.SetPeers(map[uint64][]string{2: {b.url}})
	a.SendControl(2, []byte("ping"))
	b.awaitControl(t, "ping")
	b.SetPeers(nil)
	b.SendControl(1, []byte("pong"))
	a.awaitControl(t, "pong")
	a.stop()
	eventually(t, "the unlisted peer is forgotten", func() bool { _, err := b.linkTo(1); return err != nil })
}

func TestARemovedMemberGetsItsLastMessagesAndLearnsWhy(t *testing.T) {
	var removed atomic.Bool
	a, b := startNode(t, 1, func(n *node, _ *Options) {
		n.onAdmit = func(admission.Hello) *admission.Refusal {
			if removed.Load() {
				return &admission.Refusal{Reason: admission.Removed, Message: "removed"}
			}
			return nil
		}
	}), startNode(t, 2)
	a.flushTimeout = patient
	connect(t, a, b)
	a.SendControl(2, []byte("first"))
	b.awaitControl(t, "first")
	removed.Store(true)
	a.SendControl(2, []byte("goodbye"))
	a.SetPeers(nil)
	b.awaitControl(t, "goodbye")
	b.awaitRefusal(t, admission.Removed)
	eventually(t, "its series are gone", func() bool { return a.metric(t, "peer_sent_bytes_total") == 0 })
}

func TestCloseFlushes(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	a.flushTimeout = patient
	connect(t, a, b)
	a.Send([]*raftpb.Message{appendOf(1, 2, 1, nil)})
	a.SendControl(2, []byte("goodbye"))
	a.Close()
	b.awaitMessages(t, 1)
	b.awaitControl(t, "goodbye")
	b.awaitLink(t, roster.LinkDead)
}

func TestAGuestIsJudgedAgainWhileItsStreamLasts(t *testing.T) {
	var refusal atomic.Pointer[admission.Refusal]
	a := startNode(t, 1, withTimeout(200*time.Millisecond))
	b := startNode(t, 2, func(n *node, _ *Options) {
		n.onAdmit = func(admission.Hello) *admission.Refusal { return refusal.Load() }
	})
	b.located.Store(uint64(1), []string{a.url})
	a.SetPeers(map[uint64][]string{2: {b.url}})
	b.awaitLink(t, roster.LinkUp)
	refusal.Store(&admission.Refusal{Reason: admission.Removed, Message: "removed"})
	a.awaitRefusal(t, admission.Removed)
}

func TestALaterReleaseMayOfferMoreProtocols(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	b.located.Store(uint64(1), []string{a.url})
	for offer, want := range map[string]int{
		"quoin-peer/2, quoin-peer/1": http.StatusSwitchingProtocols,
		"quoin-peer/2":               http.StatusUpgradeRequired,
		"quoin-peer/10":              http.StatusUpgradeRequired,
	} {
		header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {offer}}
		writeHello(header, a.hello(2))
		t.Cleanup(a.prover.claim(header, 1, 2))
		answer := b.ask(t, pathStream, header)
		if spoken := answer.Header.Get("Upgrade"); answer.Code != want || spoken != "quoin-peer/1" {
			t.Errorf("an offer of %q got %d and %q, want %d", offer, answer.Code, spoken, want)
		}
	}
}
