package kv

import (
	"iter"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quoinkv/quoin/internal/state/keytree"
)

const (
	// runBytes is what a run takes, in a slice that has grown.
	runBytes = 48
	// copyPageBytes bounds a page of copies, so that any is reached in few steps.
	copyPageBytes = 1 << 10
)

// Selection is the keys that a Range has chosen, before their values are read. It tells what the reply will cost while
// it holds little: mostly it refers to the index's own leaves. Its view must stay open while it is used.
type Selection struct {
	// Count is the number of keys in the range, whatever the filters and the limit.
	Count int64
	// More reports whether the limit left keys out.
	More bool

	view     *View
	floor    int64 // the view's, when they were chosen
	runs     []run
	listing  bool // it is part of a longer one
	keysOnly bool
	field    protowire.Number // of the reply, that holds the keys
	// held is the memory that it may come to keep alive alone, and largest the longest encoding.
	keys, size, held, largest int

	// copies has the records that are in no frozen leaf.
	copies *keytree.Builder
	// The room for a single key.
	oneRun  [1]run
	onePage [96]byte
}

// run is some neighbouring entries of a page that never changes.
type run struct {
	page     keytree.Page
	from, to int32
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
	if keys.single() || InKeyOrder(req) {
		s.chooseInOrder(req, keys, rev)
	} else if err := s.chooseSorted(req, keys, rev); err != nil {
		return nil, err
	}
	return s, nil
}

// InKeyOrder reports whether a range needs no sorting.
func InKeyOrder(r *pb.RangeRequest) bool {
	return r.GetSortTarget() == pb.RangeRequest_KEY && r.GetSortOrder() != pb.RangeRequest_DESCEND
}

// Filtered reports whether a range leaves out keys by their revisions.
func Filtered(r *pb.RangeRequest) bool {
	return r.MinModRevision != 0 || r.MaxModRevision != 0 || r.MinCreateRevision != 0 || r.MaxCreateRevision != 0
}

func (v *View) newSelection(keysOnly bool) *Selection {
	s := &Selection{view: v, floor: v.floor, keysOnly: keysOnly, field: fieldRangeKvs}
	s.runs = s.oneRun[:0]
	return s
}

// add takes r, which is an entry of a page.
func (s *Selection) add(r *record, page keytree.Page, index int) {
	size := s.encodedSize(r)
	s.keys, s.size, s.largest = s.keys+1, s.size+1+protowire.SizeBytes(size), max(s.largest, size)
	if n := len(s.runs); n > 0 && &s.runs[n-1].page[0] == &page[0] {
		last := &s.runs[n-1]
		if int(last.to) == index {
			last.page, last.to = page, last.to+1
			return
		}
	} else {
		s.held += cap(page)
	}
	s.runs, s.held = append(s.runs, run{page, int32(index), int32(index + 1)}), s.held+runBytes
}

// addCopy takes a record that may be in no page.
func (s *Selection) addCopy(r *record) {
	var room [maxNumbersBytes]byte
	packed := r.pack(room[:0])
	if s.keys == 0 {
		s.add(r, keytree.PageOf(r.key, packed, s.onePage[:0]), 0)
		return
	}
	if s.copies == nil {
		s.copies = new(keytree.Builder)
	}
	if need := keytree.MaxHeaderBytes + len(r.key) + len(packed); need > cap(s.copies.Page)-len(s.copies.Page) {
		s.copies.Reset(make([]byte, 0, max(need, copyPageBytes)))
	}
	s.copies.Add(r.key, packed)
	s.add(r, s.copies.Page, s.copies.Len-1)
}

// iterator goes through a selection's records.
type iterator struct {
	record
	page keytree.Reader
	runs []run
	left int32 // in the current run
}

func (it *iterator) next() bool {
	if it.left == 0 {
		if len(it.runs) == 0 {
			return false
		}
		it.page.Reset(it.runs[0].page, int(it.runs[0].from))
		it.left, it.runs = it.runs[0].to-it.runs[0].from, it.runs[1:]
	}
	it.left--
	it.page.Next()
	it.key = it.page.Key
	it.unpack(it.page.Value)
	return true
}

func (s *Selection) encodedSize(r *record) int {
	if s.keysOnly {
		return r.keyOnlySize()
	}
	return r.encodedSize()
}

func (s *Selection) chooseInOrder(req *pb.RangeRequest, keys span, rev int64) {
	v := s.view
	if keys.single() {
		if r := v.get(keys.key, rev); r.live() {
			if s.Count = 1; passes(req, &r) {
				s.addCopy(&r)
			}
		}
		return
	}
	limit := req.GetLimit()
	for w := v.walk(keys, rev); ; s.Count++ {
		switch more, newest := w.nextLive(&v.undo, rev); {
		case !more:
			return
		case !passes(req, &w.record):
		case limit > 0 && int64(s.keys) == limit:
			s.More, s.Count = true, v.count(keys, rev)
			return
		case newest && w.live.Frozen():
			page, index := w.live.Entry()
			s.add(&w.record, page, index)
		default:
			s.addCopy(&w.record)
		}
	}
}

func passes(req *pb.RangeRequest, r *record) bool {
	return within(r.mod, req.MinModRevision, req.MaxModRevision) &&
		within(r.create, req.MinCreateRevision, req.MaxCreateRevision)
}

func within(rev, low, high int64) bool { return rev >= low && (high == 0 || rev <= high) }

// Len returns the number of keys chosen.
func (s *Selection) Len() int { return s.keys }

// Size returns the number of bytes that AppendTo appends.
func (s *Selection) Size() int { return s.size }

// Memory returns what KeyValues takes.
func (s *Selection) Memory() int { return s.size + s.keys*decodedKeyBytes }

// OnDisk reports whether any value is not cached.
func (s *Selection) OnDisk() bool {
	rd := s.reader()
	for it := (iterator{runs: s.runs}); !s.keysOnly && it.next(); {
		if it.valueLen > 0 && rd.cached(&it.record) == nil {
			return true
		}
	}
	return false
}

func (s *Selection) isListing() bool { return s.listing || s.keys > 1 }

func (s *Selection) reader() reader { return reader{view: s.view, caching: cachingOf(s.isListing())} }

// AppendTo appends the kvs field of an encoded RangeResponse.
func (s *Selection) AppendTo(b []byte) (_ []byte, err error) {
	rd := s.reader()
	defer rd.close()
	b = slices.Grow(b, s.size)
	tag := byte(protowire.EncodeTag(s.field, protowire.BytesType))
	for it := (iterator{runs: s.runs}); it.next(); {
		b = protowire.AppendVarint(append(b, tag), uint64(s.encodedSize(&it.record)))
		if s.keysOnly {
			b = it.appendEncoded(b, nil)
		} else if b, err = rd.appendEncoded(b, &it.record); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// KeyValues returns the chosen keys. Cached values are not copied.
func (s *Selection) KeyValues() (kvs []*mvccpb.KeyValue, err error) {
	if s.keys == 0 {
		return nil, nil
	}
	rd := s.reader()
	defer rd.close()
	kvs = make([]*mvccpb.KeyValue, s.keys)
	slab := make([]mvccpb.KeyValue, s.keys)
	it := iterator{runs: s.runs}
	for i := 0; it.next(); i++ {
		if s.keysOnly {
			kvs[i] = it.clone().fill(&slab[i], nil)
		} else if kvs[i], err = rd.keyValue(&it.record, &slab[i]); err != nil {
			return nil, err
		}
	}
	return kvs, nil
}

// Chunks yields the selection in parts of at most maxBytes, or of one key where that is larger. An empty selection is
// one empty part. Each part has the Count and More of the whole.
func (s *Selection) Chunks(maxBytes int) iter.Seq[*Selection] {
	return func(yield func(*Selection) bool) {
		newPart := func() *Selection {
			return &Selection{
				Count: s.Count, More: s.More, view: s.view, floor: s.floor, field: s.field, keysOnly: s.keysOnly, listing: s.isListing(),
			}
		}
		part := newPart()
		for it := (iterator{runs: s.runs}); it.next(); {
			if part.size > 0 && part.size+1+protowire.SizeBytes(s.encodedSize(&it.record)) > maxBytes {
				if !yield(part) {
					return
				}
				part = newPart()
			}
			page, index := it.page.Entry()
			part.add(&it.record, page, index)
		}
		yield(part)
	}
}
