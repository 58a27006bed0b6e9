package auth

import (
	"bytes"
	"slices"
	"sort"

	"go.etcd.io/etcd/api/v3/authpb"
)

// role holds permissions as they were granted, and merged into the form that checks use.
type role struct {
	permissions []*authpb.Permission // by key; those with equal keys in the order of their grants
	spans       [2]spans             // by access
}

type access int

const (
	read access = iota
	write
)

// span is the keys from start up to but not including end. A nil end lies beyond all keys.
type span struct{ start, end []byte }

// spans are sorted, and neither overlap nor touch.
type spans []span

func newRole(sorted []*authpb.Permission) *role {
	r := &role{permissions: sorted}
	for _, p := range sorted {
		granted := span{p.Key, p.RangeEnd}
		switch {
		case len(p.RangeEnd) == 0:
			granted.end = append(slices.Clip(p.Key), 0)
		case openEnded(p.RangeEnd):
			granted.end = nil
		case bytes.Compare(p.Key, p.RangeEnd) >= 0:
			continue // only old versions of etcd let such a range in
		}
		if p.PermType == authpb.Permission_READ || p.PermType == authpb.Permission_READWRITE {
			r.spans[read] = r.spans[read].extend(granted)
		}
		if p.PermType == authpb.Permission_WRITE || p.PermType == authpb.Permission_READWRITE {
			r.spans[write] = r.spans[write].extend(granted)
		}
	}
	return r
}

func openEnded(rangeEnd []byte) bool { return len(rangeEnd) == 1 && rangeEnd[0] == 0 }

// extend adds a span that starts no earlier than any in s.
func (s spans) extend(next span) spans {
	if len(s) == 0 {
		return spans{next}
	}
	last := &s[len(s)-1]
	switch {
	case last.end == nil:
	case bytes.Compare(next.start, last.end) > 0:
		return append(s, next)
	case next.end == nil || bytes.Compare(next.end, last.end) > 0:
		last.end = next.end
	}
	return s
}

// holding returns the span that holds key.
func (s spans) holding(key []byte) (span, bool) {
	i := sort.Search(len(s), func(i int) bool { return bytes.Compare(s[i].start, key) > 0 })
	if i == 0 || s[i-1].end != nil && bytes.Compare(key, s[i-1].end) >= 0 {
		return span{}, false
	}
	return s[i-1], true
}

// without returns a copy of the permissions, less those on exactly this range, and where the first of those stood.
// If there were none, that is -1.
func (r *role) without(key, rangeEnd []byte) (rest []*authpb.Permission, at int) {
	same := func(p *authpb.Permission) bool { return bytes.Equal(p.Key, key) && bytes.Equal(p.RangeEnd, rangeEnd) }
	return slices.DeleteFunc(slices.Clone(r.permissions), same), slices.IndexFunc(r.permissions, same)
}

func sortedByKey(permissions []*authpb.Permission) []*authpb.Permission {
	return slices.SortedStableFunc(slices.Values(permissions), func(a, b *authpb.Permission) int {
		return bytes.Compare(a.Key, b.Key)
	})
}
