package member

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quoinkv/quoin/internal/state"
)

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// registerStatus and registerState add the metrics that are read when scraped.
func registerStatus(factory promauto.Factory, m *Member) {
	gauge := func(name, help string, read func(Status) float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return read(m.Status()) })
	}
	gauge("etcd_server_has_leader", "1 if this member knows of a leader.", func(s Status) float64 { return truth(s.Leader != 0) })
	gauge("etcd_server_is_leader", "1 if this member leads.", func(s Status) float64 { return truth(s.Leader == s.ID) })
	gauge("etcd_server_is_learner", "1 if this member is a learner.", func(s Status) float64 { return truth(s.Learner) })
	gauge("etcd_server_proposals_committed_total", "Index of the last committed entry.", func(s Status) float64 { return float64(s.Commit) })
	gauge("etcd_server_proposals_applied_total", "Index of the last applied entry.", func(s Status) float64 { return float64(s.Applied) })
	gauge("quoin_member_fenced", "1 if this member's state has diverged or is damaged, and it serves no client.", func(s Status) float64 { return truth(s.Fenced != "") })
	gauge("quoin_member_halted", "1 if apply has stopped at an entry that this binary cannot read.", func(s Status) float64 { return truth(s.Halted != "") })
	gauge("quoin_member_short", "1 if this member lacks disk or memory, and takes no entries and serves no client.", func(s Status) float64 { return truth(s.Short != "") })
	gauge("quoin_log_damaged", "1 if damage has been found in this member's Raft log since it started.", func(Status) float64 { return truth(m.dir.LogDamage() != nil) })
	gauge("quoin_log_lost_entries", "Entries that the Raft log has lost, and has yet to get back.", func(Status) float64 { return float64(m.dir.LostEntries()) })
	gauge("etcd_server_quota_backend_bytes", "The quota on the size of the store.", func(Status) float64 { return float64(m.opts.Config.QuotaBytes) })
	gauge("quoin_index_limit_bytes", "The size of index at which writes are refused.", func(Status) float64 { return float64(IndexLimit(m.opts.Config.MemoryBudget)) })
	gauge("quoin_disk_bytes", "Bytes that the log and the state take on disk.", func(Status) float64 { return float64(m.dir.DiskBytes()) })
	gauge("etcd_server_proposals_pending", "Proposals that wait for their result.", func(Status) float64 { return float64(m.board.pending.Load()) })
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "etcd_server_heartbeat_send_failures_total", Help: "Times that this leader woke a whole heartbeat late."},
		func() float64 { return float64(m.board.lateHeartbeats.Load()) })
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "etcd_server_leader_changes_seen_total", Help: "Leaders that this member has seen elected."},
		func() float64 { return float64(m.board.leaderChanges.Load()) })
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "etcd_server_id", Help: "Always 1. The label is this member's ID.",
		ConstLabels: prometheus.Labels{"server_id": fmt.Sprintf("%x", m.Status().ID)},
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

var knownPeersDesc = prometheus.NewDesc("etcd_network_known_peers", "1 for each member of the cluster.", []string{"Local", "Remote"}, nil)

// knownPeers lists the members when it is scraped.
type knownPeers struct{ *Member }

func (knownPeers) Describe(to chan<- *prometheus.Desc) { to <- knownPeersDesc }

func (k knownPeers) Collect(to chan<- prometheus.Metric) {
	view := k.View()
	defer view.Release()
	for _, other := range view.Cluster().Members() {
		to <- prometheus.MustNewConstMetric(knownPeersDesc, prometheus.GaugeValue, 1, fmt.Sprintf("%x", k.Status().ID), fmt.Sprintf("%x", other.ID))
	}
}
