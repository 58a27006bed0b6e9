package raftlog

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

func read(t testing.TB, opts Options, seq uint64) []byte {
	t.Helper()
	data, err := durable.ReadFile(opts.FS, opts.path(seq), math.MaxInt32)
	must(t, err)
	return data
}

// overwrite changes a segment in place, under any open log.
func overwrite(t testing.TB, opts Options, seq uint64, offset int, data []byte) {
	t.Helper()
	f, err := opts.FS.OpenReadWrite(opts.path(seq), vfs.WriteCategoryUnspecified)
	must(t, err)
	_, err = f.WriteAt(bytes.Clone(data), int64(offset))
	must(t, errors.Join(err, f.Close()))
}

func isDamage(err error) bool {
	var damage *DamageError
	return errors.As(err, &damage)
}

func TestATornTailIsWiped(t *testing.T) {
	opts := create(t, Options{FS: vfs.NewMem(), SegmentBytes: 4000})
	l := resume(t, opts)
	fill(t, l, 4, 30)
	start := l.tail.end
	proven, err := durable.ReadFile(opts.FS, opts.proofPath(), math.MaxInt32)
	must(t, err)
	// Two records that no sync has followed. The second holds a copy of records, which must not pass for real ones.
	_, err = l.Append(Batch{Hard: &HardState{Term: 1, Commit: 4}})
	must(t, err)
	copied := entry(5, 1, 0)
	copied.Data = read(t, opts, 1)[:start]
	_, err = l.Append(Batch{Entries: []*raftpb.Entry{copied}})
	must(t, err)
	written := read(t, opts, 1)[:l.tail.durable]

	for at := start; at < len(written); at++ {
		hole := bytes.Clone(written)
		copy(hole[at:], "garbage")
		for _, data := range [][]byte{written[:at], hole} {
			must(t, errors.Join(durable.WriteFile(opts.FS, opts.path(1), data), durable.WriteFile(opts.FS, opts.proofPath(), proven)))
			l := resume(t, opts)
			if _, last := l.Bounds(); last.Index != 4 || l.Damage() != nil {
				t.Fatalf("torn at %d: the log ends at %d", at, last.Index)
			}
			_, err = l.Append(Batch{Entries: []*raftpb.Entry{entry(5, 1, 1)}})
			must(t, errors.Join(err, l.Close()))
			if l = resume(t, opts); l.TornBytes() != 0 || !l.Holds(Position{5, 1}) {
				t.Fatalf("torn at %d: %d torn bytes remain, or the next entry was lost", at, l.TornBytes())
			}
		}
	}
}

func TestALogThatCannotTellWhatItHeldIsRefused(t *testing.T) {
	unproven := func(o *Options, err error) error { return errors.Join(err, o.FS.Remove(o.proofPath())) }
	for name, c := range map[string]struct {
		spoil func(opts *Options, last uint64) error
		want  string
	}{
		"last lost": {func(o *Options, last uint64) error { return unproven(o, o.FS.Remove(o.path(last))) }, "missing"},
		"emptied":   {func(o *Options, last uint64) error { return unproven(o, durable.WriteFile(o.FS, o.path(last), nil)) }, "cut short"},
		"all lost": {func(o *Options, _ uint64) error {
			return errors.Join(o.FS.RemoveAll(o.Dir), o.FS.MkdirAll(o.Dir, 0o700))
		}, "missing"},
		"renamed": {func(o *Options, _ uint64) error { return o.FS.Rename(o.path(1), o.path(2)) }, "renamed"},
		"foreign": {func(o *Options, _ uint64) error { o.Owner++; return nil }, "another log"},
	} {
		opts := create(t, Options{FS: vfs.NewMem(), SegmentBytes: 400})
		l := resume(t, opts)
		fill(t, l, 20, 30)
		must(t, errors.Join(l.Close(), c.spoil(&opts, l.tail.seq)))
		if _, err := Open(opts); !isDamage(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestAnEntryThatRotsAfterOpenIsNotReturned(t *testing.T) {
	opts := create(t, Options{FS: vfs.NewMem(), CacheBytes: 1})
	l := resume(t, opts)
	fill(t, l, 5, 30)
	overwrite(t, opts, 1, int(l.index.slot(3).offset)+7, []byte("?"))
	if got, err := l.Entries(2, 6, math.MaxUint64); got != nil || !isDamage(err) {
		t.Errorf("got %d entries and %v", len(got), err)
	}
	through, due, err := l.IsolateDamage()
	l.Compact(through)
	if must(t, errors.Join(err, l.Prune(), l.Close())); !due || through != 5 || resume(t, opts).Damage() != nil {
		t.Errorf("the damaged segment was kept: due %v, through %d", due, through)
	}
}

// checkOpens requires that a segment is refused as damage, or else gives a log that works.
func checkOpens(t *testing.T, segment []byte) {
	opts := create(t, Options{FS: vfs.NewMem(), SegmentBytes: 1 << 12})
	must(t, durable.WriteFile(opts.FS, opts.path(1), segment))
	l, err := Open(opts)
	if isDamage(err) {
		return
	}
	must(t, err)
	base, last := l.Bounds()
	_, err = l.Entries(base.Index+1, last.Index+1, math.MaxUint64)
	must(t, errors.Join(err, l.Resume(), l.Verify()))
	_, err = l.Append(Batch{Entries: []*raftpb.Entry{entry(last.Index+1, last.Term, 5)}})
	must(t, errors.Join(err, l.Close()))
	if !resume(t, opts).Holds(Position{last.Index + 1, last.Term}) {
		t.Fatal("an append after recovery was lost")
	}
}

func FuzzSegment(f *testing.F) {
	opts := create(f, Options{FS: vfs.NewMem(), SegmentBytes: 1 << 10})
	fill(f, resume(f, opts), 4, 8)
	f.Add(read(f, opts, 1))
	f.Add(read(f, opts, 1)[:100])
	f.Fuzz(checkOpens)
}

// FuzzRecords gets past the checksums, which FuzzSegment seldom does.
func FuzzRecords(f *testing.F) {
	first := appendChange(nil, 0, &change{previous: Position{3, 1}}, []*raftpb.Entry{entry(4, 1, 3), entry(5, 2, 0)})
	f.Add(first, byte(kindAppend), appendChange(nil, 0, &change{previous: Position{4, 1}}, []*raftpb.Entry{entry(5, 3, 2)}))
	f.Add(first, byte(kindReset), appendChange(nil, 0, &change{previous: Position{9, 4}}, nil))
	f.Fuzz(func(t *testing.T, first []byte, kind byte, second []byte) {
		h := segmentHeader{owner: 77, seq: 1}
		segment := h.encode()
		for _, r := range []record{{kind: kindAppend, payload: first}, {kind: recordKind(kind), payload: second}} {
			b := append(make([]byte, recordHeaderBytes), r.payload...)
			h.putHeader(b, r.kind, len(segment), segmentHeaderBytes)
			segment = append(segment, b...)
		}
		checkOpens(t, segment)
	})
}
