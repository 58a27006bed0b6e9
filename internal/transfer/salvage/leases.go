package salvage

import (
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// writeLeases stands in for a damaged table: with the rows that are left, the backups' leases and the log's grants,
// less those that the log has ended. It invents none.
func (r *run) writeLeases(w pebblestore.Writer, keys *keyspace) error {
	stored, err := lease.Load(r.tables.all)
	if err != nil {
		return err
	}
	certain, err := lease.Load(r.tables.certain)
	if err != nil {
		return err
	}
	leases, ended := map[int64]lease.Lease{}, map[int64]bool{}
	for _, l := range r.backedUp.Leases {
		leases[l.ID] = lease.Lease{ID: l.ID, TTL: l.TTL}
	}
	for l := range stored.All() {
		l.RemainingMs = 0 // a renewal since may be lost
		leases[l.ID] = l
	}
	for _, e := range r.log {
		for _, c := range e.commands {
			if grant := c.GetLeaseGrant(); e.index <= r.at.Index && grant.GetID() != 0 && grant.TTL >= 1 && grant.TTL <= lease.MaxTTL {
				if _, known := leases[grant.ID]; !known || ended[grant.ID] {
					leases[grant.ID], ended[grant.ID] = lease.Lease{ID: grant.ID, TTL: grant.TTL, GrantIndex: e.index}, false
				}
			}
			if revoke := c.GetLeaseRevoke(); revoke != nil && e.index <= r.at.Index {
				ended[revoke.ID] = true
			}
			for _, ref := range c.GetLeaseExpire().GetLeases() {
				if l, known := leases[ref.Id]; e.index <= r.at.Index {
					ended[ref.Id] = true
				} else if known && l.GrantIndex == 0 { // backups do not have it, and the expiry needs it
					l.GrantIndex = ref.GrantIndex
					leases[ref.Id] = l
				}
			}
		}
	}
	// Then it was refused.
	for _, h := range keys.live.Scan {
		delete(ended, h.lease)
	}
	for _, id := range slices.Sorted(maps.Keys(leases)) {
		if l, isCertain := certain.Get(id); isCertain && r.placed {
			lease.Write(w, l)
		} else if l = leases[id]; !ended[id] {
			l.GrantIndex = max(l.GrantIndex, 1)
			lease.Write(w, l)
		}
	}
	if !r.backupsMeetLog() || r.behind || len(r.lost) > 0 {
		r.note("The leases are put together from the rows that are left and the log. One that had ended may last one more TTL, " +
			"with no keys, and the keys of one that is lost are listed as lost.")
	}
	return nil
}
