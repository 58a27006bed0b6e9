package format

import "github.com/quoinkv/quoin/internal/state/quota"

func encodeQuota(l quota.Limit) *Quota {
	return &Quota{Prefix: []byte(l.Prefix), Bytes: l.Bytes, Keys: l.Keys}
}

func decodeQuota(q *Quota) quota.Limit {
	return quota.Limit{Prefix: string(q.GetPrefix()), Bytes: q.GetBytes(), Keys: q.GetKeys()}
}

func encodeQuotas(limits *quota.Limits) *Quotas {
	if limits == nil {
		return nil
	}
	encoded := new(Quotas)
	for _, l := range *limits {
		encoded.All = append(encoded.All, encodeQuota(l))
	}
	return encoded
}

func decodeQuotas(encoded *Quotas) *quota.Limits {
	if encoded == nil {
		return nil
	}
	var limits quota.Limits
	for _, q := range encoded.All {
		limits = append(limits, decodeQuota(q))
	}
	return &limits
}
