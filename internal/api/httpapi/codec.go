package httpapi

import (
	"encoding/binary"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// inParts decodes a large reply field by field. gRPC's codec would first copy all of it into one buffer, and then
// keep that in a pool.
var inParts = grpc.ForceCodecV2(partsCodec{encoding.GetCodecV2(protocodec.Name)})

type partsCodec struct{ encoding.CodecV2 }

func (c partsCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if data.Len() <= wholeReplyBytes {
		return c.CodecV2.Unmarshal(data, v)
	}
	r := data.Reader()
	defer r.Close()
	return mergeFields(r, 0, v.(proto.Message).ProtoReflect())
}

var fixedSizes = map[protowire.Type]uint64{protowire.Fixed32Type: 4, protowire.Fixed64Type: 8}

// mergeFields reads fields into m until r has only rest bytes left.
func mergeFields(r *mem.Reader, rest int, m protoreflect.Message) error {
	var field []byte
	for r.Remaining() > rest {
		tag, err := binary.ReadUvarint(r)
		if err != nil {
			return err
		}
		number, kind := protowire.DecodeTag(tag)
		field = protowire.AppendVarint(field[:0], tag)
		size := fixedSizes[kind]
		if size == 0 {
			value, err := binary.ReadUvarint(r)
			if err != nil {
				return err
			}
			if field = protowire.AppendVarint(field, value); kind == protowire.BytesType {
				size = value
			}
		}
		if size > uint64(max(r.Remaining()-rest, 0)) {
			return io.ErrUnexpectedEOF
		}
		if d := m.Descriptor().Fields().ByNumber(number); size > wholeReplyBytes && d != nil && d.Message() != nil && !d.IsMap() {
			inner := m.Mutable(d)
			if d.IsList() {
				inner = inner.List().AppendMutable()
			}
			if err := mergeFields(r, r.Remaining()-int(size), inner.Message()); err != nil {
				return err
			}
			continue
		}
		start := len(field)
		field = slices.Grow(field, int(size))[:start+int(size)]
		if _, err := io.ReadFull(r, field[start:]); err != nil {
			return err
		}
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(field, m.Interface()); err != nil {
			return err
		}
	}
	return nil
}
