package etcdfile_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

func readWAL(segments ...[]byte) (*etcdfile.WAL, error) {
	dir := fstest.MapFS{"0.tmp": {}}
	for i, s := range segments {
		if s != nil {
			dir[etcdtest.SegmentName(i)] = &fstest.MapFile{Data: s}
		}
	}
	return etcdfile.ReadWAL(dir)
}

func entries(w *etcdtest.WAL, term uint64, from, to uint64) *etcdtest.WAL {
	for i := from; i <= to; i++ {
		w.Entry(term, i, []byte("data"))
	}
	return w
}

func TestWALContent(t *testing.T) {
	three := func() *etcdtest.WAL { return entries(etcdtest.NewWAL(1), 1, 1, 3) }
	purged := entries(three().Cut(), 1, 4, 5)
	purged.Segments[0] = nil
	for name, c := range map[string]struct {
		wal   *etcdtest.WAL
		first uint64
		want  string // term/index of each entry, then of the end
	}{
		"over segments":              {entries(three().Cut(), 2, 4, 4), 1, "1/1 1/2 1/3 2/4 2/4"},
		"old segments purged":        {purged, 4, "1/4 1/5 1/5"},
		"overwritten by a leader":    {entries(three().Cut(), 2, 2, 2), 1, "1/1 2/2 2/2"},
		"own snapshot":               {three().Commit(3).Snapshot(1, 2), 1, "1/1 1/2 1/3 1/3"},
		"leader's snapshot":          {three().Snapshot(2, 9).Commit(9), 10, "2/9"},
		"and then entries":           {entries(three().Snapshot(2, 9).Commit(9), 2, 10, 10), 10, "2/10 2/10"},
		"snapshot over stale":        {three().Snapshot(2, 2).Commit(2), 3, "2/2"},
		"entries after it":           {entries(three().Snapshot(2, 2).Commit(2), 2, 3, 4), 3, "2/3 2/4 2/4"},
		"snapshot without its state": {three().Snapshot(2, 9), 1, "1/1 1/2 1/3 1/3"},
	} {
		w, err := readWAL(c.wal.Segments...)
		check(t, err)
		var got []string
		check(t, w.Entries(c.first-1, func(e *raftpb.Entry) error {
			got = append(got, fmt.Sprintf("%d/%d", e.GetTerm(), e.GetIndex()))
			return nil
		}))
		got = append(got, fmt.Sprintf("%d/%d", w.Last().Term, w.Last().Index))
		if strings.Join(got, " ") != c.want || c.first > 1 && w.HoldsAfter(c.first-2) || w.MemberID != 1 || w.ClusterID != etcdtest.ClusterID {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestTornWriteIsLeftOut(t *testing.T) {
	w := entries(etcdtest.NewWAL(1), 1, 1, 3)
	whole := len(w.Segments[0])
	file := w.Entry(1, 4, bytes.Repeat([]byte("x"), 2000)).Segments[0]
	var torn [][]byte
	for n := whole; n < len(file); n += 7 {
		torn = append(torn, file[:n])
	}
	for sector := 512; sector < len(file); sector += 512 {
		blanked := append(slices.Clone(file), make([]byte, 4096)...)
		clear(blanked[sector : sector+512])
		torn = append(torn, blanked)
	}
	for i, file := range torn {
		got, err := readWAL(file)
		if err != nil || got.Last().Index != 3 {
			t.Fatalf("case %d: %v", i, err)
		}
		if _, err := readWAL(file, w.Cut().Segments[1]); !errors.Is(err, etcdfile.ErrWALDamaged) {
			t.Fatalf("case %d, before another segment: %v", i, err)
		}
	}
}

func TestFlippedBitNeverDropsEntries(t *testing.T) {
	w := entries(etcdtest.NewWAL(1), 1, 1, 4)
	before := len(w.Segments[0])
	file := append(entries(w, 1, 5, 5).Segments[0], make([]byte, 8192)...)
	for at := range before {
		for bit := range 8 {
			file[at] ^= 1 << bit
			got, err := readWAL(file)
			file[at] ^= 1 << bit
			if err == nil && got.Last().Index != 5 {
				t.Errorf("bit %d of byte %d ends the log at %d", bit, at, got.Last().Index)
			}
		}
	}
}

func TestMissingSegment(t *testing.T) {
	w := etcdtest.NewWAL(1).Cut().Cut()
	if _, err := readWAL(w.Segments[0], nil, w.Segments[2]); !errors.Is(err, etcdfile.ErrWALDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestV2RequestsAskNothing(t *testing.T) {
	publish := []byte("\x08\x01\x12\x03PUT\x1a\x0a/0/version")
	if r, err := etcdfile.Request(&raftpb.Entry{Data: publish}); r != nil || err != nil {
		t.Errorf("got %v, %v", r, err)
	}
	for want, data := range map[bool][]byte{false: publish, true: []byte("\x08\x01\x12\x03PUT\x1a\x06/1/key")} {
		d, err := etcdfile.OpenDataDir(etcdtest.DataDir(t, imagetest.Generate(1, 1), 0, nil, etcdtest.NewWAL(1).Entry(1, 1, data)), "")
		check(t, err)
		if d.Close(); d.HasV2Keys != want {
			t.Errorf("%q: v2 keys %t", data, d.HasV2Keys)
		}
	}
}

func FuzzWAL(f *testing.F) {
	w := entries(entries(etcdtest.NewWAL(1), 1, 1, 3).Snapshot(2, 9).Commit(9).Cut(), 2, 10, 11)
	f.Add(w.Segments[0], w.Segments[1])
	f.Fuzz(func(t *testing.T, first, second []byte) {
		w, err := readWAL(first, second)
		if err != nil || !w.HoldsAfter(w.Last().Index-1) {
			return
		}
		check(t, w.Entries(w.Last().Index-1, func(e *raftpb.Entry) error {
			if e.GetIndex() != w.Last().Index {
				t.Errorf("the last entry is %d, not %d", e.GetIndex(), w.Last().Index)
			}
			_, _ = etcdfile.Request(e) // must not panic
			return nil
		}))
	})
}
