package kv

import (
	"math/rand/v2"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// churn changes the key "hot" n times, among other changes, and returns its records.
func churn(k *Keyspace, random *rand.Rand, n int) (records []*record) {
	hot := []byte("hot")
	for range n {
		if k.get(hot, k.revision).live() && random.IntN(5) == 0 {
			must(k.DeleteRange(&pb.DeleteRangeRequest{Key: hot}, false))
		} else {
			must(k.Put(&pb.PutRequest{Key: hot}, nil, false))
		}
		records = append(records, k.get(hot, k.revision))
		if random.IntN(3) == 0 {
			must(k.Put(&pb.PutRequest{Key: []byte("other")}, nil, false))
		}
	}
	return records
}

// The chain is cut a little above each record that is looked for, so a read that walks all of it finds nothing.
func TestAReadOfAnOldRevisionWalksLittleOfItsKeysChain(t *testing.T) {
	k, _ := emptyKeyspace(t)
	const near = 150
	records := churn(k, rand.New(rand.NewPCG(1, 0)), 5000)
	k.get([]byte("hot"), 1) // the first such read may walk it all
	for i, want := range records[:len(records)-2*near] {
		cut := records[i+near]
		below := cut.prev.Swap(nil)
		var listed *record
		k.each(span{[]byte("h"), []byte("i")}, want.mod, func(r *record) bool { listed = r; return true })
		if k.get([]byte("hot"), want.mod) != want || want.live() && listed != want {
			t.Fatalf("record %d is not found within %d steps", i, near)
		}
		cut.prev.Store(below)
	}
}

func TestOldRevisionsAreFoundWhileAChainGrowsAndIsCollected(t *testing.T) {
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
					if view.get([]byte("hot"), want.mod) != want || view.get([]byte("hot"), last) != want {
						t.Errorf("round %d: the record of revisions %d to %d is not found", round, want.mod, last)
						return
					}
				}
			})
		}
		k.Collect(100)
		records = append(records, churn(k, random, random.IntN(200))...)
		if readers.Wait(); round%10 == 9 {
			records = records[random.IntN(len(records)):]
			if err := k.Compact(records[0].mod); err != nil {
				t.Fatal(err)
			}
			k.RaiseFloor(k.compacted)
		}
	}
}

func TestMarksAreFewAndAnyIsReachedInFewSteps(t *testing.T) {
	k, _ := emptyKeyspace(t)
	var newest *mark
	for rev := range int64(100_000) {
		newest = newest.then(&record{mod: rev + 1})
	}
	for rev := range newest.at.mod {
		m, steps := newest, 0
		for ; m.toward(rev) != nil; steps++ {
			m = m.toward(rev)
		}
		if m.at.mod != rev+1 || steps > 50 {
			t.Fatalf("%d steps toward revision %d end at %d", steps, rev, m.at.mod)
		}
	}

	const changes = 1000
	var last *record
	for range changes {
		last = churn(k, rand.New(rand.NewPCG(3, 0)), 1)[0]
		k.get(last.of.key, 1)
	}
	if marks := k.shortcuts.extend(last, k.floor).depth + 1; marks > changes/markSpacing {
		t.Errorf("a read after each of %d changes has left %d marks", changes, marks)
	}
}
