package peer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
)

const (
	// The defaults of Options.
	defaultMaxFrameBytes = 64 << 20
	defaultTimeout       = time.Second
	// maxUnlisted bounds the links to members that SetPeers has not named.
	maxUnlisted = 64
)

// The errors of Call and SendSnapshot that arise before anything is sent.
var (
	errClosed      = errors.New("the peer transport is closed")
	errUnknownPeer = errors.New("no such peer")
)

// Handler is the member behind a Transport. Its methods are called from many goroutines, with no lock held, and
// never after Close has returned. They may block, which holds up that peer alone, but Close waits for them.
type Handler interface {
	// Admit judges a member of this cluster at each connection, in either direction, and now and then while its
	// stream lasts.
	Admit(admission.Hello) *admission.Refusal
	// Refused says that another member will not talk to this one. It is repeated at each dial.
	Refused(*admission.Refusal)
	// Misdirected tells of a dialler that wanted another member, or another cluster, at this one's address.
	Misdirected(admission.Hello)
	// Locate returns a member's peer URLs by the word of others, for when SetPeers has not named it or is out of date.
	Locate(ctx context.Context, id uint64) []string
	// AdmitsReleased reports whether members of the first release may still be in the cluster.
	AdmitsReleased() bool
	// Context completes this member's Hello for one connection.
	Context(to uint64) admission.Context
	// Raft takes, and may keep, all the messages that one read yielded. They are for this member, of the types that
	// members exchange, and From is the member that sent them, except in a MsgTransferLeader.
	Raft(msgs []*raftpb.Message)
	// Control takes, and may keep, what SendControl sent. These keep their order with Raft messages that are not bulk.
	Control(from uint64, message []byte)
	// Link reports each change in a peer's state, in order.
	Link(peer uint64, s roster.LinkState)
	// Snapshot takes what SendSnapshot sent. Its result goes back to the sender.
	Snapshot(msg *raftpb.Message, body io.Reader) error
}

// Options configure a Transport. Self and Handler are required.
type Options struct {
	Self    admission.Hello
	Handler Handler
	Dialer  *peerhttp.Dialer
	// Prover must be served at ProofPath. With none, the Transport serves its own.
	Prover *Prover
	// Timeout is how long a connection may be silent. The election timeout suits.
	Timeout time.Duration
	// MaxFrameBytes bounds one Raft or control message, sent or received.
	MaxFrameBytes int
	// Shared says that another server may rightly answer at a peer's address, and is reached in another way.
	Shared  bool
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Transport is one member's connections to the others. It is the http.Handler for Path.
type Transport struct {
	self          admission.Hello
	handler       Handler
	dialer        *peerhttp.Dialer
	prover        *Prover
	timeout       time.Duration
	stallTimeout  time.Duration
	flushTimeout  time.Duration
	maxFrameBytes int
	shared        bool
	log           *slog.Logger
	refusalLog    rate.Sometimes
	metrics       *metrics

	calls, snapshots *semaphore.Weighted

	// Close first ends running, on which the links flush and end. Then it ends ctx, and every connection with it.
	running, ctx        context.Context
	stop                context.CancelFunc
	cancel              context.CancelCauseFunc
	linkTasks, requests sync.WaitGroup

	mu      sync.RWMutex
	links   map[uint64]*link
	methods map[string]Method
	tunnels map[string]*tunnelEnd
	// handshakes counts each member's inbound streams that are not attached yet. answered numbers all in their order.
	handshakes map[uint64]int
	answered   uint64
	// bulkSlots has the inbound streams that have no second connection yet, by their secret names.
	bulkSlots map[string]*bulkSlot
}

// New returns a Transport with no peers.
func New(o Options) *Transport {
	t := &Transport{
		self:          o.Self,
		handler:       o.Handler,
		dialer:        cmp.Or(o.Dialer, peerhttp.NewDialer(nil)),
		timeout:       cmp.Or(o.Timeout, defaultTimeout),
		stallTimeout:  peerhttp.StallTimeout,
		flushTimeout:  defaultFlushTimeout,
		shared:        o.Shared,
		maxFrameBytes: cmp.Or(o.MaxFrameBytes, defaultMaxFrameBytes),
		log:           cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		refusalLog:    rate.Sometimes{Interval: complaintInterval},
		metrics:       newMetrics(o.Metrics, o.Self.MemberID),
		calls:         semaphore.NewWeighted(maxCalls),
		snapshots:     semaphore.NewWeighted(maxSnapshots),
		links:         map[uint64]*link{},
		methods:       map[string]Method{},
		tunnels:       map[string]*tunnelEnd{},
		handshakes:    map[uint64]int{},
		bulkSlots:     map[string]*bulkSlot{},
	}
	t.prover = cmp.Or(o.Prover, NewProver(ProverOptions{Dialer: t.dialer}))
	t.running, t.stop = context.WithCancel(context.Background())
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	return t
}

// SetPeers names the members and their peer URLs; this member may be among them. A stream that is up stays up
// when its URLs change. A member that is left out is sent what is queued for it, and must be admitted anew.
func (t *Transport) SetPeers(peers map[uint64][]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isClosing() {
		return
	}
	for id, l := range t.links {
		if _, stays := peers[id]; l.listed && !stays {
			l.listed = false
			if l.inbound != nil {
				l.inbound.wire.cancel(errUnlisted)
			}
			signal(l.changed)
		}
	}
	for id, urls := range peers {
		if id == t.self.MemberID {
			continue
		}
		if l := t.ensureLink(id); !l.listed || !slices.Equal(l.listedURLs, urls) {
			l.listed, l.listedURLs = true, slices.Clone(urls)
			signal(l.changed)
		}
	}
}

// Send queues messages for their members. It has encoded them when it returns. Those for one connection leave in
// one write.
func (t *Transport) Send(msgs []*raftpb.Message) {
	if len(msgs) == 0 {
		return
	}
	touched := make([]*outbox, 0, 16)
	t.mu.RLock()
	for _, m := range msgs {
		l := t.links[m.GetTo()]
		if l == nil {
			continue
		}
		out := &l.urgent
		if replica.Bulk(m) {
			out = &l.bulk
		}
		if err := out.putMessage(m); err != nil {
			t.dropped(l, err)
		} else if !slices.Contains(touched, out) {
			touched = append(touched, out)
		}
	}
	t.mu.RUnlock()
	for _, out := range touched {
		signal(out.filled)
	}
}

// SendControl queues a copy of a control message for a member.
func (t *Transport) SendControl(to uint64, message []byte) {
	l, err := t.linkTo(to)
	if err != nil {
		return
	}
	if err := l.urgent.putControl(message); err != nil {
		t.dropped(l, err)
	}
	signal(l.urgent.filled)
}

func (t *Transport) dropped(l *link, why error) {
	l.metrics.sendFailures.Inc()
	l.dropLog.Do(func() { t.log.Warn("dropped a message for a peer", "peer", hex(l.id), "error", why) })
}

// ServeHTTP serves the connections that other members dial.
func (t *Transport) ServeHTTP(rw http.ResponseWriter, req *http.Request) {
	switch req.URL.Path {
	case ProofPath:
		t.prover.ServeHTTP(rw, req)
		return
	case pathSend, pathFetch:
		t.serveTunnel(rw, req)
		return
	}
	if !t.enter() {
		http.Error(rw, "the member is stopping", http.StatusServiceUnavailable)
		return
	}
	defer t.requests.Done()
	from, ok := t.authenticate(rw, req)
	if !ok {
		return
	}
	switch method, isCall := strings.CutPrefix(req.URL.Path, pathCall); {
	case from.slot != nil:
		t.serveBulk(rw, from)
	case req.URL.Path == pathStream:
		t.serveStream(rw, from)
	case req.URL.Path == pathSnapshot:
		t.serveSnapshot(rw, from)
	case isCall:
		t.serveCall(rw, from, method)
	default:
		http.NotFound(rw, req)
	}
}

func (t *Transport) enter() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.isClosing() {
		return false
	}
	t.requests.Add(1)
	return true
}

// Close gives the peers a moment to take what is queued, ends every connection, and waits for the handler's
// calls to return.
func (t *Transport) Close() {
	t.mu.Lock()
	t.stop()
	for _, l := range t.links {
		signal(l.changed)
	}
	t.mu.Unlock()
	timer := time.AfterFunc(t.flushTimeout, func() { t.cancel(errClosed) })
	defer timer.Stop()
	t.linkTasks.Wait()
	t.cancel(errClosed)
	t.requests.Wait()
}

func (t *Transport) isClosing() bool { return t.running.Err() != nil }
