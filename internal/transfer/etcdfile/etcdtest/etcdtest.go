// Package etcdtest writes files as etcd does, for tests that need a data directory in an exact condition. The
// end-to-end tests use files from etcd itself.
package etcdtest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// ClusterID is that of every cluster that is written here.
const ClusterID = 0xc1

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func marshal(m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}

// Snapshot returns source as a snapshot file, with its trailer.
func Snapshot(t testing.TB, source image.Source) []byte {
	s, err := etcdfile.NewSnapshot(t.Context(), source)
	check(t, err)
	var file bytes.Buffer
	trailer, err := s.Write(t.Context(), &file)
	check(t, err)
	return append(file.Bytes(), trailer...)
}

// WAL is a write-ahead log under construction.
type WAL struct {
	Segments [][]byte
	member   uint64
	sum      uint32
}

// NewWAL starts a member's log.
func NewWAL(member uint64) *WAL { return (&WAL{member: member}).Cut().Snapshot(0, 0) }

func (w *WAL) record(kind uint64, data []byte) *WAL {
	w.sum = crc32.Update(w.sum, crc32.MakeTable(crc32.Castagnoli), data)
	r := numbers(kind, uint64(w.sum))
	if data != nil {
		r = protowire.AppendBytes(protowire.AppendTag(r, 3, protowire.BytesType), data)
	}
	word, padding := uint64(len(r)), -len(r)&7
	if padding > 0 {
		word |= uint64(0x80|padding) << 56
	}
	last := &w.Segments[len(w.Segments)-1]
	*last = append(append(binary.LittleEndian.AppendUint64(*last, word), r...), make([]byte, padding)...)
	return w
}

// numbers encodes a message whose fields, from 1 on, are these.
func numbers(values ...uint64) (b []byte) {
	for i, v := range values {
		b = protowire.AppendVarint(protowire.AppendTag(b, protowire.Number(i+1), protowire.VarintType), v)
	}
	return b
}

// Cut starts a segment.
func (w *WAL) Cut() *WAL {
	w.Segments = append(w.Segments, nil)
	return w.record(4, nil).record(1, numbers(w.member, ClusterID))
}

// Commit saves a commit index.
func (w *WAL) Commit(index uint64) *WAL { return w.HardState(1, 0, index) }

// HardState adds one.
func (w *WAL) HardState(term, vote, commit uint64) *WAL {
	return w.record(3, numbers(term, vote, commit))
}

// Snapshot notes a snapshot.
func (w *WAL) Snapshot(term, index uint64) *WAL { return w.record(5, numbers(index, term)) }

// Entry appends an entry.
func (w *WAL) Entry(term, index uint64, data []byte) *WAL {
	return w.record(2, marshal(&raftpb.Entry{Term: &term, Index: &index, Data: data}))
}

// Requests appends an entry for each request, from index on.
func (w *WAL) Requests(term, index uint64, requests ...*pb.InternalRaftRequest) *WAL {
	for i, r := range requests {
		w.Entry(term, index+uint64(i), marshal(r))
	}
	return w
}

// Change appends a change of members. context is its JSON.
func (w *WAL) Change(term, index uint64, kind raftpb.ConfChangeType, member uint64, context string) *WAL {
	data := marshal(&raftpb.ConfChange{Type: &kind, NodeId: &member, Context: []byte(context)})
	return w.record(2, marshal(&raftpb.Entry{Term: &term, Index: &index, Type: raftpb.EntryConfChange.Enum(), Data: data}))
}

// SegmentName returns the name of a log's i-th file.
func SegmentName(i int) string { return fmt.Sprintf("%016x-%016x.wal", i, 0) }

// DataDir writes a data directory whose database holds source and these members, as of a Raft index.
func DataDir(t testing.TB, source image.Source, index uint64, members []etcdfile.Member, wal *WAL) string {
	dir := t.TempDir()
	for _, sub := range []string{"snap", "wal"} {
		check(t, os.MkdirAll(filepath.Join(dir, "member", sub), 0o700))
	}
	for i, segment := range wal.Segments {
		check(t, os.WriteFile(filepath.Join(dir, "member", "wal", SegmentName(i)), segment, 0o600))
	}
	file := Snapshot(t, source)
	check(t, os.WriteFile(filepath.Join(dir, "member", "snap", "db"), file[:len(file)-etcdfile.TrailerSize], 0o600))
	Update(t, dir, func(tx *bbolt.Tx) error {
		for _, m := range members {
			value, err := json.Marshal(m)
			check(t, err)
			check(t, tx.Bucket([]byte("members")).Put([]byte(strconv.FormatUint(m.ID, 16)), value))
		}
		return tx.Bucket([]byte("meta")).Put([]byte("consistent_index"), binary.BigEndian.AppendUint64(nil, index))
	})
	return dir
}

// Update commits a transaction to a data directory's database.
func Update(t testing.TB, dir string, fn func(*bbolt.Tx) error) {
	db, err := bbolt.Open(filepath.Join(dir, "member", "snap", "db"), 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	check(t, err)
	check(t, db.Update(fn))
	check(t, db.Close())
}
