package sim

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/quoinkv/quoin/internal/sim/model"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// quotaPrefixes nest, and the last is over the key of Kubernetes' compactor.
var quotaPrefixes = []string{"k", "k", "k1", "k4", "c"}

// quotas is the limits by prefix. It is replaced, never changed.
type quotas map[string]struct{ bytes, keys int64 }

// changeQuota sets or lifts some limits of one prefix, at any level, and through a member that may lag.
func (n *node) changeQuota() {
	if n.proc == nil {
		return
	}
	put := int64(n.cfg.ValueBytes + 6)
	change := &command.QuotaChange{
		Prefix: []byte(pick(n.world, quotaPrefixes...)),
		Bytes:  pick(n.world, nil, new(int64), new(3*put), new(12*put)),
		Keys:   pick(n.world, new(int64), new(int64), new(int64(1)), new(int64(3)), nil),
	}
	n.proc.look(func(view *state.View) { change.Count = view.Count(change.Prefix) })
	n.proc.order(&command.Command{Op: &command.Command_Quota{Quota: change}})
}

func (l *ledger) commitQuota(change *command.QuotaChange) {
	prefix := string(change.GetPrefix())
	limit := l.quotas[prefix]
	if change.Bytes != nil {
		limit.bytes = *change.Bytes
	}
	if change.Keys != nil {
		limit.keys = *change.Keys
	}
	l.w.notef("the quota on %s is %+v", prefix, limit)
	next := quotas{}
	maps.Copy(next, l.quotas)
	if next[prefix] = limit; limit.bytes == 0 && limit.keys == 0 {
		delete(next, prefix)
	}
	l.quotas = next
}

// recount adds up a prefix from the model's revisions alone, as they were in some state.
func (l *ledger) recount(prefix string, s model.State) (used quota.Usage) {
	var previous model.Records
	for _, rev := range l.revisionsFrom(s.Compacted) {
		for key, record := range rev.keys {
			if rev.number <= s.Revision && record != previous[key] && bytes.HasPrefix(keyOf(key), []byte(prefix)) {
				used.Bytes, used.Revisions = used.Bytes+l.w.sizeOf(key, record), used.Revisions+1
			}
		}
		previous = rev.keys
	}
	for key, record := range s.Keys {
		if record.Version != 0 && bytes.HasPrefix(keyOf(key), []byte(prefix)) {
			used.Keys++
		}
	}
	return used
}

func (w *world) sizeOf(key int, record model.Record) int64 {
	if record.Version == 0 {
		return int64(len(keyOf(key)))
	}
	return int64(len(keyOf(key)) + len(w.valueOf(record.Value)))
}

// passesQuota reports whether a quota must refuse a request. No run has revisions enough for their limit.
func (l *ledger) passesQuota(r model.Request) bool {
	if r.Kind != model.Put && r.Kind != model.Swap || isCompactors(r) {
		return false
	}
	if _, reply := l.state.Step(r); reply.Refusal == model.NoLease {
		r.Lease = 0 // the quota comes first
	}
	after, _ := l.state.Step(r)
	for prefix, limit := range l.quotas {
		var more quota.Usage
		for key, record := range after.Keys {
			if record != l.state.Keys[key] && bytes.HasPrefix(keyOf(key), []byte(prefix)) {
				if more.Bytes += l.w.sizeOf(key, record); record.Version == 1 {
					more.Keys++
				}
			}
		}
		passes := func(used, more, limit int64) bool { return limit > 0 && more > 0 && used+more > limit }
		if used := l.recount(prefix, l.state); passes(used.Bytes, more.Bytes, limit.bytes) || passes(used.Keys, more.Keys, limit.keys) {
			return true
		}
	}
	return false
}

// refusedByQuota requires that a request is refused if, and only if, it would pass a quota.
func (l *ledger) refusedByQuota(r model.Request, err error) bool {
	refused := errors.Is(err, quota.ErrExceeded)
	if due := l.passesQuota(r); due != refused {
		l.w.failf("%v was applied with the error %v; by the quotas %+v, a refusal is due: %v", r, err, l.quotas, due)
	}
	l.w.reachIf(refused, QuotaRefused)
	l.w.reachIf(err == nil && r.Kind == model.Compact && slices.ContainsFunc(quotaPrefixes, func(prefix string) bool {
		after, _ := l.state.Step(r)
		limit := l.quotas[prefix].bytes
		return limit > 0 && l.recount(prefix, after).Bytes < l.recount(prefix, l.state).Bytes
	}), QuotaRelieved)
	return refused
}

// checkQuotas compares a member's quotas, and their use, with a recount.
func (l *ledger) checkQuotas(n *node, view *state.View) {
	at := l.entries[view.Index()]
	var want []quota.Quota
	for _, prefix := range slices.Sorted(maps.Keys(at.quotas)) {
		limit := at.quotas[prefix]
		want = append(want, quota.Quota{Limit: quota.Limit{Prefix: prefix, Bytes: limit.bytes, Keys: limit.keys}, Used: l.recount(prefix, at.after)})
	}
	if got := view.Quotas().All(); !slices.Equal(got, want) {
		l.w.failf("%v's quotas at index %d are %+v, and not %+v", n, view.Index(), got, want)
	}
}
