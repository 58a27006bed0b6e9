package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

func flip(data string, offset int) string {
	b := []byte(data)
	b[offset] ^= 1 << (offset % 8)
	return string(b)
}

func TestRefusalsAreOneSentenceAndChangeNothing(t *testing.T) {
	edit := func(t *testing.T, opts Options, name string, change func(string) string) {
		path := filepath.Join(opts.Dir, rootName, name)
		data, err := os.ReadFile(path)
		must(t, errors.Join(err, os.WriteFile(path, []byte(change(string(data))), 0o600)))
	}
	for want, spoil := range map[string]func(*testing.T, *Options){
		"is in use by another process": func(t *testing.T, o *Options) {
			lock, err := Hold(*o) // a running member would change files itself
			must(t, err)
			t.Cleanup(func() { _ = lock.Close() })
		},
		"has an unknown format, number 2": func(t *testing.T, o *Options) {
			edit(t, *o, identityName, func(string) string { return "quoin data directory, format 2\nwho knows" })
		},
		"IDENTITY is missing": func(t *testing.T, o *Options) { must(t, os.Remove(filepath.Join(o.Dir, rootName, identityName))) },
		"0000000000000001.log is damaged at byte": func(t *testing.T, o *Options) {
			edit(t, *o, "log/0000000000000001.log", func(s string) string { return s[:40] })
			edit(t, *o, "log/0000000000000000.synced", func(string) string { return "" })
		},
		"lacks the state's last entry": func(t *testing.T, o *Options) {
			edit(t, *o, "log/0000000000000001.log", func(s string) string { return s[:600] })
			edit(t, *o, "log/0000000000000000.synced", func(string) string { return "" })
		},
		"leave that flag out": func(t *testing.T, o *Options) { o.LogDir = t.TempDir() },
		"set --wal-dir":       func(t *testing.T, o *Options) { must(t, os.RemoveAll(filepath.Join(o.Dir, rootName, logName))) },
	} {
		t.Run(want, func(t *testing.T) {
			opts := options(vfs.Default)
			opts.Dir, opts.SegmentBytes = t.TempDir(), 1<<14
			s := found(t, opts)
			appendUpTo(t, s, 4)
			appendUpTo(t, s, 8)
			applyLog(t, s)
			must(t, s.Close())
			spoil(t, &opts)

			look := func() map[string]string {
				all := files(t, vfs.Default, opts.Dir)
				for path := range all {
					info, err := os.Stat(path)
					must(t, err)
					all[path] += info.ModTime().String()
				}
				return all
			}
			before := look()
			_, err := Open(opts)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), ". ") {
				t.Errorf("Open: %v", err)
			}
			if report, err := Check(t.Context(), opts); !strings.Contains(fmt.Sprint(err, report.Problems), want) {
				t.Errorf("Check: %v, %v", err, report.Problems)
			}
			if !maps.Equal(before, look()) {
				t.Error("a file was changed")
			}
		})
	}
}

// Whatever byte is flipped, the member has the right state, knows what it lacks, or refuses to start, and Check knows which.
func TestFlippedBytesInEveryKindOfFile(t *testing.T) {
	const end = 14
	opts, want := options(vfs.NewMem()), summaries(t, end)[end]
	s := found(t, opts)
	advance(t, s, end)
	must(t, errors.Join(s.SaveLocal("tokens", []byte("last used")), s.Abandon()))
	sound := files(t, opts.FS, opts.Dir)

	caught, flipsPerFile := map[string]int{}, 23
	if testing.Short() {
		flipsPerFile = 3
	}
	for _, path := range slices.Sorted(maps.Keys(sound)) {
		size := len(strings.TrimRight(sound[path], "\x00"))
		for offset := 0; offset < size; offset += size/flipsPerFile + 1 {
			spoiled := maps.Clone(sound)
			spoiled[path] = flip(sound[path], offset)
			opts.FS = memWith(t, spoiled)
			report, err := Check(t.Context(), opts)
			if !maps.Equal(spoiled, files(t, opts.FS, opts.Dir)) {
				t.Fatalf("%s, byte %d: Check changed a file", path, offset)
			}
			reported := err != nil || len(report.Problems) > 0
			if reported {
				caught[strings.Trim(filepath.Base(path), "0123456789abcdef-")]++
			}
			got, err := replayAndSummarize(t, opts)
			if err == nil && got != want || err != nil && !reported {
				t.Errorf("%s, byte %d: state %+v, error %v, reported by Check: %v", path, offset, got, err, reported)
			}
		}
	}
	for _, kind := range []string{identityName, "tokens", ".log", ".sst", "MANIFEST"} {
		if caught[kind] == 0 {
			t.Errorf("no damage was found in a %s file: %v", kind, caught)
		}
	}
}

func replayAndSummarize(t *testing.T, opts Options) (summary, error) {
	s, err := Open(opts)
	if err != nil {
		return summary{}, err
	}
	defer s.Abandon() //nolint:errcheck // its files are damaged on purpose
	if err := s.Verify(t.Context()); err != nil {
		return summary{}, err
	}
	if loss, lost := s.Loss(); lost {
		appendUpTo(t, s, loss.Last.Index) // as a leader would
	}
	applyLog(t, s)
	return summarize(t, s), nil
}

func TestADamagedFenceStillStands(t *testing.T) {
	opts := options(vfs.NewMem())
	s := found(t, opts)
	must(t, errors.Join(s.Fence(FenceRecord{Index: 1, Reason: "outvoted"}), s.Close()))
	content := files(t, opts.FS, opts.Dir)
	content[s.files.path(fenceName)] = flip(content[s.files.path(fenceName)], 3)
	if record, fenced := open(t, options(memWith(t, content))).Fenced(); !fenced || !strings.Contains(record.Reason, "damaged") {
		t.Errorf("got %+v, %v", record, fenced)
	}
}

func TestAnEntryThatRotsStopsRaftWithAnError(t *testing.T) {
	mem := vfs.NewMem()
	opts := options(mem)
	opts.LogCacheBytes = 1
	s := found(t, opts)
	_, err := s.Append(appendMessage(3, history(2, 3)))
	must(t, err)
	segment, err := mem.UnsafeGetFileDataBuffer(s.files.path(logName, "0000000000000001.log"))
	must(t, err)
	segment[bytes.Index(segment, []byte("key2"))]++

	node, err := raft.NewRawNode(&raft.Config{
		ID: 1, ElectionTick: 10, HeartbeatTick: 1, MaxInflightMsgs: 1, MaxSizePerMsg: 1 << 20, Applied: 1,
		Storage: s.Raft(), Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	must(t, err)
	func() {
		defer RecoverRead(&err)
		node.Ready()
	}()
	if damage := (*raftlog.DamageError)(nil); !errors.As(err, &damage) || s.LogDamage() != damage {
		t.Errorf("Raft stopped with %v, and the log knows of %v", err, s.LogDamage())
	}
}

func TestABadSnapshotLeavesNothingBehind(t *testing.T) {
	opts, good := options(vfs.NewMem()), string(snapshotAt(t, 8))
	s := found(t, opts)
	header, err := s.files.readSnapshotHeader(strings.NewReader(good))
	must(t, err)
	refused := func(stream, want string) {
		t.Helper()
		if _, err := s.Stage(strings.NewReader(stream)); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
		requireStates(t, opts, statePrefix, 1)
	}
	for want, change := range map[string]func(*snapshotHeader){
		"is of cluster":    func(h *snapshotHeader) { h.cluster++ },
		"level 99":         func(h *snapshotHeader) { h.level = 99 },
		"its header names": func(h *snapshotHeader) { h.digest++ },
	} {
		h := header
		change(&h)
		refused(string(h.encode())+good[snapshotHeaderBytes:], want)
	}
	for offset := 0; offset < len(good); offset += 1 + offset/10 {
		refused(good[:offset], "")
		refused(flip(good, offset), "")
	}
	install(t, s, []byte(good))
}

func FuzzSnapshot(f *testing.F) {
	good := snapshotAt(f, 7)
	f.Add(good)
	f.Add(good[:snapshotHeaderBytes+20])
	opts := options(vfs.NewMem())
	s := found(f, opts)
	f.Fuzz(func(t *testing.T, stream []byte) {
		if staged, err := s.Stage(bytes.NewReader(stream)); err == nil {
			if !bytes.HasPrefix(stream, good) {
				t.Error("a changed snapshot was taken")
			}
			must(t, s.Discard(staged))
		}
		requireStates(t, opts, statePrefix, 1)
	})
}

func TestALoneMemberThatHasLostEntriesStartsOnlyByForce(t *testing.T) {
	opts := options(vfs.NewMem())
	opts.SegmentBytes = 1 << 14
	must(t, Create(opts, testID, func(b *state.Builder) error { b.Members = []cluster.Member{member(1)}; return nil }))
	s := open(t, opts)
	for index := range uint64(4) {
		appendUpTo(t, s, 2+index)
	}
	content, segment := files(t, opts.FS, opts.Dir), s.files.path(logName, "0000000000000001.log")
	content[segment] = content[segment][:strings.Index(content[segment], "key4")]
	opts.FS = memWith(t, content)

	const want = "cannot apply the 2 entries from 4 to 5"
	if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--force-new-cluster") {
		t.Errorf("Open: %v", err)
	}
	if report, err := Check(t.Context(), opts); !strings.Contains(fmt.Sprint(report.Problems), want) || report.Log.Synced != 5 {
		t.Errorf("Check: %v, %v", report.Problems, err)
	}
	if !maps.Equal(content, files(t, opts.FS, opts.Dir)) {
		t.Error("a file was changed")
	}

	// A force that is not carried through accepts nothing.
	forced := opts
	forced.AcceptLoss = true
	s = open(t, forced)
	if err := s.ApplyWholeLog(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("ApplyWholeLog: %v", err)
	}
	must(t, s.Close())
	if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the second Open: %v", err)
	}

	s = open(t, forced)
	if must(t, errors.Join(s.Force(Force{ID: 7, Now: time.Unix(1_800_000_000, 0)}), s.Close())); s.LogDamage() != nil {
		t.Error("the loss would be reported as damage that has healed")
	}
	if got := summarize(t, open(t, opts)); got.Index != 3 || got.Revision < 1e9 {
		t.Errorf("got %+v, want index 3 and a raised revision", got)
	}
}

func TestAFullDiskAtAnyWriteOfAStartIsNamed(t *testing.T) {
	opts := options(vfs.NewMem())
	s := found(t, opts)
	advance(t, s, 8)
	must(t, s.Close())
	content := files(t, opts.FS, opts.Dir)
	for room := int32(0); ; room++ {
		mem, writes := memWith(t, content), new(atomic.Int32)
		opts.FS = errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if slices.Contains([]errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileWriteAt}, op.Kind) && writes.Add(1) > room {
				return syscall.ENOSPC
			}
			return nil
		}))
		s, err := Open(opts)
		if err == nil {
			_ = s.Abandon()
			return
		}
		if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "nothing is damaged") || strings.Contains(err.Error(), "repair") {
			t.Fatalf("with room for %d writes: %v", room, err)
		}
		opts.FS = mem
		must(t, open(t, opts).Close())
	}
}

func TestALoneMemberWhoseLogIsGoneCanBeForced(t *testing.T) {
	opts := options(vfs.NewMem())
	must(t, Create(opts, testID, func(b *state.Builder) error { b.Members = []cluster.Member{member(1)}; return nil }))
	s := open(t, opts)
	advance(t, s, 5)
	log := s.files.logPath()
	must(t, errors.Join(s.Close(), opts.FS.RemoveAll(log), opts.FS.MkdirAll(log, 0o700)))
	if _, err := Open(opts); !errors.Is(err, ErrLogGone) {
		t.Fatalf("Open: %v", err)
	}

	forced := opts
	forced.AcceptLoss = true
	must(t, open(t, forced).Close())
	if _, err := Open(opts); !errors.Is(err, ErrDamaged) {
		t.Fatalf("after a force that was not carried through: %v", err)
	}
	s = open(t, forced)
	must(t, errors.Join(s.Force(Force{ID: 7, Now: time.Unix(1_800_000_000, 0)}), s.Close()))
	if got := summarize(t, open(t, opts)); got.Index != 5 || got.Revision < 1e9 {
		t.Errorf("got %+v, want index 5 and a raised revision", got)
	}
}
