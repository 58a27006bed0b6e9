// Package upkeep decides when a member's files are flushed, compacted, pruned and measured.
package upkeep

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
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
	// KeepFrom returns the index from which the log should be kept, or zero.
	KeepFrom func() uint64
	// Damaged is told of a checksum that failed in the state, and Measured of the bytes used and free.
	Damaged  func(error)
	Measured func(used, free uint64)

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

// New returns the schedule of a member that has just started. The caller sets its functions.
func New(self *roster.Self, opts Options, tasks *task.Queue) *Schedule {
	opts = Options{cmp.Or(opts.Maintain, 50*time.Millisecond), cmp.Or(opts.Prune, 200*time.Millisecond), cmp.Or(opts.Age, time.Second)}
	return &Schedule{
		self: self, opts: opts, tasks: tasks,
		maintain: timer{at: self.Now.Add(opts.Maintain)}, prune: timer{at: self.Now.Add(opts.Prune)}, ageAt: self.Now.Add(opts.Age),
	}
}

// NextMaintain returns when Step is due, and false while it waits for a task. The other tasks take the steps that come.
func (s *Schedule) NextMaintain() (time.Time, bool) { return s.maintain.at, !s.maintain.stopped }

// Step queues the tasks that are due.
func (s *Schedule) Step() {
	if s.maintain.fires(s.self.Now) {
		s.queueMaintain()
	}
	if s.prune.fires(s.self.Now) {
		s.queuePrune()
	}
	if s.measure.fires(s.self.Now) {
		s.queueMeasure()
	}
}

func (s *Schedule) queueMaintain() {
	keepFrom, ages, more := s.KeepFrom(), !s.self.Now.Before(s.ageAt), false
	if ages {
		s.ageAt = s.self.Now.Add(s.opts.Age)
	}
	s.tasks.Add(&task.Func{Kind: task.Maintain, Do: func(_ context.Context, dir *datadir.Dir) (err error) {
		if ages {
			dir.Age()
		}
		more, err = dir.Maintain(keepFrom)
		return err
	}, Done: func(err error) error {
		if s.maintain = (timer{at: s.self.Now}); !more {
			s.maintain.at = s.self.Now.Add(s.opts.Maintain)
		}
		if errors.Is(err, pebblestore.ErrDamaged) {
			s.Damaged(err) // as for a read that finds damage: the member keeps its vote, and stays up to say what to do
			return nil
		}
		return err
	}})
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
			s.Measured(used, free)
		}
		return nil
	}})
}
