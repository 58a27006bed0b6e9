package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

const (
	// quietVariable makes the test binary the quiet client of the URL that it holds. In the busy clients' process, it
	// would measure their goroutines and not the server.
	quietVariable = "QUOIN_BENCH_QUIET"
	quietKey      = "/quiet"
	quietInterval = 50 * time.Millisecond
	// quietLine is when a read began and how long it took, in nanoseconds.
	quietLine = "read %d %d\n"
)

// quietAddress is not the one that the busy clients call from.
var quietAddress = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}

func TestMain(m *testing.M) {
	url := os.Getenv(quietVariable)
	if url == "" {
		os.Exit(m.Run())
	}
	if err := readUntilStopped(url); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func readUntilStopped(url string) error {
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return (&net.Dialer{LocalAddr: quietAddress}).DialContext(ctx, "tcp", address)
	})
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{dial}})
	if err != nil {
		return err
	}
	defer client.Close()
	for tick := time.Tick(quietInterval); stopped.Err() == nil; <-tick {
		began := time.Now()
		reply, err := client.Get(context.Background(), quietKey)
		if err != nil {
			return err
		}
		if len(reply.Kvs) != 1 {
			return fmt.Errorf("the server did not return %s", quietKey)
		}
		fmt.Printf(quietLine, began.UnixNano(), time.Since(began))
	}
	return nil
}

// startQuiet starts the quiet client. Its stop returns the milliseconds of the reads that began between two times.
func (tr *trial) startQuiet() (stop func(from, to time.Time) []float64) {
	leader := tr.Leader()
	_, err := leader.Client().Put(harness.Context(tr.t), quietKey, "value")
	harness.Check(tr.t, err)
	self, err := os.Executable()
	harness.Check(tr.t, err)
	quiet := harness.Command{Path: self, Env: []string{quietVariable + "=" + leader.ClientURL}}.Start(tr.t, "quiet")
	quiet.WaitLog("read ")
	return func(from, to time.Time) (millis []float64) {
		if quiet.Stop() != 0 {
			tr.t.Fatal("a read of the quiet client failed")
		}
		for line := range strings.Lines(quiet.Log()) {
			var began, took int64
			_, err := fmt.Sscanf(line, quietLine, &began, &took)
			harness.Check(tr.t, err)
			if from.UnixNano() <= began && began <= to.UnixNano() {
				millis = append(millis, float64(took)/1e6)
			}
		}
		return millis
	}
}

// besideQuiet runs the put workload alone, and then on a new cluster while another address reads a key now and then.
func besideQuiet(ops int) func(*trial) {
	return func(tr *trial) {
		if *variant == "tls" {
			tr.t.Skip("the quiet client has no certificate")
		}
		_, alone, _ := tr.run("put", bench.Sizes{Ops: ops})
		tr.end()

		shared := startTrial(tr.t, tr.server, len(tr.Members))
		stop := shared.startQuiet()
		_, beside, _ := shared.run("put", bench.Sizes{Ops: ops})
		reads := stop(shared.began, shared.ended)

		tr.note(measure{"rate", "/s", true}, beside.PerSecond)
		tr.note(measure{"rate alone", "/s", true}, alone.PerSecond)
		tr.note(measure{"rate kept", "%", true}, 100*beside.PerSecond/alone.PerSecond)
		if len(reads) > 0 { // a tiny round can fit between two reads
			tr.note(measure{name: "quiet p50", unit: "ms"}, median(reads))
			tr.note(measure{name: "quiet p90", unit: "ms"}, percentile(reads, 0.9))
		}
	}
}
