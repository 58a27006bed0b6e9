package member

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/state"
)

// metrics are the ones that the member counts as it goes. The rest are read when scraped.
type metrics struct {
	work
	fsync, apply         prometheus.Histogram
	failed               prometheus.Counter
	scrubs, failedScrubs prometheus.Counter
}

func newMetrics(m *Member) *metrics {
	factory := promauto.With(m.opts.Metrics)
	registerStatus(factory, m)
	registerState(factory, m)
	if m.opts.Metrics != nil {
		m.opts.Metrics.MustRegister(knownPeers{m})
	}
	histogram := func(name, help string) prometheus.Histogram {
		// etcd's buckets, which dashboards and alerts name.
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 14)})
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		work:         newWork(factory),
		fsync:        histogram("etcd_disk_wal_fsync_duration_seconds", "Time to write and sync one batch of the Raft log."),
		apply:        histogram("etcd_disk_backend_commit_duration_seconds", "Time to apply and commit one batch to the state."),
		failed:       counter("etcd_server_proposals_failed_total", "Proposals that ended without being seen applied."),
		scrubs:       counter("quoin_scrubs_total", "Scrubs, each of which reads all of the member's files."),
		failedScrubs: counter("quoin_scrubs_failed_total", "Scrubs that met damage or could not read a file."),
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func registerStatus(factory promauto.Factory, m *Member) {
	gauge := func(name, help string, read func(Status) float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return read(m.Status()) })
	}
	gauge("etcd_server_has_leader", "1 if this member knows of a leader.", func(s Status) float64 { return truth(s.Leader != 0) })
	gauge("etcd_server_is_leader", "1 if this member leads.", func(s Status) float64 { return truth(s.Leader == s.ID) })
	gauge("etcd_server_is_learner", "1 if this member is a learner.", func(s Status) float64 { return truth(s.Learner) })
	gauge("etcd_server_proposals_committed_total", "Index of the last committed entry.", func(s Status) float64 { return float64(s.Commit) })
	gauge("etcd_server_proposals_applied_total", "Index of the last applied entry.", func(s Status) float64 { return float64(s.Applied) })
	gauge("quoin_member_fenced", "1 if this member's state is in doubt and it serves no client.", func(s Status) float64 { return truth(s.Fenced != "") })
	gauge("quoin_member_halted", "1 if apply has stopped at an entry that this binary cannot read.", func(s Status) float64 { return truth(s.Halted != "") })
	gauge("etcd_server_quota_backend_bytes", "The quota on the size of the store.", func(Status) float64 { return float64(m.opts.Core.QuotaBytes) })
	gauge("quoin_index_limit_bytes", "The size of index at which writes are refused.", func(Status) float64 { return float64(m.opts.Core.IndexLimit) })
	gauge("quoin_disk_bytes", "Bytes that the log and the state take on disk.", func(Status) float64 { return float64(m.storage.DiskBytes()) })
	gauge("etcd_server_proposals_pending", "Proposals that wait for their result.", func(Status) (pending float64) {
		m.do(func(core *core.Core) { pending = float64(core.Pending()) })
		return pending
	})
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "etcd_server_leader_changes_seen_total", Help: "Leaders that this member has seen elected."},
		func() float64 { return float64(m.board.leaderChanges.Load()) })
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "etcd_server_id", Help: "Always 1. The label is this member's ID.",
		ConstLabels: prometheus.Labels{"server_id": fmt.Sprintf("%x", m.id.MemberID)},
	}).Set(1)
}

func registerState(factory promauto.Factory, m *Member) {
	gauge := func(name, help string, read func(*state.View) int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			view := m.View()
			defer view.Release()
			return float64(read(view))
		})
	}
	gauge("etcd_mvcc_db_total_size_in_bytes", "Size of every uncompacted revision, as the quota counts it.", (*state.View).Size)
	gauge("etcd_mvcc_db_total_size_in_use_in_bytes", "The same size: there is no dead space to leave out.", (*state.View).Size)
	gauge("etcd_debugging_mvcc_current_revision", "The store's revision.", (*state.View).Revision)
	gauge("etcd_debugging_mvcc_compact_revision", "The revision of the last compaction.", func(v *state.View) int64 { return max(v.Compacted(), 0) })
	gauge("etcd_debugging_mvcc_keys_total", "Keys in the store.", func(v *state.View) int64 { return int64(v.KeyCount()) })
	gauge("etcd_debugging_auth_revision", "The revision of the users and roles.", func(v *state.View) int64 { return int64(v.Auth().Revision()) })
	gauge("quoin_index_bytes", "Estimated memory of the keys, their history and the leases.", (*state.View).IndexBytes)
	gauge("quoin_leases", "Leases in the store.", func(v *state.View) int64 { return int64(v.LeaseCount()) })
	gauge("quoin_cluster_level", "The cluster's level.", func(v *state.View) int64 { return int64(v.Cluster().Level()) })
}
