package command

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// fillAtRandom goes by the descriptor, so that it also sets a field that a later version of a message has gained.
func fillAtRandom(random *rand.Rand, m protoreflect.Message, depth int) {
	fields := m.Descriptor().Fields()
	for _, i := range random.Perm(fields.Len()) {
		switch f := fields.Get(i); {
		case random.IntN(3) == 0, f.Message() != nil && depth == 0:
		case f.IsList():
			for range random.IntN(3) {
				fillAtRandom(random, m.Mutable(f).List().AppendMutable().Message(), depth-1)
			}
		case f.Message() != nil:
			fillAtRandom(random, m.Mutable(f).Message(), depth-1)
		default:
			m.Set(f, randomScalar(random, f.Kind()))
		}
	}
}

func randomScalar(random *rand.Rand, kind protoreflect.Kind) protoreflect.Value {
	number := random.Uint64() >> (8 * random.IntN(9))
	text := strings.Repeat(string(rune('a'+random.IntN(26))), random.IntN(1<<random.IntN(9)))
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.BoolKind: number%2 == 1, protoreflect.EnumKind: protoreflect.EnumNumber(number),
		protoreflect.Int64Kind: int64(number), protoreflect.Uint32Kind: uint32(number), protoreflect.Uint64Kind: number,
		protoreflect.Fixed64Kind: number, protoreflect.StringKind: text, protoreflect.BytesKind: []byte(text),
	}[kind])
}

func TestTheUsualCommandsAreEncodedAsProtobufDoes(t *testing.T) {
	if d := new(Command).ProtoReflect().Descriptor(); d.Fields().Len() != d.Oneofs().Get(0).Fields().Len()+1 {
		t.Fatal("Command has a field beside its op and its caller, which appendUsual would drop")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range []protoreflect.Name{"put", "delete_range", "txn", "encrypted"} {
		const tries = 1000
		byHand := 0
		for range tries {
			c := new(Command)
			m := c.ProtoReflect()
			fillAtRandom(random, m.Mutable(m.Descriptor().Fields().ByName(name)).Message(), 2)
			if random.IntN(2) == 0 {
				c.Caller = new(Caller)
				fillAtRandom(random, c.Caller.ProtoReflect(), 1)
			}
			size, ok := usualSize(c)
			if !ok {
				continue
			}
			byHand++
			if got, want := appendUsual(nil, c), marshal(t, c); !bytes.Equal(got, want) || size != len(want) {
				t.Fatalf("%v: got %x, said to be %d bytes; protobuf gives %x", c, got, size, want)
			}
		}
		if byHand < tries/2 {
			t.Errorf("%s: only %d of %d were encoded by hand", name, byHand, tries)
		}
	}
}

func TestAUserThatCouldNotBeReadBackIsNotEncoded(t *testing.T) {
	if data, err := Encode(&Command{Caller: &Caller{User: "\xff"}, Op: &Command_Put{Put: &pb.PutRequest{}}}); err == nil {
		t.Errorf("got %x", data)
	}
}

func BenchmarkEncode(b *testing.B) {
	for name, c := range benchmarked() {
		buffer := make([]byte, 0, proto.Size(c))
		b.Run(name+"/by hand", func(b *testing.B) {
			for b.Loop() {
				usualSize(c)
				appendUsual(buffer, c)
			}
		})
		b.Run(name+"/protobuf", func(b *testing.B) {
			for b.Loop() {
				_, _ = proto.MarshalOptions{}.MarshalAppend(buffer, c)
			}
		})
	}
}
