package kv

import (
	"bytes"
	"encoding/binary"
)

// fanout makes a leaf, and a branch without its run, each just fit an allocation of 416 bytes.
const fanout = 31

// run is the keys of one node of a keyTree, in order. A key lies elsewhere in memory, so each look at one misses the
// cache. So a run keeps the four bytes of each that follow what all of them share, and most searches look at one key.
type run struct {
	n      int32
	shared int32 // all keys agree in at least so many bytes
	heads  [fanout]uint32
	keys   [fanout]*keyHistory
}

// headOf orders keys as they are ordered, except that different ones may tie.
func headOf(key []byte, skip int32) uint32 {
	rest := key[min(int(skip), len(key)):]
	if len(rest) >= 4 {
		return binary.BigEndian.Uint32(rest)
	}
	var padded [4]byte
	copy(padded[:], rest)
	return binary.BigEndian.Uint32(padded[:])
}

// search returns the position of the first key that is not below key, and whether it is that key. The run is not empty.
func (r *run) search(key []byte) (at int, found bool) {
	heads, head := r.heads[:r.n], headOf(key, r.shared)
	low := 0
	for low < len(heads) && heads[low] < head {
		low++
	}
	high := low
	for high < len(heads) && heads[high] == head {
		high++
	}
	if r.shared > 0 {
		// Any key will do. The first is the one most likely to be in the cache, unless another is needed anyway.
		sample := r.keys[0]
		if low < high {
			sample = r.keys[low]
		}
		switch bytes.Compare(key[:min(int(r.shared), len(key))], sample.key[:r.shared]) {
		case -1:
			return 0, false
		case +1:
			return len(heads), false
		}
	}
	for low < high {
		middle := (low + high) / 2
		switch bytes.Compare(r.keys[middle].key, key) {
		case 0:
			return middle, true
		case -1:
			low = middle + 1
		default:
			high = middle
		}
	}
	return low, false
}

// insert needs room.
func (r *run) insert(at int, h *keyHistory) {
	copy(r.keys[at+1:r.n+1], r.keys[at:r.n])
	copy(r.heads[at+1:r.n+1], r.heads[at:r.n])
	r.n++
	r.set(at, h)
}

// set replaces a key with one that belongs in the same position.
func (r *run) set(at int, h *keyHistory) {
	r.keys[at], r.heads[at] = h, headOf(h.key, r.shared)
	if at == 0 || at == int(r.n)-1 {
		r.fit()
	}
}

func (r *run) remove(at int) {
	copy(r.keys[at:], r.keys[at+1:r.n])
	copy(r.heads[at:], r.heads[at+1:r.n])
	r.n--
	r.keys[r.n] = nil
}

// extend appends the keys of another run from a position on.
func (r *run) extend(from *run, at int) {
	start := int(r.n)
	r.n += int32(copy(r.keys[start:], from.keys[at:from.n]))
	r.shared = -1
	r.fit()
}

func (r *run) truncate(n int) {
	clear(r.keys[n:])
	r.n = int32(n)
	r.fit()
}

// fit makes shared what the first key and the last share, and the heads to match.
func (r *run) fit() {
	first, last := r.keys[0].key, r.keys[r.n-1].key
	shared := 0
	for shared < min(len(first), len(last)) && first[shared] == last[shared] {
		shared++
	}
	if int32(shared) != r.shared {
		r.shared = int32(shared)
		for i, h := range r.keys[:r.n] {
			r.heads[i] = headOf(h.key, r.shared)
		}
	}
}
