package keytree

import (
	"encoding/binary"
	"math/bits"
)

// A Page is a list of keys and values, front-coded. An entry is three varints, and then the rest of the key and the
// value. The varints are how many bytes the key shares with the one before it, and the lengths of those two parts.
type Page []byte

// MaxHeaderBytes is the most that an entry takes beside its key and value.
const MaxHeaderBytes = 3 * binary.MaxVarintLen32

// entry is an entry of a page, by offsets.
type entry struct{ shared, suffix, value, end int }

func (p Page) entryAt(offset int) entry {
	if h := p[offset : offset+3]; h[0]|h[1]|h[2] < 0x80 {
		value := offset + 3 + int(h[1])
		return entry{int(h[0]), offset + 3, value, value + int(h[2])}
	}
	return p.longEntryAt(offset)
}

func (p Page) longEntryAt(offset int) entry {
	var lengths [3]int
	for i := range lengths {
		n, size := binary.Uvarint(p[offset:])
		lengths[i], offset = int(n), offset+size
	}
	return entry{lengths[0], offset, offset + lengths[1], offset + lengths[1] + lengths[2]}
}

func appendHeader(b []byte, shared, suffix, value int) []byte {
	if shared|suffix|value < 0x80 {
		return append(b, byte(shared), byte(suffix), byte(value))
	}
	return binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(b, uint64(shared)), uint64(suffix)), uint64(value))
}

func appendEntry(b []byte, shared int, key, value []byte) []byte {
	return append(append(appendHeader(b, shared, len(key)-shared, len(value)), key[shared:]...), value...)
}

func commonPrefix(a, b []byte) (n int) {
	most := min(len(a), len(b))
	for ; n+8 <= most; n += 8 {
		if differ := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differ != 0 {
			return n + bits.TrailingZeros64(differ)/8
		}
	}
	for n < most && a[n] == b[n] {
		n++
	}
	return n
}

// spot is the first entry of a sorted page that is not below some key, or the page's end.
type spot struct {
	offset, index int
	// What that key shares with the entry before, and with this one.
	before, after int
	found         bool
}

// search rebuilds no key. An entry that shares more with the one before it than key does is below key, and one that
// shares less is above it.
func (p Page) search(key []byte) spot {
	offset, index, matched := 0, 0, 0
	for ; offset < len(p); index++ {
		e := p.entryAt(offset)
		if e.shared < matched {
			return spot{offset, index, matched, e.shared, false}
		}
		if e.shared == matched {
			suffix, rest := p[e.suffix:e.value], key[matched:]
			n := commonPrefix(suffix, rest)
			if n == len(rest) || n < len(suffix) && suffix[n] > rest[n] {
				return spot{offset, index, matched, matched + n, n == len(suffix)}
			}
			matched += n
		}
		offset = e.end
	}
	return spot{offset: offset, index: index, before: matched}
}

// An edit replaces a page's bytes between two offsets.
type edit struct {
	from, to int
	with     []byte
}

// setting returns the edit that gives a key a value. It appends to room.
func (p Page) setting(at spot, key, value, room []byte) edit {
	change := edit{at.offset, at.offset, appendEntry(room, at.before, key, value)}
	if at.offset == len(p) {
		return change
	}
	next := p.entryAt(at.offset)
	if gained := at.after - next.shared; at.found {
		change.to = next.end
	} else if gained > 0 {
		change.to = next.suffix + gained
		change.with = appendHeader(change.with, at.after, next.value-change.to, next.end-next.value)
	}
	return change
}

// removal returns the edit that takes out the entry at an offset. It appends to room.
func (p Page) removal(offset int, room []byte) edit {
	gone := p.entryAt(offset)
	if gone.end < len(p) {
		next := p.entryAt(gone.end)
		if lost := next.shared - gone.shared; lost > 0 {
			room = appendHeader(room, gone.shared, lost+next.value-next.suffix, next.end-next.value)
			return edit{offset, next.suffix, append(room, p[gone.suffix:gone.suffix+lost]...)}
		}
	}
	return edit{offset, gone.end, nil}
}

// A Builder makes a page. Its zero value is empty.
type Builder struct {
	Page Page
	Len  int
	last []byte
}

// Add appends an entry.
func (b *Builder) Add(key, value []byte) {
	shared := commonPrefix(b.last, key)
	b.Page, b.last = appendEntry(b.Page, shared, key, value), append(b.last[:shared], key[shared:]...)
	b.Len++
}

// Reset begins a new page in room.
func (b *Builder) Reset(room []byte) { b.Page, b.Len, b.last = room[:0], 0, b.last[:0] }

// PageOf returns a page of one entry. It appends to room.
func PageOf(key, value, room []byte) Page { return appendEntry(room, 0, key, value) }

// A Reader goes through a page.
type Reader struct {
	// Key and Value are those of the entry that Next has reached. Key is valid until the next call.
	Key, Value []byte

	page          Page
	offset, index int // of the next entry
	room          []byte
}

// Reset puts the reader before an entry of a page.
func (r *Reader) Reset(p Page, index int) {
	r.page, r.offset, r.index = p, 0, 0
	for range index {
		r.Next()
	}
}

// Next reports false at the end.
func (r *Reader) Next() bool {
	if r.offset == len(r.page) {
		return false
	}
	e := r.page.entryAt(r.offset)
	suffix := r.page[e.suffix:e.value:e.value]
	switch {
	case e.shared == 0:
		r.Key = suffix
	case e.shared+len(suffix) <= cap(r.room) && &r.Key[0] == &r.room[:1][0]:
		r.Key = append(r.Key[:e.shared], suffix...)
	default:
		const usualKeyBytes = 96
		if size := e.shared + len(suffix); size > cap(r.room) {
			r.room = make([]byte, 0, max(2*size, usualKeyBytes))
		}
		r.Key = append(append(r.room, r.Key[:e.shared]...), suffix...)
	}
	r.Value, r.offset = r.page[e.value:e.end:e.end], e.end
	r.index++
	return true
}

// Entry returns the page, and the index in it of the entry that Next has reached.
func (r *Reader) Entry() (Page, int) { return r.page, r.index - 1 }
