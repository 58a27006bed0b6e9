package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

// roomyFS has the free space that a test gives it.
type roomyFS struct {
	vfs.FS
	free *uint64
}

func (fs roomyFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: *fs.free}, nil
}

func saving(fs vfs.FS) Options {
	opts := options(roomyFS{fs, new(uint64(1 << 20))})
	opts.MinSavedRecords = 4
	return opts
}

func wantNeed(t *testing.T, s *Dir, want IndexNeed) {
	t.Helper()
	_, err := s.Measure()
	if must(t, err); s.IndexNeed() != want {
		t.Fatalf("the need is %d, want %d", s.IndexNeed(), want)
	}
}

func savedIndexes(t *testing.T, fs vfs.FS) map[string]string {
	all := files(t, fs, "data")
	maps.DeleteFunc(all, func(path, _ string) bool { return !strings.Contains(path, indexPrefix) })
	return all
}

// start opens a directory, and returns what that logs.
func start(t *testing.T, opts Options) (*Dir, string) {
	var log bytes.Buffer
	opts.Store.Logger, opts.Logger = slog.New(slog.DiscardHandler), slog.New(slog.NewTextHandler(&log, nil))
	s := open(t, opts)
	return s, log.String()
}

func TestAStartUsesTheSavedIndexOnlyIfItIsSound(t *testing.T) {
	want, fs := summaries(t, 22), vfs.NewMem()
	s := found(t, saving(fs))
	wantNeed(t, s, IndexCurrent)
	for _, index := range []uint64{10, 20} {
		advance(t, s, index)
		wantNeed(t, s, IndexDue)
		s.SaveIndex(t.Context())
		wantNeed(t, s, IndexCurrent)
	}
	advance(t, s, 22)
	must(t, s.Close())
	saved := savedIndexes(t, fs)
	if len(saved) != 1 {
		t.Fatalf("%d indexes are saved", len(saved))
	}
	for path, sound := range saved {
		for data, says := range map[string]string{
			sound: "loaded the saved key index", flip(sound, len(sound)-9): "it is damaged", sound[:len(sound)-1]: "cut short", "": "cut short",
			strings.Replace(sound, "index-1", "index-9", 1): "another version",
		} {
			all := files(t, fs, "data")
			all[path], all[path+"9.tmp"] = data, "left by a crash"
			opts := saving(memWith(t, all))
			s, log := start(t, opts)
			if left := savedIndexes(t, opts.FS); !strings.Contains(log, says) || summarize(t, s) != want[22] || len(left) > 1 || left[path] != "" && data != sound {
				t.Errorf("want %q, and got %+v, %d files and %s", says, summarize(t, s), len(left), log)
			}
		}
	}

	s = open(t, saving(fs))
	must(t, errors.Join(s.Fence(FenceRecord{Reason: "the index differs"}), s.Close()))
	if _, log := start(t, saving(fs)); strings.Contains(log, "saved key index") {
		t.Errorf("a fenced member trusts the file: %s", log)
	}
}

func TestTheSavedIndexFollowsCompactionsAndTheDisk(t *testing.T) {
	opts := saving(vfs.NewMem())
	s := found(t, opts)
	advance(t, s, 20)
	s.SaveIndex(t.Context())
	advance(t, s, 22)
	compact := &command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: summarize(t, s).Revision}}}
	_, err := s.Append(appendMessage(22, []*raftpb.Entry{entryOf(23, compact)}))
	must(t, err)
	applyLog(t, s)
	wantNeed(t, s, IndexOutdated)
	want := summarize(t, s)
	must(t, s.Close())
	s, log := start(t, opts)
	if !strings.Contains(log, "loaded the saved key index") || summarize(t, s) != want {
		t.Errorf("after a compaction: %+v, %s", summarize(t, s), log)
	}
	wantNeed(t, s, IndexOutdated)
	s.SaveIndex(t.Context())
	wantNeed(t, s, IndexCurrent)

	*opts.FS.(roomyFS).free = 10
	wantNeed(t, s, IndexDue)
	s.SaveIndex(t.Context())
	if wantNeed(t, s, IndexCurrent); len(savedIndexes(t, opts.FS)) > 0 {
		t.Error("the file stays on a full disk")
	}
}

func TestAFailedSaveLeavesTheLastOne(t *testing.T) {
	fs, failing := vfs.NewMem(), false
	s := found(t, saving(errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing && op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, indexPrefix) {
			return errorfs.ErrInjected
		}
		return nil
	}))))
	advance(t, s, 10)
	s.SaveIndex(t.Context())
	before := savedIndexes(t, fs)
	advance(t, s, 20)
	if failing = true; s.SaveIndex(t.Context()) || len(before) != 1 || !maps.Equal(savedIndexes(t, fs), before) {
		t.Errorf("there were %d files, and are %d", len(before), len(savedIndexes(t, fs)))
	}
	advance(t, s, 21)
}

func TestPowerCutWhileTheIndexIsSaved(t *testing.T) {
	const end = 25
	want, p := summaries(t, end), newPowerCuts()
	p.percents = nil
	s := found(t, saving(p.fs()))
	for _, to := range []uint64{8, 20} {
		p.percents = nil
		appendUpTo(t, s, to)
		applyLog(t, s)
		p.percents = []int{0, 50, 100}
		p.during("save", func() { s.SaveIndex(t.Context()) }, noPromise)
	}
	for i, c := range p.cuts {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			s, log := start(t, saving(c.fs))
			if strings.Contains(log, "cannot be used") {
				t.Error(log)
			}
			must(t, s.Abandon())
			checkRecovery(t, saving(c.fs), c.moment, want, end)
		})
	}
}
