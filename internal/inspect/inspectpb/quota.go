package inspectpb

//go:generate go run ../../tools/protogen quota.proto

import "github.com/quoinkv/quoin/internal/state/quota"

// DescribeQuota returns a quota as clients get it.
func DescribeQuota(q quota.Quota) *PrefixQuota {
	return &PrefixQuota{
		Prefix: []byte(q.Prefix), UsedBytes: q.Used.Bytes, UsedKeys: q.Used.Keys, UsedRevisions: q.Used.Revisions,
		LimitBytes: q.Bytes, LimitKeys: q.Keys, LimitRevisions: q.Revisions(),
	}
}

// DescribeQuotas describes each of a table's.
func DescribeQuotas(t *quota.Table) (all []*PrefixQuota) {
	for _, q := range t.All() {
		all = append(all, DescribeQuota(q))
	}
	return all
}

// A Resource is one of the things that a quota limits.
type Resource struct {
	Name        string
	Used, Limit int64
}

// Resources returns them all, limited or not.
func (q *PrefixQuota) Resources() [3]Resource {
	return [...]Resource{{"bytes", q.UsedBytes, q.LimitBytes}, {"keys", q.UsedKeys, q.LimitKeys}, {"revisions", q.UsedRevisions, q.LimitRevisions}}
}

// Percent is zero where there is no limit.
func (r Resource) Percent() float64 {
	if r.Limit == 0 {
		return 0
	}
	return 100 * float64(r.Used) / float64(r.Limit)
}

// Fullest returns the resource that is nearest to its limit.
func (q *PrefixQuota) Fullest() (fullest Resource) {
	for _, r := range q.Resources() {
		if r.Percent() >= fullest.Percent() {
			fullest = r
		}
	}
	return fullest
}
