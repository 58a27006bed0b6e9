package limits

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/quoinkv/quoin/e2e/harness"
)

// floodVariable makes the test binary a flooder. It holds the flood's name, an address and a token, one to a line.
const floodVariable = "QUOIN_E2E_FLOOD"

func TestMain(m *testing.M) {
	orders := strings.Split(os.Getenv(floodVariable), "\n")
	if len(orders) != 3 {
		os.Exit(m.Run())
	}
	if err := floodUntilStopped(floods[orders[0]], orders[1], orders[2]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func floodUntilStopped(f flood, address, token string) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	stubs := &harness.Stubs{KV: pb.NewKVClient(conn), Auth: pb.NewAuthClient(conn)}
	stop := f.start(harness.WithToken(context.Background(), token), stubs)
	fmt.Println("flooding")
	<-stopped.Done()
	return stop()
}

// floodFromOutside stands in for another machine. In this process the flooder's goroutines and garbage would delay the
// quiet client by themselves, and at the usual priority it would take the processors from the member.
func floodFromOutside(ctx context.Context, b *testing.B, m *harness.Member, name string) (stop func()) {
	self, err := os.Executable()
	harness.Check(b, err)
	md, _ := metadata.FromOutgoingContext(ctx)
	orders := strings.Join([]string{name, strings.TrimPrefix(m.ClientURL, "http://"), md.Get("token")[0]}, "\n")
	flooder := harness.Command{Path: "nice", Args: []string{"-n", "19", self}, Env: []string{floodVariable + "=" + orders}}.Start(b, "flooder")
	flooder.WaitLog("flooding")
	return func() {
		if flooder.Stop() != 0 {
			b.Error("the flooder was refused")
		}
	}
}

// work returns the calls that a member has answered, and the mean time of its batches: one append and one apply.
func work(m *harness.Member) (since func() (calls float64, batch time.Duration)) {
	before, callsBefore := m.Metrics(), m.Metric("grpc_server_handled_total")
	return func() (calls float64, batch time.Duration) {
		after := m.Metrics()
		for _, name := range []string{"etcd_disk_wal_fsync_duration_seconds", "etcd_disk_backend_commit_duration_seconds"} {
			from, to := before[name].GetMetric()[0].GetHistogram(), after[name].GetMetric()[0].GetHistogram()
			batch += time.Duration((to.GetSampleSum() - from.GetSampleSum()) / float64(to.GetSampleCount()-from.GetSampleCount()) * 1e9)
		}
		return m.Metric("grpc_server_handled_total") - callsBefore, batch
	}
}

// BenchmarkQuietClient times a put and a get of one client, alone and beside another's flood.
func BenchmarkQuietClient(b *testing.B) {
	for _, name := range append([]string{"idle"}, slices.Sorted(maps.Keys(floods))...) {
		b.Run(name, func(b *testing.B) {
			m := startOne(b, "--auto-compaction-retention=1s")
			flooder, ctx := enableAuth(b, m)
			kv := m.Stubs().KV
			harness.Check(b, fill(ctx, kv, "k", listedKeys, 100))
			if name != "idle" {
				defer floodFromOutside(flooder, b, m, name)()
			}
			done, took := work(m), map[string][]time.Duration{}
			timed := func(call string, do func(context.Context, pb.KVClient, string) error) {
				time.Sleep(5 * time.Millisecond) // a quiet client leaves the processors to the flood
				start := time.Now()
				harness.Check(b, do(ctx, kv, "quiet"))
				took[call] = append(took[call], time.Since(start))
			}
			for b.Loop() {
				timed("put", put)
				timed("get", get)
			}
			calls, batch := done()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(batch.Seconds()*1000, "batch-ms")
			b.ReportMetric(max(calls-float64(2*b.N), 0)/b.Elapsed().Seconds(), "flood/s")
			for call, times := range took {
				slices.Sort(times)
				b.ReportMetric(times[len(times)/2].Seconds()*1000, call+"-p50-ms")
				b.ReportMetric(times[len(times)*99/100].Seconds()*1000, call+"-p99-ms")
			}
		})
	}
}
