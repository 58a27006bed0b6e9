package kv

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/keytree"
)

const (
	// maxSortedBytes bounds the values of the keys that a sort by value returns. Each is read several times over.
	maxSortedBytes = 512 << 20
	// candidateBytes is what a record costs in a sort by value, beside its value.
	candidateBytes = 64
)

// candidate is a record in a sort. It refers to a page, as a Selection does.
type candidate struct {
	page  keytree.Page
	index int
	// field is what it is sorted by. In a sort by value, that is the value's length.
	field int64
}

// unpack makes it.record c's.
func (c candidate) unpack(it *iterator) *record {
	it.page.Reset(c.page, c.index)
	it.left = 1
	it.next()
	return &it.record
}

// chooseSorted holds no more than twice the limit at a time, so that finding a lock's owner among many waiters, or the
// last of many keys, takes little memory. Only a sort by value lists all its keys first.
func (s *Selection) chooseSorted(req *pb.RangeRequest, keys span, rev int64) (err error) {
	v, limit, byValue, sign := s.view, req.GetLimit(), req.GetSortTarget() == pb.RangeRequest_VALUE, signOf(req)
	order := func(a, b candidate) int { return sign * cmp.Compare(a.field, b.field) }
	var best []candidate
	var passed, keyBytes int64
	for w := v.walk(keys, rev); ; s.Count++ {
		more, newest := w.nextLive(&v.undo, rev)
		if !more {
			break
		}
		if !passes(req, &w.record) {
			continue
		}
		c := candidate{field: sortField(req, &w.record, passed)}
		if newest && w.live.Frozen() {
			c.page, c.index = w.live.Entry()
		} else {
			var room [maxNumbersBytes]byte
			c.page = keytree.PageOf(w.key, w.pack(room[:0]), nil)
		}
		best, passed, keyBytes = append(best, c), passed+1, keyBytes+int64(len(w.key))
		held, most := int64(len(best)), int64(minAtOnce)
		if held > most {
			most = v.mostAtOnce(passed, keyBytes)
		}
		switch trims := !byValue && limit > 0; {
		case trims && (held/2 > limit || held > most && limit <= most-most/4):
			slices.SortStableFunc(best, order)
			best = best[:limit]
		case held > most && byValue:
			return fmt.Errorf("%w: a sort by value takes %d; narrow the range", ErrTooManyAtOnce, most)
		case held > most:
			return fmt.Errorf("%w: a sort takes %d; narrow the range, or set a limit of at most %d", ErrTooManyAtOnce, most, most-most/4)
		}
	}
	if s.More = limit > 0 && passed > limit; !s.More {
		limit = passed
	}
	if byValue {
		sorter := valueSorter{reader: reader{view: v, caching: cacheIfRoom}, limit: int(limit), sign: sign}
		defer sorter.close()
		if best, err = sorter.sort(best); err != nil {
			return err
		}
	} else {
		slices.SortStableFunc(best, order)
	}
	var it iterator
	for _, c := range best[:limit] {
		s.addCopy(c.unpack(&it))
	}
	return nil
}

func signOf(req *pb.RangeRequest) int {
	if req.GetSortOrder() == pb.RangeRequest_DESCEND {
		return -1
	}
	return 1
}

// sortField takes the record's place in the order of keys.
func sortField(req *pb.RangeRequest, r *record, place int64) int64 {
	switch req.GetSortTarget() {
	case pb.RangeRequest_VERSION:
		return r.version
	case pb.RangeRequest_CREATE:
		return r.create
	case pb.RangeRequest_MOD:
		return r.mod
	case pb.RangeRequest_VALUE:
		return int64(r.valueLen)
	}
	return place
}

// valueSorter is a stable merge sort that holds its part of the budget in values, or else two values.
type valueSorter struct {
	reader
	limit, sign int
	it          iterator
}

func (v *valueSorter) valueOf(c candidate) ([]byte, error) { return v.value(c.unpack(&v.it)) }

// sort returns the first records in order, up to the limit. It reorders its argument.
func (v *valueSorter) sort(records []candidate) (sorted []candidate, err error) {
	switch size := valueBytes(records); {
	case len(records) <= v.limit && size > maxSortedBytes:
		return nil, ErrSortTooLarge
	case len(records) < 2:
		return records, nil
	case size+int64(len(records))*candidateBytes <= v.view.budget.sortedValues():
		return v.sortAtOnce(records)
	}
	left, err := v.sort(records[:len(records)/2])
	if err != nil {
		return nil, err
	}
	right, err := v.sort(records[len(records)/2:])
	if err != nil {
		return nil, err
	}
	if sorted, err = v.merge(left, right); err == nil && valueBytes(sorted) > maxSortedBytes {
		return nil, ErrSortTooLarge
	}
	return sorted, err
}

func valueBytes(records []candidate) (size int64) {
	for _, r := range records {
		size += r.field
	}
	return size
}

func (v *valueSorter) sortAtOnce(records []candidate) (_ []candidate, err error) {
	type valued struct {
		candidate
		value []byte
	}
	all := make([]valued, len(records))
	for i, r := range records {
		all[i].candidate = r
		if all[i].value, err = v.valueOf(r); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(all, func(a, b valued) int { return v.sign * bytes.Compare(a.value, b.value) })
	for i, c := range all {
		records[i] = c.candidate
	}
	return records[:min(len(records), v.limit)], nil
}

func (v *valueSorter) merge(left, right []candidate) ([]candidate, error) {
	size := min(len(left)+len(right), v.limit)
	merged := make([]candidate, 0, size)
	sides := [2][]candidate{left, right}
	var values [2][]byte
	var known [2]*candidate // whose values those are
	for len(merged) < size && len(sides[0]) > 0 && len(sides[1]) > 0 {
		for i, side := range sides {
			if known[i] == &side[0] {
				continue
			}
			var err error
			if values[i], err = v.valueOf(side[0]); err != nil {
				return nil, err
			}
			known[i] = &side[0]
		}
		first := 0
		if v.sign*bytes.Compare(values[0], values[1]) > 0 {
			first = 1
		}
		merged, sides[first] = append(merged, sides[first][0]), sides[first][1:]
	}
	for _, rest := range sides {
		merged = append(merged, rest[:min(len(rest), size-len(merged))]...)
	}
	return merged, nil
}
