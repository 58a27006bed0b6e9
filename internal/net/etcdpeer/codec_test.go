package etcdpeer

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	own, other = 0xa, 0xb
	testLimit  = 1 << 10
)

func message(t testing.TB, text string) *raftpb.Message {
	m := new(raftpb.Message)
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatal(err)
	}
	return m
}

func framed(t testing.TB, head []byte, text string) []byte {
	frame, err := appendMessage(head, message(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func numbers(head []byte, values ...uint64) []byte {
	for _, v := range values {
		head = binary.BigEndian.AppendUint64(head, v)
	}
	return head
}

func decoderOf(stream []byte) *decoder {
	return &decoder{in: bufio.NewReader(bytes.NewReader(stream)), from: other, to: own, maxBytes: testLimit}
}

// appendStream is a whole append, a beat, and two frames that continue it.
func appendStream(t testing.TB) []byte {
	stream := append(framed(t, []byte{frameMessage}, `type: MsgApp from: 11 to: 10 term: 3 logTerm: 2 index: 6 entries {Index: 7} snapshot {}`), frameBeat)
	for _, index := range []uint64{8, 9} {
		entry, _ := proto.Marshal(&raftpb.Entry{Index: &index})
		stream = numbers(append(numbers(append(stream, frameEntries), 1, uint64(len(entry))), entry...), index-1)
	}
	return stream
}

func TestAShortAppendContinuesTheLast(t *testing.T) {
	d := decoderOf(appendStream(t))
	for _, want := range []*raftpb.Message{
		message(t, `type: MsgApp from: 11 to: 10 term: 3 logTerm: 2 index: 6 entries {Index: 7}`),
		nil,
		message(t, `type: MsgApp from: 11 to: 10 term: 3 logTerm: 3 index: 7 entries {Index: 8} commit: 7`),
		message(t, `type: MsgApp from: 11 to: 10 term: 3 logTerm: 3 index: 8 entries {Index: 9} commit: 8`),
	} {
		if got, err := d.frame(); err != nil || !proto.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}
}

func TestAFrameAboveTheLimitIsRefusedUnread(t *testing.T) {
	half := numbers(nil, testLimit/2+1)
	entry, _ := proto.Marshal(&raftpb.Entry{Data: make([]byte, testLimit/2-2)})
	for name, stream := range map[string][]byte{
		"a message":          numbers([]byte{frameMessage}, testLimit+1),
		"a negative length":  numbers([]byte{frameMessage}, 1<<63),
		"a count of entries": numbers([]byte{frameEntries}, maxEntries+1),
		"entries together":   slices.Concat(numbers([]byte{frameEntries}, 2), half, entry, half),
	} {
		if _, err := decoderOf(stream).frame(); !errors.Is(err, errTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOnlyEtcdsEntriesAreSendable(t *testing.T) {
	quoins := command.EncodeEntry(command.Header{Level: 1, Term: 1, Member: own}, nil)
	etcds, _ := proto.Marshal(&pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: 1}, Put: &pb.PutRequest{Key: []byte("k")}})
	change, _ := proto.Marshal(&raftpb.ConfChange{Context: quoins})
	for i, e := range []*raftpb.Entry{{}, {Data: etcds}, {Data: quoins}, {Type: raftpb.EntryConfChange.Enum(), Data: change}, {Type: raftpb.EntryConfChangeV2.Enum()}} {
		for _, kind := range []raftpb.MessageType{raftpb.MsgApp, raftpb.MsgProp} {
			if got := sendable(&raftpb.Message{Type: &kind, Entries: []*raftpb.Entry{{Data: etcds}, e}}); got != (i < 2) {
				t.Errorf("a %v with entry %d is sendable: %t", kind, i, got)
			}
		}
	}
}

func FuzzStreams(f *testing.F) {
	f.Add(appendStream(f), true)
	f.Add(framed(f, framed(f, nil, `type: MsgHeartbeat`), `type: MsgProp from: 12 to: 10 entries {Data: "x"}`), false)
	f.Add(numbers([]byte{frameEntries}, maxEntries, 0, 0, 0), true)
	f.Fuzz(func(t *testing.T, stream []byte, appends bool) {
		d, next := decoderOf(stream), (*decoder).message
		if appends {
			next = (*decoder).frame
		}
		for m, err := next(d); err == nil; m, err = next(d) {
			if m == nil || !deliverable(m, other, own) {
				continue
			}
			held := 0
			for _, e := range m.Entries {
				held += len(e.GetData())
			}
			if held > testLimit || len(m.Entries) > len(stream) || m.GetTo() != own || raft.IsLocalMsg(m.GetType()) || m.Snapshot != nil {
				t.Fatalf("Raft is given %v", m)
			}
		}
	})
}
