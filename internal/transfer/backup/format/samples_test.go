package format

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/quoinkv/quoin/internal/state"
	command "github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

// Like v1.full, these samples stand for what users have stored. They must never be written again.
var record = flag.Bool("record", false, "write the samples in testdata that do not exist")

// A sample is all that one file says.
type sample struct {
	Header  *Header
	Records []image.Record
	Tables  Tables
}

func samplePut(key, value string, revision, sub, created, version, lease int64) image.Record {
	return image.Record{Revision: revision, Sub: sub, KV: &mvccpb.KeyValue{
		Key: []byte(key), Value: []byte(value), CreateRevision: created, ModRevision: revision, Version: version, Lease: lease,
	}}
}

func sampleDeletion(key string, revision, sub int64) image.Record {
	return image.Record{Revision: revision, Sub: sub, Deleted: true, KV: &mvccpb.KeyValue{Key: []byte(key)}}
}

// sampleChanges goes on from v1.full, and so has its lineage, which is zero.
func sampleChanges() sample {
	return sample{
		Header: &Header{
			Kind: Header_CHANGES, ClusterId: 0xc1, TimeMs: 1e12 + 2000, Index: 12, Revision: 16, Compacted: 4,
			FromIndex: 5, FromRevision: 13, Member: 0xa1a2a3a4a5a6a7a8, Incarnation: 0xb1b2b3b4b5b6b7b8,
			Marks: []*Mark{{TimeMs: 1e12 + 500, Revision: 14}, {TimeMs: 1e12 + 1500, Revision: 16}},
		},
		Records: []image.Record{
			samplePut("a", "one", 14, 0, 14, 1, -9), samplePut("b", "", 14, 1, 14, 1, 0),
			samplePut("a", "two", 15, 0, 14, 2, -9), sampleDeletion("b", 16, 0),
		},
		Tables: Tables{Leases: []image.Lease{{ID: -9, TTL: 30, RemainingMs: 12_000}}, EndedLeases: []int64{1 << 62}},
	}
}

// sampleSaved has a record from before its compaction, a deletion at it, and a record after it.
func sampleSaved() sample {
	return sample{
		Header: &Header{
			Kind: Header_SAVED, ClusterId: 0xc1, Lineage: 0xd1d2d3d4, TimeMs: 1e12 + 3000, Index: 20, Revision: 9, Compacted: 8,
			Member: 0xa1a2a3a4a5a6a7a8, Incarnation: 0xb1b2b3b4b5b6b7b8,
		},
		Records: []image.Record{samplePut("a", "old", 5, 1, 2, 3, 7), sampleDeletion("b", 8, 0), samplePut("a", "new", 9, 0, 2, 4, 0)},
		Tables:  Whole(imagetest.Generate(0, 1).Summary),
	}
}

// sampleWithHistory has every field that the first release did not write.
func sampleWithHistory() sample {
	s := sampleChanges()
	h := s.Header
	h.History = &command.History{
		Id: 0x11, Cause: command.History_RESTORED, Start: 0x12, Root: 0x11, TimeMs: 1e12,
		Parent: &command.History_Parent{Id: 0x21, Start: 0x22, Lineage: 0x23, Index: 3, Revision: 2},
	}
	h.Digest, h.FromDigest, h.Unconfirmed, h.Keys, h.AuthRevision, h.AuthEnabled = 0x31, 0x32, true, 1, 4, true
	h.Members, h.Distrusted = []*Member{{Id: h.Member, Incarnation: h.Incarnation, Slots: []uint64{0x41}}}, []string{"a.full"}
	h.Marks = []*Mark{{TimeMs: 1e12 + 500, Revision: 16, Index: 12, Digest: 0x31, FirstUs: 1e15 + 1, LastUs: 1e15 + 500_000}}
	s.Tables.Past = &image.Past{
		LeasesSince: state.Point{Index: 6, Revision: 13}, AuthSince: state.Point{Index: 7, Revision: 13},
		Leases: []state.LeaseUndo{{Point: state.Point{Index: 8, Revision: 13}, ID: 1 << 62, TTL: 5, Ended: true}},
		Auth:   []image.AuthUndo{{Point: state.Point{Index: 9, Revision: 14}, Before: imagetest.Generate(0, 1).Auth}},
	}
	return s
}

func (s sample) write(t *testing.T, name string, key Key) {
	var file bytes.Buffer
	w, err := NewWriter(&file, s.Header, key)
	check(t, err)
	for _, r := range s.Records {
		check(t, w.Add(r))
	}
	check(t, w.Finish(s.Tables))
	check(t, os.WriteFile(name, file.Bytes(), 0o644))
}

func readSample(t *testing.T, name string, key Key) (s sample) {
	file, err := os.ReadFile(name)
	check(t, err)
	r, err := NewReader(bytes.NewReader(file))
	check(t, err)
	s.Header = r.Header
	s.Tables, err = r.Read(t.Context(), key, func(r image.Record) error {
		s.Records = append(s.Records, r)
		return nil
	})
	check(t, err)
	return s
}

func TestVersion1ChangesAndSavedStayReadable(t *testing.T) {
	for _, c := range []struct {
		name string
		key  Key
		want sample
	}{
		{"testdata/v1.changes", nil, sampleChanges()},
		{"testdata/v1-sealed.changes", testKey(t, 1), sampleChanges()},
		{"testdata/v1.saved", nil, sampleSaved()},
		{"testdata/v1-history.changes", nil, sampleWithHistory()},
	} {
		if _, err := os.Stat(c.name); *record && errors.Is(err, os.ErrNotExist) {
			c.want.write(t, c.name, c.key)
		}
		got := readSample(t, c.name, c.key)
		if got.Header.Encrypted() != (c.key != nil) {
			t.Errorf("%s: encrypted: %t", c.name, got.Header.Encrypted())
		}
		if diff := cmp.Diff(c.want, got, protocmp.Transform(), protocmp.IgnoreFields(&Header{}, "wrapped_key")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.name, diff)
		}
	}

	full, changes := readSample(t, "testdata/v1.full", nil), readSample(t, "testdata/v1.changes", nil)
	if from, h := full.Header, changes.Header; h.Lineage != from.Lineage || h.FromIndex != from.Index || h.FromRevision != from.Revision {
		t.Errorf("%v does not follow %v", h, from)
	}
	want := imagetest.Image{Summary: image.Summary{
		Leases: []image.Lease{{ID: -9, TTL: 30, RemainingMs: 12_000}, {ID: 7, TTL: 600}}, Auth: *full.Tables.Auth,
	}}
	imagetest.Equal(t, want, imagetest.Image{Summary: changes.Tables.Apply(full.Tables.Apply(image.Summary{}))})
}
