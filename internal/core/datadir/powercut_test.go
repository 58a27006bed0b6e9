package datadir

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3/raftpb"
)

// powerCuts copies a disk as a power cut would leave it, before each sync: with none, some and all of what is unsynced.
type powerCuts struct {
	mem      *vfs.MemFS
	percents []int

	mu   sync.Mutex
	rng  *rand.Rand
	now  moment
	cuts []cut
}

// moment is what had been promised when the power went.
type moment struct {
	during       string
	acknowledged uint64
	commit       uint64
}

type cut struct {
	moment
	fs vfs.FS
}

func newPowerCuts() *powerCuts {
	return &powerCuts{mem: vfs.NewCrashableMem(), percents: []int{0, 50, 100}, rng: rand.New(rand.NewPCG(1, 2))}
}

func (p *powerCuts) fs() vfs.FS {
	return errorfs.Wrap(p.mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			p.cut()
		}
		return nil
	}))
}

func (p *powerCuts) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, percent := range p.percents {
		p.cuts = append(p.cuts, cut{p.now, p.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: p.rng})})
	}
}

// during runs one step, and then records the promise that it made.
func (p *powerCuts) during(name string, step func(), promise func(*moment)) {
	p.mu.Lock()
	p.now.during = name
	p.mu.Unlock()
	step()
	p.mu.Lock()
	promise(&p.now)
	p.mu.Unlock()
	p.cut()
}

func noPromise(*moment) {}

func TestPowerCutAtEverySync(t *testing.T) {
	const snapshotIndex, end = 30, 40
	want, snapshot := summaries(t, end), snapshotAt(t, snapshotIndex)
	logDirs := []string{"", "wal"}
	if testing.Short() {
		logDirs = logDirs[:1]
	}
	for _, logDir := range logDirs {
		p := newPowerCuts()
		opts := options(p.fs())
		opts.LogDir = logDir
		var s *Dir
		write := func(to uint64) {
			p.during("append", func() { appendUpTo(t, s, to) }, func(m *moment) { m.acknowledged = to })
			p.during("apply", func() { applyLog(t, s) }, func(m *moment) {
				if to >= learnerIndex {
					m.commit = max(m.commit, learnerIndex)
				}
			})
			p.during("flush and truncation", func() { maintain(t, s, 0) }, noPromise)
		}
		p.during("create", func() { must(t, Create(opts, testID, founders)) }, func(m *moment) { m.acknowledged = 1 })
		p.during("open", func() { s = open(t, opts) }, noPromise)
		for _, to := range []uint64{3, 6, 9, 13, 17} {
			write(to)
		}
		if firstIndex(s) < 10 {
			t.Fatalf("the log was not truncated: it starts at %d", firstIndex(s))
		}
		p.during("install", func() { install(t, s, snapshot) }, func(m *moment) { m.acknowledged, m.commit = snapshotIndex, snapshotIndex })
		write(33)
		p.during("close", func() { must(t, s.Close()) }, noPromise)

		for i, c := range p.cuts {
			if opts.FS = c.fs; testing.Short() && i%10 != 0 {
				continue
			}
			if !t.Run(fmt.Sprintf("%s/%d/%s", logDir, i, c.during), func(t *testing.T) { checkRecovery(t, opts, c.moment, want, end) }) {
				return
			}
		}
	}
}

func checkRecovery(t *testing.T, opts Options, promised moment, want map[uint64]summary, end uint64) {
	exists, err := Exists(opts)
	if must(t, err); !exists && promised.acknowledged == 0 {
		must(t, Create(opts, testID, founders))
	}
	s := open(t, opts)
	hard, _, err := s.Raft().InitialState()
	must(t, err)
	if lastIndex(s) < promised.acknowledged || hard.GetCommit() < max(promised.commit, applied(s)) ||
		promised.acknowledged > 1 && hard.GetVote() != 3 {
		t.Fatalf("the log ends at %d with %v, applied %d, after %+v", lastIndex(s), hard, applied(s), promised)
	}
	requireStates(t, opts, statePrefix, s.state().generation)
	if got := summarize(t, s); got != want[got.Index] {
		t.Fatalf("recovered %+v, want %+v", got, want[got.Index])
	}
	appendUpTo(t, s, end)
	applyLog(t, s)
	if got := summarize(t, s); got != want[end] {
		t.Fatalf("went on to %+v, want %+v", got, want[end])
	}
}

// Each start moves the state to a new manifest, with several names unsynced at once. Any subset of them may survive.
func TestPowerCutWhileTheStateOpens(t *testing.T) {
	p := newPowerCuts()
	s := found(t, options(p.mem))
	advance(t, s, 3)
	must(t, s.Close())
	p.percents = slices.Repeat([]int{50}, 16)
	open(t, options(p.fs()))
	for _, c := range p.cuts {
		if at, err := newDirectory(options(c.fs), rootName).peek(firstGeneration); err != nil || at.at.Index != 3 {
			t.Fatalf("got %+v, %v", at, err)
		}
	}
}

func TestPowerCutDuringRepair(t *testing.T) {
	want, snapshot := summaries(t, 12), snapshotAt(t, 10)
	p := newPowerCuts()
	s := found(t, options(p.mem))
	advance(t, s, 7)
	_, err := s.Apply([]*raftpb.Entry{put(8, []byte("diverged"))})
	must(t, err)
	appendUpTo(t, s, 12)
	must(t, s.Fence(FenceRecord{Index: 8, Reason: "outvoted"}))
	must(t, s.Close())

	p.during("repair", func() {
		_, err := Repair(options(p.fs()), bytes.NewReader(snapshot))
		must(t, err)
	}, func(m *moment) { m.acknowledged = 1 })
	for _, c := range p.cuts {
		s := open(t, options(c.fs))
		if _, fenced := s.Fenced(); fenced && c.acknowledged == 0 {
			must(t, s.Close())
			_, err := Repair(options(c.fs), bytes.NewReader(snapshot))
			must(t, err)
			s = open(t, options(c.fs))
		}
		applyLog(t, s)
		_, fenced := s.Fenced()
		if kept, _ := s.files.exists(s.files.keptPath(firstGeneration)); fenced || !kept || summarize(t, s) != want[12] {
			t.Fatalf("fenced %v, old state kept %v, state %+v; want %+v", fenced, kept, summarize(t, s), want[12])
		}
		must(t, s.Abandon())
	}
}
