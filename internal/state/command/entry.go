package command

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Field numbers of Entry, which is written by hand so that each command is encoded once, by its caller.
const (
	fieldLevel protowire.Number = iota + 1
	fieldTerm
	fieldMember
	fieldOrigin
	fieldSerial
	fieldTime
	fieldQuota
	fieldCommands

	maxHeaderBytes = 7 * (1 + 10)
)

// Header is the part of an Entry that every binary can read, whatever the entry's level.
type Header struct {
	Level      Level
	Term       uint64
	Member     uint64
	Origin     uint64
	Serial     uint64
	TimeMs     int64
	QuotaBytes int64
}

// Internal returns the caller of the commands that the cluster decides on by itself.
func Internal() *Caller { return &Caller{Proof: Caller_INTERNAL} }

// Put returns the command of a put, in one allocation.
func Put(r *pb.PutRequest) *Command {
	t := new(together[Command, Command_Put, struct{}])
	t.outer.Op, t.wrapper.Put = &t.wrapper, r
	return &t.outer
}

// Txn returns the command of a txn, in one allocation.
func Txn(r *pb.TxnRequest) *Command {
	t := new(together[Command, Command_Txn, struct{}])
	t.outer.Op, t.wrapper.Txn = &t.wrapper, r
	return &t.outer
}

// At returns the caller as a cluster at that level can log it.
func (c *Caller) At(level Level) *Caller {
	if level >= LogoutLevel || c.GetLoginIndex() == 0 {
		return c
	}
	return &Caller{Proof: c.Proof, User: c.User, CredentialId: c.CredentialId, AuthRevision: c.AuthRevision}
}

// NeedsOwnEntry reports whether apply refuses c in an entry that holds other commands too.
func (c *Command) NeedsOwnEntry() bool { return c.GetMemberChange() != nil || c.GetSetLevel() != nil }

// Encode returns a command in the form that EncodeEntry takes. It leaves out the unknown fields that a client may
// have put in its request: in the log they would stop every member.
func Encode(c *Command) ([]byte, error) {
	data, _, err := EncodeInto(nil, c)
	return data, err
}

// EncodeInto is Encode into buffer, if that is large enough. It also returns the command's level.
func EncodeInto(buffer []byte, c *Command) ([]byte, Level, error) {
	return Append(buffer[:0], c, 0)
}

// Append appends what Encode returns, and returns the command's level. If it must grow b for one of the usual commands,
// it leaves room for spare bytes more.
func Append(b []byte, c *Command, spare int) (data []byte, level Level, err error) {
	if size, ok := usualSize(c); ok {
		data = appendUsual(slices.Grow(b, size+spare), c)
	} else if data, err = (proto.MarshalOptions{}).MarshalAppend(b, c); err != nil {
		return nil, 0, err
	}
	if level, err := commandShape.scan(data[len(b):], depthInEntry); err == nil {
		return data, level, nil
	}
	var known Command
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data[len(b):], &known); err != nil {
		return nil, 0, err
	}
	if data, err = (proto.MarshalOptions{}).MarshalAppend(data[:len(b)], &known); err != nil {
		return nil, 0, err
	}
	if level, err = commandShape.scan(data[len(b):], depthInEntry); err != nil {
		return nil, 0, fmt.Errorf("the command could not be read back: %w", err)
	}
	return data, level, nil
}

// EncodeEntry returns the Entry that holds the encoded commands.
func EncodeEntry(h Header, commands [][]byte) []byte { return AppendEntry(nil, h, commands) }

// AppendEntry appends what EncodeEntry returns.
func AppendEntry(b []byte, h Header, commands [][]byte) []byte {
	size := maxHeaderBytes
	for _, c := range commands {
		size += 1 + protowire.SizeBytes(len(c))
	}
	b = slices.Grow(b, size)
	b = appendVarint(b, fieldLevel, uint64(h.Level))
	b = appendVarint(b, fieldTerm, h.Term)
	b = protowire.AppendFixed64(protowire.AppendTag(b, fieldMember, protowire.Fixed64Type), h.Member)
	b = protowire.AppendFixed64(protowire.AppendTag(b, fieldOrigin, protowire.Fixed64Type), h.Origin)
	b = appendVarint(b, fieldSerial, h.Serial)
	b = appendVarint(b, fieldTime, uint64(h.TimeMs))
	b = appendVarint(b, fieldQuota, uint64(h.QuotaBytes))
	for _, c := range commands {
		b = protowire.AppendBytes(protowire.AppendTag(b, fieldCommands, protowire.BytesType), c)
	}
	return b
}

func appendVarint(b []byte, field protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), v)
}

// IsEntry reports whether data begins as every Entry does: with a level, and then a term. No request of etcd's has a
// number in its second field.
func IsEntry(data []byte) bool {
	field, kind, n := protowire.ConsumeField(data)
	if n < 0 || field != fieldLevel || kind != protowire.VarintType {
		return false
	}
	field, kind, n = protowire.ConsumeTag(data[n:])
	return n > 0 && field == fieldTerm && kind == protowire.VarintType
}

// ReadHeader reads an Entry up to its commands.
func ReadHeader(data []byte) (Header, error) {
	var h Header
	for len(data) > 0 {
		field, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			return h, fmt.Errorf("entry header: %w", protowire.ParseError(n))
		}
		if field >= fieldCommands {
			break
		}
		data = data[n:]
		var v uint64
		switch kind {
		case protowire.VarintType:
			v, n = protowire.ConsumeVarint(data)
		case protowire.Fixed64Type:
			v, n = protowire.ConsumeFixed64(data)
		default:
			return h, errors.New("entry header: a field is not a number")
		}
		if n < 0 {
			return h, fmt.Errorf("entry header: %w", protowire.ParseError(n))
		}
		data = data[n:]
		h.set(field, v)
	}
	return h, nil
}

func (h *Header) set(field protowire.Number, v uint64) {
	switch field {
	case fieldLevel:
		h.Level = Level(v)
	case fieldTerm:
		h.Term = v
	case fieldMember:
		h.Member = v
	case fieldOrigin:
		h.Origin = v
	case fieldSerial:
		h.Serial = v
	case fieldTime:
		h.TimeMs = int64(v)
	case fieldQuota:
		h.QuotaBytes = int64(v)
	}
}
