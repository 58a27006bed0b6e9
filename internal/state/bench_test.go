package state

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

const benchmarkBatch = 100

func onDisk(b *testing.B) *fixture {
	s := must(pebblestore.Open(vfs.Default, b.TempDir(), pebblestore.Options{}))
	check(b, NewBuilder(s, Options{}).Finish())
	f := &fixture{t: b, Machine: must(Open(s, Options{Member: self + 1}))}
	b.Cleanup(f.stop)
	return f
}

// scatteredPuts returns an entry of puts whose keys are in no order.
func (f *fixture) scatteredPuts(index uint64, value []byte) []*raftpb.Entry {
	commands := make([]*command.Command, benchmarkBatch)
	for i := range commands {
		commands[i] = putOf(fmt.Sprintf("/registry/pods/default/%08x", (uint32(index)*benchmarkBatch+uint32(i))*0x9e3779b1), value)
	}
	return []*raftpb.Entry{entryOf(index, f.entryHeader(), commands...)}
}

func BenchmarkApplyHundredPuts(b *testing.B) {
	f, value := onDisk(b), make([]byte, 256)
	for b.Loop() {
		b.StopTimer()
		entries := f.scatteredPuts(f.position.Index+1, value)
		b.StartTimer()
		must(f.Apply(entries))
	}
}

func BenchmarkOpenMillionKeys(b *testing.B) {
	f := onDisk(b)
	for range 1_000_000 / benchmarkBatch {
		must(f.Apply(f.scatteredPuts(f.position.Index+1, nil)))
	}
	check(b, f.store.Flush())
	for b.Loop() {
		must(Open(f.store, Options{})).Close()
	}
}
