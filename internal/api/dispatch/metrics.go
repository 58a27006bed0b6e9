package dispatch

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/wire"
)

// metrics has the names and labels that etcd's dashboards read.
type metrics struct {
	started, handled, received, sent *prometheus.CounterVec
	seconds                          *prometheus.HistogramVec // nil unless metrics are extensive
	// maintenance has the histograms that etcd keeps for single methods of that service.
	maintenance map[string]prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer, extensive bool) *metrics {
	factory, labels := promauto.With(registry), []string{"grpc_type", "grpc_service", "grpc_method"}
	counter := func(name, help string, more ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, slices.Concat(labels, more))
	}
	histogram := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.01, 2, 17)})
	}
	m := &metrics{
		started:  counter("grpc_server_started_total", "Calls begun."),
		handled:  counter("grpc_server_handled_total", "Calls ended, by their code.", "grpc_code"),
		received: counter("grpc_server_msg_received_total", "Requests received."),
		sent:     counter("grpc_server_msg_sent_total", "Replies sent."),
		maintenance: map[string]prometheus.Histogram{
			"Hash":       histogram("etcd_mvcc_hash_duration_seconds", "How long calls of Hash took."),
			"HashKV":     histogram("etcd_mvcc_hash_rev_duration_seconds", "How long calls of HashKV took."),
			"Snapshot":   histogram("etcd_disk_backend_snapshot_duration_seconds", "How long calls of Snapshot took."),
			"Defragment": histogram("etcd_disk_backend_defrag_duration_seconds", "How long calls of Defragment took."),
		},
	}
	if extensive {
		m.seconds = factory.NewHistogramVec(prometheus.HistogramOpts{Name: "grpc_server_handling_seconds", Help: "How long calls took."}, labels)
	}
	return m
}

// methodMetrics are one method's series, looked up once.
type methodMetrics struct {
	started, succeeded prometheus.Counter
	messages           wire.Counters
	maintenance        prometheus.Observer
	byCode             *prometheus.CounterVec
	seconds            prometheus.Observer
}

func (m *metrics) forMethod(kind, service, name string) methodMetrics {
	labels := prometheus.Labels{"grpc_type": kind, "grpc_service": service, "grpc_method": name}
	byCode := m.handled.MustCurryWith(labels)
	method := methodMetrics{started: m.started.With(labels), succeeded: byCode.WithLabelValues(codes.OK.String()), byCode: byCode}
	method.messages, method.maintenance = wire.Counters{Received: m.received.With(labels), Sent: m.sent.With(labels)}, m.maintenance[name]
	if m.seconds != nil {
		method.seconds = m.seconds.With(labels)
	}
	return method
}

func (m *methodMetrics) finish(err error, took time.Duration) {
	if err == nil {
		m.succeeded.Inc()
	} else {
		m.byCode.WithLabelValues(status.Code(err).String()).Inc()
	}
	if m.seconds != nil {
		m.seconds.Observe(took.Seconds())
	}
	if m.maintenance != nil && err == nil {
		m.maintenance.Observe(took.Seconds())
	}
}
