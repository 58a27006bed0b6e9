package salvage

import (
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// writeQuotas copies the quotas if they are whole. Otherwise the backups' and the rows that are left stand in for them,
// with the log's changes.
func (r *run) writeQuotas(batch *pebblestore.Batch, level command.Level) error {
	lacksRows := r.tables.damaged[pebblestore.Quotas] || r.remains.Unlisted
	if level < command.QuotaLevel || r.placed && !lacksRows {
		r.copyTable(batch, pebblestore.Quotas)
		return nil
	}
	limits, since := r.backedUp.Quotas, uint64(0)
	whole := r.backupsMeetLog() && !r.logHas(r.backups.Last.Index, r.at.Index, nil)
	if whole {
		since = r.backups.Last.Index
	} else {
		left, err := quota.Load(r.tables.all)
		if err != nil {
			return err
		}
		for _, l := range left {
			limits = limits.With(l)
		}
	}
	for _, e := range r.entries(since, r.at.Index) {
		for _, c := range e.commands {
			if change := c.GetQuota(); change != nil {
				if _, after, err := limits.Plan(change); err == nil {
					limits = limits.With(after)
				}
			}
		}
	}
	if r.quotasInDoubt = !whole && (r.tables.damaged[pebblestore.Quotas] || len(limits) > 0); r.quotasInDoubt {
		r.note("Quotas by prefix may be missing, out of date or back again. Check the %d that are left with `quoin quota list`.", len(limits))
	}
	return quota.Import(batch, limits[:min(len(limits), quota.MaxCount)])
}

// quotaMayDiffer reports whether a quota may have refused a put of key that it now admits, or the reverse.
func (p *replay) quotaMayDiffer(view *state.View, key []byte) bool {
	return p.quotasInDoubt || (p.lacksHistory || p.diverged) && view.Quotas().Covers(key)
}
