package command

import (
	"encoding/binary"
	"unicode/utf8"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// This file decodes the few messages that make up nearly all traffic. Protobuf's decoder copies each key and value, and
// is slow at a oneof. These borrow the bytes of their input, and give up on anything unusual, so that protobuf stays the
// judge of it. Whatever they accept they read exactly as protobuf does, which FuzzBorrow holds them to.

// Borrow decodes a Range, Put, DeleteRange or flat Txn into an empty message, whose keys and values then lie within
// data. If it reports false, the message is still empty.
func Borrow(data []byte, into proto.Message) (ok bool) {
	switch m := into.(type) {
	case *pb.RangeRequest:
		ok = borrowRange(data, m)
	case *pb.PutRequest:
		ok = borrowPut(data, m)
	case *pb.DeleteRangeRequest:
		ok = borrowDelete(data, m)
	case *pb.TxnRequest:
		ok = borrowTxn(data, m)
	default:
		return false
	}
	if !ok {
		proto.Reset(into)
	}
	return ok
}

// A tag is a field's number, shifted, and its wire type.
const (
	varint  = uint64(protowire.VarintType)
	fixed64 = uint64(protowire.Fixed64Type)
	sized   = uint64(protowire.BytesType)
)

// fields walks over an encoded message.
type fields struct {
	rest []byte
	// tag is zero, which no field has, if the field is malformed.
	tag    uint64
	number uint64
	bytes  []byte // nil if empty
}

func (f *fields) next() bool {
	if len(f.rest) == 0 {
		return false
	}
	tag, n := protowire.ConsumeVarint(f.rest)
	if f.tag = 0; n < 0 {
		return true
	}
	rest := f.rest[n:]
	switch tag & 7 {
	case varint:
		f.number, n = protowire.ConsumeVarint(rest)
	case fixed64:
		if n = -1; len(rest) >= 8 {
			f.number, n = binary.LittleEndian.Uint64(rest), 8
		}
	case sized:
		var b []byte
		if b, n = protowire.ConsumeBytes(rest); len(b) == 0 {
			b = nil
		}
		f.bytes = b[:len(b):len(b)]
	default:
		n = -1
	}
	if n >= 0 {
		f.tag, f.rest = tag, rest[n:]
	}
	return true
}

func borrowEntry(data []byte, e *Entry) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | varint:
			e.Level = uint32(f.number)
		case 2<<3 | varint:
			e.Term = f.number
		case 3<<3 | fixed64:
			e.Member = f.number
		case 4<<3 | fixed64:
			e.Origin = f.number
		case 5<<3 | varint:
			e.Serial = f.number
		case 6<<3 | varint:
			e.TimeMs = int64(f.number)
		case 7<<3 | varint:
			e.QuotaBytes = int64(f.number)
		case 8<<3 | sized:
			c, err := unmarshalCommand(f.bytes)
			if err != nil {
				return false
			}
			e.Commands = append(e.Commands, c)
		default:
			return false
		}
	}
	return true
}

func unmarshalCommand(data []byte) (*Command, error) {
	if c := borrowCommand(data); c != nil {
		return c, nil
	}
	c := new(Command)
	return c, proto.Unmarshal(data, c)
}

// together lets a message, the wrapper of its oneof and the message in that share one allocation.
type together[Outer, Wrapper, Inner any] struct {
	outer   Outer
	wrapper Wrapper
	inner   Inner
}

func borrowCommand(data []byte) (c *Command) {
	var caller *Caller
	for f := (fields{rest: data}); f.next(); {
		ok := false
		switch {
		case f.tag == 1<<3|sized && caller == nil:
			caller = new(Caller)
			ok = borrowCaller(f.bytes, caller)
		case c != nil: // protobuf would merge the two
		case f.tag == 2<<3|sized:
			t := new(together[Command, Command_Put, pb.PutRequest])
			c, t.outer.Op, t.wrapper.Put, ok = &t.outer, &t.wrapper, &t.inner, borrowPut(f.bytes, &t.inner)
		case f.tag == 3<<3|sized:
			t := new(together[Command, Command_DeleteRange, pb.DeleteRangeRequest])
			c, t.outer.Op, t.wrapper.DeleteRange, ok = &t.outer, &t.wrapper, &t.inner, borrowDelete(f.bytes, &t.inner)
		case f.tag == 4<<3|sized:
			t := new(together[Command, Command_Txn, pb.TxnRequest])
			c, t.outer.Op, t.wrapper.Txn, ok = &t.outer, &t.wrapper, &t.inner, borrowTxn(f.bytes, &t.inner)
		case f.tag == 16<<3|sized:
			t := new(together[Command, Command_Encrypted, Encrypted])
			c, t.outer.Op, t.wrapper.Encrypted, ok = &t.outer, &t.wrapper, &t.inner, borrowEncrypted(f.bytes, &t.inner)
		}
		if !ok {
			return nil
		}
	}
	if c != nil {
		c.Caller = caller
	}
	return c
}

func borrowCaller(data []byte, m *Caller) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | varint:
			m.Proof = Caller_Proof(f.number)
		case 2<<3 | sized:
			if m.User = string(f.bytes); !utf8.ValidString(m.User) {
				return false
			}
		case 3<<3 | fixed64:
			m.CredentialId = f.number
		case 4<<3 | varint:
			m.AuthRevision = f.number
		case 5<<3 | varint:
			m.LoginIndex = f.number
		case 6<<3 | fixed64:
			m.LoginId = f.number
		default:
			return false
		}
	}
	return true
}

func borrowEncrypted(data []byte, m *Encrypted) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | varint:
			m.Key = uint32(f.number)
		case 2<<3 | fixed64:
			m.Salt = f.number
		case 3<<3 | sized:
			m.Box = f.bytes
		default:
			return false
		}
	}
	return true
}

func borrowPut(data []byte, m *pb.PutRequest) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | sized:
			m.Key = f.bytes
		case 2<<3 | sized:
			m.Value = f.bytes
		case 3<<3 | varint:
			m.Lease = int64(f.number)
		case 4<<3 | varint:
			m.PrevKv = f.number != 0
		case 5<<3 | varint:
			m.IgnoreValue = f.number != 0
		case 6<<3 | varint:
			m.IgnoreLease = f.number != 0
		default:
			return false
		}
	}
	return true
}

func borrowDelete(data []byte, m *pb.DeleteRangeRequest) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | sized:
			m.Key = f.bytes
		case 2<<3 | sized:
			m.RangeEnd = f.bytes
		case 3<<3 | varint:
			m.PrevKv = f.number != 0
		default:
			return false
		}
	}
	return true
}

func borrowRange(data []byte, m *pb.RangeRequest) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | sized:
			m.Key = f.bytes
		case 2<<3 | sized:
			m.RangeEnd = f.bytes
		case 3<<3 | varint:
			m.Limit = int64(f.number)
		case 4<<3 | varint:
			m.Revision = int64(f.number)
		case 5<<3 | varint:
			m.SortOrder = pb.RangeRequest_SortOrder(f.number)
		case 6<<3 | varint:
			m.SortTarget = pb.RangeRequest_SortTarget(f.number)
		case 7<<3 | varint:
			m.Serializable = f.number != 0
		case 8<<3 | varint:
			m.KeysOnly = f.number != 0
		case 9<<3 | varint:
			m.CountOnly = f.number != 0
		default:
			return false
		}
	}
	return true
}

func borrowTxn(data []byte, m *pb.TxnRequest) bool {
	for f := (fields{rest: data}); f.next(); {
		ok := false
		switch f.tag {
		case 1<<3 | sized:
			c := new(pb.Compare)
			m.Compare, ok = append(m.Compare, c), borrowCompare(f.bytes, c)
		case 2<<3 | sized:
			op := borrowOp(f.bytes)
			m.Success, ok = append(m.Success, op), op != nil
		case 3<<3 | sized:
			op := borrowOp(f.bytes)
			m.Failure, ok = append(m.Failure, op), op != nil
		}
		if !ok {
			return false
		}
	}
	return true
}

func borrowCompare(data []byte, m *pb.Compare) bool {
	for f := (fields{rest: data}); f.next(); {
		switch f.tag {
		case 1<<3 | varint:
			m.Result = pb.Compare_CompareResult(f.number)
		case 2<<3 | varint:
			m.Target = pb.Compare_CompareTarget(f.number)
		case 3<<3 | sized:
			m.Key = f.bytes
		case 4<<3 | varint:
			m.TargetUnion = &pb.Compare_Version{Version: int64(f.number)}
		case 5<<3 | varint:
			m.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: int64(f.number)}
		case 6<<3 | varint:
			m.TargetUnion = &pb.Compare_ModRevision{ModRevision: int64(f.number)}
		case 7<<3 | sized:
			m.TargetUnion = &pb.Compare_Value{Value: f.bytes}
		case 8<<3 | varint:
			m.TargetUnion = &pb.Compare_Lease{Lease: int64(f.number)}
		default:
			return false
		}
	}
	return true
}

func borrowOp(data []byte) (op *pb.RequestOp) {
	f, ok := fields{rest: data}, false
	if !f.next() || len(f.rest) > 0 {
		return nil
	}
	switch f.tag {
	case 1<<3 | sized:
		t := new(together[pb.RequestOp, pb.RequestOp_RequestRange, pb.RangeRequest])
		op, t.outer.Request, t.wrapper.RequestRange, ok = &t.outer, &t.wrapper, &t.inner, borrowRange(f.bytes, &t.inner)
	case 2<<3 | sized:
		t := new(together[pb.RequestOp, pb.RequestOp_RequestPut, pb.PutRequest])
		op, t.outer.Request, t.wrapper.RequestPut, ok = &t.outer, &t.wrapper, &t.inner, borrowPut(f.bytes, &t.inner)
	case 3<<3 | sized:
		t := new(together[pb.RequestOp, pb.RequestOp_RequestDeleteRange, pb.DeleteRangeRequest])
		op, t.outer.Request, t.wrapper.RequestDeleteRange, ok = &t.outer, &t.wrapper, &t.inner, borrowDelete(f.bytes, &t.inner)
	}
	if !ok {
		return nil
	}
	return op
}
