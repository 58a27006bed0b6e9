// Package tracing sends a span for each sampled call to an OpenTelemetry collector, by OTLP over gRPC.
//
// A nil *Tracer starts a nil *Span, as does a call that is not sampled, so a call pays nothing while tracing is off. No method
// takes a key, a value, a user or the text of an error. Ending a span never waits: one that finds the queue full is
// lost. OpenTelemetry's global provider, propagator and error handler are left alone.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/metadata"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/version"
)

const (
	// closeWait is how long the collector has to take the last spans.
	closeWait         = time.Second
	complaintInterval = time.Minute
)

// Tracer makes the spans of one member.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	// startsTraces is false if only calls that come with a sampled parent are traced.
	startsTraces bool
	ended        prometheus.Counter
	giveUp       context.CancelFunc
}

// New returns nil unless cfg turns tracing on. It does not wait for the collector.
func New(cfg config.Config, log *slog.Logger, metrics prometheus.Registerer) (*Tracer, error) {
	if !cfg.EnableTracing {
		return nil, nil
	}
	otlp, err := otlptracegrpc.New(context.Background(), otlptracegrpc.WithInsecure(), otlptracegrpc.WithEndpoint(cfg.TracingAddress))
	if err != nil {
		return nil, fmt.Errorf("--distributed-tracing-address: %w", err)
	}
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(metrics).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	life, giveUp := context.WithCancel(context.Background())
	out := &exporter{
		SpanExporter: otlp, life: life, log: log.With("address", cfg.TracingAddress), complaints: rate.Sometimes{Interval: complaintInterval},
		sent: counter("quoin_trace_spans_sent_total", "Spans that the collector has taken."),
	}
	source := []attribute.KeyValue{
		attribute.String("service.name", cfg.TracingServiceName), attribute.String("service.version", version.String()),
		attribute.String("quoin.member.name", cfg.Name),
	}
	if cfg.TracingInstanceID != "" {
		source = append(source, attribute.String("service.instance.id", cfg.TracingInstanceID))
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(out), sdk.WithResource(resource.NewSchemaless(source...)),
		sdk.WithSampler(sdk.ParentBased(sdk.TraceIDRatioBased(float64(cfg.TracingSamplingRate)/config.MaxSamplingRate))))
	return &Tracer{
		provider: provider, tracer: provider.Tracer("github.com/quoinkv/quoin"), startsTraces: cfg.TracingSamplingRate > 0, giveUp: giveUp,
		ended: counter("quoin_trace_spans_total", "Spans that have ended. Those that are never sent are lost."),
	}, nil
}

// Start begins the span of a call of a method, as in "/etcdserverpb.KV/Put". It returns nil unless the call is sampled.
func (t *Tracer) Start(call context.Context, method string) *Span {
	if t == nil {
		return nil
	}
	// Not from the call's context, which through the gateway may hold a span of the program that runs this member.
	parent := propagation.TraceContext{}.Extract(context.Background(), incoming{call})
	if !t.startsTraces && !trace.SpanContextFromContext(parent).IsSampled() {
		return nil
	}
	name := strings.TrimPrefix(method, "/")
	ctx, span := t.tracer.Start(parent, name, trace.WithSpanKind(trace.SpanKindServer))
	if !span.IsRecording() {
		return nil
	}
	span.SetAttributes(attribute.String("rpc.system.name", "grpc"), attribute.String("rpc.method", name))
	return &Span{tracer: t, ctx: ctx, span: span}
}

// Close sends the last spans, as far as the collector takes them within a short wait.
func (t *Tracer) Close() {
	if t == nil {
		return
	}
	defer t.giveUp()
	defer time.AfterFunc(closeWait, t.giveUp).Stop()
	_ = t.provider.Shutdown(context.Background()) // the exporter logs its own failures
}

// incoming is a call's metadata, for a propagator to read.
type incoming struct{ call context.Context }

func (c incoming) Get(key string) string {
	return strings.Join(metadata.ValueFromIncomingContext(c.call, key), ",")
}
func (incoming) Set(string, string) {}
func (incoming) Keys() []string     { return nil }

// exporter reports failures to the member's log. The SDK would give them to a handler that the whole process shares.
type exporter struct {
	sdk.SpanExporter
	life       context.Context
	log        *slog.Logger
	complaints rate.Sometimes
	sent       prometheus.Counter
}

func (e *exporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.life, cancel)()
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.complaints.Do(func() { e.log.Warn("the trace collector does not take spans, so they are lost", "error", err) })
	} else {
		e.sent.Add(float64(len(spans)))
	}
	return nil
}
