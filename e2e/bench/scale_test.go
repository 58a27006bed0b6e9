package bench

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

var (
	keys   = flag.Int("keys", 2000, "how many keys of 1 KiB TestScale and TestRollingMove load")
	budget = flag.String("budget", "1GiB", "the --memory-budget of TestScale")
	idle   = flag.Int("idle", 200, "how many idle watches, and how many leases, TestIdle makes")
)

func printAlone(scenario string, tr *trial) {
	var results report
	results.add(scenario, harness.Quoin, tr.figures)
	results.print(os.Stdout)
}

// TestScale gives times for each key, to be compared between a small run and a large one.
func TestScale(t *testing.T) {
	tr := startTrial(t, harness.Quoin, 1, "--memory-budget="+*budget)
	txns := max(*keys/bench.TxnKeys, 1)
	loaded := txns * bench.TxnKeys
	perKey := func(name string, took time.Duration) {
		tr.note(measure{name: name, unit: "µs a key"}, float64(took.Microseconds())/float64(loaded))
	}
	timed := func(name string, fn func()) {
		start := time.Now()
		fn()
		perKey(name, time.Since(start))
	}
	run, result, _ := tr.run("load", bench.Sizes{Ops: txns, Keys: loaded})
	perKey("load", time.Duration(result.Seconds*float64(time.Second)))
	first := tr.Members[0]
	timed("list", func() { harness.Check(t, run.List(t.Context(), first.Stubs().KV, loaded)) })
	timed("compact", func() {
		_, err := first.Stubs().KV.Compact(t.Context(), &pb.CompactionRequest{Revision: first.Status().Header.Revision, Physical: true})
		harness.Check(t, err)
	})
	tr.note(memory, peakMemory(t, first))
	perKey("restart", tr.restart())
	timed("add a member", func() {
		joiner := tr.AddMember(true)
		joiner.Launch()
		for { // a large state takes longer than the harness waits
			if code, _, _ := joiner.Fetch(t.Context(), http.MethodGet, "/readyz?exclude=non_learner", ""); code == http.StatusOK {
				return
			} else if !joiner.Running() {
				t.Fatal("the new member has exited")
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	printAlone(fmt.Sprint(loaded, " keys"), tr)
}

// TestIdle measures a put before and after the server is given watches and leases that have nothing to do with it.
func TestIdle(t *testing.T) {
	tr := startTrial(t, harness.Quoin, 1)
	measurePuts := func(name string) {
		_, _, perOp := tr.run("put", bench.Sizes{Ops: *idle})
		tr.note(measure{name: name, unit: cpu.unit}, perOp)
	}
	measurePuts("CPU of a put")
	const workers = 100
	stubs := tr.Members[0].Stubs()
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			stream, err := stubs.Watch.Watch(t.Context())
			for n := worker; n < *idle && err == nil; n += workers {
				create := &pb.WatchCreateRequest{Key: fmt.Appendf(nil, "/idle/%d/", n), RangeEnd: fmt.Appendf(nil, "/idle/%d0", n)}
				if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil {
					return err
				}
				if resp, err := stream.Recv(); err != nil || resp.Canceled {
					return errors.Join(fmt.Errorf("watch %d was not created: %v", n, resp), err)
				}
				_, err = stubs.Lease.LeaseGrant(t.Context(), &pb.LeaseGrantRequest{TTL: 3600})
			}
			return err
		})
	}
	harness.Check(t, group.Wait())
	measurePuts("the same beside them")
	printAlone(fmt.Sprint(*idle, " watches and leases"), tr)
}
