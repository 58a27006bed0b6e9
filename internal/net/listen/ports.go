package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/net/tlsconf"
)

// The bounds on a connection that makes no progress.
const (
	// handshakeTimeout covers the first bytes, TLS and the HTTP/2 preface.
	handshakeTimeout = 10 * time.Second
	// headerTimeout covers the header of an HTTP request.
	headerTimeout = 10 * time.Second
	// BodyTimeout covers a client's whole request, and each silence in a peer's.
	BodyTimeout = 30 * time.Second
	// replyTimeout covers an HTTP reply to a client, unless its handler moves the deadline.
	replyTimeout = time.Minute
	// idleTimeout covers an HTTP connection between requests.
	idleTimeout = 5 * time.Minute
	// maxHeaderBytes bounds the header of an HTTP request.
	maxHeaderBytes = 64 << 10
)

const (
	revocationInterval = time.Second
	closeGrace         = 200 * time.Millisecond
	maxAcceptPause     = 500 * time.Millisecond
)

// Ports is a member's bound sockets. Its methods are for one goroutine.
type Ports struct {
	cfg     config.Config
	sockets []*socket
	pools   map[role]*pool
	servers []*http.Server
	clients *service
	// forOperators is what ServeOperators was last given.
	forOperators *grpc.Server

	refusedPeer atomic.Pointer[refusedCertificate]

	// These are the constants of the same names, except in tests.
	handshakeTimeout, headerTimeout, bodyTimeout time.Duration

	log        *slog.Logger
	complaints *rate.Limiter
	refused    *prometheus.CounterVec

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Bind takes every listen URL of a resolved Config, or none.
func Bind(cfg config.Config, log *slog.Logger, metrics prometheus.Registerer) (*Ports, error) {
	b := binder{cfg: cfg, byAddress: map[string]*socket{}}
	if err := b.bindAll(); err != nil {
		for _, s := range b.sockets {
			s.Close()
		}
		return nil, err
	}
	factory := promauto.With(metrics)
	p := &Ports{
		cfg: b.cfg, sockets: b.sockets, pools: make(map[role]*pool), clients: &service{opened: make(chan struct{})},
		handshakeTimeout: handshakeTimeout, headerTimeout: headerTimeout, bodyTimeout: BodyTimeout,
		log: log, complaints: rate.NewLimiter(1, 20),
		refused: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "quoin_connections_refused_total",
			Help: "Connections closed at the limit, after a failed handshake, or for a revoked certificate.",
		}, []string{"port", "reason"}),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	for r, limit := range connectionLimits(openFileLimit()) {
		pool := newPool(limit)
		p.pools[r] = pool
		labels := prometheus.Labels{"port": string(r)}
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "quoin_connections", Help: "Open incoming connections.", ConstLabels: labels},
			func() float64 { return float64(pool.size()) })
		factory.NewGauge(prometheus.GaugeOpts{Name: "quoin_connections_limit", Help: "Most incoming connections that are kept open.", ConstLabels: labels}).
			Set(float64(limit))
	}
	return p, nil
}

// Config returns the Config that was bound, with the ports chosen for each port 0.
func (p *Ports) Config() config.Config { return p.cfg }

// ServePeers starts serving the peer URLs, in HTTP/1.1 so that streams can take
// their connection over.
func (p *Ports) ServePeers(side *tlsconf.Side, handler http.Handler) {
	server := p.newHTTPServer(whileBodyFlows(handler, p.bodyTimeout))
	p.serve(peers, side, &service{tls: side.ServerConfig("http/1.1"), http: p.start(server.Serve)})
}

// ServeMetrics starts serving the metrics URLs.
func (p *Ports) ServeMetrics(side *tlsconf.Side, handler http.Handler) {
	p.serve(scrapes, side, &service{tls: side.ServerConfig("h2", "http/1.1"), http: p.startClientHTTP(handler)})
}

// ServeClients starts serving the client URLs. A connection that gRPC gets has
// a ConnectionState method if it came through TLS.
func (p *Ports) ServeClients(side *tlsconf.Side, rpc *grpc.Server, handler http.Handler) {
	p.clients.http, p.clients.grpc = p.startClientHTTP(handler), p.start(rpc.Serve)
	close(p.clients.opened)
	p.acceptClients(side)
}

// A service is where the connections of one role go.
type service struct {
	tls        *tls.Config
	grpc, http *handoff
	// Only clients have these. Until opened is closed, operators stands in for the two above.
	opened    chan struct{}
	operators atomic.Pointer[handoff]
}

// start runs a server on the connections that will be handed to it.
func (p *Ports) start(serve func(net.Listener) error) *handoff {
	h := newHandoff(p.ctx)
	p.running.Go(func() {
		defer h.Close()
		_ = serve(h) // a handoff's only failure is to be closed
	})
	return h
}

func (p *Ports) serve(r role, side *tlsconf.Side, to *service) {
	secure := false
	for _, s := range p.sockets {
		if s.role == r {
			secure = secure || s.secure.any()
			p.running.Go(func() { p.accept(s, to) })
		}
	}
	if secure {
		p.running.Go(func() { p.closeRevoked(r, side) })
	}
}

func (p *Ports) accept(s *socket, to *service) {
	var pause time.Duration
	for {
		raw, err := s.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Most likely no descriptor is left. That passes, as connections time out.
			p.complain("cannot accept a connection", "port", s.role, "error", err)
			pause = min(max(2*pause, 5*time.Millisecond), maxAcceptPause)
			_ = poll.Pause(p.ctx, pause) // once closed, the next Accept says so
			continue
		}
		pause = 0
		c, displaced := p.pools[s.role].add(raw)
		if displaced != nil {
			p.refuse(s.role, displaced, "limit", errors.New("too many connections are open: close some, or raise the limit on open files"))
		}
		if c != displaced {
			p.running.Go(func() { p.route(s, to, c) })
		}
	}
}

// closeRevoked ends open connections whose certificate has since been revoked.
func (p *Ports) closeRevoked(r role, side *tlsconf.Side) {
	if p.cfg.ClientTLS.CRLFile == "" && p.cfg.PeerTLS.CRLFile == "" {
		return
	}
	for poll.Pause(p.ctx, revocationInterval) == nil {
		check := side.Revocations()
		for _, c := range p.pools[r].all() {
			if state := c.tls.Load(); state != nil {
				if err := check(*state); err != nil {
					p.refuse(r, c, "revoked", err)
				}
			}
		}
	}
}

func (p *Ports) refuse(r role, c *conn, reason string, err error) {
	p.refused.WithLabelValues(string(r), reason).Inc()
	p.noteRefusal(r, err)
	p.complain("refused a connection", "port", r, "from", c.RemoteAddr().String(), "error", err)
	c.Close()
}

// complain logs what strangers can cause at will, so not too often.
func (p *Ports) complain(message string, args ...any) {
	if p.ctx.Err() == nil && p.complaints.Allow() {
		p.log.Warn(message, args...)
	}
}

// Close frees the addresses, lets HTTP replies in flight finish for a moment,
// and closes every connection. Stop the gRPC server first.
func (p *Ports) Close() {
	for _, s := range p.sockets {
		s.Close()
	}
	p.cancel()
	grace, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for _, server := range p.servers {
		_ = server.Shutdown(grace) // what outlasts the grace is closed next
	}
	for _, pool := range p.pools {
		pool.close()
	}
	p.running.Wait()
}
