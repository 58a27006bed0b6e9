package policy

import (
	"cmp"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	defaultRevisionGap = 5 * time.Minute
	maxPeriodicGap     = time.Hour
	samplesPerGap      = 10
)

func compactTo(v *roster.View, revision int64) []*command.Command {
	if !v.Leading() || revision <= max(v.State.Compacted(), 1) {
		return nil
	}
	return []*command.Command{{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}}}
}

// KeepRevisions returns the policy that compacts all but the last n revisions, once a gap. Zero means five minutes.
func KeepRevisions(n int64, gap time.Duration) Policy {
	return &revisionCompactor{keep: n, gap: cmp.Or(gap, defaultRevisionGap)}
}

type revisionCompactor struct {
	keep int64
	gap  time.Duration
	next time.Time
}

func (r *revisionCompactor) Step(v *roster.View) []*command.Command {
	if r.next.IsZero() {
		r.next = v.Now.Add(r.gap)
	}
	if v.Now.Before(r.next) {
		return nil
	}
	r.next = v.Now.Add(r.gap)
	return compactTo(v, v.State.Revision()-r.keep)
}

// KeepHistory returns the policy that compacts what is older than retention.
func KeepHistory(retention time.Duration) Policy {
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

func (p *periodicCompactor) Step(v *roster.View) []*command.Command {
	if n := len(p.samples); n == 0 || v.Now.Sub(p.samples[n-1].at) >= p.gap/samplesPerGap {
		p.samples = append(p.samples, revisionSample{v.Now, v.State.Revision()})
	}
	for len(p.samples) > 1 && v.Now.Sub(p.samples[1].at) >= p.retention {
		p.samples = p.samples[1:]
	}
	if v.Now.Sub(p.samples[0].at) < p.retention || v.Now.Before(p.next) {
		return nil
	}
	commands := compactTo(v, p.samples[0].revision)
	if commands != nil {
		p.next = v.Now.Add(p.gap)
	}
	return commands
}
