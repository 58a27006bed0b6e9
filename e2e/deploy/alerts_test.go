package deploy

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/quoinkv/quoin/e2e/harness"
)

// stockMetrics are those that etcd's usual dashboards and alerts read.
const stockMetrics = `
	etcd_server_has_leader etcd_server_leader_changes_seen_total etcd_server_quota_backend_bytes
	etcd_server_proposals_applied_total etcd_server_proposals_committed_total
	etcd_server_proposals_failed_total etcd_server_proposals_pending
	etcd_mvcc_db_total_size_in_bytes etcd_mvcc_db_total_size_in_use_in_bytes
	etcd_disk_wal_fsync_duration_seconds etcd_disk_backend_commit_duration_seconds
	etcd_network_client_grpc_received_bytes_total etcd_network_client_grpc_sent_bytes_total
	etcd_network_peer_received_bytes_total etcd_network_peer_sent_bytes_total
	etcd_network_peer_sent_failures_total etcd_network_peer_round_trip_time_seconds
	grpc_server_started_total grpc_server_handled_total grpc_server_handling_seconds`

// An alert on a metric that nobody exports is silent for ever.
func TestAlertsReadMetricsThatExist(t *testing.T) {
	t.Parallel()
	ours := regexp.MustCompile(`\b(etcd|quoin)_\w+`).FindAllString(read(t, directory, "prometheus/alerts.yaml"), -1)
	names := append(ours, strings.Fields(stockMetrics)...)
	if runtime.GOOS == "linux" {
		names = append(names, "process_resident_memory_bytes")
	}
	c := harness.Start(t, harness.Options{Size: 3, TLS: true, Flags: []string{"--metrics=extensive", "--backup-url=" + t.TempDir()}})
	c.Etcdctl("put", "k", "v").OK(t)
	harness.Eventually(t, "the leader to export every metric", func(context.Context) error {
		exported := c.Leader().Metrics()
		var missing []string
		for _, name := range names {
			if exported[strings.TrimSuffix(name, "_bucket")] == nil {
				missing = append(missing, name)
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("it lacks %v", missing)
		}
		return nil
	})
}

func TestClientPrometheusRules(t *testing.T) {
	t.Parallel()
	harness.Command{Path: harness.Need(t, "promtool"), Args: []string{"test", "rules", "alerts_test.yaml"}, Dir: "testdata"}.Run(t).OK(t)
}
