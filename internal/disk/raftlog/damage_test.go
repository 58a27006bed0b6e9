package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

var lastFilled = Position{12, 1}

// filled returns a log of several segments that is left open, as kill -9 leaves it.
func filled(t *testing.T) (Options, *Log) {
	opts := create(t, Options{FS: vfs.NewMem(), SegmentBytes: 500})
	l := resume(t, opts)
	_, err := l.Append(Batch{Hard: &HardState{Term: 3, Vote: 9}})
	must(t, err)
	for i := uint64(2); i <= lastFilled.Index; i++ {
		_, err := l.Append(Batch{Hard: &HardState{Term: 3, Vote: 9, Commit: i - 1}, Entries: []*raftpb.Entry{entry(i, 1, 30)}})
		must(t, err)
	}
	return opts, l
}

// requireKnown opens a filled log that is damaged, and returns how far its entries reach from the first state.
func requireKnown(t *testing.T, opts Options, what string) uint64 {
	t.Helper()
	l, err := Open(opts)
	if err != nil || !l.Continue(Position{1, 1}) || l.Damage() == nil {
		t.Fatalf("%s: the damage was not found, or the log was refused: %v", what, err)
	}
	defer l.Close()
	_, last := l.Bounds()
	loss, lost := l.Loss()
	if hard := l.HardState(); hard.Term != 3 || hard.Vote != 9 || lost != (last != lastFilled) || lost && loss != (Loss{last.Index, lastFilled, 11}) {
		t.Fatalf("%s: the log ends at %v, with %+v and the loss %+v", what, last, hard, loss)
	}
	if entries, err := l.Entries(2, last.Index+1, math.MaxUint64); err != nil || len(entries) != int(last.Index)-1 {
		t.Fatalf("%s: %d entries can be read: %v", what, len(entries), err)
	}
	return last.Index
}

func TestNoFlippedByteLosesAnEntryUnnoticed(t *testing.T) {
	opts, live := filled(t)
	for _, seg := range live.segments {
		end := seg.end
		if seg.seq == live.tail.seq {
			end = live.tail.durable // the last marker holds nothing that the proof does not
		}
		for offset, b := range read(t, opts, seg.seq)[:end] {
			overwrite(t, opts, seg.seq, offset, []byte{b ^ 1<<(offset%8)})
			requireKnown(t, opts, fmt.Sprintf("segment %d, byte %d", seg.seq, offset))
			if live.condemned = 0; !isDamage(live.Verify()) {
				t.Fatalf("segment %d, byte %d: Verify finds nothing", seg.seq, offset)
			}
			overwrite(t, opts, seg.seq, offset, []byte{b})
		}
	}
}

func TestNoTailThatIsZeroedOrCutOffPassesForATornWrite(t *testing.T) {
	opts, live := filled(t)
	whole := read(t, opts, live.tail.seq)
	for at := range live.tail.durable {
		for _, data := range [][]byte{whole[:at], append(slices.Clone(whole[:at]), make([]byte, len(whole)-at)...)} {
			must(t, durable.WriteFile(opts.FS, opts.path(live.tail.seq), data))
			if !bytes.HasPrefix(data, whole[:live.tail.durable]) {
				requireKnown(t, opts, fmt.Sprintf("%d bytes of %d", at, len(data)))
			}
		}
	}
}

func TestAnySegmentMayGoMissing(t *testing.T) {
	_, live := filled(t)
	for seq := uint64(1); seq <= live.tail.seq; seq++ {
		opts, l := filled(t)
		must(t, opts.FS.Remove(opts.path(seq)))
		if last := requireKnown(t, opts, fmt.Sprint("segment ", seq)); last != l.segments[seq-1].after {
			t.Errorf("without segment %d the log ends at %d", seq, last)
		}
	}
}

func TestSegmentsThatWerePrunedAreNotMissing(t *testing.T) {
	opts, l := filled(t)
	l.Compact(10)
	must(t, errors.Join(l.Prune(), l.Close()))
	l, err := Open(opts)
	if must(t, err); l.Continue(Position{1, 1}) || l.Damage() != nil {
		t.Errorf("a state that has gone back was blamed on the log: %v", l.Damage())
	}
}

func TestABadSectorIsDamage(t *testing.T) {
	opts := create(t, Options{FS: vfs.NewMem()})
	fill(t, resume(t, opts), 40, 1000)
	opts.FS = badSector{opts.FS, 5 * pageBytes}
	l, err := Open(opts)
	must(t, err)
	continues := l.Continue(Position{1, 1})
	loss, _ := l.Loss()
	if previous, _, _ := l.Ancestors(loss.Last, loss.After, 1); !continues || loss.Last.Index != 40 || previous.Index <= loss.After || previous.Index > loss.After+5 {
		t.Errorf("the loss is %+v, and the entries after %v are left", loss, previous)
	}
}

// badSector cannot read the page at an offset of any segment.
type badSector struct {
	vfs.FS
	at int64
}

func (fs badSector) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.Open(name, opts...)
	return badFile{f, fs.at}, err
}

type badFile struct {
	vfs.File
	at int64
}

func (f badFile) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= f.at+pageBytes || offset+int64(len(p)) <= f.at {
		return f.File.ReadAt(p, offset)
	}
	n, _ := f.File.ReadAt(p[:max(f.at-offset, 0)], offset)
	return n, syscall.EIO
}

// A power cut at any write, from the start of a damaged log until it is whole again, forgets neither the loss nor the
// entries after the gap.
func TestALossIsRememberedUntilItIsMadeGood(t *testing.T) {
	rng, first := rand.New(rand.NewPCG(1, 2)), Position{1, 1}
	mem := vfs.NewCrashableMem()
	opts := create(t, Options{FS: mem, SegmentBytes: 500})
	l := resume(t, opts)
	fill(t, l, 12, 30)
	gap := l.index.slot(5)
	must(t, l.Close())
	data := read(t, opts, gap.segment.seq)
	data[gap.offset]++
	must(t, durable.WriteFile(mem, gap.segment.path, data))

	var cuts []*vfs.MemFS
	watched := opts
	watched.FS = errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng}))
		}
		return nil
	}))
	l, err := Open(watched)
	if must(t, err); !l.Continue(first) {
		t.Fatal("the log does not continue the state")
	}
	must(t, l.Resume())
	for i := uint64(5); i <= 12; i++ {
		if _, lost := l.Loss(); !lost || !l.HasDamagedFiles() {
			t.Fatalf("before entry %d nothing is lost, or the damaged files are gone", i)
		}
		_, err := l.Append(Batch{Entries: []*raftpb.Entry{entry(i, 1, 30)}})
		must(t, errors.Join(err, l.Prune()))
	}
	for i, fs := range cuts {
		opts.FS = fs
		l, err := Open(opts)
		must(t, err)
		continues := l.Continue(first)
		loss, lost := l.Loss()
		_, entries, _ := l.Ancestors(lastFilled, 5, math.MaxUint64)
		if !continues || lost == l.Holds(lastFilled) || lost && loss.Last != lastFilled || len(entries) != 7 {
			t.Fatalf("cut %d: the loss is %+v, %v, and %d entries follow the gap", i, loss, lost, len(entries))
		}
		must(t, l.Close())
	}

	through, due, err := l.IsolateDamage()
	l.Compact(through)
	must(t, errors.Join(err, l.Prune(), l.Close()))
	if opts.FS = mem; !due || resume(t, opts).Damage() != nil || !resume(t, opts).Holds(lastFilled) {
		t.Errorf("the damaged files were kept, or entries were not")
	}
}

func TestALostOnlySegmentIsRememberedAfterAKill(t *testing.T) {
	opts, first := create(t, Options{FS: vfs.NewMem()}), Position{1, 1}
	l := resume(t, opts)
	fill(t, l, 12, 30)
	must(t, errors.Join(l.Close(), opts.FS.Remove(opts.path(1))))

	l, err := Open(opts)
	must(t, err)
	l.Continue(first)
	must(t, l.Resume())
	_, err = l.Append(Batch{Entries: []*raftpb.Entry{entry(2, 1, 30), entry(3, 1, 30)}})
	must(t, err)
	_, err = l.Append(Batch{Hard: &HardState{Term: 1, Commit: 3}})
	must(t, err)
	if _, lost := l.Loss(); !lost {
		t.Fatal("no loss at the first start")
	}

	l, err = Open(opts)
	must(t, err)
	l.Continue(first)
	if loss, lost := l.Loss(); !lost {
		t.Errorf("the loss is forgotten: %+v, damage %v", loss, l.Damage())
	}
}

func TestLostFirstSegmentsAreRememberedAfterAPowerCut(t *testing.T) {
	for name, segmentBytes := range map[string]int{"the only one": 1 << 20, "the first of several": 500} {
		t.Run(name, func(t *testing.T) {
			mem, first := vfs.NewCrashableMem(), Position{1, 1}
			opts := create(t, Options{FS: mem, SegmentBytes: segmentBytes})
			l := resume(t, opts)
			fill(t, l, 12, 30)
			must(t, errors.Join(l.Close(), durable.Remove(mem, opts.path(1))))
			var cuts []*vfs.MemFS
			cut := func() { cuts = append(cuts, mem.CrashClone(vfs.CrashCloneCfg{RNG: rand.New(rand.NewPCG(1, 2))})) }
			watched := opts
			watched.FS = errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
					cut()
				}
				return nil
			}))
			l, err := Open(watched)
			must(t, err)
			l.Continue(first)
			must(t, l.Resume())
			cut()
			forgotten, refused := 0, 0
			for _, fs := range cuts {
				opts.FS = fs
				l, err := Open(opts)
				must(t, err)
				if !l.Continue(first) {
					refused++
				} else if _, lost := l.Loss(); !lost {
					forgotten++
				}
			}
			if forgotten+refused > 0 {
				t.Errorf("of %d cuts, %d forget the loss, and %d need an operator", len(cuts), forgotten, refused)
			}
		})
	}
}

func TestAnUnreadableLastPageIsNotTheEndOfTheLog(t *testing.T) {
	opts := create(t, Options{FS: vfs.NewMem()})
	l := resume(t, opts)
	fill(t, l, 42, 1000)
	page := int64(l.tail.end) / pageBytes * pageBytes
	must(t, errors.Join(l.Close(), opts.FS.Remove(opts.proofPath())))
	opts.FS = badSector{opts.FS, page}
	if _, err := Open(opts); !isDamage(err) {
		t.Errorf("got %v", err)
	}
}
