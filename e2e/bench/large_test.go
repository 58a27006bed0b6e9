package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/e2e/harness"
)

var (
	storeGB    = flag.Float64("store-gb", 0.004, "the size of TestLargeStore's store; it needs a little over three times that on disk")
	deleteKeys = flag.Int("delete-keys", 2000, "how many keys TestLargeDelete deletes")
)

// besideWriter times a step, and the puts that another client makes meanwhile. Those go out on schedule, whether or
// not the last has been answered, so that a stall counts for every put that it holds up.
func (tr *trial) besideWriter(m *harness.Member, name string, step func()) {
	const interval = 5 * time.Millisecond
	stubs, put := tr.dial(m), &pb.PutRequest{Key: []byte("/steady"), Value: make([]byte, 256)}
	defer stubs.Conn.Close()
	_, err := stubs.KV.Put(tr.t.Context(), put) // so that no handshake is measured
	harness.Check(tr.t, err)

	var mu sync.Mutex
	var millis []float64
	var failures []error
	var puts sync.WaitGroup
	writing, stop := context.WithCancel(tr.t.Context())
	defer stop()
	puts.Go(func() {
		for tick := time.Tick(interval); ; <-tick {
			puts.Go(func() {
				began := time.Now()
				_, err := stubs.KV.Put(tr.t.Context(), put)
				took := time.Since(began)
				mu.Lock()
				defer mu.Unlock()
				if millis = append(millis, took.Seconds()*1000); err != nil {
					failures = append(failures, err)
				}
			})
			if writing.Err() != nil {
				return
			}
		}
	})
	began := time.Now()
	step()
	tr.note(measure{name: name + ": time", unit: "s"}, time.Since(began).Seconds())
	stop()
	puts.Wait()
	tr.note(measure{name: name + ": put p50", unit: "ms"}, percentile(millis, 0.5))
	tr.note(measure{name: name + ": put p99", unit: "ms"}, percentile(millis, 0.99))
	tr.note(measure{name: name + ": longest put", unit: "ms"}, percentile(millis, 1))
	if len(failures) > 0 {
		tr.t.Errorf("%s: %d of %d puts failed, the first with: %v", name, len(failures), len(millis), failures[0])
	}
}

// stateBytes returns the size of a member's files, but for its Raft log.
func stateBytes(t *testing.T, m *harness.Member) (total int64) {
	harness.Check(t, filepath.WalkDir(m.DataDir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // the member has just deleted it
		case err != nil:
			return err
		case info.IsDir() && info.Name() == "log":
			return fs.SkipDir
		case !info.IsDir() && info.Name() != "BALLAST":
			total += info.Size()
		}
		return nil
	}))
	return total
}

// TestLargeStore takes a store through the work of an operator, while it serves. Half of the store is history.
func TestLargeStore(t *testing.T) {
	const valueBytes = 32 << 10
	size, dir := *storeGB*1e9, t.TempDir()
	var disk syscall.Statfs_t
	harness.Check(t, syscall.Statfs(dir, &disk))
	if free := float64(disk.Bavail) * float64(disk.Bsize); free < 3.1*size {
		t.Fatalf("%s has %.1f GB free, too little for the store, its backup and a restore", dir, free/1e9)
	}
	tr := startTrial(t, harness.Quoin, 1, "--memory-budget="+*budget)
	defer printAlone(fmt.Sprint(*storeGB, " GB"), tr)
	first, d := tr.Members[0], tr.newDataset(int(size/2/valueBytes), valueBytes)
	began := time.Now()
	tr.put(first, d, d.keys())
	tr.put(first, d, d.keys())
	tr.note(measure{name: "fill", unit: "s"}, time.Since(began).Seconds())
	tr.note(measure{name: "on disk", unit: "GB"}, float64(stateBytes(t, first))/1e9)
	filled := tr.wantKeys(first, 0, d.keys())

	tr.besideWriter(first, "idle", func() { time.Sleep(time.Duration(min(*storeGB, 20) * float64(time.Second))) })
	tr.backUpAndRestore(first, d, filepath.Join(dir, "backup"))

	var joiner *harness.Member
	tr.besideWriter(first, "new member", func() {
		joiner = tr.AddMember(true)
		tr.start(joiner)
	})
	tr.wantKeys(joiner, 0, d.keys())
	// Both members now read all their files. Left to run, that would be counted as the next step's work.
	tr.besideWriter(first, "scrub of the new member", func() {
		tr.await(joiner, "its state was verified", 100*time.Millisecond, func(context.Context) bool {
			return strings.Contains(joiner.Log(), "the voters have verified the state")
		})
	})
	tr.note(measure{name: "new member: peak memory", unit: "MB"}, peakMemory(t, joiner))
	tr.RemoveMember(joiner)
	tr.discard(joiner)

	tr.besideWriter(first, "compaction", func() {
		_, err := first.Stubs().KV.Compact(harness.Context(t), &pb.CompactionRequest{Revision: filled})
		harness.Check(t, err)
		tr.awaitShrinking(first, int64(0.55*size)+4<<20) // nine tenths of the history, and room for the other files
	})
	tr.note(measure{name: "on disk after it", unit: "GB"}, float64(stateBytes(t, first))/1e9)
	tr.note(memory, peakMemory(t, first))
	tr.get(first, d, min(d.keys(), 1000))
}

func (tr *trial) backUpAndRestore(first *harness.Member, d dataset, file string) {
	var saved struct{ Revision, Bytes int64 }
	tr.besideWriter(first, "backup", func() {
		out := tr.quoin(append([]string{"backup", "save", file, "--json", "--dial-timeout=30s", "--command-timeout=30s"}, tr.ConnectionFlags(first)...)...)
		harness.Check(tr.t, json.Unmarshal([]byte(out), &saved))
	})
	tr.note(measure{name: "backup: size", unit: "GB"}, float64(saved.Bytes)/1e9)

	other := &trial{t: tr.t, Cluster: harness.New(tr.t, harness.Options{Server: harness.Quoin, Flags: []string{"--memory-budget=" + *budget}})}
	restored := other.Members[0]
	tr.besideWriter(first, "restore", func() {
		tr.quoin("restore", file, "--bump-revision=0", "--memory-budget="+*budget,
			"--data-dir="+restored.DataDir, "--name="+restored.Name, "--initial-cluster="+other.InitialCluster())
	})
	harness.Check(tr.t, os.Remove(file))
	began := time.Now()
	other.start(restored)
	tr.note(measure{name: "restore: first start", unit: "s"}, time.Since(began).Seconds())
	if revision := other.wantKeys(restored, 0, d.keys()); revision != saved.Revision {
		tr.t.Errorf("revision %d was saved, and %d restored", saved.Revision, revision)
	}
	other.get(restored, d, min(d.keys(), 1000))
	other.discard(restored)
}

// awaitShrinking waits until a member's state takes no more than goal, or has stopped shrinking.
func (tr *trial) awaitShrinking(m *harness.Member, goal int64) {
	const stalled = 3 * time.Minute
	least, since := stateBytes(tr.t, m), time.Now()
	tr.await(m, "its space was back", 100*time.Millisecond, func(context.Context) bool {
		now := stateBytes(tr.t, m)
		if now < least {
			least, since = now, time.Now()
		}
		if time.Since(since) > stalled {
			tr.t.Errorf("the state has taken %d bytes or more for %v, and should come down to %d", least, stalled, goal)
			return true
		}
		return now <= goal
	})
}

// TestLargeDelete deletes many keys in one request, beside a watch of them and another writer.
func TestLargeDelete(t *testing.T) {
	tr := startTrial(t, harness.Quoin, 1, "--memory-budget="+*budget)
	defer printAlone(fmt.Sprint("delete ", *deleteKeys, " keys"), tr)
	m, d := tr.Members[0], tr.newDataset(*deleteKeys, *valueBytes)
	tr.put(m, d, d.keys())

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	watch, err := tr.dial(m).Watch.Watch(ctx)
	harness.Check(t, err)
	harness.Check(t, createWatch(watch, &pb.WatchCreateRequest{Key: []byte(registry), RangeEnd: []byte(registryEnd), Fragment: true}))
	var revision int64
	tr.besideWriter(m, "delete and watch", func() {
		began := time.Now()
		reply, err := m.Stubs().KV.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(registry), RangeEnd: []byte(registryEnd)})
		harness.Check(t, err)
		tr.note(measure{name: "delete", unit: "s"}, time.Since(began).Seconds())
		if revision = reply.Header.Revision; reply.Deleted != int64(d.keys()) {
			t.Fatalf("%d keys were deleted", reply.Deleted)
		}
		harness.Check(t, receiveDeletions(watch, revision, d.keys()))
	})
	tr.wantKeys(m, revision-1, d.keys())
	tr.wantKeys(m, revision, 0)
	tr.note(memory, peakMemory(t, m))
}

// receiveDeletions checks that the next revision of a watch is the deletion of so many different keys.
func receiveDeletions(watch pb.Watch_WatchClient, revision int64, keys int) error {
	var last []byte
	received := 0
	for more := true; more; {
		resp, err := watch.Recv()
		if err != nil {
			return fmt.Errorf("after %d events: %w", received, err)
		}
		for _, e := range resp.Events {
			if e.Type != mvccpb.DELETE || e.Kv.ModRevision != revision || bytes.Compare(e.Kv.Key, last) <= 0 {
				return fmt.Errorf("at revision %d, %s is followed by %v", revision, last, e)
			}
			last = e.Kv.Key
		}
		more, received = resp.Fragment, received+len(resp.Events)
	}
	if received != keys {
		return fmt.Errorf("the watch had %d events of %d", received, keys)
	}
	return nil
}
