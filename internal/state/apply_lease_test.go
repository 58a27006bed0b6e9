package state

import (
	"testing"

	"github.com/quoinkv/quoin/internal/state/lease"
)

func TestLeasesAreBoundedButAnImportIsNot(t *testing.T) {
	maxLeases = 3
	t.Cleanup(func() { maxLeases = lease.MaxCount })
	f := newFixture(t, Options{}, func(b *Builder) {
		for id := range int64(4) {
			check(t, b.AddLease(lease.Lease{ID: id + 1, TTL: 10}))
		}
	})
	const grant = `lease_grant {ID: 9 TTL: 10}`
	f.refuse(lease.ErrTooMany, grant)
	f.refuse(lease.ErrExists, `lease_grant {ID: 4 TTL: 10}`)
	f.want(nil, internalCommand(`lease_grant {ID: 5 TTL: 10}`))
	f.do(`put {key: "k" lease: 4}`, `lease_revoke {ID: 1}`, `lease_revoke {ID: 2}`)
	f.refuse(lease.ErrTooMany, grant)
	f.do(`lease_revoke {ID: 3}`, grant)
	f.refuse(lease.ErrTooMany, `lease_grant {ID: 10 TTL: 10}`)
}
