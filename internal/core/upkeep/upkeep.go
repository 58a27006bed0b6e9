// Package upkeep decides when a member's files are flushed, compacted, pruned and measured.
package upkeep

import (
	"cmp"
	"context"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
)

// Options configure a Schedule.
type Options struct {
	// Maintain is the pause between steps of datadir.Dir.Maintain, unless there is more to do. Compacted history
	// lingers for one or two times Age, so that live watches can finish with it. Zero means the default.
	Maintain, Prune, Age time.Duration
}

// Schedule has at most one task of each kind under way.
type Schedule struct {
	self     *roster.Self
	opts     Options
	tasks    *task.Queue
	measured func(used, free uint64)

	maintain, prune, measure timer
	ageAt                    time.Time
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

// New returns the schedule of a member that has just started. measured is told of the disk's bytes.
func New(self *roster.Self, opts Options, tasks *task.Queue, measured func(used, free uint64)) *Schedule {
	opts = Options{cmp.Or(opts.Maintain, 50*time.Millisecond), cmp.Or(opts.Prune, 200*time.Millisecond), cmp.Or(opts.Age, time.Second)}
	return &Schedule{
		self: self, opts: opts, tasks: tasks, measured: measured,
		maintain: timer{at: self.Now.Add(opts.Maintain)}, prune: timer{at: self.Now.Add(opts.Prune)}, ageAt: self.Now.Add(opts.Age),
	}
}

// NextMaintain returns when Step is due, and false while a Maintain is under way. The other tasks take the steps that come.
func (s *Schedule) NextMaintain() (time.Time, bool) { return s.maintain.at, !s.maintain.stopped }

// Step queues the tasks that are due. A Maintain does not wait behind an apply, where keepFrom's answer would go stale.
func (s *Schedule) Step(applying bool, keepFrom func() uint64) {
	if !applying && s.maintain.fires(s.self.Now) {
		t := &task.Maintain{KeepFrom: keepFrom(), Age: !s.self.Now.Before(s.ageAt)}
		if s.tasks.Add(t); t.Age {
			s.ageAt = s.self.Now.Add(s.opts.Age)
		}
	}
	if s.prune.fires(s.self.Now) {
		s.queuePrune()
	}
	if s.measure.fires(s.self.Now) {
		s.queueMeasure()
	}
}

// Maintained takes a Maintain that has run.
func (s *Schedule) Maintained(t *task.Maintain) {
	if s.maintain = (timer{at: s.self.Now}); !t.More {
		s.maintain.at = s.self.Now.Add(s.opts.Maintain)
	}
}

func (s *Schedule) queuePrune() {
	s.tasks.Add(&task.Func{Kind: task.Prune, Do: func(_ context.Context, dir *datadir.Dir) error { return dir.Prune() }, Done: func(err error) error {
		s.prune = timer{at: s.self.Now.Add(s.opts.Prune)}
		return err
	}})
}

func (s *Schedule) queueMeasure() {
	var used, free uint64
	next := s.self.Now.Add(s.self.Heartbeat)
	s.tasks.Add(&task.Func{Kind: task.Measure, Do: func(_ context.Context, dir *datadir.Dir) (err error) {
		dir.AdjustPace()
		used = uint64(dir.DiskBytes())
		free, err = dir.FreeBytes()
		return err
	}, Done: func(err error) error {
		// Where the file system cannot say, there is no reserve, and a full disk stops the member.
		if s.measure = (timer{at: next}); err == nil {
			s.measured(used, free)
		}
		return nil
	}})
}
