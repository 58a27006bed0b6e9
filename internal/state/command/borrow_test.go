package command

import (
	"bytes"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// borrowable has every field that is decoded by hand, each with a value of its own.
func borrowable() []proto.Message {
	put := &pb.PutRequest{Key: []byte("k"), Value: []byte("value"), Lease: -3, PrevKv: true}
	del := &pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte("z"), PrevKv: true}
	get := &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("z"), Limit: 5, Revision: 6, SortOrder: 2, SortTarget: 3, Serializable: true}
	txn := &pb.TxnRequest{
		Compare: []*pb.Compare{
			{Key: []byte("k"), Result: 3, TargetUnion: &pb.Compare_Version{}},
			{Target: 1, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: 7}},
			{Target: 2, TargetUnion: &pb.Compare_ModRevision{ModRevision: 8}},
			{Target: 3, TargetUnion: &pb.Compare_Value{Value: []byte("v")}},
			{Target: 3, TargetUnion: &pb.Compare_Value{}},
			{Target: 4, TargetUnion: &pb.Compare_Lease{Lease: 9}},
		},
		Success: []*pb.RequestOp{putOp(put), {Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: del}}},
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: get}}},
	}
	caller := &Caller{Proof: Caller_CREDENTIAL, User: "ü", CredentialId: 1 << 60, AuthRevision: 4}
	commands := []*Command{
		{Caller: caller, Op: &Command_Put{Put: put}},
		{Op: &Command_DeleteRange{DeleteRange: del}},
		{Op: &Command_Txn{Txn: txn}},
		{Op: &Command_Encrypted{Encrypted: &Encrypted{Key: 1, Salt: 2, Box: []byte("box")}}},
	}
	all := []proto.Message{
		put, del, get, txn,
		&pb.PutRequest{IgnoreValue: true}, &pb.PutRequest{IgnoreLease: true}, &pb.RangeRequest{KeysOnly: true}, &pb.RangeRequest{CountOnly: true},
		&Entry{Level: 1, Term: 2, Member: 3, Origin: 4, Serial: 5, TimeMs: 6, QuotaBytes: 7, Commands: commands},
	}
	for _, c := range commands {
		all = append(all, c)
	}
	return all
}

// borrowAs decodes data by hand as a message of like's type.
func borrowAs(like proto.Message, data []byte) (proto.Message, bool) {
	switch m := like.ProtoReflect().New().Interface().(type) {
	case *Entry:
		return m, borrowEntry(data, m)
	case *Command:
		c := borrowCommand(data)
		return c, c != nil
	default:
		return m, Borrow(data, m)
	}
}

func TestTheUsualMessagesAreDecodedWithoutACopy(t *testing.T) {
	for _, want := range borrowable() {
		if got, ok := borrowAs(want, marshal(t, want)); !ok || !proto.Equal(got, want) {
			t.Errorf("%T: got %v, %t; want %v", want, got, ok, want)
		}
	}
	var put pb.PutRequest
	data := marshal(t, &pb.PutRequest{Key: []byte("k"), Value: []byte("v")})
	Borrow(data, &put)
	if _ = append(put.Key, "xxx"...); &put.Value[0] != &data[len(data)-1] || string(put.Value) != "v" {
		t.Errorf("the value is a copy, or an append to the key reached it: %q", put.Value)
	}
}

func TestAMessageThatIsGivenUpOnIsLeftEmpty(t *testing.T) {
	var txn pb.TxnRequest
	if Borrow(marshal(t, nested(putOp(&pb.PutRequest{}), 2).GetTxn()), &txn) || proto.Size(&txn) != 0 {
		t.Errorf("a nested txn gave %v", &txn)
	}
}

func FuzzBorrow(f *testing.F) {
	for _, m := range borrowable() {
		data := marshal(f, m)
		f.Add(data)
		f.Add(bytes.Repeat(data, 2)) // which protobuf merges
		f.Add(data[:len(data)-1])
	}
	kinds := []proto.Message{&Entry{}, &Command{}, &pb.RangeRequest{}, &pb.PutRequest{}, &pb.DeleteRangeRequest{}, &pb.TxnRequest{}}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, kind := range kinds {
			got, ok := borrowAs(kind, data)
			if !ok {
				continue
			}
			want := kind.ProtoReflect().New().Interface()
			if err := proto.Unmarshal(data, want); err != nil || !proto.Equal(got, want) || !bytes.Equal(marshal(t, got), marshal(t, want)) {
				t.Fatalf("as a %T: got %v; protobuf gives %v, %v", kind, got, want, err)
			}
		}
	})
}

func benchmarked() map[string]*Command {
	key := []byte("/registry/pods/default/name")
	put := func(size int) *pb.PutRequest { return &pb.PutRequest{Key: key, Value: make([]byte, size)} }
	return map[string]*Command{
		"put": {Op: &Command_Put{Put: put(256)}},
		"kubernetes": {Op: &Command_Txn{Txn: &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: 7}}},
			Success: []*pb.RequestOp{putOp(put(2048))},
			Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}}},
		}}},
	}
}

// BenchmarkBorrow shows what decoding by hand saves a member, for each command of a full entry.
func BenchmarkBorrow(b *testing.B) {
	for name, c := range benchmarked() {
		data := marshal(b, c)
		b.Run(name+"/borrowed", func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				borrowCommand(data)
			}
		})
		b.Run(name+"/protobuf", func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				_ = proto.Unmarshal(data, new(Command))
			}
		})
	}
}
