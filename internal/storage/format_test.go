package storage

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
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
	advance(t, s, 14)
	appendUpTo(t, s, 16)
	must(t, errors.Join(s.SaveAside("tokens", []byte("last used")), s.Fence(FenceRecord{Index: 14, Reason: "outvoted"}), s.Abandon()))
	must(t, os.WriteFile(filepath.Join(sampleDir, "snapshot"), snapshotAt(t, 20), 0o644))
}

func TestFormat1StillOpens(t *testing.T) {
	if *writeSample {
		makeSample(t)
	}
	opts := options(vfs.Default)
	opts.Dir = t.TempDir()
	must(t, os.CopyFS(opts.Dir, os.DirFS(sampleDir)))
	want := summaries(t, 20)

	report, err := Check(t.Context(), opts)
	if err != nil || len(report.Problems) > 0 || report.Identity != testID || report.State.Index != 13 || report.Log.Last != 16 ||
		report.Log.Vote != 3 || *report.Fence != (FenceRecord{Index: 14, Reason: "outvoted"}) {
		t.Fatalf("got %+v, %v", report, err)
	}
	s := open(t, opts)
	applyLog(t, s)
	if aside, err := s.LoadAside("tokens"); summarize(t, s) != want[16] || string(aside) != "last used" {
		t.Errorf("got %+v, %q, %v; want %+v", summarize(t, s), aside, err, want[16])
	}
	must(t, s.Close())

	snapshot, err := os.ReadFile(filepath.Join(sampleDir, "snapshot"))
	must(t, err)
	_, err = Repair(opts, bytes.NewReader(snapshot))
	must(t, err)
	if got := summarize(t, open(t, opts)); got != want[20] {
		t.Errorf("the snapshot gave %+v, want %+v", got, want[20])
	}
}
