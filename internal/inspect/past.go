package inspect

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
)

const (
	recentWindow   = 10 * time.Minute
	sampleInterval = 30 * time.Second
)

// past keeps samples of the member's own metrics, so that a finding is about
// the last ten minutes and says the same as a dashboard would.
type past struct {
	metrics prometheus.Gatherer

	mu sync.Mutex
	// base is the newest sample that is older than the window. At first it is all zeros, as the counters were.
	base    sample
	samples []sample
}

type sample struct {
	at                          time.Time
	fsyncs                      *dto.Histogram
	leaderChanges, droppedLines float64
}

func (p *past) take(now time.Time) sample {
	s := sample{at: now}
	families, _ := p.metrics.Gather() // it returns what it could gather beside any error
	for _, family := range families {
		switch first := family.Metric[0]; family.GetName() {
		case "etcd_disk_wal_fsync_duration_seconds":
			s.fsyncs = first.Histogram
		case "etcd_server_leader_changes_seen_total":
			s.leaderChanges = first.Counter.GetValue()
		case "quoin_log_dropped_lines_total":
			s.droppedLines = first.Counter.GetValue()
		}
	}
	return s
}

// remember keeps a sample. It is called once every sampleInterval.
func (p *past) remember(now time.Time) {
	s := p.take(now)
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.samples = append(p.samples, s); now.Sub(p.samples[0].at) >= recentWindow; {
		p.base, p.samples = p.samples[0], p.samples[1:]
	}
}

func (p *past) recent(now time.Time) *inspectpb.Recent {
	p.mu.Lock()
	base := p.base
	p.mu.Unlock()
	latest := p.take(now)
	fsyncs := latest.fsyncs.GetSampleCount() - base.fsyncs.GetSampleCount()
	r := &inspectpb.Recent{
		Fsyncs:          uint32(fsyncs),
		LeaderChanges:   uint32(latest.leaderChanges - base.leaderChanges),
		DroppedLogLines: uint32(latest.droppedLines - base.droppedLines),
	}
	for i, bucket := range latest.fsyncs.GetBucket() {
		within := bucket.GetCumulativeCount()
		if base.fsyncs != nil {
			within -= base.fsyncs.Bucket[i].GetCumulativeCount()
		}
		if r.FsyncP99Seconds = bucket.GetUpperBound(); 100*within >= 99*fsyncs {
			break
		}
	}
	return r
}
