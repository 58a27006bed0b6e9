package command

import (
	"errors"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func entryDescriptor() protoreflect.MessageDescriptor {
	return (*Entry)(nil).ProtoReflect().Descriptor()
}

// walk notes every field and enum value that can be reached from desc.
func walk(t *testing.T, desc protoreflect.MessageDescriptor, names map[string]bool) {
	if desc.IsPlaceholder() {
		t.Fatalf("%s is not resolved, so its fields would go unchecked", desc.FullName())
	}
	for i := range desc.Fields().Len() {
		field := desc.Fields().Get(i)
		if names[string(field.FullName())] {
			continue
		}
		names[string(field.FullName())] = true
		if field.IsMap() || field.IsList() && field.Enum() != nil {
			t.Errorf("%s is a map or a list of enums, which shape does not handle", field.FullName())
		}
		if enum := field.Enum(); enum != nil {
			for j := range enum.Values().Len() {
				names[string(enum.FullName().Append(enum.Values().Get(j).Name()))] = true
			}
		}
		if field.Message() != nil {
			walk(t, field.Message(), names)
		}
	}
}

func TestEverythingInAnEntryHasALevel(t *testing.T) {
	names, levels := map[string]bool{}, levelsByName(schema)
	walk(t, entryDescriptor(), names)
	for _, imported := range []string{"etcdserverpb.Compare.range_end", "authpb.Permission.Type.WRITE"} {
		if !names[imported] {
			t.Errorf("the walk did not reach %s", imported)
		}
	}
	for name := range names {
		if _, listed := levels[name]; !listed {
			t.Errorf("%s has no level: list it in schema.go, at a level that has not been released", name)
		}
	}
	listed := 0
	for _, p := range schema {
		listed += len(strings.Fields(p.members))
	}
	if listed != len(levels) {
		t.Error("schema.go lists something twice")
	}
	for name, level := range levels {
		// The next level may be listed while it is being built. No member proposes or reads it until MaxLevel rises.
		if !names[name] || level < 1 || level > MaxLevel+1 {
			t.Errorf("schema.go lists %s at level %d, but one of the two does not exist", name, level)
		}
	}
}

func nested(op *pb.RequestOp, depth int) *Command {
	txn := &pb.TxnRequest{Failure: []*pb.RequestOp{op}}
	for range depth {
		txn = &pb.TxnRequest{Success: []*pb.RequestOp{{}, {Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}}}
	}
	return &Command{Op: &Command_Txn{Txn: txn}}
}

func putOp(put *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

func marshal(t testing.TB, m proto.Message) []byte {
	t.Helper()
	data, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func withUnknown[M proto.Message](m M, number protowire.Number, wire protowire.Type) M {
	m.ProtoReflect().SetUnknown(append(protowire.AppendTag(nil, number, wire), 0))
	return m
}

func TestALaterFieldOrValueRaisesTheLevelAtAnyDepth(t *testing.T) {
	later := compile(entryDescriptor(), append(slices.Clone(schema),
		part{7, "etcdserverpb.PutRequest", "ignore_lease"},
		part{8, "etcdserverpb.RangeRequest.SortTarget", "VALUE"},
	)).fields[fieldCommands].message
	sorted := func(target pb.RangeRequest_SortTarget) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{SortTarget: target}}}
	}
	for _, tc := range []struct {
		c    *Command
		want Level
	}{
		{&Command{Op: &Command_Put{Put: &pb.PutRequest{PrevKv: true}}}, 1},
		{&Command{Op: &Command_Put{Put: &pb.PutRequest{IgnoreLease: true}}}, 7},
		{nested(putOp(&pb.PutRequest{IgnoreLease: true}), 3), 7},
		{nested(sorted(pb.RangeRequest_MOD), 3), 1},
		{nested(sorted(pb.RangeRequest_VALUE), 3), 8},
	} {
		scanned, err := later.scan(marshal(t, tc.c), 0)
		if scanned != tc.want || err != nil {
			t.Errorf("%v: level %d (%v), want %d", tc.c, scanned, err, tc.want)
		}
	}
}

func TestEntryRoundTrip(t *testing.T) {
	header := Header{Level: 1, Term: 2, Member: 3, Origin: 4, Serial: 5, TimeMs: 6, QuotaBytes: 7}
	want := &Entry{Level: 1, Term: 2, Member: 3, Origin: 4, Serial: 5, TimeMs: 6, QuotaBytes: 7, Commands: []*Command{
		nested(putOp(&pb.PutRequest{Key: []byte("k"), Lease: -1}), 2),
		{Caller: Internal(), Op: &Command_SetLevel{SetLevel: &SetLevel{Level: 1, ConfirmedBy: []uint64{8, 9}}}},
		// etcd gives any number in its enums a meaning, so a client's odd one must not stop a member.
		{Op: &Command_Txn{Txn: &pb.TxnRequest{Compare: []*pb.Compare{{Result: 99, Target: -1}}}}},
	}}
	var encoded [][]byte
	for _, c := range want.Commands {
		data, err := Encode(c)
		if err != nil {
			t.Fatal(err)
		}
		encoded = append(encoded, data)
	}
	data := EncodeEntry(header, encoded)
	if got, err := DecodeEntry(data, 1); err != nil || !proto.Equal(got, want) {
		t.Errorf("decoded %v, %v", got, err)
	}
	if got, err := ReadHeader(data); err != nil || got != header {
		t.Errorf("header %+v, %v", got, err)
	}
}

func TestUnreadableEntries(t *testing.T) {
	holding := func(c *Command) []byte { return EncodeEntry(Header{Level: 1}, [][]byte{marshal(t, c)}) }
	whole := holding(nested(putOp(&pb.PutRequest{}), 1))
	for want, data := range map[string][]byte{
		"of level 9, and this member runs levels up to 1": EncodeEntry(Header{Level: 9}, [][]byte{{0xff}}),
		"field 900 of quoin.command.Command":              holding(withUnknown(&Command{}, 900, protowire.BytesType)),
		"field 90 of quoin.command.Entry":                 marshal(t, withUnknown(&Entry{}, 90, protowire.VarintType)),
		"field 7 of etcdserverpb.PutRequest":              holding(nested(putOp(withUnknown(&pb.PutRequest{}, 7, protowire.VarintType)), 2)),
		"field 1 of etcdserverpb.PutRequest":              holding(nested(putOp(withUnknown(&pb.PutRequest{}, 1, protowire.VarintType)), 0)),
		"value 50 of quoin.command.Caller.Proof":          holding(&Command{Caller: &Caller{Proof: 50}}),
		"malformed":                                       whole[:len(whole)-1],
		"nest too deep":                                   holding(nested(&pb.RequestOp{}, maxDepth)),
	} {
		_, err := DecodeEntry(data, 1)
		if _, ok := errors.AsType[*UnreadableError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNothingThatAClientSendsMakesAnEntryUnreadable(t *testing.T) {
	put := withUnknown(&pb.PutRequest{Key: []byte("k")}, 7, protowire.VarintType)
	data, err := Encode(nested(putOp(put), 2))
	if err != nil {
		t.Fatal(err)
	}
	entry, err := DecodeEntry(EncodeEntry(Header{Level: 1}, [][]byte{data}), 1)
	if err != nil || !proto.Equal(entry.Commands[0], nested(putOp(&pb.PutRequest{Key: []byte("k")}), 2)) {
		t.Errorf("decoded %v, %v", entry, err)
	}
	for depth := maxDepth/2 - 3; depth < maxDepth/2+3; depth++ {
		for _, op := range []*pb.RequestOp{{}, putOp(&pb.PutRequest{})} {
			if data, err := Encode(nested(op, depth)); err == nil {
				if _, err := DecodeEntry(EncodeEntry(Header{Level: 1}, [][]byte{data}), 1); err != nil {
					t.Errorf("depth %d was encoded, but: %v", depth, err)
				}
			}
		}
	}
}

func FuzzDecodeEntry(f *testing.F) {
	f.Add(EncodeEntry(Header{Level: 1, Term: 1}, [][]byte{marshal(f, nested(putOp(&pb.PutRequest{Key: []byte("k")}), 2))}))
	f.Fuzz(func(t *testing.T, data []byte) {
		entry, err := DecodeEntry(data, MaxLevel)
		if err != nil {
			if _, ok := errors.AsType[*UnreadableError](err); !ok {
				t.Fatalf("error of type %T", err)
			}
			return
		}
		var known Entry
		if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &known); err != nil || !proto.Equal(entry, &known) {
			t.Fatalf("an unknown field got through: %v", err)
		}
	})
}
