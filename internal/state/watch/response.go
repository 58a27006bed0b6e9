package watch

import (
	"encoding/binary"
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/state"
)

// NoID is the watch ID of a refusal, and of a progress notification for a whole stream.
const NoID = -1

// Field numbers of WatchResponse and of Event.
const (
	fieldWatchID         protowire.Number = 2
	fieldCreated         protowire.Number = 3
	fieldCanceled        protowire.Number = 4
	fieldCompactRevision protowire.Number = 5
	fieldFragment        protowire.Number = 7
	fieldEvents          protowire.Number = 11

	fieldType protowire.Number = 1
	fieldKV   protowire.Number = 2
	fieldPrev protowire.Number = 3

	// maxScalarBytes is the most that the fields of a response take, without its events.
	maxScalarBytes = 2*(1+10) + 3*2
)

// Event is one change. It refers to the store's own encoding of the key and value, which all watches share.
type Event struct {
	Revision int64
	Deleted  bool
	kv, prev []byte
}

// Response is one reply on a stream. One with no events and no flag is a progress notification.
type Response struct {
	WatchID int64
	// Revision belongs in the header.
	Revision          int64
	Created, Canceled bool
	CompactRevision   int64
	// Err is why the watch was refused, or ended against its client's will. A compaction sets CompactRevision instead.
	Err error
	// Key and End are the range of a watch that Err has ended.
	Key, End string
	Events   []*Event
	Fragment bool
	// Large, if set, stands for Events. AppendTo leaves it out.
	Large *Large

	mayFragment bool
	prevFrom    int64 // events from this revision on carry the previous value; zero for none
}

// Refusal returns the reply to a request for a watch that cannot be created.
func Refusal(view *state.View, why error) Response {
	return Response{WatchID: NoID, Revision: view.Revision(), Created: true, Canceled: true, Err: why}
}

// Fragments yields the response itself or, if its watch allows that and it reaches limit bytes, its fragments.
func (r *Response) Fragments(limit int) iter.Seq[*Response] {
	return func(yield func(*Response) bool) {
		if !r.mayFragment {
			yield(r)
			return
		}
		piece, start, size := *r, 0, maxScalarBytes
		for i, e := range r.Events {
			added := bytesFieldSize(r.eventSize(e))
			if i > start && size+added >= limit {
				piece.Events, piece.Fragment = r.Events[start:i], true
				if !yield(&piece) {
					return
				}
				start, size = i, maxScalarBytes
			}
			size += added
		}
		piece.Events, piece.Fragment = r.Events[start:], false
		yield(&piece)
	}
}

// MaxSize returns a close upper bound on the bytes that AppendTo adds.
func (r *Response) MaxSize() int {
	size := maxScalarBytes
	for _, e := range r.Events {
		size += bytesFieldSize(r.eventSize(e))
	}
	return size
}

// AppendTo appends the response as a WatchResponse. The header and the cancel reason are left to the caller.
func (r *Response) AppendTo(b []byte) []byte { return r.AppendEvents(r.AppendScalars(b)) }

// AppendScalars is the first half of AppendTo.
func (r *Response) AppendScalars(b []byte) []byte {
	b = appendNumber(b, fieldWatchID, uint64(r.WatchID))
	b = appendNumber(b, fieldCreated, protowire.EncodeBool(r.Created))
	b = appendNumber(b, fieldCanceled, protowire.EncodeBool(r.Canceled))
	b = appendNumber(b, fieldCompactRevision, uint64(r.CompactRevision))
	return appendNumber(b, fieldFragment, protowire.EncodeBool(r.Fragment))
}

// SharesEvents reports whether AppendEvents is known to append the same for both responses, and so MaxSize is the same too.
func (r *Response) SharesEvents(other *Response) bool {
	return len(r.Events) > 0 && len(r.Events) == len(other.Events) && &r.Events[0] == &other.Events[0] && r.prevFrom == other.prevFrom
}

// AppendEvents is the second half of AppendTo.
func (r *Response) AppendEvents(b []byte) []byte {
	for _, e := range r.Events {
		b = r.appendEvent(b, e)
	}
	return b
}

func (r *Response) appendEvent(b []byte, e *Event) []byte {
	b = appendStart(b, fieldEvents, r.eventSize(e))
	if e.Deleted {
		b = appendNumber(b, fieldType, uint64(mvccpb.Event_DELETE))
	}
	b = append(appendStart(b, fieldKV, len(e.kv)), e.kv...)
	if r.carriesPrev(e) {
		b = append(appendStart(b, fieldPrev, len(e.prev)), e.prev...)
	}
	return b
}

// Decode returns the response as a client would read it, with only the revision in its header and no cancel reason.
func (r *Response) Decode() (*pb.WatchResponse, error) {
	decoded := new(pb.WatchResponse)
	if err := proto.Unmarshal(r.AppendTo(nil), decoded); err != nil {
		return nil, err
	}
	decoded.Header = &pb.ResponseHeader{Revision: r.Revision}
	return decoded, nil
}

func (r *Response) carriesPrev(e *Event) bool {
	return e.prev != nil && r.prevFrom != 0 && e.Revision >= r.prevFrom
}

func (r *Response) eventSize(e *Event) int {
	if r.carriesPrev(e) {
		return eventSize(len(e.kv), len(e.prev), e.Deleted)
	}
	return eventSize(len(e.kv), 0, e.Deleted)
}

func eventSize(kv, prev int, deleted bool) int {
	size := bytesFieldSize(kv)
	if deleted {
		size += 2
	}
	if prev > 0 {
		size += bytesFieldSize(prev)
	}
	return size
}

// bytesFieldSize holds for field numbers below 16, whose tag is one byte.
func bytesFieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

// appendStart appends what comes before the bytes of such a field. Unlike protowire's functions, it is inlined.
func appendStart(b []byte, field protowire.Number, size int) []byte {
	return binary.AppendUvarint(append(b, byte(field<<3)|byte(protowire.BytesType)), uint64(size))
}

func appendNumber(b []byte, field protowire.Number, v uint64) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), v)
}
