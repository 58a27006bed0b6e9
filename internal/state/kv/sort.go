package kv

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// maxSortedBytes bounds the values of the keys that a sort by value returns. Each is read several times over.
	maxSortedBytes = 512 << 20
	// candidateBytes is what a record costs in a sort by value, beside its value.
	candidateBytes = 32
)

// chooseSorted holds no more than twice the limit at a time, so that finding a lock's owner among many waiters, or the
// last of many keys, takes little memory. Only a sort by value lists all its keys first.
func (s *Selection) chooseSorted(req *pb.RangeRequest, keys span, rev int64) (err error) {
	limit, byValue := req.GetLimit(), req.GetSortTarget() == pb.RangeRequest_VALUE
	order := ordering(req)
	var best []*record
	var passed int64
	s.view.each(keys, rev, func(r *record) bool {
		if s.Count++; passes(req, r) {
			best, passed = append(best, r), passed+1
		}
		if !byValue && limit > 0 && int64(len(best))/2 > limit {
			slices.SortStableFunc(best, order)
			best = best[:limit]
		}
		return true
	})
	if s.More = limit > 0 && passed > limit; !s.More {
		limit = passed
	}
	if byValue {
		sorter := valueSorter{reader: reader{view: s.view, listing: true}, limit: int(limit), sign: signOf(req)}
		defer sorter.close()
		if best, err = sorter.sort(best); err != nil {
			return err
		}
	} else {
		slices.SortStableFunc(best, order)
	}
	for _, r := range best[:limit] {
		s.add(r)
	}
	return nil
}

func signOf(req *pb.RangeRequest) int {
	if req.GetSortOrder() == pb.RangeRequest_DESCEND {
		return -1
	}
	return 1
}

// ordering is for the targets that the index holds.
func ordering(req *pb.RangeRequest) func(a, b *record) int {
	sign := signOf(req)
	switch req.GetSortTarget() {
	case pb.RangeRequest_VERSION:
		return func(a, b *record) int { return sign * cmp.Compare(a.version, b.version) }
	case pb.RangeRequest_CREATE:
		return func(a, b *record) int { return sign * cmp.Compare(a.create, b.create) }
	case pb.RangeRequest_MOD:
		return func(a, b *record) int { return sign * cmp.Compare(a.mod, b.mod) }
	}
	return func(a, b *record) int { return sign * bytes.Compare(a.of.key, b.of.key) }
}

// valueSorter is a stable merge sort that holds the view's sortBytes of values, or else two values.
type valueSorter struct {
	reader
	limit, sign int
}

// sort returns the first records in order, up to the limit. It reorders its argument.
func (v *valueSorter) sort(records []*record) (sorted []*record, err error) {
	switch size := valueBytes(records); {
	case len(records) <= v.limit && size > maxSortedBytes:
		return nil, ErrSortTooLarge
	case len(records) < 2:
		return records, nil
	case size+int64(len(records))*candidateBytes <= v.view.sortBytes:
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

func valueBytes(records []*record) (size int64) {
	for _, r := range records {
		size += int64(r.valueLen)
	}
	return size
}

func (v *valueSorter) sortAtOnce(records []*record) (_ []*record, err error) {
	type candidate struct {
		*record
		value []byte
	}
	all := make([]candidate, len(records))
	for i, r := range records {
		all[i].record = r
		if all[i].value, err = v.value(r); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return v.sign * bytes.Compare(a.value, b.value) })
	for i, c := range all {
		records[i] = c.record
	}
	return records[:min(len(records), v.limit)], nil
}

func (v *valueSorter) merge(left, right []*record) ([]*record, error) {
	size := min(len(left)+len(right), v.limit)
	merged := make([]*record, 0, size)
	sides := [2][]*record{left, right}
	var values [2][]byte
	var known [2]*record // whose values those are
	for len(merged) < size && len(sides[0]) > 0 && len(sides[1]) > 0 {
		for i, side := range sides {
			if known[i] == side[0] {
				continue
			}
			var err error
			if values[i], err = v.value(side[0]); err != nil {
				return nil, err
			}
			known[i] = side[0]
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
