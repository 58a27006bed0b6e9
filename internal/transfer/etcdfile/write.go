package etcdfile

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"io"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// FirstSegment is the name under which etcd reads what WriteWAL writes.
const FirstSegment = "0000000000000000-0000000000000000.wal"

// SnapFile returns the name and the content of the file, in member/snap, that goes with the database of a place.
func SnapFile(p state.Place) (name string, content []byte, err error) {
	snap, err := proto.Marshal(RaftSnapshot(p))
	content = appendField(appendNumbers(nil, uint64(crc32.Checksum(snap, castagnoli))), 2, snap)
	return snapName(Position{Index: p.Index, Term: p.Term}), content, err
}

// WriteWAL writes a whole log as one segment. It begins with a snapshot at a place, and log continues that.
func WriteWAL(out io.Writer, id datadir.Identity, p state.Place, log datadir.Log) error {
	w := walWriter{out: bufio.NewWriter(out)}
	w.record(checksumRecord, nil)
	w.record(metadataRecord, appendNumbers(nil, id.MemberID, id.ClusterID))
	w.record(snapshotRecord, appendNumbers(nil, 0, 0))
	if p.Index > 0 {
		conf, err := proto.Marshal(cluster.ConfStateOf(p.Members))
		if err != nil {
			return err
		}
		mark := appendNumbers(nil, p.Index, p.Term)
		if p.Series >= termSince {
			mark = appendField(mark, 3, conf)
		}
		w.record(snapshotRecord, mark)
	}
	err := log.Entries(func(e *raftpb.Entry) error {
		data, err := proto.Marshal(e)
		w.record(entryRecord, data)
		return err
	})
	w.record(stateRecord, appendNumbers(nil, log.Hard.Term, log.Hard.Vote, log.Hard.Commit))
	return cmp.Or(err, w.out.Flush())
}

// walWriter leaves its errors to Flush.
type walWriter struct {
	out *bufio.Writer
	sum uint32
}

func (w *walWriter) record(kind uint64, data []byte) {
	w.sum = crc32.Update(w.sum, castagnoli, data)
	record := appendNumbers(nil, kind, uint64(w.sum))
	if data != nil {
		record = appendField(record, 3, data)
	}
	word, padding := uint64(len(record)), -len(record)&(frameWordSize-1)
	if padding != 0 {
		word |= uint64(0x80|padding) << 56
	}
	_, _ = w.out.Write(binary.LittleEndian.AppendUint64(nil, word))
	_, _ = w.out.Write(append(record, make([]byte, padding)...))
}

// appendNumbers appends the first fields of a message.
func appendNumbers(b []byte, numbers ...uint64) []byte {
	for i, n := range numbers {
		b = protowire.AppendVarint(protowire.AppendTag(b, protowire.Number(i+1), protowire.VarintType), n)
	}
	return b
}

func appendField(b []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), value)
}
