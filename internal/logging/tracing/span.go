package tracing

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
)

// maxStages bounds the children of one span. A stream would have them without end.
const maxStages = 16

// A Stage is a part of a call, and the name of a child span.
type Stage string

// The stages of a call.
const (
	Admission   Stage = "admission wait"
	ReadBarrier Stage = "read barrier"
	Read        Stage = "read"
	RaftQueue   Stage = "raft queue"
	RaftCommit  Stage = "raft commit"
	Apply       Stage = "apply"
)

// Span is one sampled call. Of its methods, only Finished may be called on nil.
type Span struct {
	tracer *Tracer
	ctx    context.Context
	span   trace.Span
	stages atomic.Int64
}

// Finished records a stage that has just ended.
func (s *Span) Finished(stage Stage, took time.Duration) {
	if s != nil {
		s.child(stage, time.Now().Add(-took), took)
	}
}

// Proposal is where a write's time went, once it had been admitted. It is all zero if the write was not seen to be applied.
type Proposal struct {
	Queue, Fsync, Quorum, Apply time.Duration
	Attempts                    int
}

// Proposed records the stages of a write that was proposed at start, and has just returned.
func (s *Span) Proposed(start time.Time, p Proposal) {
	if p == (Proposal{}) {
		s.child(RaftCommit, start, time.Since(start))
		return
	}
	start = s.child(RaftQueue, start, p.Queue)
	start = s.child(RaftCommit, start, p.Fsync+p.Quorum,
		attribute.Float64("quoin.fsync.seconds", p.Fsync.Seconds()), attribute.Int("quoin.attempts", p.Attempts))
	s.child(Apply, start, p.Apply)
}

func (s *Span) child(stage Stage, start time.Time, took time.Duration, attrs ...attribute.KeyValue) (end time.Time) {
	end = start.Add(took)
	if s.stages.Add(1) <= maxStages {
		_, span := s.tracer.tracer.Start(s.ctx, string(stage), trace.WithTimestamp(start), trace.WithAttributes(attrs...))
		span.End(trace.WithTimestamp(end))
		s.tracer.ended.Inc()
	}
	return end
}

// Outcome is how a call ended.
type Outcome struct {
	Code                     codes.Code
	ClientHost               string
	RequestBytes, ReplyBytes int
}

// End ends the span.
func (s *Span) End(o Outcome) {
	s.span.SetAttributes(
		attribute.String("rpc.response.status_code", code.Code(o.Code).String()), attribute.String("client.address", o.ClientHost),
		attribute.Int("quoin.request.bytes", o.RequestBytes), attribute.Int("quoin.reply.bytes", o.ReplyBytes),
	)
	switch o.Code {
	case codes.Unknown, codes.DeadlineExceeded, codes.Unimplemented, codes.Internal, codes.Unavailable, codes.DataLoss:
		s.span.SetStatus(otelcodes.Error, o.Code.String()) // OpenTelemetry counts the other codes as the client's fault
	}
	s.span.End()
	s.tracer.ended.Inc()
}
