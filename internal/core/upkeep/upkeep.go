// Package upkeep decides when a member's files are flushed, compacted and pruned.
package upkeep

import (
	"cmp"
	"context"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
)

// The proof of the log's syncs is made durable this many times in a heartbeat, unless that would take more than one
// part in proofShare of the disk's time.
const (
	proofsPerHeartbeat = 2
	proofShare         = 50
)

// A save of the key index is followed by a pause of so many times its length: before one that many changes have made
// due, and before one that only a compaction has. After a failure the pause is savePatience.
const (
	duePause      = 2
	outdatedPause = 20
	savePatience  = 10 * time.Second
)

// Options configure a Schedule.
type Options struct {
	// Maintain is the pause between steps of datadir.Dir.Maintain, unless there is more to do. Compacted history
	// lingers for one or two times Age, so that live watches can finish with it. Zero means the default.
	Maintain, Prune, Age time.Duration
}

// Schedule has at most one task of each kind under way.
type Schedule struct {
	self  *roster.Self
	opts  Options
	tasks *task.Queue

	maintain, prune, survey, prove timer
	ageAt                          time.Time
	saveDue, saveOutdated          timer
	// unproven is true if the log has been synced since its proof last was.
	unproven bool
}

// timer is when a task is due. It is stopped while the task is under way.
type timer struct {
	at      time.Time
	stopped bool
}

func (t *timer) fires(now time.Time) bool {
	due := !t.stopped && !now.Before(t.at)
	t.stopped = t.stopped || due
	return due
}

// New returns the schedule of a member that has just started.
func New(self *roster.Self, opts Options, tasks *task.Queue) *Schedule {
	opts = Options{cmp.Or(opts.Maintain, 50*time.Millisecond), cmp.Or(opts.Prune, 200*time.Millisecond), cmp.Or(opts.Age, time.Second)}
	return &Schedule{
		self: self, opts: opts, tasks: tasks,
		maintain: timer{at: self.Now.Add(opts.Maintain)}, prune: timer{at: self.Now.Add(opts.Prune)}, ageAt: self.Now.Add(opts.Age),
	}
}

// NextMaintain returns when Step is due, and false while a Maintain is under way. The other tasks take the steps that come.
func (s *Schedule) NextMaintain() (time.Time, bool) { return s.maintain.at, !s.maintain.stopped }

// Synced says that the log has been.
func (s *Schedule) Synced() {
	if !s.unproven && !s.prove.stopped && s.prove.at.Before(s.self.Now) {
		// Not at once, when the reply to this write is on its way, and the next write may be.
		s.prove.at = s.self.Now.Add(s.self.Heartbeat / proofsPerHeartbeat / 2)
	}
	s.unproven = true
}

// Step queues the tasks that are due. A Maintain does not wait behind an apply, where keepFrom's answer would go stale.
func (s *Schedule) Step(applying bool, keepFrom func() uint64) {
	now := s.self.Now
	if !applying && s.maintain.fires(now) {
		t := &task.Maintain{KeepFrom: keepFrom(), Age: !now.Before(s.ageAt)}
		if s.tasks.Add(t); t.Age {
			s.ageAt = now.Add(s.opts.Age)
		}
	}
	if s.prune.fires(now) {
		s.queue(task.Prune, &s.prune, (*datadir.Dir).Prune, func(time.Duration) time.Duration { return s.opts.Prune })
	}
	if s.survey.fires(now) {
		var need datadir.IndexNeed
		survey := func(dir *datadir.Dir) error { dir.Survey(); need = dir.IndexNeed(); return nil }
		s.queue(task.Survey, &s.survey, survey, func(time.Duration) time.Duration { s.saveIndex(need); return s.opts.Prune })
	}
	if s.unproven && s.prove.fires(now) {
		s.unproven = false
		s.queue(task.SyncProof, &s.prove, (*datadir.Dir).SyncProof, func(took time.Duration) time.Duration {
			return min(max(s.self.Heartbeat/proofsPerHeartbeat, proofShare*took), s.self.ElectionTimeout)
		})
	}
}

func (s *Schedule) saveIndex(need datadir.IndexNeed) {
	began := s.self.Now
	if (need != datadir.IndexDue || !s.saveDue.fires(began)) && (need != datadir.IndexOutdated || !s.saveOutdated.fires(began)) {
		return
	}
	s.saveDue.stopped, s.saveOutdated.stopped = true, true
	var saved bool
	s.tasks.Add(&task.Func{
		Kind: task.SaveIndex,
		Do:   func(ctx context.Context, dir *datadir.Dir) error { saved = dir.SaveIndex(ctx); return nil },
		Done: func(error) error {
			now := s.self.Now
			s.saveDue = timer{at: now.Add(duePause * now.Sub(began))}
			if s.saveOutdated = (timer{at: now.Add(max(outdatedPause*now.Sub(began), savePatience))}); !saved {
				s.saveDue.at = now.Add(savePatience)
			}
			return nil
		},
	})
}

// Maintained takes a Maintain that has run.
func (s *Schedule) Maintained(t *task.Maintain) {
	if s.maintain = (timer{at: s.self.Now}); !t.More {
		s.maintain.at = s.self.Now.Add(s.opts.Maintain)
	}
}

// queue runs a task whose error stops the member, and then sets its timer to a pause that may depend on how long it took.
func (s *Schedule) queue(kind task.Kind, t *timer, do func(*datadir.Dir) error, pause func(took time.Duration) time.Duration) {
	began := s.self.Now
	s.tasks.Add(&task.Func{Kind: kind, Do: func(_ context.Context, dir *datadir.Dir) error { return do(dir) }, Done: func(err error) error {
		*t = timer{at: s.self.Now.Add(pause(s.self.Now.Sub(began)))}
		return err
	}})
}
