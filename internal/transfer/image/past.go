package image

import (
	"cmp"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Past is how a Summary's leases, auth and quotas came about, which the records do not tell. Each list is oldest first, and
// has every change after its point.
type Past struct {
	Leases                              []state.LeaseUndo
	Auth                                []AuthUndo
	Quotas                              []state.QuotaUndo
	LeasesSince, AuthSince, QuotasSince state.Point
}

// AuthUndo is the users and roles before a change.
type AuthUndo struct {
	state.Point
	Before Auth
}

// PastOf returns what a view's member remembers of the entries after an index, and of no revision before floor. Where
// it remembers all of those entries, the list's point is zero.
func PastOf(v *state.View, after uint64, floor int64) *Past {
	j := v.Journal()
	since := func(p state.Point) state.Point {
		if p.Index <= after {
			return state.Point{}
		}
		return p
	}
	p := &Past{LeasesSince: since(j.LeasesSince), AuthSince: since(j.AuthSince)}
	for _, l := range j.Leases {
		if l.Index > after && l.Revision >= floor {
			p.Leases = append(p.Leases, l)
		}
	}
	for _, a := range j.Auth {
		if was := a.Before; a.Index > after && a.Revision >= floor {
			p.Auth = append(p.Auth, AuthUndo{a.Point, Auth{was.Enabled(), was.Revision(), was.Users(), was.Roles()}})
		}
	}
	// Below their level there is nothing to tell, and a file stays as the first release wrote it.
	if v.Cluster().Level() >= command.QuotaLevel {
		p.QuotasSince = since(j.QuotasSince)
	}
	for _, q := range j.Quotas {
		if q.Index > after && q.Revision >= floor {
			p.Quotas = append(p.Quotas, q)
		}
	}
	return p
}

// undo returns s as it was before the changes that later picks, which must be the last ones.
func (s Summary) undo(later func(state.Point) bool) Summary {
	past := cmp.Or(s.Past, &Past{})
	if i := slices.IndexFunc(past.Auth, func(a AuthUndo) bool { return later(a.Point) }); i >= 0 {
		s.Auth = past.Auth[i].Before
	}
	for _, q := range slices.Backward(past.Quotas) {
		if later(q.Point) {
			s.Quotas = s.Quotas.With(q.Before)
		}
	}
	// A checkpoint is of a later time, and would end its lease early.
	ttls := map[int64]int64{}
	for _, l := range s.Leases {
		ttls[l.ID] = l.TTL
	}
	for _, l := range slices.Backward(past.Leases) {
		if !later(l.Point) {
			break
		}
		if delete(ttls, l.ID); l.Ended {
			ttls[l.ID] = l.TTL
		}
	}
	s.Leases, s.Past = nil, nil
	for _, id := range slices.Sorted(maps.Keys(ttls)) {
		s.Leases = append(s.Leases, Lease{ID: id, TTL: ttls[id]})
	}
	return s
}
