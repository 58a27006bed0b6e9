package inspect

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/inspect/advice"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/transfer/backup"
)

const (
	// listingWait is how long a survey waits for the location, and listingTimeout how long the listing goes on for later ones.
	listingWait    = time.Second
	listingTimeout = time.Minute
	// listingLife spares the location a listing for each survey of the console.
	listingLife = 3 * time.Second
)

// location is what this member has last read at --backup-url, for when no leader can say what is there.
type location struct {
	backups *backup.Scheduler
	wanted  chan struct{}

	mu     sync.Mutex
	point  *inspectpb.RestorePoint // nil before the first listing, and never changed
	readAt time.Time
	next   chan struct{} // closed when a listing ends
}

func newLocation(backups *backup.Scheduler) *location {
	return &location{backups: backups, wanted: make(chan struct{}, 1), next: make(chan struct{})}
}

func (l *location) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.wanted:
		}
		listing, cancel := context.WithTimeout(ctx, listingTimeout)
		stored, err := l.backups.Stored(listing)
		cancel()
		point := advice.RestorePoint(backupFacts(stored))
		if err != nil {
			point.Error = valid(err.Error())
		}
		l.mu.Lock()
		close(l.next)
		l.point, l.readAt, l.next = point, time.Now(), make(chan struct{})
		l.mu.Unlock()
	}
}

// read lists the location. If that is slow it gives an earlier result, unless that is so old that it would mislead.
func (l *location) read(ctx context.Context) *inspectpb.RestorePoint {
	l.mu.Lock()
	fresh, next := time.Since(l.readAt) < listingLife, l.next
	l.mu.Unlock()
	if !fresh {
		select {
		case l.wanted <- struct{}{}:
		default:
		}
		select {
		case <-next:
		case <-ctx.Done():
		case <-time.After(listingWait):
		}
	}
	return cmp.Or(l.last(), &inspectpb.RestorePoint{Error: "--backup-url is still being listed: ask again"})
}

// last returns a copy of the last result, or nil if there is no recent one.
func (l *location) last() *inspectpb.RestorePoint {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.readAt) > 2*listingTimeout {
		return nil
	}
	return proto.CloneOf(l.point)
}

func backupFacts(b backup.Status) *inspectpb.Backup {
	return &inspectpb.Backup{
		LastFull: unix(b.LastFull), LastShipped: unix(b.LastShipped), Revision: b.Revision, Error: valid(b.Error), Notice: valid(b.Notice),
	}
}

var (
	atRiskRevisions = prometheus.NewDesc("quoin_backup_at_risk_revisions", "Revisions that a restore from --backup-url would lose now.", nil, nil)
	atRiskSeconds   = prometheus.NewDesc("quoin_backup_at_risk_seconds", "The time in which those revisions were written, or 0 if there is none.", nil, nil)
)

// riskCollector speaks on the leader, and on every member while there is none. With no backup at all it is silent.
type riskCollector struct{ *Service }

func (riskCollector) Describe(chan<- *prometheus.Desc) {}

func (c riskCollector) Collect(out chan<- prometheus.Metric) {
	var point *inspectpb.RestorePoint
	switch status, backups := c.member.Status(), c.opts.Backups.Status(); {
	case !backups.LastFull.IsZero():
		point = advice.RestorePoint(backupFacts(backups))
	case status.Leader == 0 || status.Leader == status.ID:
		point = c.location.last()
	}
	if point.GetTime() == 0 {
		return
	}
	view := c.member.View()
	defer view.Release()
	advice.WeighRisk(point, view.Revision(), time.Now().Unix())
	out <- prometheus.MustNewConstMetric(atRiskRevisions, prometheus.GaugeValue, float64(point.AtRiskRevisions))
	out <- prometheus.MustNewConstMetric(atRiskSeconds, prometheus.GaugeValue, float64(point.AtRiskSeconds))
}
