package monitoring

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/e2e/harness"
)

type target struct{ Expr, LegendFormat string }

type panel struct {
	Title, Type string
	Targets     []target
	// Panels are those of a row that is collapsed.
	Panels []panel
}

type dashboard struct {
	Panels      []panel
	Annotations struct{ List []target }
	Templating  struct {
		List []struct{ Name, Type, Query string }
	}
}

func readDashboard(t *testing.T) (d dashboard) {
	text, err := os.ReadFile(filepath.Join(harness.Root(t), "deploy", "grafana", "quoin.json"))
	harness.Check(t, err)
	harness.Check(t, json.Unmarshal(text, &d))
	for _, row := range d.Panels {
		d.Panels = append(d.Panels, row.Panels...)
	}
	return d
}

func (d dashboard) targets() []target {
	targets := slices.Clone(d.Annotations.List)
	for _, p := range d.Panels {
		targets = append(targets, p.Targets...)
	}
	return targets
}

func expand(expr, job string) string {
	return strings.NewReplacer("$job", job, "$instance", ".*", "$__rate_interval", "1m").Replace(expr)
}

// stockMetrics are those that etcd's usual dashboards and alerts read.
const stockMetrics = `
	etcd_server_has_leader etcd_server_leader_changes_seen_total etcd_server_quota_backend_bytes
	etcd_server_proposals_applied_total etcd_server_proposals_committed_total
	etcd_server_proposals_failed_total etcd_server_proposals_pending
	etcd_mvcc_db_total_size_in_bytes etcd_mvcc_db_total_size_in_use_in_bytes
	etcd_disk_wal_fsync_duration_seconds_bucket etcd_disk_backend_commit_duration_seconds_bucket
	etcd_network_client_grpc_received_bytes_total etcd_network_client_grpc_sent_bytes_total
	etcd_network_peer_received_bytes_total etcd_network_peer_sent_bytes_total
	etcd_network_peer_sent_failures_total etcd_network_peer_round_trip_time_seconds_bucket
	grpc_server_started_total grpc_server_handled_total grpc_server_handling_seconds_bucket process_resident_memory_bytes`

// Members report their findings once a minute, so the two clusters wait for that side by side.
func TestClientPrometheusScrapesRealClusters(t *testing.T) {
	t.Parallel()
	program, d := harness.Need(t, "prometheus"), readDashboard(t)
	sound, soundTargets := newScraped(t, harness.Options{TLS: true, Flags: []string{"--metrics=extensive", "--backup-url=" + t.TempDir(), "--backup-ship-interval=1s"}})
	for _, m := range sound.Members {
		m.SetFlag("audit-log", filepath.Join(t.TempDir(), "audit.log"))
		m.SetFlag("unsafe-no-fsync", fmt.Sprint(m == sound.Members[0])) // for a finding
	}
	broken, brokenTargets := newScraped(t, harness.Options{})
	p := startPrometheus(t, program, map[string][]string{"quoin": soundTargets, "quoin-broken": brokenTargets})
	sound.Start()
	broken.Start()
	load(t, sound.Client())

	survivor := broken.Members[0]
	_, err := survivor.Stubs().Maintenance.Alarm(harness.Context(t), &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: survivor.ID()})
	harness.Check(t, err)
	for _, m := range broken.Except(survivor) {
		m.Kill()
	}
	p.await(t, `count(etcd_server_has_leader{job="quoin"}) == 3`)
	leader := sound.Leader() // an election, for the dashboard to mark
	_, err = leader.Stubs().Maintenance.MoveLeader(harness.Context(t), &pb.MoveLeaderRequest{TargetID: sound.Except(leader)[0].ID()})
	harness.Check(t, err)
	p.await(t, `quoin_findings{job="quoin"}`)

	// An alert on a metric that nobody exports is silent for ever, and a query may hide one behind "or".
	t.Run("every metric exists", func(t *testing.T) {
		text := stockMetrics + fmt.Sprint(readRules(t), d.targets())
		names := regexp.MustCompile(`\b(etcd|quoin|grpc_server|process|go)_\w+`).FindAllString(text, -1)
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			p.await(t, name+`{job="quoin"}`)
		}
	})
	t.Run("every panel has data", func(t *testing.T) {
		for _, panel := range d.Panels {
			if len(panel.Targets) == 0 && panel.Type != "row" {
				t.Errorf("%s has no query", panel.Title)
			}
		}
		for _, q := range d.targets() {
			harness.Eventually(t, "data", func(ctx context.Context) error { return p.checkTarget(ctx, q) })
		}
	})
	t.Run("every variable has values", func(t *testing.T) {
		want := map[string][]string{"job": {"quoin", "quoin-broken"}, "instance": slices.Sorted(slices.Values(soundTargets))}
		for _, v := range d.Templating.List {
			if v.Type == "datasource" {
				continue
			}
			var values []string
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(expand(v.Query, "quoin"))
			harness.Check(t, p.get(harness.Context(t), "label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}}, &values))
			if len(values) == 0 || !slices.Equal(values, want[v.Name]) {
				t.Errorf("%s has %q, want %q", v.Name, values, want[v.Name])
			}
		}
	})
	t.Run("alerts with no leader", func(t *testing.T) {
		p.await(t, `ALERTS{job="quoin-broken", alertname="QuoinAlarm", type="NOSPACE", alertstate="firing"}`)
		for _, alert := range []string{`"QuoinCriticalFinding", code="no-leader"`, `"QuoinNoLeader"`, `"QuoinMajorityDown"`} {
			p.await(t, `ALERTS{job="quoin-broken", alertname=`+alert+`}`)
		}
		if alerts, err := p.query(harness.Context(t), `ALERTS{job="quoin", severity="critical", alertstate="firing"}`); err == nil {
			t.Errorf("the sound cluster has %v", alerts)
		}
	})
	t.Run("the panels tell the clusters apart", func(t *testing.T) {
		for title, want := range map[string][2]string{
			"Leader": {"1", "0"}, "Members down": {"0", "2"}, "Alarms": {"0", "1"}, "Members": {"0 0 1", "2 6 6"},
		} {
			expr := d.Panels[slices.IndexFunc(d.Panels, func(p panel) bool { return p.Title == title })].Targets[0].Expr
			for i, job := range []string{"quoin", "quoin-broken"} {
				harness.Eventually(t, title, func(ctx context.Context) error { return p.checkValues(ctx, expand(expr, job), want[i]) })
			}
		}
	})
}

func (p prometheus) checkTarget(ctx context.Context, q target) error {
	samples, err := p.query(ctx, expand(q.Expr, "quoin"))
	for _, s := range samples {
		for _, label := range regexp.MustCompile(`\{\{(\w+)\}\}`).FindAllStringSubmatch(q.LegendFormat, -1) {
			if s.Metric[label[1]] == "" {
				return fmt.Errorf("%s has no %s for its legend", q.Expr, label[1])
			}
		}
	}
	return err
}

func (p prometheus) checkValues(ctx context.Context, expr, want string) error {
	samples, err := p.query(ctx, expr)
	var values []string
	for _, s := range samples {
		values = append(values, s.text())
	}
	if slices.Sort(values); err == nil && strings.Join(values, " ") != want {
		err = fmt.Errorf("%s is %v, want %s", expr, values, want)
	}
	return err
}

// load writes, reads, watches and fails a little until the test ends.
func load(t *testing.T, client *clientv3.Client) {
	ctx := t.Context()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for range client.Watch(ctx, "/", clientv3.WithPrefix()) {
			continue
		}
	})
	running.Go(func() {
		for i, tick := 0, time.Tick(100*time.Millisecond); ctx.Err() == nil; i++ {
			<-tick
			_, _ = client.Put(ctx, fmt.Sprint("/key/", i%50), "value")
			_, _ = client.Get(ctx, "/key/", clientv3.WithPrefix())
			_, _ = client.Put(ctx, "/key", "value", clientv3.WithLease(1)) // there is no such lease
		}
	})
}
