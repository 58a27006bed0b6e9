package api

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/internal/api/fair"
)

// metrics has the names and labels that etcd's dashboards read.
type metrics struct {
	started, handled         *prometheus.CounterVec
	seconds                  *prometheus.HistogramVec // nil unless metrics are extensive
	receivedBytes, sentBytes prometheus.Counter
	stalled                  *prometheus.CounterVec
	paced                    prometheus.Counter
}

func newMetrics(s *Server) (*metrics, error) {
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	gauge := func(name, help string, labels prometheus.Labels, read func() int) prometheus.Collector {
		opts := prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}
		return prometheus.NewGaugeFunc(opts, func() float64 { return float64(read()) })
	}
	labels := []string{"grpc_type", "grpc_service", "grpc_method"}
	m := &metrics{
		started: prometheus.NewCounterVec(counter("grpc_server_started_total", "Calls begun."), labels),
		handled: prometheus.NewCounterVec(counter("grpc_server_handled_total", "Calls ended, by their code."),
			append(labels, "grpc_code")),
		receivedBytes: prometheus.NewCounter(counter("etcd_network_client_grpc_received_bytes_total", "Bytes of requests.")),
		sentBytes:     prometheus.NewCounter(counter("etcd_network_client_grpc_sent_bytes_total", "Bytes of replies.")),
		stalled: prometheus.NewCounterVec(counter("quoin_client_connections_stalled_total",
			"Client connections that were closed because they had stalled."), []string{"reason"}),
		paced: prometheus.NewCounter(counter("quoin_paced_waits_total", "Times that a busy client's call was held back for a quiet client.")),
	}
	all := []prometheus.Collector{
		m.started, m.handled, m.receivedBytes, m.sentBytes, m.stalled, m.paced, s.slow.count,
		gauge("etcd_debugging_mvcc_watch_stream_total", "Open watch streams.", nil, func() int {
			streams, _ := s.watches.Count()
			return streams
		}),
		gauge("etcd_debugging_mvcc_watcher_total", "Open watches.", nil, func() int {
			_, watches := s.watches.Count()
			return watches
		}),
	}
	for name, gate := range map[string]*fair.Gate{
		"small_reply_bytes": s.budget.smallReplies, "large_reply_bytes": s.budget.largeReplies,
		"watch_reply_bytes": s.budget.watchReplies, "write_bytes": s.budget.writes,
		"scans": s.budget.scans, "streams": s.budget.streams, "json_request_bytes": s.budget.jsonRequests,
	} {
		labels := prometheus.Labels{"budget": name}
		all = append(all,
			gauge("quoin_budget_held", "How much of a shared budget is in use.", labels, func() int {
				held, _ := gate.Usage()
				return held
			}),
			gauge("quoin_budget_waiting_clients", "Clients that wait for a shared budget.", labels, func() int {
				_, waiting := gate.Usage()
				return waiting
			}))
	}
	if s.opts.ExtensiveMetrics {
		opts := prometheus.HistogramOpts{Name: "grpc_server_handling_seconds", Help: "How long calls took."}
		m.seconds = prometheus.NewHistogramVec(opts, labels)
		all = append(all, m.seconds)
	}
	for _, collector := range all {
		if err := s.opts.Metrics.Register(collector); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// methodMetrics are one method's series, looked up once.
type methodMetrics struct {
	started, succeeded prometheus.Counter
	byCode             *prometheus.CounterVec
	seconds            prometheus.Observer
}

func (m *metrics) forMethod(kind, service, name string) methodMetrics {
	labels := prometheus.Labels{"grpc_type": kind, "grpc_service": service, "grpc_method": name}
	byCode := m.handled.MustCurryWith(labels)
	method := methodMetrics{started: m.started.With(labels), succeeded: byCode.WithLabelValues(codes.OK.String()), byCode: byCode}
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
}
