package httpapi

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// transcode writes what encodeReply would return for a reply that arrives in protobuf's encoding, and holds neither
// form whole. The items of a list must be adjacent.
func transcode(w io.Writer, from *io.LimitedReader, kind protoreflect.MessageType, streamed bool) error {
	t := transcoder{in: bufio.NewReader(from), out: bufio.NewWriterSize(w, wholeReplyBytes)}
	if streamed {
		_, _ = t.out.WriteString(`{"result":`)
	}
	if err := t.message(kind.New(), int(from.N)); err != nil {
		return err
	}
	if streamed {
		_ = t.out.WriteByte('}')
	}
	return t.out.Flush()
}

// transcoder relies on out to keep its first error, and to return it from each later write.
type transcoder struct {
	in  *bufio.Reader
	out *bufio.Writer
	raw []byte
}

// message transcodes size bytes. m is empty, and tells their type.
func (t *transcoder) message(m protoreflect.Message, size int) error {
	if size <= wholeReplyBytes {
		return t.atOnce(m, nil, size, 0, 0)
	}
	var last protoreflect.FieldDescriptor
	for size > 0 {
		start, number, length, err := t.fieldStart()
		if err != nil {
			return err
		}
		field := m.Descriptor().Fields().ByNumber(number)
		if field == nil {
			return fmt.Errorf("%s has no field %d", m.Descriptor().Name(), number)
		}
		t.separate(last, field)
		switch last, size = field, size-len(start)-length; {
		case field.Message() != nil && field.IsList():
			err = t.message(m.NewField(field).List().NewElement().Message(), length)
		case field.Message() != nil:
			err = t.message(m.NewField(field).Message(), length)
		case field.IsList():
			err = t.atOnce(m.New(), start, length, len(`{"":[`)+len(field.TextName()), len("]}"))
		default:
			err = t.atOnce(m.New(), start, length, len(`{"":`)+len(field.TextName()), len("}"))
		}
		if err != nil {
			return err
		}
	}
	if last.IsList() {
		_ = t.out.WriteByte(']')
	}
	return t.out.WriteByte('}')
}

// separate writes what lies between the value of one field, or the start of its message, and the value of the next.
func (t *transcoder) separate(last, next protoreflect.FieldDescriptor) {
	separator := ","
	switch {
	case last == next:
		_ = t.out.WriteByte(',')
		return
	case last == nil:
		separator = "{"
	case last.IsList():
		separator = "],"
	}
	if fmt.Fprintf(t.out, "%s%q:", separator, next.TextName()); next.IsList() {
		_ = t.out.WriteByte('[')
	}
}

// fieldStart reads a field's tag and the number after it, which is its value or else the length of that.
func (t *transcoder) fieldStart() (start []byte, number protowire.Number, length int, err error) {
	tag, tagErr := binary.ReadUvarint(t.in)
	n, err := binary.ReadUvarint(t.in)
	number, kind := protowire.DecodeTag(tag)
	if kind == protowire.BytesType {
		length = int(n)
	}
	return binary.AppendUvarint(binary.AppendUvarint(nil, tag), n), number, length, cmp.Or(tagErr, err)
}

// atOnce decodes start and the next size bytes into m, and writes its JSON without the first and last few bytes.
func (t *transcoder) atOnce(m protoreflect.Message, start []byte, size, trimStart, trimEnd int) error {
	t.raw = slices.Grow(append(t.raw[:0], start...), size)[:len(start)+size]
	if _, err := io.ReadFull(t.in, t.raw[len(start):]); err != nil {
		return err
	}
	if err := proto.Unmarshal(t.raw, m.Interface()); err != nil {
		return err
	}
	body, err := encodeReply(m.Interface(), false)
	if err == nil {
		_, err = t.out.Write(body[trimStart : len(body)-trimEnd])
	}
	return err
}
