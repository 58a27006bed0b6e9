package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, opts Options) Options {
	t.Helper()
	opts.Dir, opts.Owner = "log", 77
	must(t, durable.MkdirAll(opts.FS, opts.Dir))
	must(t, Create(opts, Swap{Generation: 1, At: Position{1, 1}}))
	return opts
}

func resume(t testing.TB, opts Options) *Log {
	t.Helper()
	l, err := Open(opts)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	must(t, l.Resume())
	return l
}

func entry(index, term uint64, size int) *raftpb.Entry {
	e := &raftpb.Entry{Index: new(index), Term: new(term), Type: raftpb.EntryType(index % 2).Enum()}
	if size > 0 {
		e.Data = bytes.Repeat([]byte{byte(index + term), 0xa5}, size)[:size]
	}
	return e
}

// fill appends the entries from 2 to last, one a record.
func fill(t testing.TB, l *Log, last uint64, size int) {
	t.Helper()
	for i := uint64(2); i <= last; i++ {
		_, err := l.Append(Batch{Hard: &HardState{Term: 1, Commit: i - 1}, Entries: []*raftpb.Entry{entry(i, 1, size)}})
		must(t, err)
	}
}

// model is what a log should hold.
type model struct {
	hard       HardState
	generation uint64
	base       Position
	entries    []*raftpb.Entry
}

func (m model) last() uint64 { return m.base.Index + uint64(len(m.entries)) }

// next draws a batch such as Raft might write, and returns the model after it.
func (m model) next(rng *rand.Rand) (Batch, model) {
	var b Batch
	keep := len(m.entries)
	switch rng.IntN(10) {
	case 0:
		m.hard.Term++
		m.hard.Vote = rng.Uint64N(3)
		keep -= rng.IntN(int(m.last()-m.hard.Commit) + 1)
	case 1:
		m.hard.Term++
		m.hard.Commit += 1 + rng.Uint64N(8)
		m.generation++
		m.base, keep = Position{m.hard.Commit, m.hard.Term}, 0
		b.Swap = &Swap{Generation: m.generation, At: m.base}
	case 2, 3, 4:
		m.hard.Commit += rng.Uint64N(m.last() - m.hard.Commit + 1)
	}
	n := rng.IntN(4)
	if keep < len(m.entries) && b.Swap == nil {
		n++
	}
	m.entries = slices.Clone(m.entries[:keep])
	for range n {
		e := entry(m.last()+1, m.hard.Term, []int{0, 10, 300, 5000}[rng.IntN(4)])
		b.Entries, m.entries = append(b.Entries, e), append(m.entries, e)
	}
	b.Hard = new(m.hard)
	return b, m
}

// differs says how l departs from m. It may hold entries that were compacted, and a commit index as low as minCommit.
func (m model) differs(l *Log, minCommit uint64) error {
	hard := l.HardState()
	base, last := l.Bounds()
	if hard.Term != m.hard.Term || hard.Vote != m.hard.Vote || hard.Commit < minCommit || hard.Commit > m.hard.Commit ||
		l.Generation() != m.generation || !l.Holds(m.base) || last.Index != m.last() {
		return fmt.Errorf("got %+v, generation %d, (%v, %v]; want %+v, %d, (%v, %d]",
			hard, l.Generation(), base, last, m.hard, m.generation, m.base, m.last())
	}
	got, err := l.Entries(m.base.Index+1, m.last()+1, math.MaxUint64)
	if err == nil && !slices.EqualFunc(got, m.entries, func(a, b *raftpb.Entry) bool { return proto.Equal(a, b) }) {
		return errors.New("the entries differ")
	}
	return err
}

func TestPowerCutKeepsWholeBatches(t *testing.T) {
	seeds := uint64(12)
	if testing.Short() {
		seeds = 2
	}
	for seed := range seeds {
		rng := rand.New(rand.NewPCG(seed, 0))
		mem := vfs.NewCrashableMem()
		opts := create(t, Options{FS: mem, SegmentBytes: 1 << (9 + seed%6), CacheBytes: 1 << (3 * (seed % 7))})
		var cuts []*vfs.MemFS
		opts.FS = errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
				cuts = append(cuts, mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng}))
			}
			return nil
		}))
		l := resume(t, opts)
		m := model{hard: HardState{Term: 1, Commit: 1}, generation: 1, base: Position{1, 1}}
		syncedCommit := uint64(1)
		for step := range 80 {
			before, commitBefore := m, syncedCommit
			switch n := rng.IntN(len(m.entries) + 1); {
			case step%16 == 15: // a process that was killed, whose writes the kernel still has
				l = resume(t, opts)
			case step%4 == 3 && n > 0 && m.entries[n-1].GetIndex() <= m.hard.Commit:
				m.base, m.entries = Position{m.entries[n-1].GetIndex(), m.entries[n-1].GetTerm()}, m.entries[n:]
				l.Compact(m.base.Index)
				must(t, l.Prune())
			default:
				var b Batch
				b, m = m.next(rng)
				synced, err := l.Append(b)
				must(t, err)
				if synced {
					syncedCommit = m.hard.Commit
				}
			}
			must(t, m.differs(l, m.hard.Commit))
			must(t, l.Verify())
			survives := func(fs vfs.FS, minCommit uint64, either ...model) {
				after := opts
				after.FS = fs
				recovered := resume(t, after)
				if !slices.ContainsFunc(either, func(m model) bool { return m.differs(recovered, minCommit) == nil }) {
					t.Fatalf("seed %d, step %d: %v", seed, step, m.differs(recovered, minCommit))
				}
				must(t, recovered.Close())
			}
			for _, fs := range cuts {
				survives(fs, commitBefore, before, m)
			}
			cuts = nil
			survives(mem.CrashClone(vfs.CrashCloneCfg{}), syncedCommit, m)
		}
	}
}

func TestAppendSyncsOnceAndOnlyWhenRaftNeedsIt(t *testing.T) {
	opts, syncs := create(t, Options{FS: vfs.NewMem()}), 0
	opts.FS = errorfs.Wrap(opts.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			syncs++
		}
		return nil
	}))
	l := resume(t, opts)
	for _, c := range []struct {
		name  string
		batch Batch
		want  int
	}{
		{"entries", Batch{Entries: []*raftpb.Entry{entry(2, 1, 9), entry(3, 1, 1<<20)}}, 1},
		{"commit", Batch{Hard: &HardState{Term: 1, Commit: 3}}, 0},
		{"nothing", Batch{}, 0},
		{"term", Batch{Hard: &HardState{Term: 2, Commit: 3}}, 2},          // and the proof
		{"vote", Batch{Hard: &HardState{Term: 2, Vote: 5, Commit: 3}}, 2}, // and the proof
	} {
		syncs = 0
		if synced, err := l.Append(c.batch); err != nil || syncs != c.want || synced != (c.want > 0) {
			t.Errorf("%s: %d syncs, reported %v, error %v; want %d", c.name, syncs, synced, err, c.want)
		}
	}
}

func TestAppendRefusesWhatWouldBreakTheLog(t *testing.T) {
	l := resume(t, create(t, Options{FS: vfs.NewMem()}))
	fill(t, l, 5, 10)
	for want, b := range map[string]Batch{
		"does not join":     {Entries: []*raftpb.Entry{entry(7, 1, 1)}},
		"cannot follow":     {Entries: []*raftpb.Entry{entry(6, 1, 1), entry(8, 1, 1)}},
		"would be replaced": {Entries: []*raftpb.Entry{entry(4, 2, 1)}},
		"would fall":        {Hard: &HardState{}},
		"past the end":      {Hard: &HardState{Term: 1, Commit: 6}},
	} {
		if _, err := l.Append(b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, last := l.Bounds(); last != (Position{5, 1}) {
		t.Errorf("the log ends at %v", last)
	}
}

func TestReadsFollowRaftsContract(t *testing.T) {
	l := resume(t, create(t, Options{FS: vfs.NewMem(), SegmentBytes: 2000, CacheBytes: 3000}))
	fill(t, l, 40, 500)
	before := l.DiskBytes()
	l.Compact(20)
	must(t, l.Prune())
	if l.DiskBytes() > before*2/3 {
		t.Errorf("cutting half the log left %d of %d bytes", l.DiskBytes(), before)
	}
	_, entriesErr := l.Entries(20, 22, 1)
	_, termErr := l.Term(19)
	_, pastErr := l.Term(41)
	//nolint:errorlint // Raft compares with ==
	if entriesErr != raft.ErrCompacted || termErr != raft.ErrCompacted || pastErr != raft.ErrUnavailable {
		t.Errorf("got %v, %v, %v", entriesErr, termErr, pastErr)
	}
	for maxBytes, want := range map[uint64]int{0: 1, 1100: 2, math.MaxUint64: 20} {
		if got, err := l.Entries(21, 41, maxBytes); err != nil || len(got) != want {
			t.Errorf("%d bytes gave %d entries, %v; want %d", maxBytes, len(got), err, want)
		}
	}
	const weight = 500 + entryOverhead
	if got := l.Bytes(10, 25); got != 5*weight {
		t.Errorf("Bytes = %d", got)
	}
	if near, far := l.CompactIndex(30, 3*weight+1), l.CompactIndex(30, math.MaxInt32); near != 27 || far != 20 {
		t.Errorf("Reach = %d and %d, want 27 and 20", near, far)
	}
	cached := 0
	for _, s := range l.index.slots {
		if s.cached != nil {
			cached++
		}
	}
	if cached != 3000/weight {
		t.Errorf("%d entries are cached", cached)
	}
}

func TestReadsDoNotWaitForASync(t *testing.T) {
	opts := create(t, Options{FS: vfs.NewMem(), CacheBytes: 1})
	var duringSync func()
	opts.FS = errorfs.Wrap(opts.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && duringSync != nil {
			duringSync()
		}
		return nil
	}))
	l := resume(t, opts)
	fill(t, l, 4, 10)
	var seen []*raftpb.Entry
	duringSync = func() { // would deadlock if a read needed the writer's lock
		_, last := l.Bounds()
		l.Compact(2)
		must(t, errors.Join(l.Prune(), l.Verify()))
		seen, _ = l.Entries(3, last.Index+1, math.MaxUint64)
	}
	_, err := l.Append(Batch{Entries: []*raftpb.Entry{entry(5, 1, 10)}})
	duringSync = nil
	if err != nil || len(seen) != 2 {
		t.Errorf("saw %d entries during the sync, want the 2 that were durable; error %v", len(seen), err)
	}
}

func TestAFailedSyncIsNeverRetried(t *testing.T) {
	opts := create(t, Options{FS: vfs.NewMem()})
	armed, syncs := false, 0
	opts.FS = errorfs.Wrap(opts.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if armed && op.Kind == errorfs.OpFileSyncData {
			if syncs++; syncs == 1 {
				return syscall.EIO
			}
		}
		return nil
	}))
	l := resume(t, opts)
	armed = true
	for range 2 {
		if _, err := l.Append(Batch{Entries: []*raftpb.Entry{entry(2, 1, 10)}}); !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v", err)
		}
	}
	must(t, l.Close())
	if syncs != 1 {
		t.Errorf("%d syncs were tried", syncs)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, zeroAhead := range []bool{true, false} {
		b.Run(fmt.Sprint("zeroAhead=", zeroAhead), func(b *testing.B) {
			opts := Options{FS: vfs.Default, Dir: b.TempDir()}
			must(b, Create(opts, Swap{At: Position{1, 1}}))
			l := resume(b, opts)
			if !zeroAhead {
				l.tail.zeroAhead = 0
			}
			for i := uint64(2); b.Loop(); i++ {
				_, err := l.Append(Batch{Entries: []*raftpb.Entry{entry(i, 1, 512)}})
				must(b, err)
			}
		})
	}
}

// BenchmarkOpen reads the longest log that a member keeps for others to catch up from.
func BenchmarkOpen(b *testing.B) {
	const entries, size = 1024, 256 << 10
	opts := Options{FS: vfs.Default, Dir: b.TempDir(), NoSync: true}
	must(b, Create(opts, Swap{At: Position{1, 1}}))
	fill(b, resume(b, opts), entries+1, size)
	b.SetBytes(entries * size)
	b.ReportAllocs()
	for b.Loop() {
		l, err := Open(opts)
		must(b, err)
		must(b, l.Close())
	}
}
