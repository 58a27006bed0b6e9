package peer

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/goleak"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/roster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testCluster = 0xc1
	// patient is a timeout that no test reaches.
	patient = time.Minute
)

// node is a Transport behind a listener, with a Handler that records what it is given.
type node struct {
	*Transport
	url     string
	server  *http.Server
	metrics *prometheus.Registry

	// located has the URLs that other members would give for a member.
	located        sync.Map
	admitsReleased atomic.Bool

	onAdmit    func(admission.Hello) *admission.Refusal
	onSnapshot func(*raftpb.Message, io.Reader) error

	mu       sync.Mutex
	received []any // *raftpb.Message, a control message as a string, or a LinkState
	refusals []*admission.Refusal
}

type tweak func(*node, *Options)

func withTimeout(d time.Duration) tweak { return func(_ *node, o *Options) { o.Timeout = d } }

func startNode(t *testing.T, id uint64, tweaks ...tweak) *node {
	l := listen(t, "tcp", "127.0.0.1:0")
	return startNodeOn(t, id, l, "http://"+l.Addr().String(), tweaks...)
}

func listen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	l, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func startNodeOn(t *testing.T, id uint64, l net.Listener, url string, tweaks ...tweak) *node {
	n := &node{url: url, metrics: prometheus.NewRegistry()}
	o := Options{
		Self:    admission.Hello{ClusterID: testCluster, MemberID: id, Incarnation: 7 * id, MinLevel: 1, MaxLevel: 2, PeerURLs: []string{url}},
		Handler: n, Timeout: patient, Metrics: n.metrics,
	}
	for _, tweak := range tweaks {
		tweak(n, &o)
	}
	n.Transport = New(o)
	n.server = &http.Server{Handler: n.Transport}
	go func() { _ = n.server.Serve(l) }()
	t.Cleanup(n.stop)
	return n
}

func (n *node) stop() {
	n.server.Close()
	n.Close()
}

// kill ends the node's sockets as the kernel does for a dead process, with no goodbye.
func (n *node) kill() {
	n.server.Close()
	n.cancel(net.ErrClosed)
	n.Close()
}

func (n *node) Admit(h admission.Hello) *admission.Refusal {
	if n.onAdmit == nil {
		return nil
	}
	return n.onAdmit(h)
}

func (n *node) Locate(_ context.Context, id uint64) []string {
	urls, _ := n.located.Load(id)
	found, _ := urls.([]string)
	return found
}

func (n *node) AdmitsReleased() bool { return n.admitsReleased.Load() }

func (n *node) Misdirected(admission.Hello) {}

func (n *node) Context(uint64) admission.Context { return admission.Context{} }

func (n *node) Refused(r *admission.Refusal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refusals = append(n.refusals, r)
}

func (n *node) Raft(msgs []*raftpb.Message) {
	for _, m := range msgs {
		n.record(m)
	}
}

func (n *node) Control(_ uint64, message []byte)  { n.record(string(message)) }
func (n *node) Link(_ uint64, s roster.LinkState) { n.record(s) }

func (n *node) Snapshot(m *raftpb.Message, body io.Reader) error { return n.onSnapshot(m, body) }

func (n *node) record(event any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.received = append(n.received, event)
}

func (n *node) events() []any {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.received)
}

func eventsOf[T any](n *node) []T {
	var events []T
	for _, e := range n.events() {
		if typed, ok := e.(T); ok {
			events = append(events, typed)
		}
	}
	return events
}

func (n *node) awaitLink(t *testing.T, want roster.LinkState) {
	t.Helper()
	eventually(t, "the link is "+fmt.Sprint(want), func() bool {
		states := eventsOf[roster.LinkState](n)
		return len(states) > 0 && states[len(states)-1] == want
	})
}

func (n *node) awaitControl(t *testing.T, message string) {
	t.Helper()
	eventually(t, "the message "+message+" arrives", func() bool { return slices.Contains(eventsOf[string](n), message) })
}

func (n *node) awaitMessages(t *testing.T, count int) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " Raft messages have arrived"), func() bool { return len(eventsOf[*raftpb.Message](n)) == count })
}

func (n *node) awaitRefusal(t *testing.T, reason admission.Reason) (message string) {
	t.Helper()
	var found *admission.Refusal
	eventually(t, "a refusal arrives", func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		if len(n.refusals) > 0 {
			found = n.refusals[0]
		}
		return found != nil
	})
	if found.Reason != reason {
		t.Fatalf("refused for reason %d (%v), want %d", found.Reason, found, reason)
	}
	return found.Message
}

// metric sums a counter's series, or a histogram's counts.
func (n *node) metric(t *testing.T, name string) (sum float64) {
	t.Helper()
	families, err := n.metrics.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			if f.GetName() == metricPrefix+name {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func connect(t *testing.T, a, b *node) {
	t.Helper()
	peers := map[uint64][]string{a.self.MemberID: {a.url}, b.self.MemberID: {b.url}}
	a.SetPeers(peers)
	b.SetPeers(peers)
	a.awaitLink(t, roster.LinkUp)
	b.awaitLink(t, roster.LinkUp)
}

func startPair(t *testing.T, tweaks ...tweak) (a, b *node) {
	a, b = startNode(t, 1, tweaks...), startNode(t, 2, tweaks...)
	connect(t, a, b)
	return a, b
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func appendOf(from, to, index uint64, data []byte) *raftpb.Message {
	return &raftpb.Message{
		Type: raftpb.MsgApp.Enum(), From: &from, To: &to, Index: &index,
		Entries: []*raftpb.Entry{{Index: new(index + 1), Data: data}},
	}
}

func heartbeatOf(commit uint64) *raftpb.Message {
	return &raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(uint64(1)), To: new(uint64(2)), Commit: &commit}
}

// proxy is a plain TCP proxy in front of a node.
type proxy struct {
	// While muteIn is set, what comes for the node is lost. muteOut does the same for what it sends back.
	muteIn, muteOut atomic.Bool
}

// startProxiedNode returns a node whose URL is the proxy's.
func startProxiedNode(t *testing.T, id uint64, tweaks ...tweak) (*node, *proxy) {
	front, back := listen(t, "tcp", "127.0.0.1:0"), listen(t, "tcp", "127.0.0.1:0")
	t.Cleanup(func() { front.Close() })
	p := &proxy{}
	go func() {
		for {
			in, err := front.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", back.Addr().String())
			if err != nil {
				in.Close()
				continue
			}
			go relay(out, in, &p.muteIn)
			go relay(in, out, &p.muteOut)
		}
	}()
	return startNodeOn(t, id, back, "http://"+front.Addr().String(), tweaks...), p
}

func relay(to, from net.Conn, mute *atomic.Bool) {
	defer to.Close()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err == nil && !mute.Load() {
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			return
		}
	}
}
