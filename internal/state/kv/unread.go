package kv

import (
	"errors"
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	// decodedKeyBytes is what a key costs in a decoded reply, beside its bytes.
	decodedKeyBytes = 128

	fieldRangeKvs      protowire.Number = 2
	fieldPutPrevKv     protowire.Number = 2
	fieldDeletePrevKvs protowire.Number = 3
	fieldTxnResponses  protowire.Number = 3
)

// ErrReplaced is why an Unread reply cannot be read from a state that came by snapshot since.
var ErrReplaced = errors.New("a snapshot has replaced the state that the reply was chosen from")

// Unread is a reply whose keys have been chosen, and whose values are still in the store. Any later view can read them,
// until they are compacted.
//
// As an error, it is the result of a write that was applied, and whose reply is too large for apply to hold.
type Unread struct {
	// Response is complete but for those keys.
	Response proto.Message
	lists
}

func (u *Unread) Error() string { return ErrReplyDropped.Error() }

// Unwrap returns what the result comes to, if nobody reads it.
func (u *Unread) Unwrap() error { return ErrReplyDropped }

// Unread returns the reply to the Range that made the selection.
func (s *Selection) Unread(header *pb.ResponseHeader) *Unread {
	u := &Unread{Response: &pb.RangeResponse{Header: header, Count: s.Count, More: s.More}}
	u.add(s, u.Response)
	return u
}

// Unread returns the reply as it is before Build.
func (t *TxnReply) Unread() *Unread { return &Unread{t.Response, t.lists} }

// lists are the parts of a reply that are still to be filled with keys.
type lists struct {
	parts      []list
	size, keys int
}

type list struct {
	from *Selection
	into proto.Message // the reply to a Range, a DeleteRange or a Put
}

func (l *lists) add(from *Selection, into proto.Message) {
	l.parts = append(l.parts, list{from, into})
	l.size, l.keys = l.size+from.size, l.keys+from.Len()
}

// Size returns the encoded size of the keys and values.
func (l *lists) Size() int { return l.size }

// Memory returns what the reply takes once it has been read into a message.
func (l *lists) Memory() int { return l.size + l.keys*decodedKeyBytes }

// PieceMemory returns what the reply takes while it is read a key at a time.
func (l *lists) PieceMemory() (memory int) {
	largest := 0
	for _, p := range l.parts {
		largest, memory = max(largest, p.from.largest), memory+p.from.held
	}
	return largest + memory
}

func (l list) fill() error {
	kvs, err := l.from.KeyValues()
	if len(kvs) == 0 {
		return err
	}
	switch into := l.into.(type) {
	case *pb.RangeResponse:
		into.Kvs = kvs
	case *pb.DeleteRangeResponse:
		into.PrevKvs = kvs
	case *pb.PutResponse:
		into.PrevKv = kvs[0]
	}
	return nil
}

// Fill completes u.Response.
func (v *View) Fill(u *Unread) (err error) {
	for _, l := range u.parts {
		if l.from, err = v.Adopt(l.from); err != nil {
			return err
		}
		if err := l.fill(); err != nil {
			return err
		}
	}
	return nil
}

// Adopt returns a selection that was made at v or earlier, so that its values are read from v.
func (v *View) Adopt(s *Selection) (*Selection, error) {
	if s.view.keyspaceID != v.keyspaceID {
		return nil, ErrReplaced
	}
	if !s.keysOnly && s.floor != v.floor {
		for it := (iterator{runs: s.runs}); it.next(); {
			if it.mod <= v.floor && !v.liveAt(&it.record, v.floor) {
				return nil, ErrCompacted
			}
		}
	}
	adopted := *s
	adopted.view = v
	return &adopted, nil
}

// An Encoding is a reply in protobuf's encoding, with selections in the place of their keys. Fields are in ascending order.
type Encoding struct {
	pieces []Piece
	size   int
}

// A Piece is some bytes of an Encoding, and then what Keys.AppendTo gives, unless Keys is nil.
type Piece struct {
	Bytes []byte
	Keys  *Selection
}

// Size returns the length of the whole.
func (e *Encoding) Size() int { return e.size }

// Pieces yields the whole, with at most maxBytes of keys at a time, or one key where that is larger.
func (e *Encoding) Pieces(maxBytes int) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		for _, p := range e.pieces {
			if !yield(Piece{Bytes: p.Bytes}) {
				return
			}
			if p.Keys == nil {
				continue
			}
			for keys := range p.Keys.Chunks(maxBytes) {
				if !yield(Piece{Keys: keys}) {
					return
				}
			}
		}
	}
}

// Encode reads no value. From then on the selections must be adopted to be read: a client may take any time over its
// reply, and their own view would keep the whole index of its day in memory.
func (u *Unread) Encode() (*Encoding, error) {
	e := encoder{lists: make(map[proto.Message]*Selection, len(u.parts))}
	for _, l := range u.parts {
		e.lists[l.into], l.from.view = l.from, &View{keyspaceID: l.from.view.keyspaceID}
	}
	e.message(u.Response)
	return &e.Encoding, e.err
}

type encoder struct {
	Encoding
	lists map[proto.Message]*Selection
	err   error
}

func (e *encoder) message(m proto.Message) {
	keys := e.lists[m]
	switch m := m.(type) {
	case *pb.PutResponse:
		e.fields(m, keys, fieldPutPrevKv)
	case *pb.DeleteRangeResponse:
		e.fields(m, keys, fieldDeletePrevKvs)
	case *pb.RangeResponse:
		e.fields(&pb.RangeResponse{Header: m.Header, Kvs: m.Kvs}, keys, fieldRangeKvs)
		e.fields(&pb.RangeResponse{More: m.More, Count: m.Count}, nil, 0)
	case *pb.TxnResponse:
		e.fields(&pb.TxnResponse{Header: m.Header, Succeeded: m.Succeeded}, nil, 0)
		for _, op := range m.Responses {
			e.nested(fieldTxnResponses, op)
		}
	case *pb.ResponseOp:
		op := m.ProtoReflect()
		field := op.WhichOneof(op.Descriptor().Oneofs().Get(0))
		e.nested(field.Number(), op.Get(field).Message().Interface())
	}
}

// fields adds a message as it is, and then any keys as one more of its fields.
func (e *encoder) fields(m proto.Message, keys *Selection, field protowire.Number) {
	encoded, err := proto.Marshal(m)
	if e.err = errors.Join(e.err, err); keys != nil {
		keys.field = field
		e.size += keys.size
	}
	e.pieces, e.size = append(e.pieces, Piece{encoded, keys}), e.size+len(encoded)
}

func (e *encoder) nested(field protowire.Number, m proto.Message) {
	at, before := len(e.pieces), e.size
	e.pieces = append(e.pieces, Piece{})
	e.message(m)
	start := protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.BytesType), uint64(e.size-before))
	e.pieces[at].Bytes, e.size = start, e.size+len(start)
}
