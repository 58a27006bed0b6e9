package bench

import (
	"cmp"
	"context"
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
	keys       = flag.Int("keys", 2000, "how many keys TestScale and TestRollingMove load")
	valueBytes = flag.Int("value-bytes", 1024, "the size of a value in TestScale and TestLargeDelete")
	listKeys   = flag.Int("list-keys", 0, "the most keys that TestScale lists; 0 is all")
	addMember  = flag.Bool("add-member", true, "whether TestScale ends by adding a member, which takes as much disk and memory again")
	budget     = flag.String("budget", "1GiB", "the --memory-budget of TestScale, TestLargeStore and TestLargeDelete")
	idle       = flag.Int("idle", 200, "how many idle watches, and how many leases, TestIdle makes")
)

// scaleGets is the most gets that TestScale makes.
const scaleGets = 200_000

func printAlone(scenario string, tr *trial) {
	var results report
	results.add(scenario, harness.Quoin, tr.figures)
	results.print(os.Stdout)
}

// TestScale gives times for each key, to be compared between a small run and a large one.
func TestScale(t *testing.T) {
	tr := startTrial(t, harness.Quoin, 1, "--memory-budget="+*budget, "--enable-pprof")
	defer printAlone(fmt.Sprint(*keys, " keys"), tr)
	m, d := tr.Members[0], tr.newDataset(*keys, *valueBytes)
	perKey := func(name string, took time.Duration, count int) {
		tr.note(measure{name: name, unit: "µs a key"}, took.Seconds()*1e6/float64(count))
	}
	timed := func(name string, count int, step func(*harness.Member, dataset, int)) {
		before, began := cpuTime(t, tr.Cluster), time.Now()
		step(m, d, count)
		perKey(name, time.Since(began), count)
		perKey(name+", server's CPU", cpuTime(t, tr.Cluster)-before, count)
	}

	timed("load", d.keys(), tr.put)
	revision := tr.wantKeys(m, 0, d.keys())
	tr.noteMemory(m, "after the load", d.keys())
	timed("get", min(d.keys(), scaleGets), tr.get)
	timed("list", min(cmp.Or(*listKeys, d.keys()), d.keys()), tr.list)

	_, err := m.Stubs().KV.Compact(harness.Context(t), &pb.CompactionRequest{Revision: revision})
	harness.Check(t, err)
	tr.awaitCollected(m, d.keys())
	tr.noteMemory(m, "after a compaction", d.keys())

	tr.put(m, d, d.keys()/100) // so that it is killed at work, with a log to replay
	perKey("restart after kill -9", tr.restart(), d.keys())
	tr.wantKeys(m, 0, d.keys())
	tr.note(measure{name: "peak memory of that restart", unit: "MB"}, peakMemory(t, m))
	began := time.Now()
	tr.stop(m)
	perKey("clean stop", time.Since(began), d.keys())
	perKey("restart after it", tr.restart(), d.keys())
	tr.wantKeys(m, 0, d.keys())
	tr.noteMemory(m, "after that restart", d.keys())

	if *addMember {
		began = time.Now()
		joiner := tr.AddMember(true)
		tr.start(joiner)
		perKey("add a member", time.Since(began), d.keys())
		tr.wantKeys(joiner, 0, d.keys())
		tr.noteMemory(joiner, "of the new member", d.keys())
	}
}

func (tr *trial) noteMemory(m *harness.Member, when string, keys int) {
	tr.note(measure{name: "index " + when, unit: "bytes a key"}, m.Metric("quoin_index_bytes")/float64(keys))
	// No metric has the live heap, but just after a collection there is no other.
	if code, body := m.Get("/debug/pprof/heap?gc=1"); code != http.StatusOK {
		tr.t.Fatalf("collect garbage: status %d: %s", code, body)
	}
	tr.note(measure{name: "live heap " + when, unit: "MB"}, m.Metric("go_memstats_heap_alloc_bytes")/1e6)
	tr.note(measure{name: "peak memory " + when, unit: "MB"}, peakMemory(tr.t, m))
}

// awaitCollected waits until the index has stopped changing after a compaction, since nothing says when a member is
// done with one. It begins within two seconds, which a tiny run does not wait for.
func (tr *trial) awaitCollected(m *harness.Member, keys int) {
	quiet := min(time.Duration(keys)*50*time.Microsecond, 5*time.Second)
	last, since := 0.0, time.Now()
	tr.await(m, "the compaction was done", quiet/10, func(context.Context) bool {
		if now := m.Metric("quoin_index_bytes"); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > quiet
	})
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
