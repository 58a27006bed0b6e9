package kv

import (
	"iter"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// Selection is the keys that a Range has chosen, before their values are read. It tells what the reply will cost
// while that costs 8 bytes a key. Its view must stay open while it is used.
type Selection struct {
	// Count is the number of keys in the range, whatever the filters and the limit.
	Count int64
	// More reports whether the limit left keys out.
	More bool

	view     *View
	records  []*record
	listing  bool             // it is part of a longer one
	one      [1]*record       // the room for records, when there is only one
	field    protowire.Number // of the reply, that holds the keys
	keysOnly bool
	size     int
	onDisk   bool
}

// Select chooses the keys of a valid Range.
func (v *View) Select(req *pb.RangeRequest) (*Selection, error) {
	rev := req.GetRevision()
	switch {
	case rev <= 0:
		rev = v.revision
	case rev > v.revision:
		return nil, ErrFutureRev
	case rev < v.compacted:
		return nil, ErrCompacted
	}
	keys := span{req.GetKey(), req.GetRangeEnd()}
	s := v.newSelection(req.GetKeysOnly())
	if req.GetCountOnly() {
		s.Count = v.count(keys, rev)
		return s, nil
	}
	if req.GetSortTarget() == pb.RangeRequest_KEY && req.GetSortOrder() != pb.RangeRequest_DESCEND {
		s.chooseInOrder(req, keys, rev)
	} else if err := s.chooseSorted(req, keys, rev); err != nil {
		return nil, err
	}
	return s, nil
}

func (v *View) newSelection(keysOnly bool) *Selection {
	s := &Selection{view: v, keysOnly: keysOnly, field: fieldRangeKvs}
	s.records = s.one[:0]
	return s
}

func (s *Selection) add(r *record) {
	s.records = append(s.records, r)
	s.size += 1 + protowire.SizeBytes(s.encodedSize(r))
	s.onDisk = s.onDisk || !s.keysOnly && r.valueLen > 0 && r.data.Load() == nil
}

func (s *Selection) encodedSize(r *record) int {
	if s.keysOnly {
		return r.keyOnlySize()
	}
	return r.encodedSize()
}

func (s *Selection) chooseInOrder(req *pb.RangeRequest, keys span, rev int64) {
	limit := req.GetLimit()
	s.view.each(keys, rev, func(r *record) bool {
		s.Count++
		if passes(req, r) {
			if s.More = limit > 0 && int64(len(s.records)) == limit; s.More {
				return false
			}
			s.add(r)
		}
		return true
	})
	if s.More {
		s.Count = s.view.count(keys, rev)
	}
}

func passes(req *pb.RangeRequest, r *record) bool {
	return within(r.mod, req.MinModRevision, req.MaxModRevision) &&
		within(r.create, req.MinCreateRevision, req.MaxCreateRevision)
}

func within(rev, low, high int64) bool { return rev >= low && (high == 0 || rev <= high) }

// Len returns the number of keys chosen.
func (s *Selection) Len() int { return len(s.records) }

// Size returns the number of bytes that AppendTo appends.
func (s *Selection) Size() int { return s.size }

// Memory returns what KeyValues takes.
func (s *Selection) Memory() int { return s.size + len(s.records)*decodedKeyBytes }

func (s *Selection) largest() (size int) {
	for _, r := range s.records {
		size = max(size, s.encodedSize(r))
	}
	return size
}

// OnDisk reports whether any value was not cached when it was chosen.
func (s *Selection) OnDisk() bool { return s.onDisk }

func (s *Selection) reader() reader {
	return reader{view: s.view, listing: s.listing || len(s.records) > 1}
}

// AppendTo appends the kvs field of an encoded RangeResponse.
func (s *Selection) AppendTo(b []byte) (_ []byte, err error) {
	rd := s.reader()
	defer rd.close()
	b = slices.Grow(b, s.size)
	tag := byte(protowire.EncodeTag(s.field, protowire.BytesType))
	for _, r := range s.records {
		b = protowire.AppendVarint(append(b, tag), uint64(s.encodedSize(r)))
		if s.keysOnly {
			b = r.appendEncoded(b, nil)
		} else if b, err = rd.appendEncoded(b, r); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// KeyValues returns the chosen keys. Cached values are not copied.
func (s *Selection) KeyValues() (kvs []*mvccpb.KeyValue, err error) {
	if len(s.records) == 0 {
		return nil, nil
	}
	rd := s.reader()
	defer rd.close()
	kvs = make([]*mvccpb.KeyValue, len(s.records))
	slab := make([]mvccpb.KeyValue, len(s.records))
	for i, r := range s.records {
		var value []byte
		if !s.keysOnly {
			if value, err = rd.value(r); err != nil {
				return nil, err
			}
		}
		kvs[i] = r.fill(&slab[i], value)
	}
	return kvs, nil
}

// Chunks yields the selection in parts of at most maxBytes, or of one key where that is larger. An empty selection is
// one empty part. Each part has the Count, More and OnDisk of the whole.
func (s *Selection) Chunks(maxBytes int) iter.Seq[*Selection] {
	return func(yield func(*Selection) bool) {
		start, size := 0, 0
		part := func(end int) *Selection {
			return &Selection{
				Count: s.Count, More: s.More, view: s.view, records: s.records[start:end], size: size,
				field: s.field, keysOnly: s.keysOnly, onDisk: s.onDisk, listing: s.reader().listing,
			}
		}
		for i, r := range s.records {
			n := 1 + protowire.SizeBytes(s.encodedSize(r))
			if size > 0 && size+n > maxBytes {
				if !yield(part(i)) {
					return
				}
				start, size = i, 0
			}
			size += n
		}
		yield(part(len(s.records)))
	}
}
