package core

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	revisionCompactionGap = 5 * time.Minute
	maxPeriodicGap        = time.Hour
	samplesPerGap         = 10
)

func compactTo(o *Outlook, revision int64) []*command.Command {
	if !o.Leading || revision <= max(o.View.Compacted(), 1) {
		return nil
	}
	return []*command.Command{{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}}}
}

// KeepRevisions returns the duty that compacts all but the last n revisions, every five minutes.
func KeepRevisions(n int64) Duty { return &revisionCompactor{keep: n} }

type revisionCompactor struct {
	keep int64
	next time.Time
}

func (r *revisionCompactor) Step(o *Outlook) []*command.Command {
	if r.next.IsZero() {
		r.next = o.Now.Add(revisionCompactionGap)
	}
	if o.Now.Before(r.next) {
		return nil
	}
	r.next = o.Now.Add(revisionCompactionGap)
	return compactTo(o, o.View.Revision()-r.keep)
}

// KeepHistory returns the duty that compacts what is older than retention.
func KeepHistory(retention time.Duration) Duty {
	return &periodicCompactor{retention: retention, gap: min(retention, maxPeriodicGap)}
}

// periodicCompactor notes the revision as time passes. Followers do too, so that a new leader can carry on.
type periodicCompactor struct {
	retention, gap time.Duration
	samples        []revisionSample
	next           time.Time
}

type revisionSample struct {
	at       time.Time
	revision int64
}

func (p *periodicCompactor) Step(o *Outlook) []*command.Command {
	if n := len(p.samples); n == 0 || o.Now.Sub(p.samples[n-1].at) >= p.gap/samplesPerGap {
		p.samples = append(p.samples, revisionSample{o.Now, o.View.Revision()})
	}
	for len(p.samples) > 1 && o.Now.Sub(p.samples[1].at) >= p.retention {
		p.samples = p.samples[1:]
	}
	if o.Now.Sub(p.samples[0].at) < p.retention || o.Now.Before(p.next) {
		return nil
	}
	commands := compactTo(o, p.samples[0].revision)
	if commands != nil {
		p.next = o.Now.Add(p.gap)
	}
	return commands
}
