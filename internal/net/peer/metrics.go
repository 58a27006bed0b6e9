package peer

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics have etcd's names and labels, which its dashboards and alerts read.
type metrics struct {
	self                             string
	active                           *prometheus.GaugeVec
	disconnects                      *prometheus.CounterVec
	sentBytes, sendFailures          *prometheus.CounterVec
	receivedBytes, receiveFailures   *prometheus.CounterVec
	roundTrip                        *prometheus.HistogramVec
	snapshotsSent, snapshotsReceived transferMetrics
}

const metricPrefix = "etcd_network_"

func newMetrics(registerer prometheus.Registerer, self uint64) *metrics {
	auto := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return auto.NewGaugeVec(prometheus.GaugeOpts{Name: metricPrefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, label string) *prometheus.HistogramVec {
		return auto.NewHistogramVec(prometheus.HistogramOpts{Name: metricPrefix + name, Help: help, Buckets: buckets}, []string{label})
	}
	transfers := func(verb, label string) transferMetrics {
		name := "snapshot_" + verb
		return transferMetrics{
			successes: counter(name+"_success", "Snapshot transfers that completed.", label),
			failures:  counter(name+"_failures", "Snapshot transfers that failed.", label),
			running:   gauge(name+"_inflights_total", "Snapshot transfers under way.", label),
			seconds:   histogram(name+"_total_duration_seconds", "How long complete snapshot transfers took.", prometheus.ExponentialBuckets(0.1, 2, 10), label),
		}
	}
	return &metrics{
		self:              hex(self),
		active:            gauge("active_peers", "1 while the stream to a peer is up.", "Local", "Remote"),
		disconnects:       counter("disconnected_peers_total", "Times that the stream to a peer ended.", "Local", "Remote"),
		sentBytes:         counter("peer_sent_bytes_total", "Bytes sent to a peer.", "To"),
		sendFailures:      counter("peer_sent_failures_total", "Messages for a peer that were dropped.", "To"),
		receivedBytes:     counter("peer_received_bytes_total", "Bytes received from a peer.", "From"),
		receiveFailures:   counter("peer_received_failures_total", "Broken streams and rejected messages from a peer.", "From"),
		roundTrip:         histogram("peer_round_trip_time_seconds", "Round trips on the stream to a peer.", prometheus.ExponentialBuckets(0.0001, 2, 16), "To"),
		snapshotsSent:     transfers("send", "To"),
		snapshotsReceived: transfers("receive", "From"),
	}
}

// linkMetrics are one peer's series, looked up once.
type linkMetrics struct {
	active                         prometheus.Gauge
	disconnects                    prometheus.Counter
	sentBytes, sendFailures        prometheus.Counter
	receivedBytes, receiveFailures prometheus.Counter
	roundTrip                      prometheus.Observer
}

func (m *metrics) forPeer(id uint64) linkMetrics {
	peer := hex(id)
	return linkMetrics{
		active:          m.active.WithLabelValues(m.self, peer),
		disconnects:     m.disconnects.WithLabelValues(m.self, peer),
		sentBytes:       m.sentBytes.WithLabelValues(peer),
		sendFailures:    m.sendFailures.WithLabelValues(peer),
		receivedBytes:   m.receivedBytes.WithLabelValues(peer),
		receiveFailures: m.receiveFailures.WithLabelValues(peer),
		roundTrip:       m.roundTrip.WithLabelValues(peer),
	}
}

// forget drops the series of a former peer, which would otherwise read as a member that is down.
func (m *metrics) forget(id uint64) {
	peer := hex(id)
	m.active.DeleteLabelValues(m.self, peer)
	m.disconnects.DeleteLabelValues(m.self, peer)
	m.roundTrip.DeleteLabelValues(peer)
	for _, counters := range []*prometheus.CounterVec{m.sentBytes, m.sendFailures, m.receivedBytes, m.receiveFailures} {
		counters.DeleteLabelValues(peer)
	}
	for _, transfers := range []transferMetrics{m.snapshotsSent, m.snapshotsReceived} {
		transfers.successes.DeleteLabelValues(peer)
		transfers.failures.DeleteLabelValues(peer)
		transfers.running.DeleteLabelValues(peer)
		transfers.seconds.DeleteLabelValues(peer)
	}
}

type transferMetrics struct {
	successes, failures *prometheus.CounterVec
	running             *prometheus.GaugeVec
	seconds             *prometheus.HistogramVec
}

// observe runs a transfer, and counts it if the peer has a link: only a link's end removes the series. They are looked
// up first, so that a transfer which outlasts the link does not bring them back.
func (t *Transport) observe(m transferMetrics, id uint64, transfer func() error) error {
	t.mu.RLock()
	if t.links[id] == nil {
		t.mu.RUnlock()
		return transfer()
	}
	peer, start := hex(id), time.Now()
	successes, failures := m.successes.WithLabelValues(peer), m.failures.WithLabelValues(peer)
	running, seconds := m.running.WithLabelValues(peer), m.seconds.WithLabelValues(peer)
	t.mu.RUnlock()

	running.Inc()
	defer running.Dec()
	if err := transfer(); err != nil {
		failures.Inc()
		return err
	}
	successes.Inc()
	seconds.Observe(time.Since(start).Seconds())
	return nil
}
