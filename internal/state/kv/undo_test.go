package kv

import (
	"math/rand/v2"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

var hot = []byte("hot")

// churn changes one key n times, among other changes, and returns its records.
func churn(k *Keyspace, random *rand.Rand, n int) (records []numbers) {
	for range n {
		if r := k.get(hot, k.revision); r.live() && random.IntN(5) == 0 {
			must(k.DeleteRange(&pb.DeleteRangeRequest{Key: hot}, false))
		} else {
			must(k.Put(&pb.PutRequest{Key: hot}, nil, false))
		}
		records = append(records, k.get(hot, k.revision).numbers)
		if random.IntN(3) == 0 {
			must(k.Put(&pb.PutRequest{Key: []byte("other")}, nil, false))
		}
	}
	return records
}

func TestAReadOfAnOldRevisionReadsLittleOfItsKeysPast(t *testing.T) {
	k, _ := emptyKeyspace(t)
	records := churn(k, rand.New(rand.NewPCG(1, 0)), 20_000)
	for i, want := range records {
		r := records[len(records)-1]
		if reads := k.undo.rewind(&r, want.mod); r != want || reads > 150 {
			t.Fatalf("record %d is found as %+v, in %d reads; want %+v", i, r, reads, want)
		}
	}
}

func TestOldRevisionsAreFoundWhileAKeysPastGrowsAndIsCollected(t *testing.T) {
	k, _ := emptyKeyspace(t)
	random := rand.New(rand.NewPCG(2, 0))
	records := churn(k, random, 1)
	for round := range 60 {
		view, known := *k.Publish(k.disk), records
		var readers sync.WaitGroup
		for range 2 {
			readers.Go(func() {
				for i, want := range known {
					last := view.revision
					if i+1 < len(known) {
						last = known[i+1].mod - 1
					}
					if view.get(hot, want.mod).numbers != want || view.get(hot, last).numbers != want {
						t.Errorf("round %d: the record of revisions %d to %d is not found", round, want.mod, last)
						return
					}
				}
			})
		}
		k.Collect(300)
		records = append(records, churn(k, random, random.IntN(400))...)
		if readers.Wait(); round%10 == 9 {
			records = records[random.IntN(len(records)):]
			if err := k.Compact(records[0].mod); err != nil {
				t.Fatal(err)
			}
			k.RaiseFloor(k.compacted)
		}
	}
	if k.undo.start < undoChunkBytes || len(k.undo.chunks) > int(k.undo.bytes()/undoChunkBytes)+2 {
		t.Errorf("the log runs from %d to %d, in %d chunks", k.undo.start, k.undo.end, len(k.undo.chunks))
	}
}
