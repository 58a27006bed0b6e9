package command

import (
	"encoding/binary"
	"unicode/utf8"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// This file encodes the commands that borrow.go decodes. Protobuf's encoder finds each oneof by reflection, twice. The
// bytes are protobuf's own, less any unknown field, which TestTheUsualCommandsAreEncodedAsProtobufDoes holds them to.

// usualSize returns the length of a command's encoding, or false if it is one to leave to protobuf.
func usualSize(c *Command) (size int, ok bool) {
	if caller := c.GetCaller(); caller != nil {
		if !utf8.ValidString(caller.User) {
			return 0, false
		}
		size = nestedSize(1, callerSize(caller))
	}
	switch op := c.GetOp().(type) {
	case *Command_Put:
		return size + nestedSize(2, putSize(op.Put)), true
	case *Command_DeleteRange:
		return size + nestedSize(3, deleteSize(op.DeleteRange)), true
	case *Command_Txn:
		txn, ok := txnSize(op.Txn)
		return size + nestedSize(4, txn), ok
	case *Command_Encrypted:
		return size + nestedSize(16, encryptedSize(op.Encrypted)), true
	}
	return 0, false
}

// appendUsual appends a command that usualSize has accepted.
func appendUsual(b []byte, c *Command) []byte {
	if c.Caller != nil {
		b = appendCaller(appendStart(b, 1, callerSize(c.Caller)), c.Caller)
	}
	switch op := c.Op.(type) {
	case *Command_Put:
		b = appendPut(appendStart(b, 2, putSize(op.Put)), op.Put)
	case *Command_DeleteRange:
		b = appendDelete(appendStart(b, 3, deleteSize(op.DeleteRange)), op.DeleteRange)
	case *Command_Txn:
		size, _ := txnSize(op.Txn)
		b = appendTxn(appendStart(b, 4, size), op.Txn)
	case *Command_Encrypted:
		b = appendEncrypted(appendStart(b, 16, encryptedSize(op.Encrypted)), op.Encrypted)
	}
	return b
}

func callerSize(m *Caller) int {
	return numberSize(1, m.Proof) + bytesSize(2, m.User) + fixedSize(3, m.CredentialId) + numberSize(4, m.AuthRevision) +
		numberSize(5, m.LoginIndex) + fixedSize(6, m.LoginId)
}

func appendCaller(b []byte, m *Caller) []byte {
	b = appendNumber(b, 1, m.Proof)
	b = appendBytes(b, 2, m.User)
	b = appendFixed(b, 3, m.CredentialId)
	b = appendNumber(b, 4, m.AuthRevision)
	b = appendNumber(b, 5, m.LoginIndex)
	return appendFixed(b, 6, m.LoginId)
}

func encryptedSize(m *Encrypted) int {
	return numberSize(1, m.GetKey()) + fixedSize(2, m.GetSalt()) + bytesSize(3, m.GetBox())
}

func appendEncrypted(b []byte, m *Encrypted) []byte {
	b = appendNumber(b, 1, m.GetKey())
	b = appendFixed(b, 2, m.GetSalt())
	return appendBytes(b, 3, m.GetBox())
}

func putSize(m *pb.PutRequest) int {
	return bytesSize(1, m.GetKey()) + bytesSize(2, m.GetValue()) + numberSize(3, m.GetLease()) +
		flagSize(4, m.GetPrevKv()) + flagSize(5, m.GetIgnoreValue()) + flagSize(6, m.GetIgnoreLease())
}

func appendPut(b []byte, m *pb.PutRequest) []byte {
	b = appendBytes(b, 1, m.GetKey())
	b = appendBytes(b, 2, m.GetValue())
	b = appendNumber(b, 3, m.GetLease())
	b = appendFlag(b, 4, m.GetPrevKv())
	b = appendFlag(b, 5, m.GetIgnoreValue())
	return appendFlag(b, 6, m.GetIgnoreLease())
}

func deleteSize(m *pb.DeleteRangeRequest) int {
	return bytesSize(1, m.GetKey()) + bytesSize(2, m.GetRangeEnd()) + flagSize(3, m.GetPrevKv())
}

func appendDelete(b []byte, m *pb.DeleteRangeRequest) []byte {
	b = appendBytes(b, 1, m.GetKey())
	b = appendBytes(b, 2, m.GetRangeEnd())
	return appendFlag(b, 3, m.GetPrevKv())
}

func rangeSize(m *pb.RangeRequest) int {
	return bytesSize(1, m.GetKey()) + bytesSize(2, m.GetRangeEnd()) + numberSize(3, m.GetLimit()) + numberSize(4, m.GetRevision()) +
		numberSize(5, m.GetSortOrder()) + numberSize(6, m.GetSortTarget()) +
		flagSize(7, m.GetSerializable()) + flagSize(8, m.GetKeysOnly()) + flagSize(9, m.GetCountOnly()) +
		numberSize(10, m.GetMinModRevision()) + numberSize(11, m.GetMaxModRevision()) +
		numberSize(12, m.GetMinCreateRevision()) + numberSize(13, m.GetMaxCreateRevision())
}

func appendRange(b []byte, m *pb.RangeRequest) []byte {
	b = appendBytes(b, 1, m.GetKey())
	b = appendBytes(b, 2, m.GetRangeEnd())
	b = appendNumber(b, 3, m.GetLimit())
	b = appendNumber(b, 4, m.GetRevision())
	b = appendNumber(b, 5, m.GetSortOrder())
	b = appendNumber(b, 6, m.GetSortTarget())
	b = appendFlag(b, 7, m.GetSerializable())
	b = appendFlag(b, 8, m.GetKeysOnly())
	b = appendFlag(b, 9, m.GetCountOnly())
	b = appendNumber(b, 10, m.GetMinModRevision())
	b = appendNumber(b, 11, m.GetMaxModRevision())
	b = appendNumber(b, 12, m.GetMinCreateRevision())
	return appendNumber(b, 13, m.GetMaxCreateRevision())
}

// txnSize reports false of a txn that is not flat.
func txnSize(m *pb.TxnRequest) (size int, ok bool) {
	for _, c := range m.GetCompare() {
		size += nestedSize(1, compareSize(c))
	}
	for _, ops := range [...][]*pb.RequestOp{m.GetSuccess(), m.GetFailure()} {
		for _, op := range ops {
			field, request := opSize(op)
			if field == 0 {
				return 0, false
			}
			size += nestedSize(2, nestedSize(field, request))
		}
	}
	return size, true
}

func appendTxn(b []byte, m *pb.TxnRequest) []byte {
	for _, c := range m.GetCompare() {
		b = appendCompare(appendStart(b, 1, compareSize(c)), c)
	}
	for _, op := range m.GetSuccess() {
		b = appendOp(b, 2, op)
	}
	for _, op := range m.GetFailure() {
		b = appendOp(b, 3, op)
	}
	return b
}

// opSize returns the field that holds an operation's request, and the size of that. The field is zero if it is unusual.
func opSize(m *pb.RequestOp) (field protowire.Number, size int) {
	switch r := m.GetRequest().(type) {
	case *pb.RequestOp_RequestRange:
		return 1, rangeSize(r.RequestRange)
	case *pb.RequestOp_RequestPut:
		return 2, putSize(r.RequestPut)
	case *pb.RequestOp_RequestDeleteRange:
		return 3, deleteSize(r.RequestDeleteRange)
	}
	return 0, 0
}

func appendOp(b []byte, branch protowire.Number, m *pb.RequestOp) []byte {
	field, size := opSize(m)
	b = appendStart(appendStart(b, branch, nestedSize(field, size)), field, size)
	switch r := m.Request.(type) {
	case *pb.RequestOp_RequestRange:
		b = appendRange(b, r.RequestRange)
	case *pb.RequestOp_RequestPut:
		b = appendPut(b, r.RequestPut)
	case *pb.RequestOp_RequestDeleteRange:
		b = appendDelete(b, r.RequestDeleteRange)
	}
	return b
}

func compareSize(m *pb.Compare) int {
	size := numberSize(1, m.GetResult()) + numberSize(2, m.GetTarget()) + bytesSize(3, m.GetKey()) + bytesSize(64, m.GetRangeEnd())
	if value, ok := m.GetTargetUnion().(*pb.Compare_Value); ok {
		size += nestedSize(7, len(value.Value))
	} else if field, number := comparedNumber(m); field != 0 {
		size += protowire.SizeTag(field) + protowire.SizeVarint(uint64(number))
	}
	return size
}

// appendCompare writes the oneof last, as protobuf does, and even if it holds a zero.
func appendCompare(b []byte, m *pb.Compare) []byte {
	b = appendNumber(b, 1, m.GetResult())
	b = appendNumber(b, 2, m.GetTarget())
	b = appendBytes(b, 3, m.GetKey())
	b = appendBytes(b, 64, m.GetRangeEnd())
	if value, ok := m.GetTargetUnion().(*pb.Compare_Value); ok {
		b = append(appendStart(b, 7, len(value.Value)), value.Value...)
	} else if field, number := comparedNumber(m); field != 0 {
		b = appendVarint(b, field, uint64(number))
	}
	return b
}

func comparedNumber(m *pb.Compare) (field protowire.Number, number int64) {
	switch target := m.GetTargetUnion().(type) {
	case *pb.Compare_Version:
		return 4, target.Version
	case *pb.Compare_CreateRevision:
		return 5, target.CreateRevision
	case *pb.Compare_ModRevision:
		return 6, target.ModRevision
	case *pb.Compare_Lease:
		return 8, target.Lease
	}
	return 0, 0
}

// A nested message is written even if it is empty. The other kinds of field are left out if they are zero.

func nestedSize(field protowire.Number, size int) int {
	return protowire.SizeTag(field) + protowire.SizeBytes(size)
}

func appendStart(b []byte, field protowire.Number, size int) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, uint64(field)<<3|sized), uint64(size))
}

func bytesSize[T string | []byte](field protowire.Number, v T) int {
	if len(v) == 0 {
		return 0
	}
	return nestedSize(field, len(v))
}

func appendBytes[T string | []byte](b []byte, field protowire.Number, v T) []byte {
	if len(v) == 0 {
		return b
	}
	return append(appendStart(b, field, len(v)), v...)
}

type integer interface {
	~int32 | ~int64 | ~uint32 | ~uint64
}

func numberSize[T integer](field protowire.Number, v T) int {
	if v == 0 {
		return 0
	}
	return protowire.SizeTag(field) + protowire.SizeVarint(uint64(v))
}

func appendNumber[T integer](b []byte, field protowire.Number, v T) []byte {
	if v == 0 {
		return b
	}
	return appendVarint(b, field, uint64(v))
}

func flagSize(field protowire.Number, v bool) int { return numberSize(field, protowire.EncodeBool(v)) }

func appendFlag(b []byte, field protowire.Number, v bool) []byte {
	return appendNumber(b, field, protowire.EncodeBool(v))
}

func fixedSize(field protowire.Number, v uint64) int {
	if v == 0 {
		return 0
	}
	return protowire.SizeTag(field) + protowire.SizeFixed64()
}

func appendFixed(b []byte, field protowire.Number, v uint64) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendFixed64(protowire.AppendTag(b, field, protowire.Fixed64Type), v)
}
