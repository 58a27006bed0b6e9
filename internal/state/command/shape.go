package command

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxDepth bounds how deep messages nest. It is below protobuf's own bound, so what scan passes can be decoded.
const maxDepth = 4096

// depthInEntry is the depth at which a command will be read.
const depthInEntry = 1

var errTooDeep = errors.New("its messages nest too deep")

// The schema, compiled. Nothing changes these after init.
var entryShape, commandShape *shape

// The generated descriptors do not exist before their own init, which runs first.
func init() {
	entryShape = compile((*Entry)(nil).ProtoReflect().Descriptor(), schema)
	commandShape = entryShape.fields[fieldCommands].message
}

// shape is what one message may hold, arranged so that checking an encoded entry allocates nothing.
type shape struct {
	name   protoreflect.FullName
	fields []*field // by number; nil where the schema lists none
}

type field struct {
	desc    protoreflect.FieldDescriptor
	level   Level
	wire    protowire.Type
	packed  bool
	message *shape
	values  map[protoreflect.EnumNumber]Level // of an enum
	// open marks an enum of etcd's. A client may send any number in it, and apply gives each a meaning.
	open bool
}

// levelsByName returns the level of each listed "Message.field" and "Enum.VALUE".
func levelsByName(parts []part) map[string]Level {
	levels := map[string]Level{}
	for _, p := range parts {
		for member := range strings.FieldsSeq(p.members) {
			levels[p.name+"."+member] = p.level
		}
	}
	return levels
}

type compiler struct {
	levels map[string]Level
	byName map[protoreflect.FullName]*shape
}

func compile(root protoreflect.MessageDescriptor, parts []part) *shape {
	c := compiler{levels: levelsByName(parts), byName: map[protoreflect.FullName]*shape{}}
	return c.message(root)
}

func (c compiler) message(desc protoreflect.MessageDescriptor) *shape {
	if s, ok := c.byName[desc.FullName()]; ok {
		return s
	}
	s := &shape{name: desc.FullName()}
	c.byName[s.name] = s
	for i := range desc.Fields().Len() {
		fd := desc.Fields().Get(i)
		level, listed := c.levels[string(fd.FullName())]
		if !listed {
			continue
		}
		for len(s.fields) <= int(fd.Number()) {
			s.fields = append(s.fields, nil)
		}
		s.fields[fd.Number()] = c.field(fd, level)
	}
	return s
}

func (c compiler) field(desc protoreflect.FieldDescriptor, level Level) *field {
	f := &field{desc: desc, level: level, wire: wireType(desc.Kind()), packed: desc.IsPacked()}
	if desc.Message() != nil {
		f.message = c.message(desc.Message())
	}
	if enum := desc.Enum(); enum != nil {
		f.open = !strings.HasPrefix(string(enum.FullName()), "quoin.")
		f.values = map[protoreflect.EnumNumber]Level{}
		for i := range enum.Values().Len() {
			value := enum.Values().Get(i)
			if level, listed := c.levels[string(enum.FullName().Append(value.Name()))]; listed {
				f.values[value.Number()] = level
			}
		}
	}
	return f
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.MessageKind, protoreflect.BytesKind, protoreflect.StringKind:
		return protowire.BytesType
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	default:
		return protowire.VarintType
	}
}

// scan returns the highest level in an encoded message, or an error if it holds anything that has no level.
func (s *shape) scan(data []byte, depth int) (Level, error) {
	if depth > maxDepth {
		return 0, errTooDeep
	}
	level := MinLevel
	for len(data) > 0 {
		number, wire, n := protowire.ConsumeTag(data)
		if n < 0 {
			return 0, s.malformed(n)
		}
		data = data[n:]
		var f *field
		if int(number) < len(s.fields) {
			f = s.fields[number]
		}
		if f == nil || wire != f.wire && (!f.packed || wire != protowire.BytesType) {
			return 0, fmt.Errorf("field %d of %s is unknown", number, s.name)
		}
		if n = protowire.ConsumeFieldValue(number, wire, data); n < 0 {
			return 0, s.malformed(n)
		}
		inner, err := f.scan(data[:n], depth)
		if err != nil {
			return 0, err
		}
		level, data = max(level, f.level, inner), data[n:]
	}
	return level, nil
}

func (s *shape) malformed(code int) error {
	return fmt.Errorf("a %s is malformed (%w)", s.name, protowire.ParseError(code))
}

// scan returns the level of what lies inside one well-formed value of f.
func (f *field) scan(value []byte, depth int) (Level, error) {
	switch {
	case f.message != nil:
		body, _ := protowire.ConsumeBytes(value)
		return f.message.scan(body, depth+1)
	case f.values != nil:
		number, _ := protowire.ConsumeVarint(value)
		level, listed := f.values[protoreflect.EnumNumber(number)]
		if !listed && !f.open {
			return 0, fmt.Errorf("value %d of %s is unknown", number, f.desc.Enum().FullName())
		}
		return level, nil
	}
	return MinLevel, nil
}
