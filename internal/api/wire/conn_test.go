package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/member"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// sink is a connection whose client reads all that it is sent.
type sink struct{ net.Conn }

func (sink) Write(b []byte) (int, error) { return len(b), nil }

// gateBytes is the capacity of the budget for watches.
const gateBytes = 48 << 20

// A fixture is a transport, and the one stream of a connection to it.
type fixture struct {
	Stream
	t         *testing.T
	transport *Transport
	budget    *flow.Budget
	metrics   *prometheus.Registry
}

func newFixture(t *testing.T) *fixture {
	cfg := config.Config{MaxRequestBytes: 1 << 20, MaxTxnOps: 1, GRPCKeepaliveMinTime: time.Nanosecond}
	f := &fixture{t: t, metrics: prometheus.NewRegistry()}
	var err error
	f.budget, err = flow.NewBudget(cfg, nil, f.metrics)
	check(t, err)
	t.Cleanup(f.budget.Close)
	f.transport = NewTransport(cfg, f.budget, slog.New(slog.DiscardHandler), f.metrics)
	t.Cleanup(f.transport.GRPC.Stop)
	return f
}

func (f *fixture) connect() *fixture {
	near, far := net.Pipe()
	f.t.Cleanup(func() { far.Close() })
	_, conn, err := passThrough{transport: f.transport}.ServerHandshake(sink{near})
	check(f.t, err)
	f.Stream = f.newStream(idleStream{ctx: peer.NewContext(f.t.Context(), &peer.Peer{AuthInfo: conn})})
	return f
}

func (f *fixture) newStream(raw grpc.ServerStream) Stream {
	messages, account := prometheus.NewCounter(prometheus.CounterOpts{Name: "messages"}), new(flow.Account)
	s := NewStream(raw, account, &Counters{messages, messages})
	*account = f.budget.Open(s.Conn.Host, &s.Conn.Outbox)
	return s
}

// chargeToLines gives the stream's next reply a charge at a gate that the test can crowd.
func (f *fixture) chargeToLines(size int) *flow.Gate {
	_, err := (&flow.Batches{Need: size}).Admit(f.t.Context(), f.account)
	check(f.t, err)
	return f.budget.WatchReplies
}

// crowd makes another client wait at a gate until what was held before has been given back.
func crowd(t *testing.T, gate *flow.Gate) <-chan error {
	gate.Force("another", gateBytes/2)
	admitted := make(chan error, 1)
	go func() {
		_, err := gate.Acquire(t.Context(), flow.Claim{Client: "waiter", Amount: gateBytes})
		admitted <- err
	}()
	await(t, "another waits", func() bool { return gate.Waiting() > 0 })
	return admitted
}

func TestAnUnfinishedRequestIsOverdueAfterAWholePeriod(t *testing.T) {
	conn := newFixture(t).connect().Conn
	finished := conn.awaitRequest()
	first := conn.endPeriod()
	conn.awaitRequest()
	finished.Add(-1)
	if second, third := conn.endPeriod(), conn.endPeriod(); first || second || !third {
		t.Fatalf("overdue: %t, %t, %t", first, second, third)
	}
}

func TestAReplyIsStalledOnlyIfItDoesNotMoveAndOthersWait(t *testing.T) {
	f, now := newFixture(t).connect(), time.Now()
	gate := f.chargeToLines(1)
	m, err := f.encode(&pb.PutRequest{Value: make([]byte, maxUnsplitBytes+1)})
	check(t, err)
	later := func() bool {
		now = now.Add(flow.StalledAfter)
		return f.Conn.Outbox.BlocksOthers(now)
	}
	if first, second := later(), later(); first || second {
		t.Fatal("stalled, though nobody waits")
	}

	admitted := crowd(t, gate)
	m.buffers[0].Free()
	if moving, still := later(), later(); moving || !still {
		t.Fatalf("stalled while moving: %t; while still: %t", moving, still)
	}
	f.Conn.Close()
	check(t, <-admitted)
	m.buffers[1:].Free()
	if held := gate.Held(); held != gateBytes*3/2 {
		t.Fatalf("%d is held, so the reply was not given back exactly once", held)
	}
}

func TestAReplyMayWaitItsTurnOnAConnectionThatIsRead(t *testing.T) {
	f, now := newFixture(t).connect(), time.Now()
	gate := f.chargeToLines(1)
	_, err := f.encode(&pb.PutRequest{Value: make([]byte, 1<<20)})
	check(t, err)
	crowd(t, gate)

	data := make([]byte, 1<<20)
	secondsUntilStalled := func(bytesPerSecond int) (seconds int) {
		for ; seconds < 1000 && !f.Conn.Outbox.BlocksOthers(now); seconds++ {
			_, err := f.Conn.Write(data[:bytesPerSecond])
			check(t, err)
			now = now.Add(time.Second)
		}
		return seconds
	}
	if seconds := secondsUntilStalled(1 << 10); seconds != 5 {
		t.Errorf("a trickle was stalled after %d s", seconds)
	}
	_, err = f.Conn.Write(data)
	check(t, err)
	// By then, more has been written than could have been ahead of the reply.
	if seconds := secondsUntilStalled(1 << 20); seconds != 255 {
		t.Errorf("a steady reader was stalled after %d s", seconds)
	}
}

// rawClient speaks HTTP/2 to a server that hands the requests of each stream to the test.
type rawClient struct {
	*http2.Framer
	*fixture
	requests chan Received[pb.WatchRequest]
	streams  uint32
}

func newRawClient(t *testing.T) *rawClient {
	r := &rawClient{fixture: newFixture(t), requests: make(chan Received[pb.WatchRequest], 1000)}
	handler := func(_ any, raw grpc.ServerStream) error {
		stream := r.newStream(raw)
		for requests := ReceiveAll[pb.WatchRequest](raw.Context(), &stream); ; {
			select {
			case in := <-requests:
				r.requests <- in
			case <-raw.Context().Done():
				return nil
			}
		}
	}
	r.transport.GRPC.RegisterService(&grpc.ServiceDesc{
		ServiceName: "any", Streams: []grpc.StreamDesc{{StreamName: "Method", Handler: handler, ClientStreams: true, ServerStreams: true}},
	}, nil)
	pipe := bufconn.Listen(64 << 10)
	go func() { _ = r.transport.GRPC.Serve(pipe) }()
	conn, err := pipe.Dial()
	check(t, err)
	_, err = io.WriteString(conn, http2.ClientPreface)
	check(t, err)
	r.Framer = http2.NewFramer(conn, conn)
	check(t, r.WriteSettings())
	return r
}

// begin opens a stream, and announces a request of some size on it.
func (r *rawClient) begin(size int) (stream uint32) {
	stream = 2*r.streams + 1
	r.streams++
	var block bytes.Buffer
	fields := hpack.NewEncoder(&block)
	for _, f := range [][2]string{{":method", "POST"}, {":authority", "test"}, {":path", "/any/Method"}, {"content-type", "application/grpc"}} {
		check(r.t, fields.WriteField(hpack.HeaderField{Name: f[0], Value: f[1], Sensitive: true}))
	}
	check(r.t, r.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true}))
	check(r.t, r.WriteData(stream, false, binary.BigEndian.AppendUint32([]byte{0}, uint32(size))))
	return stream
}

// invited returns the streams whose windows the server has widened since it was last asked.
func (r *rawClient) invited() (streams []uint32) {
	check(r.t, r.WritePing(false, [8]byte{}))
	for {
		frame, err := r.ReadFrame()
		check(r.t, err)
		if update, ok := frame.(*http2.WindowUpdateFrame); ok && update.StreamID != 0 {
			streams = append(streams, update.StreamID)
		} else if _, ok := frame.(*http2.PingFrame); ok {
			return streams
		}
	}
}

func (r *rawClient) next() Received[pb.WatchRequest] {
	await(r.t, "a request has come", func() bool { return len(r.requests) > 0 })
	return <-r.requests
}

func (r *rawClient) overdue() bool {
	conn := r.transport.all()[0].(*Conn)
	conn.endPeriod()
	return conn.endPeriod()
}

func TestUnfinishedRequestsOfTwoWayStreamsAreBounded(t *testing.T) {
	r := newRawClient(t)
	small, err := proto.Marshal(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: 7}}})
	check(t, err)
	sendSmall := func() {
		check(t, r.WriteData(r.begin(len(small)), false, small))
		if in := r.next(); in.Request.GetCancelRequest().GetWatchId() != 7 {
			t.Fatalf("got %v, %v", in.Request, in.Err)
		}
	}
	for range 100 {
		sendSmall()
	}
	if r.overdue() {
		t.Error("streams that are idle between requests are overdue")
	}

	for range 100 {
		r.begin(1 << 20)
	}
	var invited []uint32
	awaitInvited := func(n int) {
		await(t, "large requests are let in", func() bool { invited = append(invited, r.invited()...); return len(invited) >= n })
		sendSmall()
		if invited = append(invited, r.invited()...); len(invited) != n {
			t.Fatalf("%d large requests were let in, want %d", len(invited), n)
		}
	}
	awaitInvited(16)
	if !r.overdue() {
		t.Error("requests that were begun and not finished are not overdue")
	}
	check(t, r.WriteData(invited[0], true, nil))
	if in := r.next(); in.Err == nil || errors.Is(in.Err, io.EOF) {
		t.Errorf("a request that was cut short gave %v", in.Err)
	}
	awaitInvited(17)
}

func TestTwoWayStreamsRefuseWhatGRPCWould(t *testing.T) {
	r := newRawClient(t)
	r.begin(r.transport.inflater.limit + 1)
	if err := r.next().Err; status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a request that is too large gave %v", err)
	}
	check(t, r.WriteData(r.begin(1), false, []byte{0xff}))
	if err := r.next().Err; status.Code(err) != codes.Internal {
		t.Errorf("a request that is no protobuf gave %v", err)
	}
}

// idleStream is a stream on which nothing is sent or received.
type idleStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s idleStream) Context() context.Context { return s.ctx }

// open starts a Local whose handler sends one large reply, charged to the gate that it returns.
func (f *fixture) open(cut func()) (*Local, *flow.Gate) {
	charged := make(chan *flow.Gate)
	l := f.transport.Open(f.t.Context(), func(_ any, raw grpc.ServerStream) error {
		f.Stream = f.newStream(raw)
		charged <- f.chargeToLines(1)
		if err := f.Receive(raw.Context(), new(pb.RangeRequest)); err != nil {
			return err
		}
		return f.Send(&pb.PutRequest{Value: make([]byte, maxUnsplitBytes+1)})
	}, "host", cut)
	f.t.Cleanup(l.Close)
	return l, <-charged
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestALocalReplyStaysChargedAndItsStalledReaderIsCutOff(t *testing.T) {
	cuts, reply := 0, new(pb.PutRequest)
	l, gate := newFixture(t).open(func() { cuts++ })
	_, err := l.Invoke(new(pb.RangeRequest), reply)
	check(t, err)
	if held := gate.Held(); held <= maxUnsplitBytes || len(reply.Value) != maxUnsplitBytes+1 {
		t.Fatalf("%d bytes are held for a reply of %d", held, len(reply.Value))
	}
	admitted, now := crowd(t, gate), time.Now()
	_, err = l.Writer(writerFunc(func(p []byte) (int, error) {
		l.checkReplies(now)
		l.checkReplies(now.Add(flow.StalledAfter))
		return len(p), nil
	})).Write([]byte("a part of the reply"))
	if check(t, err); cuts != 1 {
		t.Errorf("it was cut off %d times", cuts)
	}
	l.Close()
	check(t, <-admitted)
}

func TestALocalStreamThatBlocksOthersIsEndedAndToldWhy(t *testing.T) {
	f := newFixture(t)
	l, gate := f.open(func() { t.Error("it was cut off, though nothing was being written to it") })
	l.Send(new(pb.RangeRequest))
	admitted, now := crowd(t, gate), time.Now()
	await(t, "it is ended", func() bool {
		now = now.Add(time.Second)
		l.checkReplies(now)
		return l.ctx.Err() != nil
	})
	check(t, <-admitted)
	if _, err := l.Receive(new(pb.PutRequest)); !errors.Is(err, ErrUnread) {
		t.Errorf("got %v", err)
	}
}

func TestAStreamThatIsStuckOnASmallReplyOfALargeBatchIsEnded(t *testing.T) {
	f, charged := newFixture(t), make(chan *flow.Gate)
	l := f.transport.Open(t.Context(), func(_ any, raw grpc.ServerStream) error {
		f.Stream = f.newStream(raw)
		defer f.account.DropCharge()
		charged <- f.chargeToLines(1)
		m := f.NewMessage()
		m.Add(m.Buffer(1))
		return f.SendMessage(m)
	}, "host", func() {})
	defer l.Close()
	admitted, now := crowd(t, <-charged), time.Now()
	await(t, "it is ended", func() bool {
		now = now.Add(time.Second)
		l.checkReplies(now)
		return l.ctx.Err() != nil
	})
	check(t, <-admitted)
}

func TestStopEndsLocalCallsAndTakesNoMore(t *testing.T) {
	f := newFixture(t)
	waiting, _ := f.open(func() {})
	over, cancel := context.WithCancel(t.Context())
	cancel()
	f.transport.Stop(over)
	for _, l := range []*Local{waiting, f.transport.Open(t.Context(), nil, "host", nil)} {
		if _, err := l.Receive(new(pb.PutRequest)); !errors.Is(err, member.ErrStopped) {
			t.Errorf("got %v", err)
		}
	}
}
