package datadir

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

func TestCreateIsAllOrNothing(t *testing.T) {
	opts, failure := options(vfs.NewMem()), errors.New("the backup ended early")
	opts.LogDir = "wal"
	if err := Create(opts, testID, func(*state.Builder) error { return failure }); !errors.Is(err, failure) {
		t.Fatalf("got %v", err)
	}
	if left := files(t, opts.FS, ""); len(left) > 0 {
		t.Fatalf("a failed Create left %d files", len(left))
	}
	if _, err := Open(opts); !errors.Is(err, errNoData) {
		t.Fatalf("got %v", err)
	}
	if s := found(t, opts); s.Identity() != testID {
		t.Errorf("identity %+v", s.Identity())
	}
	if err := Create(opts, testID, nil); !errors.Is(err, errExists) {
		t.Errorf("got %v", err)
	}
}

func TestOneAppendSumsItsMessages(t *testing.T) {
	s := found(t, options(vfs.NewMem()))
	rival := &raftpb.Entry{Index: new(uint64(4)), Term: new(uint64(3))}
	_, err := s.Append(slices.Concat(appendMessage(1, history(2, 3)), appendMessage(2, history(4, 5)),
		[]*raftpb.Message{{Term: new(uint64(3)), Commit: new(uint64(3))}, {Entries: []*raftpb.Entry{rival}}}))
	must(t, err)
	if _, last := s.log.Bounds(); last != (raftlog.Position{Index: 4, Term: 3}) || s.log.HardState() != (raftlog.HardState{Term: 3, Commit: 3}) {
		t.Errorf("the log ends at %v with %+v", last, s.log.HardState())
	}
}

func TestTheLogIsBoundedByCount(t *testing.T) {
	s := found(t, options(vfs.NewMem()))
	for i := uint64(2); i < 60; i++ {
		advance(t, s, i)
		if kept := i + 1 - firstIndex(s); kept > s.files.SnapshotCount || kept < min(i-1, s.files.CatchupEntries) {
			t.Fatalf("at %d the log keeps %d entries", i, kept)
		}
	}
	held := firstIndex(s)
	appendUpTo(t, s, 90)
	applyLog(t, s)
	if maintain(t, s, held); firstIndex(s) != held+1 {
		t.Errorf("asked to keep what follows %d, the log starts at %d", held, firstIndex(s))
	}
	if maintain(t, s, 0); firstIndex(s) != 89 {
		t.Errorf("once released, the log starts at %d", firstIndex(s))
	}
}

func TestTheLogIsBoundedByBytes(t *testing.T) {
	opts := options(vfs.NewMem())
	opts.SnapshotCount, opts.CatchupEntries = math.MaxUint64, math.MaxUint64
	s := found(t, opts)
	// Large entries that leave the state small.
	key := make([]byte, 4<<20)
	for i := uint64(2); i <= 9; i++ {
		e := entryOf(i, &command.Command{Op: &command.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: key}}})
		_, err := s.Append(appendMessage(i, []*raftpb.Entry{e}))
		must(t, err)
		applyLog(t, s)
		maintain(t, s, 0)
	}
	if size := s.DiskBytes(); size > minCatchupBytes {
		t.Errorf("32 MiB of applied entries still take %d bytes", size)
	}
}

func TestAViewOutlivesTheStateThatASnapshotReplaced(t *testing.T) {
	opts := options(vfs.NewMem())
	s := found(t, opts)
	advance(t, s, 9)
	want, view := summarize(t, s), s.View()
	install(t, s, snapshotAt(t, 20))
	maintain(t, s, 0)
	requireStates(t, opts, statePrefix, 1, 2)
	if hash, err := view.Hash(t.Context()); err != nil || hash != want.Hash {
		t.Errorf("the old view hashes to %x, %v; want %x", hash, err, want.Hash)
	}
	view.Release()
	maintain(t, s, 0)
	requireStates(t, opts, statePrefix, 2)
}

func TestAJoinerStartsFromASnapshot(t *testing.T) {
	opts := options(vfs.NewMem())
	must(t, Create(opts, Identity{ClusterID: testID.ClusterID, MemberID: 4, Incarnation: 9}, nil))
	s := open(t, opts)
	if _, err := s.Raft().Snapshot(); !errors.Is(err, raft.ErrSnapshotTemporarilyUnavailable) || lastIndex(s) != 0 {
		t.Fatalf("an empty member offers a snapshot (%v), or has a log up to %d", err, lastIndex(s))
	}
	install(t, s, snapshotAt(t, 8))
	must(t, s.Abandon())
	hard, members, err := open(t, opts).Raft().InitialState()
	if err != nil || hard.GetCommit() != 8 || !slices.Equal(members.GetLearners(), []uint64{4}) || len(members.GetVoters()) != 3 {
		t.Errorf("got %v, %v, %v", hard, members, err)
	}
}

func TestStagedSnapshotsAreBoundedAndDiscarded(t *testing.T) {
	opts, snapshot := options(vfs.NewMem()), snapshotAt(t, 8)
	s := found(t, opts)
	var staged []*raftpb.Snapshot
	for range maxStaged {
		one, err := s.Stage(bytes.NewReader(snapshot))
		must(t, err)
		staged = append(staged, one)
	}
	if _, err := s.Stage(bytes.NewReader(snapshot)); err == nil {
		t.Error("one too many was staged")
	}
	for _, one := range staged {
		must(t, s.Discard(one))
	}
	requireStates(t, opts, statePrefix, 1)
	if _, err := s.Append([]*raftpb.Message{{Snapshot: staged[0]}}); err == nil {
		t.Error("a discarded snapshot was installed")
	}
}

func TestAFenceOutlivesRestartsAndSnapshots(t *testing.T) {
	opts, want := options(vfs.NewMem()), FenceRecord{Index: 1, Reason: "outvoted \"twice\"\n"}
	s := found(t, opts)
	must(t, s.Fence(want))
	install(t, s, snapshotAt(t, 8))
	must(t, s.Abandon())
	s = open(t, opts)
	if got, fenced := s.Fenced(); !fenced || got != want {
		t.Errorf("got %+v, %v", got, fenced)
	}
	if _, err := s.OpenSnapshot(); !errors.Is(err, ErrFenced) {
		t.Errorf("got %v", err)
	}
	requireStates(t, opts, keptPrefix, 1)
}

func TestAnOlderBinaryIsRefusedAsSoonAsTheLevelHasRisen(t *testing.T) {
	opts := options(vfs.NewMem())
	s := found(t, opts)
	rise := &command.SetLevel{Level: uint32(command.MaxLevel), ConfirmedBy: []uint64{1, 2, 3}}
	_, err := s.Append(appendMessage(1, []*raftpb.Entry{entryOf(2, &command.Command{Op: &command.Command_SetLevel{SetLevel: rise}})}))
	must(t, err)
	applyLog(t, s)
	must(t, s.Abandon())
	before := files(t, opts.FS, opts.Dir)
	opts.State.MaxLevel = command.MaxLevel - 1
	if _, err := Open(opts); !errors.Is(err, ErrLevel) || !maps.Equal(before, files(t, opts.FS, opts.Dir)) {
		t.Errorf("got %v, or a file was changed", err)
	}
}

func TestLocalFiles(t *testing.T) {
	s := found(t, options(vfs.NewMem()))
	if data, err := s.LoadLocal("tokens"); data != nil || err != nil {
		t.Errorf("got %q, %v", data, err)
	}
	must(t, errors.Join(s.SaveLocal("tokens", []byte("old")), s.SaveLocal("tokens", []byte("new\x00\n"))))
	if data, err := s.LoadLocal("tokens"); string(data) != "new\x00\n" || err != nil {
		t.Errorf("got %q, %v", data, err)
	}
	if s.SaveLocal("../IDENTITY", nil) == nil {
		t.Error("a path was taken for a name")
	}
}

func TestRepair(t *testing.T) {
	want := summaries(t, 25)
	for name, c := range map[string]struct {
		snapshotAt, wantLast uint64
		wantErr              string
	}{
		"within the log": {snapshotAt: 17, wantLast: 20},
		"past the log":   {snapshotAt: 25, wantLast: 25},
		"before the log": {snapshotAt: 3, wantErr: "up to date"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := options(vfs.NewMem())
			s := found(t, opts)
			advance(t, s, 18)
			appendUpTo(t, s, 20)
			must(t, errors.Join(s.Close(), opts.FS.RemoveAll(s.files.statePath(1))))
			if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), "quoin repair") {
				t.Fatalf("with its state gone, Open gave %v", err)
			}
			_, err := Repair(opts, bytes.NewReader(snapshotAt(t, c.snapshotAt)))
			if c.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), c.wantErr) {
					t.Fatalf("got %v", err)
				}
				return
			}
			must(t, err)
			s = open(t, opts)
			applyLog(t, s)
			if got := summarize(t, s); got != want[c.wantLast] || s.log.HardState().Vote != 3 {
				t.Errorf("got %+v with %+v, want %+v", got, s.log.HardState(), want[c.wantLast])
			}
		})
	}
}

func TestForceNewCluster(t *testing.T) {
	for name, id := range map[string]uint64{"voter": 1, "learner": 4} {
		t.Run(name, func(t *testing.T) {
			opts := options(vfs.NewMem())
			must(t, Create(opts, Identity{ClusterID: testID.ClusterID, MemberID: id, Incarnation: 9}, founders))
			s := open(t, opts)
			advance(t, s, 8)
			appendUpTo(t, s, 11) // acknowledged by the leader, for all that this member knows
			must(t, s.Abandon())
			now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
			s = open(t, opts)
			must(t, s.Force(Force{ID: 77, Now: now}))
			must(t, s.Abandon())
			s = open(t, opts)
			hard, members, err := s.Raft().InitialState()
			if err != nil || !slices.Equal(members.GetVoters(), []uint64{id}) || len(members.GetLearners()) > 0 || hard.GetTerm() != testTerm+1 {
				t.Errorf("got %v, %v, %v", hard, members, err)
			}
			if got := s.History().GetParent().GetRevision(); got != 10 {
				t.Errorf("it left at revision %d, want all nine puts", got)
			}
			raised := state.RaisedRevision(10, now)
			if got := summarize(t, s).Revision; got != raised {
				t.Errorf("revision %d, want %d", got, raised)
			}
			must(t, s.Force(Force{ID: 78, Now: now.Add(time.Hour)}))
			if got := summarize(t, s).Revision; got != raised {
				t.Errorf("with no voter to drop, the revision went from %d to %d", raised, got)
			}
		})
	}
}

func TestWithoutSyncsAPowerCutLosesEntriesButNotTheMember(t *testing.T) {
	mem := vfs.NewCrashableMem()
	opts := options(mem)
	opts.NoSync, opts.SegmentBytes = true, 0
	s := found(t, opts)
	advance(t, s, 13)
	opts.FS = mem.CrashClone(vfs.CrashCloneCfg{})
	s = open(t, opts)
	if advance(t, s, 15); summarize(t, s) != summaries(t, 15)[15] {
		t.Error("the member did not go on from its flushed state")
	}
}
