package cli

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

func runBench(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	app, root := newApp(nil, &out, &errs, nil), &cobra.Command{Use: "quoin"}
	root.AddCommand(newBenchCommand(app))
	code = app.execute(t.Context(), root, append([]string{"bench"}, args...))
	return code, out.String(), errs.String()
}

func TestBenchKeepsToItself(t *testing.T) {
	cfg := quoin.DefaultConfig()
	cfg.DataDir, cfg.UnsafeNoFsync, cfg.Logger = t.TempDir(), true, slog.New(slog.DiscardHandler)
	cfg.ListenClientURLs, cfg.ListenPeerURLs = []string{"http://127.0.0.1:0"}, []string{"http://127.0.0.1:0"}
	server, err := quoin.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	client, err := clientv3.New(clientv3.Config{Endpoints: server.ClientURLs()})
	if err != nil {
		t.Fatal(err)
	}
	const neighbour = bench.DefaultPrefix + "mine"
	put, err := client.Put(t.Context(), neighbour, "v")
	if err != nil {
		t.Fatal(err)
	}
	flags := []string{"--endpoints=" + server.ClientURLs()[0], "--dial-timeout=1m", "--connections=2", "--clients=4", "--value-bytes=10"}

	for _, refused := range [][]string{{"overwrite"}, {"put", "nonsense"}, {"put", "--ops=-1"}, {"put", "--connections=0"}, {}} {
		if code, _, stderr := runBench(t, append(flags, refused...)...); code != exitUsage {
			t.Errorf("%v: exit code %d, %s", refused, code, stderr)
		}
	}

	names := []string{"put", "get", "kubernetes", "list", "watch", "load"}
	code, stdout, stderr := runBench(t, append(append(flags, "--json", "--ops=12", "--keys=1100"), names...)...)
	var results []bench.Result
	for line := range strings.Lines(stdout) {
		results = append(results, bench.Result{})
		if err := json.Unmarshal([]byte(line), &results[len(results)-1]); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
	}
	if code != exitOK || len(results) != len(names) {
		t.Fatalf("exit code %d:\n%s%s", code, stdout, stderr)
	}
	for i, r := range results {
		if r.Workload != names[i] || r.Ops != 12 || r.PerSecond <= 0 || r.Latency.P50 <= 0 || r.Latency.P50 > r.Latency.Max {
			t.Errorf("got %+v", r)
		}
	}
	if _, err := client.Get(t.Context(), neighbour, clientv3.WithRev(put.Header.Revision)); err != nil {
		t.Errorf("history was compacted without leave: %v", err)
	}

	code, stdout, stderr = runBench(t, append(flags, "overwrite", "--allow-compaction", "--ops=40", "--keys=5")...)
	if code != exitOK || !strings.Contains(stdout, "\noverwrite ") {
		t.Fatalf("exit code %d:\n%s%s", code, stdout, stderr)
	}
	if _, err := client.Get(t.Context(), neighbour, clientv3.WithRev(put.Header.Revision)); err == nil {
		t.Error("overwrite did not compact")
	}
	left, err := client.Get(t.Context(), "", clientv3.WithFromKey())
	if err != nil || left.Count != 1 || string(left.Kvs[0].Key) != neighbour {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
