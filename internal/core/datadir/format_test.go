package datadir

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/quoinkv/quoin/internal/state/command"
)

// The sample stands for what users have on disk. Once its format has been released it must never be written again.
var writeSample = flag.Bool("write-sample", false, "write testdata/format1, which must not exist")

const sampleDir = "testdata/format1"

// makeSample leaves a directory as kill -9 would, with a state from a snapshot, entries that the state lacks, and each
// kind of small file; and beside it, a snapshot.
func makeSample(t *testing.T) {
	opts := options(vfs.Default)
	opts.Dir = sampleDir
	s := found(t, opts)
	install(t, s, snapshotAt(t, 8))
	must(t, s.MarkVerified(s.Unverified()))
	advance(t, s, 14)
	appendUpTo(t, s, 16)
	must(t, errors.Join(s.SaveLocal("tokens", []byte("last used")), s.Fence(FenceRecord{Index: 14, Reason: "outvoted"}), s.Abandon()))
	must(t, os.WriteFile(filepath.Join(sampleDir, "snapshot"), stream(t, withRole(t)), 0o644))
}

// withRole returns the source of the sample's snapshot, which has each kind of auth row.
func withRole(t *testing.T) *Dir {
	s := found(t, options(vfs.NewMem()))
	advance(t, s, 20)
	for _, text := range []string{
		`auth {role_add {name: "a"}}`, `auth {role_grant_permission {name: "a" perm {permType: READWRITE key: "k" range_end: "l"}}}`,
		`auth {user_add {user: "ann" password_hash: "x" id: 1}}`, `auth {user_grant_role {user: "ann" role: "a"}}`,
	} {
		c := new(command.Command)
		must(t, prototext.Unmarshal([]byte(text), c))
		_, err := s.Append(appendMessage(applied(s), []*raftpb.Entry{entryOf(lastIndex(s)+1, c)}))
		must(t, err)
		applyLog(t, s)
	}
	return s
}

func TestFormat1StillOpens(t *testing.T) {
	if *writeSample {
		makeSample(t)
	}
	opts := options(vfs.Default)
	opts.Dir = t.TempDir()
	must(t, os.CopyFS(opts.Dir, os.DirFS(sampleDir)))
	want := summaries(t, 16)

	report, err := Check(t.Context(), opts)
	if err != nil || len(report.Problems) > 0 || report.Identity != testID || report.State.Index != 13 || report.Log.Last != 16 ||
		report.Log.Vote != 3 || *report.Fence != (FenceRecord{Index: 14, Reason: "outvoted"}) {
		t.Fatalf("got %+v, %v", report, err)
	}
	s := open(t, opts)
	if generation := s.Unverified(); generation != 0 {
		t.Errorf("generation %d has lost its confirmation", generation)
	}
	applyLog(t, s)
	if aside, err := s.LoadLocal("tokens"); summarize(t, s) != want[16] || string(aside) != "last used" {
		t.Errorf("got %+v, %q, %v; want %+v", summarize(t, s), aside, err, want[16])
	}
	must(t, s.Close())

	snapshot, err := os.ReadFile(filepath.Join(sampleDir, "snapshot"))
	must(t, err)
	_, err = Repair(opts, bytes.NewReader(snapshot))
	must(t, err)
	if got, want := summarize(t, open(t, opts)), summarize(t, withRole(t)); got != want {
		t.Errorf("the snapshot gave %+v, want %+v", got, want)
	}
}
