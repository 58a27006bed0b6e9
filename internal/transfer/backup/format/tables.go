package format

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/quoinkv/quoin/internal/state/quota"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

// Time returns when the state was taken.
func (h *Header) Time() time.Time { return time.UnixMilli(h.TimeMs).UTC() }

// Encrypted reports whether the file's body needs a key.
func (h *Header) Encrypted() bool { return len(h.WrappedKey) > 0 }

// Tables is what a file says about leases, auth and quotas.
type Tables struct {
	// AllLeases says that Leases are all that exist. Otherwise they are those that were granted or changed.
	AllLeases   bool
	Leases      []image.Lease
	EndedLeases []int64
	// Auth is nil if it has not changed.
	Auth *image.Auth
	// Quotas is nil if they have not changed or, with AllLeases, if there are none.
	Quotas *quota.Limits
	// Past is nil if the writer kept none.
	Past *image.Past
}

// Whole returns the tables that need no earlier file.
func Whole(s image.Summary) Tables {
	t := Tables{AllLeases: true, Leases: s.Leases, Auth: &s.Auth, Past: s.Past}
	if len(s.Quotas) > 0 {
		t.Quotas = &s.Quotas
	}
	return t
}

// Diff returns the tables that turn before into after, which are two states of one history.
func Diff(before, after image.Summary) Tables {
	var t Tables
	old := byID(before.Leases)
	for _, l := range after.Leases {
		if old[l.ID] != l {
			t.Leases = append(t.Leases, l)
		}
		delete(old, l.ID)
	}
	t.EndedLeases = slices.Sorted(maps.Keys(old))
	if before.Auth.Enabled != after.Auth.Enabled || before.Auth.Revision != after.Auth.Revision {
		t.Auth = &after.Auth
	}
	if !slices.Equal(before.Quotas, after.Quotas) {
		t.Quotas = &after.Quotas
	}
	return t
}

// Empty reports whether t changes nothing.
func (t Tables) Empty() bool {
	return !t.AllLeases && len(t.Leases) == 0 && len(t.EndedLeases) == 0 && t.Auth == nil && t.Quotas == nil &&
		(t.Past == nil || len(t.Past.Leases) == 0 && len(t.Past.Auth) == 0 && len(t.Past.Quotas) == 0)
}

// Apply returns s with its leases, auth and quotas brought up to date.
func (t Tables) Apply(s image.Summary) image.Summary {
	if s.Past = t.Past; t.Auth != nil {
		s.Auth = *t.Auth
	}
	if t.AllLeases {
		s.Leases, s.Quotas = nil, nil
	}
	if t.Quotas != nil {
		s.Quotas = *t.Quotas
	}
	leases := byID(s.Leases)
	for _, id := range t.EndedLeases {
		delete(leases, id)
	}
	for _, l := range t.Leases {
		leases[l.ID] = l
	}
	s.Leases = slices.SortedFunc(maps.Values(leases), func(a, b image.Lease) int { return cmp.Compare(a.ID, b.ID) })
	return s
}

func byID(leases []image.Lease) map[int64]image.Lease {
	m := make(map[int64]image.Lease, len(leases))
	for _, l := range leases {
		m[l.ID] = l
	}
	return m
}
