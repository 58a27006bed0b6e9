package member

import (
	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

var (
	alarmDesc    = prometheus.NewDesc("quoin_alarm", "1 while an alarm is active, as far as this member has applied.", []string{"type"}, nil)
	diskFreeDesc = prometheus.NewDesc("quoin_disk_free_bytes", "Free space on the data directory's disk, or on the log's if that has less.", nil, nil)
)

// roomMetrics reads the alarms and the free disk space when it is scraped.
type roomMetrics struct{ *Member }

func (roomMetrics) Describe(to chan<- *prometheus.Desc) {
	to <- alarmDesc
	to <- diskFreeDesc
}

func (r roomMetrics) Collect(to chan<- prometheus.Metric) {
	view := r.View()
	cluster := view.Cluster()
	view.Release()
	for _, alarm := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
		to <- prometheus.MustNewConstMetric(alarmDesc, prometheus.GaugeValue, truth(cluster.HasAlarm(alarm)), alarm.String())
	}
	if free, err := r.dir.FreeBytes(); err == nil { // a zero would pass for a full disk
		to <- prometheus.MustNewConstMetric(diskFreeDesc, prometheus.GaugeValue, float64(free))
	}
}
