package image

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/state"
)

// Cut is an earlier point of a source.
type Cut struct {
	Revision int64
	// Index, unless it is zero, is the last entry before the point. Otherwise the point is where the revision was
	// written; or, if auth was off there and came on before the next write, the last change that left it on.
	Index uint64
	// Approximate goes on where the source cannot tell the users or a key's lease. It may drop rights and keys, and adds none.
	Approximate bool
	// Note, if it is set, is told of each way in which the result may differ from the state at the point.
	Note func(text string)
}

// Until returns source as it was at an earlier point.
func Until(source Source, cut Cut) Source {
	return SourceFunc(func(ctx context.Context, fn func(Record) error) (Summary, error) {
		r := NewRewind(cut, fn)
		s, err := source.Read(ctx, r.Record)
		if err != nil {
			return s, err
		}
		r.Add(s)
		return r.Finish()
	})
}

// Rewind finds the state at a Cut in a series of files, each of which follows on from the last.
type Rewind struct {
	cut Cut
	fn  func(Record) error
	// leased has the lease of each key that has one.
	leased map[string]int64
	// before is the end of the last file that lies before the point, and at the best that is known of the point.
	before, at                          *Summary
	leasesExact, authExact, quotasExact bool
	// next is the end of the first file that reaches the point.
	next int64
}

// NewRewind returns a Rewind that passes the records up to the cut on to fn.
func NewRewind(cut Cut, fn func(Record) error) *Rewind {
	if cut.Note == nil {
		cut.Note = func(string) {}
	}
	return &Rewind{cut: cut, fn: fn, leased: map[string]int64{}}
}

// Record takes the next record.
func (r *Rewind) Record(record Record) error {
	if record.Revision > r.cut.Revision {
		return nil
	}
	if id := record.Stored().Lease; id != 0 {
		r.leased[string(record.KV.Key)] = id
	} else {
		delete(r.leased, string(record.KV.Key))
	}
	return r.fn(record)
}

// Pass takes the state at the end of a file that is known to lie before the point.
func (r *Rewind) Pass(s Summary) { r.before = &s }

// Add takes the state at the end of any other file, and reports whether a later one could still matter.
func (r *Rewind) Add(s Summary) (more bool) {
	switch {
	case s.Revision < r.cut.Revision:
		r.Pass(s)
		return true
	case r.at == nil:
		r.reach(s)
		if r.cut.Index != 0 || r.at.Auth.Enabled || !r.authExact {
			return false
		}
	}
	r.lookForAuth(s)
	return s.Revision == r.cut.Revision
}

func (r *Rewind) reach(s Summary) {
	later := func(p state.Point) bool { return p.Revision >= r.cut.Revision }
	// A Past that begins within the revision misses its start. That counts where an earlier file can stand in.
	known := func(since state.Point) bool {
		return since.Revision < r.cut.Revision || since.Revision == r.cut.Revision && r.before == nil
	}
	if r.cut.Index != 0 {
		later = func(p state.Point) bool { return p.Index > r.cut.Index }
		known = func(since state.Point) bool { return since.Index <= r.cut.Index }
	}
	r.at, r.next = new(s.undo(later)), s.Revision
	if s.Past != nil {
		r.leasesExact, r.authExact = known(s.Past.LeasesSince), known(s.Past.AuthSince)
		r.quotasExact = known(s.Past.QuotasSince)
		// A Past that begins within the revision cannot rule out that auth went off earlier in it.
		if r.cut.Index == 0 && s.Past.AuthSince.Revision == r.cut.Revision && !r.at.Auth.Enabled {
			r.authExact = r.authExact && !r.authMayHaveBeenOn(s)
		}
	} else if s.Revision == r.cut.Revision {
		// Its end is a state of this revision, which will do unless auth has gone off on the way there.
		r.leasesExact, r.authExact = true, s.Auth.Enabled || !r.authMayHaveBeenOn(s)
	}
	r.quotasExact = r.quotasExact || slices.Equal(r.at.Quotas, cmp.Or(r.before, &Summary{}).Quotas)
	// Every change but turning auth on raises its revision, which starts at 1.
	was := Auth{Revision: 1}
	if r.before != nil {
		was, r.at.Compacted = r.before.Auth, r.before.Compacted
	}
	r.authExact = r.authExact || r.at.Auth.Enabled == was.Enabled && max(r.at.Auth.Revision, 1) == max(was.Revision, 1)
}

// authMayHaveBeenOn looks for a sign that auth was on. A backup that ends at the revision is taken as it is.
func (r *Rewind) authMayHaveBeenOn(end Summary) bool {
	if r.before != nil && r.before.Auth.Enabled {
		return true
	}
	return end.Revision > r.cut.Revision && slices.ContainsFunc(r.at.Auth.Users, isRoot)
}

// lookForAuth moves the point to the last moment of the revision at which auth was on, if the file has one.
func (r *Rewind) lookForAuth(s Summary) {
	if s.Past == nil {
		if s.Revision == r.cut.Revision && s.Auth.Enabled {
			r.at.Auth, r.at.Leases = s.Auth, s.Leases
		}
		return
	}
	after := s.Auth
	for _, change := range slices.Backward(s.Past.Auth) {
		if change.Revision == r.cut.Revision && after.Enabled {
			then := s.undo(func(p state.Point) bool { return p.Index >= change.Index && p.Revision >= change.Revision })
			r.at.Auth, r.at.Leases, r.at.Quotas = after, then.Leases, then.Quotas
			return
		}
		after = change.Before
	}
}

// Finish returns all but the records of the state at the point.
func (r *Rewind) Finish() (Summary, error) {
	switch {
	case r.at == nil:
		return Summary{}, fmt.Errorf("it ends at revision %d, before %d", r.before.Revision, r.cut.Revision)
	case r.at.Compacted > r.cut.Revision:
		return Summary{}, fmt.Errorf("its history starts at revision %d, after %d", r.at.Compacted, r.cut.Revision)
	}
	s := *r.at
	s.Revision = r.cut.Revision
	if !r.authExact {
		if !r.cut.Approximate {
			return s, r.inexact("users and roles", "with auth on if it may have been, and only the permissions that users certainly had then")
		}
		s.Auth = r.approximateAuth()
	}
	if !r.quotasExact {
		r.cut.Note(fmt.Sprintf("The quotas may be those of revision %d: the source does not tell when they changed. `quoin quota list` shows them.", r.next))
	}
	return s, r.completeLeases(&s)
}

func (r *Rewind) inexact(what, approximation string) error {
	choices := fmt.Sprintf("--to-revision=%d is exact", r.next)
	if r.before != nil && r.next == r.cut.Revision {
		choices = fmt.Sprintf("--to-revision=%d is exact", r.before.Revision)
	} else if r.before != nil {
		choices = fmt.Sprintf("--to-revision=%d and --to-revision=%d are exact", r.before.Revision, r.next)
	}
	return fmt.Errorf("the source does not tell what the %s were at revision %d: %s; or --approximate restores it all the same, %s",
		what, r.cut.Revision, choices, approximation)
}

// completeLeases finds the leases that keys hold and the later state lacks. No lease is made up.
func (r *Rewind) completeLeases(s *Summary) error {
	if !r.leasesExact {
		r.cut.Note(fmt.Sprintf("Leases that hold no key are as at revision %d: the source does not tell when they began or ended.", r.next))
	}
	unknown := map[int64]bool{}
	for _, id := range r.leased {
		unknown[id] = true
	}
	for _, l := range s.Leases {
		delete(unknown, l.ID)
	}
	for _, l := range cmp.Or(r.before, &Summary{}).Leases {
		if unknown[l.ID] {
			delete(unknown, l.ID)
			s.Leases = append(s.Leases, Lease{ID: l.ID, TTL: l.TTL})
		}
	}
	slices.SortFunc(s.Leases, func(a, b Lease) int { return cmp.Compare(a.ID, b.ID) })
	if len(unknown) == 0 {
		return nil
	}
	if !r.cut.Approximate {
		return r.inexact("leases of some keys", "without those keys, whose leases have ended since")
	}
	s.Revision++
	var deleted int64
	for _, key := range slices.Sorted(maps.Keys(r.leased)) {
		if unknown[r.leased[key]] {
			if err := r.fn(Record{Revision: s.Revision, Sub: deleted, Deleted: true, KV: &mvccpb.KeyValue{Key: []byte(key)}}); err != nil {
				return err
			}
			deleted++
		}
	}
	r.cut.Note(fmt.Sprintf("Keys whose leases have ended since are deleted in revision %d: %d of them.", s.Revision, deleted))
	return nil
}
