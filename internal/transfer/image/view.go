package image

import (
	"context"

	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// OfView returns the content of a view, which must be held for as long as the Source is used.
func OfView(v *state.View) Source {
	return SourceFunc(func(ctx context.Context, fn func(Record) error) (Summary, error) {
		err := v.Records(func(r kv.Record) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return fn(Record{Revision: r.Revision, Sub: r.Sub, Deleted: r.Tombstone, KV: r.KV})
		})
		if err != nil {
			return Summary{}, err
		}
		return Summarize(v), nil
	})
}

// Summarize returns all of a view but its history.
func Summarize(v *state.View) Summary {
	auth := v.Auth()
	s := Summary{
		Revision: v.Revision(), Compacted: v.Compacted(), Quotas: v.Quotas().Limits(),
		Auth: Auth{Enabled: auth.Enabled(), Revision: auth.Revision(), Users: auth.Users(), Roles: auth.Roles()},
	}
	for l := range v.Leases() {
		s.Leases = append(s.Leases, Lease{ID: l.ID, TTL: l.TTL, RemainingMs: l.RemainingMs})
	}
	return s
}

// Fill gives a builder all that source holds. The members are left to the caller.
func Fill(ctx context.Context, b *state.Builder, source Source) (Summary, error) {
	s, err := source.Read(ctx, func(r Record) error { return b.AddRecord(r.KV, r.Revision, r.Sub, r.Deleted) })
	if err != nil {
		return s, err
	}
	b.Revision = s.Revision
	if s.Compacted != NeverCompacted {
		b.Compacted = s.Compacted
	}
	for _, l := range s.Leases {
		if err := b.AddLease(lease.Lease{ID: l.ID, TTL: l.TTL, RemainingMs: l.RemainingMs}); err != nil {
			return s, err
		}
	}
	if err := b.SetQuotas(s.Quotas); err != nil {
		return s, err
	}
	return s, b.SetAuth(s.Auth.Enabled, s.Auth.Revision, s.Auth.Users, s.Auth.Roles)
}
