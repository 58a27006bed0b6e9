package format

import (
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

func encodePast(p *image.Past) *Past {
	if p == nil {
		return nil
	}
	point := func(at state.Point) *Past_Point { return &Past_Point{Index: at.Index, Revision: at.Revision} }
	past := &Past{LeasesSince: point(p.LeasesSince), AuthSince: point(p.AuthSince)}
	for _, l := range p.Leases {
		past.Leases = append(past.Leases, &Past_LeaseChange{At: point(l.Point), Id: l.ID, Ttl: l.TTL, Ended: l.Ended})
	}
	for _, a := range p.Auth {
		past.Auth = append(past.Auth, &Past_AuthChange{
			At: point(a.Point), Auth: &Auth{Enabled: a.Before.Enabled, Revision: a.Before.Revision}, Users: a.Before.Users, Roles: a.Before.Roles,
		})
	}
	if p.QuotasSince != (state.Point{}) {
		past.QuotasSince = point(p.QuotasSince)
	}
	for _, q := range p.Quotas {
		past.Quotas = append(past.Quotas, &Past_QuotaChange{At: point(q.Point), Before: encodeQuota(q.Before)})
	}
	return past
}

func decodePast(past *Past) *image.Past {
	if past == nil {
		return nil
	}
	point := func(at *Past_Point) state.Point { return state.Point{Index: at.GetIndex(), Revision: at.GetRevision()} }
	p := &image.Past{LeasesSince: point(past.LeasesSince), AuthSince: point(past.AuthSince), QuotasSince: point(past.QuotasSince)}
	for _, l := range past.Leases {
		p.Leases = append(p.Leases, state.LeaseUndo{Point: point(l.At), ID: l.Id, TTL: l.Ttl, Ended: l.Ended})
	}
	for _, a := range past.Auth {
		before := image.Auth{Enabled: a.Auth.GetEnabled(), Revision: a.Auth.GetRevision(), Users: a.Users, Roles: a.Roles}
		p.Auth = append(p.Auth, image.AuthUndo{Point: point(a.At), Before: before})
	}
	for _, q := range past.Quotas {
		p.Quotas = append(p.Quotas, state.QuotaUndo{Point: point(q.At), Before: decodeQuota(q.Before)})
	}
	return p
}
