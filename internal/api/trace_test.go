package api_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin"
)

// collector is an OTLP collector that keeps all it is sent.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	mu  sync.Mutex
	all otlp.ExportTraceServiceRequest
}

func (c *collector) Export(_ context.Context, r *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	proto.Merge(&c.all, r)
	return new(otlp.ExportTraceServiceResponse), nil
}

func startTraced(t *testing.T, instance string, rate int) (*stubs, *collector) {
	c, server, listener := new(collector), grpc.NewServer(), got(net.Listen("tcp", "127.0.0.1:0"))(t)
	otlp.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return startOne(t, cheapPasswords, func(cfg *quoin.Config) {
		cfg.EnableTracing, cfg.TracingAddress, cfg.TracingInstanceID, cfg.TracingSamplingRate = true, listener.Addr().String(), instance, rate
	}), c
}

// await returns all spans, and their encoding, once the member has sent as many as it has made.
func (c *collector) await(s *stubs) (spans []*tracepb.Span, raw []byte) {
	s.await("the calls have ended", func() bool { return s.metric("grpc_server_started_total") == s.metric("grpc_server_handled_total") })
	s.await("the spans are sent", func() bool { return s.metric("quoin_trace_spans_sent_total") == s.metric("quoin_trace_spans_total") })
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, source := range c.all.ResourceSpans {
		for _, scope := range source.ScopeSpans {
			spans = append(spans, scope.Spans...)
		}
	}
	return spans, got(proto.Marshal(&c.all))(s.t)
}

func TestTraces(t *testing.T) {
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
	const traceID, parentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	withParent := func(ctx context.Context, flags string) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "traceparent", "00-"+traceID+"-"+parentID+"-"+flags)
	}
	// Both run in one process, so each shows that the other's settings and spans stay its own.
	following, followed := startTraced(t, "following", 0)
	always, all := startTraced(t, "always", 1_000_000)
	put := &pb.PutRequest{Key: []byte("MARKED-key"), Value: []byte("MARKED-value")}
	for _, s := range []*stubs{following, always} {
		got(s.Put(withParent(s.ctx, "01"), put))(t)
		got(s.Range(withParent(s.ctx, "01"), &pb.RangeRequest{Key: put.Key}))(t)
		got(s.DeleteRange(withParent(s.ctx, "00"), &pb.DeleteRangeRequest{Key: put.Key}))(t)
		got(s.Txn(metadata.AppendToOutgoingContext(s.ctx, "traceparent", "nonsense"), &pb.TxnRequest{Success: []*pb.RequestOp{putOp("MARKED", "MARKED")}}))(t)
		_, _ = pb.NewAuthClient(s.conn).Authenticate(s.ctx, &pb.AuthenticateRequest{Name: "MARKED-user", Password: "MARKED-password"})
	}

	for _, c := range []struct {
		s        *stubs
		from     *collector
		instance string
		calls    string
	}{
		{following, followed, "following", "etcdserverpb.KV/Put etcdserverpb.KV/Range"},
		{always, all, "always", "etcdserverpb.Auth/Authenticate etcdserverpb.KV/Put etcdserverpb.KV/Range etcdserverpb.KV/Txn"},
	} {
		spans, raw := c.from.await(c.s)
		if bytes.Contains(raw, []byte("MARKED")) || !bytes.Contains(raw, []byte(c.instance)) {
			t.Errorf("%s sent %q", c.instance, raw)
		}
		var calls []string
		for _, call := range spans {
			if call.Kind != tracepb.Span_SPAN_KIND_SERVER {
				continue
			}
			calls = append(calls, call.Name)
			want, followsParent := map[string]string{"etcdserverpb.KV/Put": "raft queue, raft commit, apply", "etcdserverpb.KV/Range": "read barrier, read"}[call.Name]
			if followsParent != (hex.EncodeToString(call.TraceId) == traceID && hex.EncodeToString(call.ParentSpanId) == parentID) {
				t.Errorf("%s has the parent %x in the trace %x", call.Name, call.ParentSpanId, call.TraceId)
			}
			if stages := stagesOf(call, spans); followsParent && stages != want {
				t.Errorf("%s has the stages %q, want %q", call.Name, stages, want)
			}
		}
		if slices.Sort(calls); strings.Join(calls, " ") != c.calls {
			t.Errorf("%s traced %q, want %s", c.instance, calls, c.calls)
		}
	}
}

func stagesOf(call *tracepb.Span, spans []*tracepb.Span) string {
	var names []string
	for _, s := range spans {
		if bytes.Equal(s.ParentSpanId, call.SpanId) {
			names = append(names, s.Name)
		}
	}
	return strings.Join(names, ", ")
}
