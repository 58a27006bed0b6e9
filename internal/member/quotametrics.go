package member

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	quotaLabels    = []string{"prefix", "resource"}
	quotaUsedDesc  = prometheus.NewDesc("quoin_prefix_quota_used", "The bytes, keys or revisions that a prefix with a quota uses.", quotaLabels, nil)
	quotaLimitDesc = prometheus.NewDesc("quoin_prefix_quota_limit", "The bytes, keys or revisions that a prefix may use. Absent where there is no limit.", quotaLabels, nil)
)

// prefixQuotas lists the quotas when it is scraped. Their number and the length of their prefixes are bounded.
type prefixQuotas struct{ *Member }

func (prefixQuotas) Describe(to chan<- *prometheus.Desc) {
	to <- quotaUsedDesc
	to <- quotaLimitDesc
}

func (p prefixQuotas) Collect(to chan<- prometheus.Metric) {
	view := p.View()
	quotas := view.Quotas().All()
	view.Release()
	for _, q := range quotas {
		// A label must be UTF-8, and two prefixes must never share one.
		quoted := strconv.Quote(q.Prefix)
		prefix := quoted[1 : len(quoted)-1]
		send := func(resource string, used, limit int64) {
			to <- prometheus.MustNewConstMetric(quotaUsedDesc, prometheus.GaugeValue, float64(used), prefix, resource)
			if limit != 0 {
				to <- prometheus.MustNewConstMetric(quotaLimitDesc, prometheus.GaugeValue, float64(limit), prefix, resource)
			}
		}
		send("bytes", q.Used.Bytes, q.Bytes)
		send("keys", q.Used.Keys, q.Keys)
		send("revisions", q.Used.Revisions, q.Revisions())
	}
}
