package api

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/fair"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Version is the release of etcd whose API is served.
const Version = "3.7.4"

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
	// closeGrace is how long calls in flight get to finish at Close.
	closeGrace = 250 * time.Millisecond
)

// Server is the gRPC API of one member.
type Server struct {
	opts   Options
	member *member.Member
	log    *slog.Logger
	access *access

	grpc *grpc.Server
	// piped serves the in-process connection, which carries many clients' calls and so has no limit on streams.
	piped  *grpc.Server
	local  *grpc.ClientConn
	health *health.Server

	buffers     *bufferPool
	inflater    *inflater
	lags        lags
	budget      budget
	yielder     *fair.Yielder
	stints      *fair.Stints
	connections connections
	streams     openStreams
	places      places
	watches     *watchHub
	hashes      recentHashes
	metrics     *metrics
	slow        *slowLog

	// stopping ends when Close begins, and graceOver when it stops waiting for calls.
	stopping, graceOver context.Context
	stop, endGrace      context.CancelFunc
	background          sync.WaitGroup
	closeOnce           sync.Once
}

// New returns a server that has yet to be given a listener. It must be closed before its member is.
func New(opts Options) (*Server, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	s := &Server{
		opts:     opts,
		member:   opts.Member,
		log:      opts.Logger,
		health:   health.NewServer(),
		buffers:  new(bufferPool),
		inflater: newInflater(opts.maxMessageBytes()),
		watches:  newWatchHub(opts.Member),
		slow:     newSlowLog(opts.Logger, opts.SlowRequest),
	}
	s.budget = newBudget(opts.MemoryBudget, s.writesPortion())
	var err error
	if s.metrics, err = newMetrics(s); err != nil {
		return nil, fmt.Errorf("api: register metrics: %w", err)
	}
	if s.yielder, err = fair.NewYielder(); err != nil {
		return nil, fmt.Errorf("api: open a pipe: %w", err)
	}
	s.stints = s.scanStints()
	pipe := newPipeListener()
	if s.local, err = pipe.dial(); err != nil {
		s.yielder.Close()
		return nil, fmt.Errorf("api: open the in-process connection: %w", err)
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.graceOver, s.endGrace = context.WithCancel(context.Background())
	s.access = newAccess(s)
	s.grpc = grpc.NewServer(s.grpcOptions()...)
	s.piped = grpc.NewServer(append(s.grpcOptions(), grpc.MaxConcurrentStreams(0), grpc.NumStreamWorkers(0))...)
	s.registerServices()

	s.background.Go(func() { _ = s.piped.Serve(pipe) }) // fails only if Close came first
	s.background.Go(func() { s.watches.run(s.stopping) })
	s.background.Go(s.followStatus)
	s.background.Go(s.followDispute)
	s.background.Go(s.closeStalledConnections)
	return s, nil
}

func (s *Server) grpcOptions() []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.Creds(passThrough{&s.connections}),
		grpc.ForceServerCodecV2(codec{pool: s.buffers, maxTxnParts: txnPartsPerOp * s.opts.MaxTxnOps}),
		experimental.BufferPool(s.buffers),
		grpc.RPCDecompressor(s.inflater), //nolint:staticcheck // its successor is global, and compresses replies
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(streamWindowBytes),
		grpc.StaticConnWindowSize(connectionWindowBytes),
		grpc.WriteBufferSize(writeBufferBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxRecvMsgSize(s.opts.maxMessageBytes()),
		grpc.MaxConcurrentStreams(s.opts.MaxConcurrentStreams),
		grpc.ConnectionTimeout(prefaceTimeout),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: s.opts.KeepaliveMinTime}),
		grpc.WaitForHandlers(true),
	}
	pings := keepalive.ServerParameters{Time: s.opts.KeepaliveInterval, Timeout: s.opts.KeepaliveTimeout}
	if pings.Time <= 0 {
		pings.Time = 1<<63 - 1
	}
	return append(options, grpc.KeepaliveParams(pings))
}

// GRPC returns the server to hand listeners to. TLS must have been ended already, by a connection that has the method
// ConnectionState.
func (s *Server) GRPC() *grpc.Server { return s.grpc }

// Conn returns a connection to this server from within the process, for the gateway. Calls on it have no certificate,
// and come from the last address in their x-forwarded-for metadata.
func (s *Server) Conn() *grpc.ClientConn { return s.local }

// Close ends open streams with Unavailable, so that their clients go on elsewhere, and gives other calls a moment to
// finish. No call is running when it returns.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		s.stop()
		s.streams.end(func(*call) error { return member.ErrStopped })
		// Not GracefulStop's own patience: it would wait for a client that has stopped reading.
		impatient := time.AfterFunc(closeGrace, func() {
			s.endGrace()
			s.connections.closeAll()
		})
		defer impatient.Stop()
		defer s.endGrace()
		s.background.Go(s.piped.GracefulStop)
		s.grpc.GracefulStop()
		s.background.Wait()
		_ = s.local.Close() // fails only if it is closed already
		s.access.close()
		s.yielder.Close()
	})
}

// withTimeout applies the server's deadline to a wait on the member.
func (s *Server) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := s.opts.requestTimeout()
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= timeout {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}

// detach returns a context for work that must go on if its caller leaves. It still ends with the server.
func (s *Server) detach(c *call) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(c))
	forget := context.AfterFunc(s.graceOver, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}

// linearize returns once the member's view holds every write that was acknowledged before the call.
func (s *Server) linearize(ctx context.Context) error {
	c := callOf(ctx)
	start := time.Since(c.started)
	err := s.member.LinearizeWithin(ctx, s.opts.requestTimeout())
	took := time.Since(c.started) - start
	c.spent.Quorum += took
	s.metrics.noteReadIndex(ctx, took, err)
	return err
}

// propose puts a command through the log in the caller's name, when its client's turn has come.
func (s *Server) propose(ctx context.Context, cmd *command.Command) (proto.Message, error) {
	c := callOf(ctx)
	if c.received > s.opts.MaxRequestBytes {
		return nil, errRequestTooLarge
	}
	turn, err := c.acquire(ctx, s.budget.writes, callBytes+c.received+c.repeated)
	if err != nil {
		return nil, err
	}
	defer turn.Release()

	cmd.Caller, c.proposed = c.loggedCaller(), true
	reply, timing, err := s.member.ProposeWithin(ctx, cmd, s.opts.requestTimeout())
	c.spent.add(timing)
	return reply, err
}

// reply is one of etcd's responses.
type reply interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// apply proposes a command whose result is etcd's reply, and completes the header of that.
func apply[R reply](ctx context.Context, s *Server, cmd *command.Command) (R, error) {
	result, err := s.propose(ctx, cmd)
	r, ok := result.(R)
	switch {
	case err != nil:
		return r, err
	case !ok || r.GetHeader() == nil:
		return r, fmt.Errorf("the command was applied, but its result is a %T", result)
	}
	s.stamp(r.GetHeader())
	return r, nil
}

// header returns the header of a reply at a revision.
func (s *Server) header(revision int64) *pb.ResponseHeader {
	h := &pb.ResponseHeader{Revision: revision}
	s.stamp(h)
	return h
}

// stamp fills in who answers.
func (s *Server) stamp(h *pb.ResponseHeader) {
	status := s.member.Status()
	h.ClusterId, h.MemberId, h.RaftTerm = status.ClusterID, status.ID, status.Term
}
