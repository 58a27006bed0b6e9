package inspect

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

func TestTroubleIsForgottenAfterTheWindow(t *testing.T) {
	registry := prometheus.NewRegistry()
	fsyncs := promauto.With(registry).NewHistogram(prometheus.HistogramOpts{Name: "etcd_disk_wal_fsync_duration_seconds", Buckets: []float64{0.01, 0.1, 1}})
	promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: "etcd_server_leader_changes_seen_total"}).Add(6)
	p, now := past{metrics: registry}, time.Unix(0, 0)
	pass := func(d time.Duration, fsync float64) {
		for range d / sampleInterval {
			fsyncs.Observe(fsync)
			now = now.Add(sampleInterval)
			p.remember(now)
		}
	}
	pass(time.Minute, 0.5)
	pass(5*time.Minute, 0.001)
	if got, want := p.recent(now), (&inspectpb.Recent{Fsyncs: 12, FsyncP99Seconds: 1, LeaderChanges: 6}); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	pass(5*time.Minute, 0.001)
	if got, want := p.recent(now), (&inspectpb.Recent{Fsyncs: 20, FsyncP99Seconds: 0.01}); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestFindingsAreLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	registry := prometheus.NewRegistry()
	r := newReporter(slog.New(slog.NewTextHandler(&log, nil)), registry)
	expiry := &inspectpb.Finding{Code: "certificate-expiry", Member: "a", Severity: inspectpb.Finding_WARNING}
	r.show([]*inspectpb.Finding{expiry})
	r.show([]*inspectpb.Finding{expiry})
	expiry.Severity = inspectpb.Finding_CRITICAL
	r.show([]*inspectpb.Finding{expiry})
	during := testutil.ToFloat64(registry)
	r.show(nil)
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if len(lines) != 3 || !strings.Contains(lines[0], "WARN") || !strings.Contains(lines[1], "ERROR") || !strings.Contains(lines[2], "cleared") {
		t.Errorf("logged %q", lines)
	}
	if after := testutil.CollectAndCount(r.counts); during != 1 || after != 0 {
		t.Errorf("the metric was %v, and then had %d series", during, after)
	}
}

func TestExposure(t *testing.T) {
	cfg := config.Default()
	cfg.ListenClientURLs = []string{"http://localhost:1", "http://[::1]:1", "unix://s", "http://0.0.0.0:2", "https://10.0.0.1:3"}
	cfg.ListenPeerURLs, cfg.ClientTLS.TrustedCAFile = []string{"https://10.0.0.1:4"}, "ca.pem"
	open := []string{"http://0.0.0.0:2"}
	if got := exposure(cfg); !proto.Equal(got, &inspectpb.Exposure{ClearClientUrls: open, OpenClientUrls: open, OpenPeerUrls: cfg.ListenPeerURLs}) {
		t.Errorf("got %v", got)
	}
}
