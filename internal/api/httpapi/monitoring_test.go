package httpapi_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
	"github.com/quoinkv/quoin/quointest"
)

func TestHealthAndAlarms(t *testing.T) {
	s := newSite(t)
	const healthy = `200 {"health":"true","reason":""}`
	s.expect("GET /health", "", healthy)
	s.expect("GET /livez", "", "200 ok\n")
	s.expect("GET /readyz?verbose&exclude=non_learner", "", "200 [+]data_corruption ok\n[+]serializable_read ok\n[+]linearizable_read ok\nok\n")
	s.expect("GET /livez/non_learner", "", "404 …")
	s.expect("POST /health", "", "405 Method Not Allowed\n")

	s.expect("POST /v3/maintenance/alarm", `{"action":"ACTIVATE","memberID":1,"alarm":"NOSPACE"}`, "200 …")
	s.expect("GET /health", "", `503 {"health":"false","reason":"ALARM NOSPACE"}`+"\n")
	s.expect("GET /health?exclude=NOSPACE", "", healthy)
	s.expect("GET /readyz", "", "200 ok\n")

	s.expect("POST /v3/maintenance/alarm", `{"action":"ACTIVATE","memberID":1,"alarm":"CORRUPT"}`, "200 …")
	s.expect("GET /health?exclude=NOSPACE", "", "503 …ALARM CORRUPT…")
	s.expect("GET /readyz/data_corruption", "", "503 [-]data_corruption failed: alarm activated: CORRUPT\n\n")
	s.expect("GET /readyz?exclude=data_corruption", "", "200 ok\n")

	s.login()
	s.expect("GET /livez", "", "200 ok\n")
}

func TestMetricsAndLossOfQuorum(t *testing.T) {
	cluster := quointest.NewCluster(t, 2, func(c *quoin.Config) { c.ExtensiveMetrics = true })
	s := siteOf(t, cluster.Members()[0])
	s.put("a", "1")
	s.await("GET /metrics", "200 …\netcd_network_peer_round_trip_time_seconds_bucket{To=…")
	_, _, served := s.fetch("GET /metrics", "")

	// What etcd's stock dashboards and alerts read.
	wanted := strings.Fields(`
		etcd_server_has_leader etcd_server_leader_changes_seen_total etcd_server_proposals_applied_total
		etcd_server_proposals_committed_total etcd_server_proposals_failed_total etcd_server_proposals_pending
		etcd_server_quota_backend_bytes etcd_mvcc_db_total_size_in_bytes etcd_mvcc_db_total_size_in_use_in_bytes
		etcd_disk_wal_fsync_duration_seconds_bucket etcd_disk_backend_commit_duration_seconds_bucket
		etcd_network_client_grpc_received_bytes_total etcd_network_client_grpc_sent_bytes_total
		etcd_network_peer_received_bytes_total{From= etcd_network_peer_sent_bytes_total{To=
		etcd_network_peer_sent_failures_total{To= process_resident_memory_bytes
		grpc_server_started_total{grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}
		grpc_server_handled_total{grpc_code="OK",grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}
		grpc_server_handling_seconds_bucket{grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary",le=`)
	doc, err := os.ReadFile("../../../docs/monitoring.md")
	s.check(err)
	always, _, _ := strings.Cut(string(doc), "### Only when they apply")
	for _, name := range regexp.MustCompile("`((?:etcd|grpc|quoin)_\\w+)").FindAllStringSubmatch(always, -1) {
		wanted = append(wanted, name[1])
	}
	for _, prefix := range wanted {
		if !strings.Contains(served, "\n"+prefix) {
			t.Errorf("%s is not served", prefix)
		}
	}
	s.expect("GET /metrics", "", "200 …\netcd_server_has_leader 1\n…")

	if testing.Short() {
		return // the rest waits out election timeouts
	}
	cluster.Stop(cluster.Members()[1])
	s.await("GET /metrics", "200 …\netcd_server_has_leader 0\n…")
	s.expect("GET /health", "", `503 {"health":"false","reason":"RAFT NO LEADER"}`+"\n")
	s.expect("GET /health?serializable=true", "", "200 …")
	s.expect("GET /livez", "", "200 ok\n")
	s.expect("GET /readyz", "", "503 …[-]linearizable_read failed: …")
	s.expect("POST /v3/kv/range", `{"key":"YQ=="}`, "503 …etcdserver: no leader…", "Grpc-Metadata-Hasleader", "true")
}

func TestOriginsAndHosts(t *testing.T) {
	const put = `{"key":"YQ=="}`
	s := newSite(t, func(c *quoin.Config) {
		c.CORS, c.HostWhitelist, c.EnablePprof = []string{"HTTPS://Friend.example:443/"}, []string{"127.0.0.1", "db.example"}, true
	})
	for _, origin := range []string{"https://other.example", "null", "http://friend.example"} {
		s.expect("POST /v3/kv/put", put, "403 …add the origin to --cors.\n", "Origin", origin)
	}
	s.expect("GET /v3/watch", "", "403 …", "Origin", "https://other.example", "Upgrade", "websocket")
	s.expect("POST /v3/kv/put", put, "421 …--host-whitelist…", "Host", "rebound.example")
	s.expect("POST /v3/kv/range", put, `200 {"header":{"revision":"1"}}`, "Host", "DB.example:2379")
	s.expect("POST /v3/kv/put", put, "200 …", "Origin", s.url)
	s.expect("POST /v3/kv/put", put, "200 …", "Origin", "https://proxy.example", "Sec-Fetch-Site", "same-origin")
	code, header, _ := s.fetch("OPTIONS /v3/kv/put", "", "Origin", "https://friend.example")
	if code != http.StatusOK || header.Get("Access-Control-Allow-Origin") != "https://friend.example" {
		t.Errorf("preflight: %d %v", code, header)
	}
	s.expect("GET /debug/pprof/goroutine?debug=1", "", "200 goroutine profile…")

	_, header, page := s.fetch("GET /ui", "")
	if !strings.Contains(page, "<title>Quoin") || !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
		t.Errorf("the console: %v %.100s", header, page)
	}
	s.expect("GET /ui/missing.js", "", "404 …")
}

func TestSwitchedOff(t *testing.T) {
	s := newSite(t, func(c *quoin.Config) { c.UI, c.CORS = false, []string{"*"} })
	s.expect("GET /ui/", "", "404 …")
	s.expect("POST /ui/v3/maintenance/status", "", "404 …")
	s.expect("POST /v3/maintenance/status", "", "200 …", "Origin", "https://any.example")

	s = newSite(t, func(c *quoin.Config) { c.EnableGateway = false })
	s.expect("POST /v3/maintenance/status", "", "404 …")
	s.expect("POST /ui/v3/maintenance/status", "", "404 …")
}

func TestCertificateIsNoUserThroughTheGateway(t *testing.T) {
	ca := tlstest.NewCA(t)
	own, cfg := ca.Issue("server", "127.0.0.1"), quoin.DefaultConfig()
	cfg.DataDir, cfg.UnsafeNoFsync, cfg.BcryptCost, cfg.LogLevel = t.TempDir(), true, 4, "error"
	cfg.ListenClientURLs, cfg.ListenPeerURLs = []string{"https://127.0.0.1:0"}, []string{"http://127.0.0.1:0"}
	cfg.ClientTLS = quoin.TLS{CertFile: own.CertFile, KeyFile: own.KeyFile, TrustedCAFile: ca.CertFile, ClientCertAuth: true}
	server, err := quoin.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	as := func(name string) *site {
		transport := &http.Transport{TLSClientConfig: ca.ClientConfig(ca.Issue(name)), ForceAttemptHTTP2: true}
		t.Cleanup(transport.CloseIdleConnections)
		return &site{t: t, url: server.ClientURLs()[0], client: &http.Client{Transport: transport}}
	}
	root, nameless := as("root"), as("")
	root.expect("POST /v3/kv/put", `{"key":"YQ=="}`, "200 …")
	root.stream("/v3/watch", strings.NewReader(`{"create_request":{"key":"YQ=="}}`))(`{"result":…"created":true}}`)
	token := nameless.login()
	root.expect("POST /v3/kv/put", `{"key":"YQ=="}`, "400 CommonName of client…")
	root.expect("POST /ui/v3/kv/put", `{"key":"YQ=="}`, "400 …user name is empty…")
	nameless.expect("POST /v3/kv/put", `{"key":"YQ=="}`, "200 …", "Authorization", token)
	root.expect("GET /metrics", "", `200 …quoin_tls_certificate_expiry_days{use="client"} 89.…`)
}
