package member

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/state"
)

// slowApply is etcd's threshold, which alerts on the count assume.
const slowApply = 100 * time.Millisecond

// metrics counts what the member has done, under etcd's names where it has them.
type metrics struct {
	fsync, apply                       prometheus.Histogram
	failed, scrubs, failedScrubs       prometheus.Counter
	puts, deletes, ranges, txns        prometheus.Counter
	putBytes, logBytes                 prometheus.Gauge
	granted, renewed, revoked, expired prometheus.Counter
	ttls                               prometheus.Histogram
	lastCompaction, installing         prometheus.Gauge
	slowApplies                        prometheus.Counter
}

func newMetrics(m *Member) *metrics {
	factory := promauto.With(m.opts.Metrics)
	registerStatus(factory, m)
	registerState(factory, m)
	if m.opts.Metrics != nil {
		m.opts.Metrics.MustRegister(knownPeers{m}, roomMetrics{m}, prefixQuotas{m})
	}
	histogram := func(name, help string) prometheus.Histogram {
		// etcd's buckets, which dashboards and alerts name.
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 14)})
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	return &metrics{
		fsync:        histogram("etcd_disk_wal_fsync_duration_seconds", "Time to write and sync one batch of the Raft log."),
		apply:        histogram("etcd_disk_backend_commit_duration_seconds", "Time to apply and commit one batch to the state."),
		failed:       counter("etcd_server_proposals_failed_total", "Proposals that ended without being seen applied."),
		scrubs:       counter("quoin_scrubs_total", "Scrubs, each of which reads all of the member's files."),
		failedScrubs: counter("quoin_scrubs_failed_total", "Scrubs that met damage or could not read a file."),

		puts:     counter("etcd_mvcc_put_total", "Puts applied, also within txns."),
		deletes:  counter("etcd_mvcc_delete_total", "Deletes applied, also within txns."),
		ranges:   counter("etcd_mvcc_range_total", "Ranges read, also within txns and for their compares."),
		txns:     counter("etcd_mvcc_txn_total", "Txns applied or read."),
		putBytes: gauge("etcd_debugging_mvcc_total_put_size_in_bytes", "Keys and values of the puts applied."),
		logBytes: gauge("etcd_disk_wal_write_bytes_total", "Bytes of the entries written to the Raft log."),
		granted:  counter("etcd_debugging_lease_granted_total", "Leases granted."),
		renewed:  counter("etcd_debugging_lease_renewed_total", "Leases renewed through this member."),
		revoked:  counter("etcd_debugging_lease_revoked_total", "Leases ended, by a client or by expiry."),
		expired:  counter("etcd_debugging_server_lease_expired_total", "Leases that expired while this member led."),
		ttls: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "etcd_debugging_lease_ttl_total", Help: "TTLs of the leases granted, in seconds.", Buckets: prometheus.ExponentialBuckets(1, 2, 24),
		}),
		lastCompaction: gauge("etcd_debugging_mvcc_db_compaction_last", "Unix time of the last compaction since this member started."),
		installing:     gauge("etcd_server_snapshot_apply_in_progress_total", "1 while a leader's snapshot replaces the state."),
		slowApplies:    counter("etcd_server_slow_apply_total", "Batches that took over 100 ms to apply."),
	}
}

// ran notes a task that has just run.
func (w *metrics) ran(t task.Task, took time.Duration, err error) {
	switch t := t.(type) {
	case *task.Append:
		if w.installing.Set(0); t.Synced && err == nil {
			w.fsync.Observe(took.Seconds())
		}
	case *task.Apply:
		w.applied(&t.Result.Tally, took)
	case *task.Scrub:
		if w.scrubs.Inc(); err != nil {
			w.failedScrubs.Inc()
		}
	}
}

func (w *metrics) applied(t *state.Tally, took time.Duration) {
	w.apply.Observe(took.Seconds())
	add := func(to prometheus.Counter, n int) {
		if n > 0 {
			to.Add(float64(n))
		}
	}
	add(w.puts, t.Puts)
	add(w.putBytes, t.PutBytes)
	add(w.deletes, t.Deletes)
	add(w.ranges, t.Ranges)
	add(w.txns, t.Txns)
	add(w.granted, len(t.GrantedTTLs))
	add(w.revoked, t.Ended)
	add(w.expired, t.Expired)
	for _, ttl := range t.GrantedTTLs {
		w.ttls.Observe(float64(ttl))
	}
	if t.Compactions > 0 {
		w.lastCompaction.SetToCurrentTime()
	}
	if took > slowApply {
		w.slowApplies.Inc()
	}
}

// appending notes a batch that is about to be written.
func (w *metrics) appending(t *task.Append) {
	bytes := 0
	for _, msg := range t.Batch {
		for _, e := range msg.GetEntries() {
			bytes += len(e.GetData())
		}
	}
	w.logBytes.Add(float64(bytes))
	w.installing.Set(truth(t.Installs()))
}

// CountReads adds to the metrics the reads that were served from a view, which the member does not see.
func (m *Member) CountReads(ranges, txns int) {
	if m.metrics.ranges.Add(float64(ranges)); txns > 0 {
		m.metrics.txns.Add(float64(txns))
	}
}
