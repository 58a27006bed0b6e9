package kv

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/quota"
)

// This file keeps the quotas' use equal to what Usage would count, and holds writes to their limits.

// Quotas returns the quotas by prefix.
func (v *View) Quotas() *quota.Table { return v.quotas }

// SetQuota makes, changes or removes a quota. The count may be nil.
func (k *Keyspace) SetQuota(l quota.Limit, count *command.QuotaChange_Count) {
	quota.Write(k.batch, l)
	k.setQuotas(k.quotas.With(l, func(prefix string) quota.Usage { return k.usageFrom(count, prefix) }))
	k.foldQuotas()
}

func uncounted(limits quota.Limits) *quota.Table {
	return quota.NewTable(limits, func(string) quota.Usage { return quota.Usage{} })
}

func (x *index) setQuotas(t *quota.Table) {
	prefixes := xxhash.New()
	for _, l := range t.Limits() {
		_, _ = fmt.Fprintf(prefixes, "%q", l.Prefix) // never fails
	}
	if x.quotas = t; x.quotaPrefixes != int64(prefixes.Sum64()) {
		x.quotaPrefixes, x.quotasSince = int64(prefixes.Sum64()), x.undo.end
	}
}

// charge counts a record that has just been linked.
func (k *Keyspace) charge(r *record) {
	growth := quota.Usage{Bytes: r.weight(), Revisions: 1}
	if !r.live() {
		growth.Keys = -1
	} else if r.version == 1 {
		growth.Keys = 1
	}
	k.quotas.Add(r.key, growth)
	for i := range k.quotas.Over(r.key) {
		k.foldQuota(i)
	}
}

// quotaOver returns what an undo entry records in the place of a key: one more than the position of its innermost quota.
func (x *index) quotaOver(key []byte) int {
	for i := range x.quotas.Over(key) {
		return i + 1
	}
	return 0
}

// refund gives back what a compaction has freed, which is the undo entries from a position on.
func (k *Keyspace) refund(from undoPosition) {
	if from < k.quotasSince && from < k.uncompacted { // they name the quotas of another table
		k.quotas = quota.NewTable(k.quotas.Limits(), k.Usage)
		return
	}
	freed := make([]quota.Usage, len(k.quotas.Limits())+1)
	var e undoEntry
	for at := from; at < k.uncompacted; at = e.next {
		k.undo.read(at, &e)
		u := &freed[e.quota]
		if u.Bytes -= e.freed(); e.prev.live() {
			u.Revisions--
		}
		if e.deletes {
			u.Revisions--
		}
	}
	for i, l := range k.quotas.Limits() {
		k.quotas.Add([]byte(l.Prefix), freed[i+1])
	}
}

// foldQuota puts a quota's use into the digest, so that a member which counts wrongly is found before it refuses wrongly.
func (k *Keyspace) foldQuota(i int) {
	used := k.quotas.At(i).Used
	for _, n := range [...]int64{used.Bytes, used.Revisions, used.Keys} {
		k.batch.FoldNumber(uint64(n))
	}
}

func (k *Keyspace) foldQuotas() {
	for i := range k.quotas.Limits() {
		k.foldQuota(i)
	}
}

// growth returns what a put adds.
func (v *View) growth(put *pb.PutRequest) quota.Usage {
	u := quota.Usage{Bytes: PutCost(put), Revisions: 1}
	if prev := v.get(put.GetKey(), v.revision); !prev.live() {
		u.Keys = 1
	} else if put.GetIgnoreValue() {
		u.Bytes = prev.weight()
	}
	return u
}

// PutFitsQuotas returns the refusal of the innermost quota that a put would pass, or nil.
func (v *View) PutFitsQuotas(put *pb.PutRequest) error {
	if !v.quotas.Covers(put.GetKey()) {
		return nil
	}
	growth := v.growth(put)
	for i := range v.quotas.Over(put.GetKey()) {
		if err := v.quotas.At(i).Admit(growth); err != nil {
			return err
		}
	}
	return nil
}

// TxnFitsQuotas is PutFitsQuotas for all the puts on the path that a valid txn takes. The keys that it deletes make room
// for others, and their tombstones are never held against it.
func (v *View) TxnFitsQuotas(txn *pb.TxnRequest) error {
	if v.quotas == nil || !v.mayPutUnderQuota(txn) {
		return nil
	}
	p, err := v.choosePath(txn)
	if err != nil {
		return err
	}
	growths := map[int]quota.Usage{}
	var deletions []span
	_ = p.walk(func(op *pb.RequestOp) error { // which fails only if this does
		if del := op.GetRequestDeleteRange(); del != nil {
			deletions = append(deletions, span{del.GetKey(), del.GetRangeEnd()})
		} else if put := op.GetRequestPut(); put != nil {
			growth := v.growth(put)
			for i := range v.quotas.Over(put.GetKey()) {
				sum := growths[i]
				sum.Add(growth)
				growths[i] = sum
			}
		}
		return nil
	})
	for _, i := range slices.Backward(slices.Sorted(maps.Keys(growths))) {
		q, growth := v.quotas.At(i), growths[i]
		if q.Keys != 0 && q.Used.Keys+growth.Keys > q.Keys {
			growth.Keys -= v.countWithin(spanOf([]byte(q.Prefix)), deletions)
		}
		if err := q.Admit(growth); err != nil {
			return err
		}
	}
	return nil
}

func (v *View) mayPutUnderQuota(txn *pb.TxnRequest) bool {
	for _, branch := range branches(txn) {
		for _, op := range branch {
			if inner := op.GetRequestTxn(); inner != nil && v.mayPutUnderQuota(inner) || v.quotas.Covers(op.GetRequestPut().GetKey()) {
				return true
			}
		}
	}
	return false
}

// countWithin returns how many live keys of outer lie in any of some spans, which may overlap.
func (x *index) countWithin(outer span, spans []span) (n int64) {
	parts := make([]ranks, len(spans))
	for i, s := range spans {
		parts[i] = ranksIn(&x.live, s)
	}
	slices.SortFunc(parts, func(a, b ranks) int { return cmp.Compare(a.from, b.from) })
	rest := ranksIn(&x.live, outer)
	for _, part := range parts {
		if from, to := max(part.from, rest.from), min(part.to, rest.to); from < to {
			n, rest.from = n+int64(to-from), to
		}
	}
	return n
}
