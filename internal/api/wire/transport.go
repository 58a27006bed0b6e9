// Package wire moves the messages of calls, over gRPC or from within the process. It knows no service.
//
// Requests are bounded in size, in number and in how long they may take to arrive. Fields that this binary does not
// know are dropped, so none reaches the log. Replies are encoded into pooled buffers, which count against the budget
// until they have been written.
package wire

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/config"
)

const (
	// streamWorkers goroutines are kept for calls, which saves growing a new stack for each. A call that finds them all
	// busy gets a goroutine of its own.
	streamWorkers = 512
	// Fixed windows turn off gRPC's bandwidth probe, which costs a ping and its answer for each burst of requests.
	streamWindowBytes     = 128 << 10
	connectionWindowBytes = 16 << 20
	writeBufferBytes      = 128 << 10
	maxHeaderBytes        = 64 << 10
	// prefaceTimeout bounds the time from a connection's start to its HTTP/2 settings.
	prefaceTimeout = 10 * time.Second
)

// The reasons for which a client counts as stalled.
const (
	unreadReply       = "unread reply"
	unfinishedRequest = "unfinished request"
)

// MaxMessageBytes is gRPC's limit on a request, and the size at which a watch response is fragmented.
func MaxMessageBytes(cfg config.Config) int { return cfg.MaxRequestBytes + 512<<10 }

// Transport is a member's gRPC server, and its open connections.
type Transport struct {
	// GRPC is the server to hand listeners to. TLS must have been ended already, by a connection that has the method
	// ConnectionState.
	GRPC *grpc.Server

	codec
	inflater *inflater
	// lines is the gate that the JSON lines of streams count against.
	lines *flow.Gate

	log                      *slog.Logger
	receivedBytes, sentBytes prometheus.Counter
	stalls                   *prometheus.CounterVec

	mu      sync.Mutex
	clients map[client]struct{}
	stopped bool
	locals  sync.WaitGroup
}

// A client is a *Conn or a *Local.
type client interface {
	checkReplies(now time.Time)
	abort()
}

// NewTransport returns a transport whose server has no services yet.
func NewTransport(cfg config.Config, budget *flow.Budget, log *slog.Logger, registry prometheus.Registerer) *Transport {
	metrics := promauto.With(registry)
	t := &Transport{
		codec:    codec{pool: new(bufferPool), maxTxnParts: txnPartsPerOp * cfg.MaxTxnOps},
		inflater: &inflater{limit: MaxMessageBytes(cfg), turns: make(chan struct{}, runtime.GOMAXPROCS(0))},
		lines:    budget.WatchReplies, log: log, clients: map[client]struct{}{},

		receivedBytes: metrics.NewCounter(prometheus.CounterOpts{Name: "etcd_network_client_grpc_received_bytes_total", Help: "Bytes of requests."}),
		sentBytes:     metrics.NewCounter(prometheus.CounterOpts{Name: "etcd_network_client_grpc_sent_bytes_total", Help: "Bytes of replies."}),
		stalls: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "quoin_client_connections_stalled_total", Help: "Client connections that were closed because they had stalled.",
		}, []string{"reason"}),
	}
	pings := keepalive.ServerParameters{Time: cfg.GRPCKeepaliveInterval, Timeout: cfg.GRPCKeepaliveTimeout}
	if pings.Time <= 0 {
		pings.Time = math.MaxInt64
	}
	t.GRPC = grpc.NewServer(
		grpc.Creds(passThrough{insecure.NewCredentials(), t}),
		grpc.ForceServerCodecV2(t.codec),
		experimental.BufferPool(t.pool),
		grpc.RPCDecompressor(t.inflater), //nolint:staticcheck // its successor is global, and compresses replies
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(streamWindowBytes),
		grpc.StaticConnWindowSize(connectionWindowBytes),
		grpc.WriteBufferSize(writeBufferBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxRecvMsgSize(t.inflater.limit),
		grpc.MaxConcurrentStreams(cfg.MaxConcurrentStreams),
		grpc.ConnectionTimeout(prefaceTimeout),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: cfg.GRPCKeepaliveMinTime}),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(pings),
	)
	return t
}

// Stop takes no more calls, and returns once those that are running have ended. When grace ends, it cuts them off:
// GracefulStop alone would wait for a client that has stopped reading.
func (t *Transport) Stop(grace context.Context) {
	t.mu.Lock()
	t.stopped = true
	t.mu.Unlock()
	defer context.AfterFunc(grace, func() {
		for _, c := range t.all() {
			c.abort()
		}
	})()
	t.GRPC.GracefulStop()
	t.locals.Wait()
}

// EndStalled ends the clients that never finish a request, and those that do not read a reply whose memory others wait
// for. It runs until ctx ends.
func (t *Transport) EndStalled(ctx context.Context) {
	seconds, periods := time.Tick(time.Second), time.Tick(requestBodyTimeout)
	for {
		select {
		case now := <-seconds:
			for _, c := range t.all() {
				c.checkReplies(now)
			}
		case <-periods:
			for _, c := range t.all() {
				if conn, ok := c.(*Conn); ok && conn.endPeriod() {
					conn.logStall(unfinishedRequest)
					conn.abort()
				}
			}
		case <-ctx.Done():
			return
		}
	}
}

func (t *Transport) add(c client) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clients[c] = struct{}{}
}

func (t *Transport) remove(c client) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.clients, c)
}

func (t *Transport) all() []client {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.clients))
}

// checkSize and decode refuse what gRPC's RecvMsg would, in its words.
func (t *Transport) checkSize(size int64) error {
	if size > int64(t.inflater.limit) {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", size, t.inflater.limit)
	}
	return nil
}

func (t *Transport) decode(data mem.BufferSlice, in *inbound) error {
	if err := t.Unmarshal(data, in); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}
