package sim

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
	"github.com/quoinkv/quoin/internal/state"
)

// lane is the goroutine of one task.Lane. Its first task is under way.
type lane []task.Task

// queue runs a task after a while, and after those before it in its lane.
func (p *process) queue(t task.Task) {
	if batch, ok := t.(*task.Append); ok {
		p.ledger.sawProposed(batch.Batch)
	}
	id := task.LaneOf(t)
	if p.lanes[id] = append(p.lanes[id], t); id == task.Background || len(p.lanes[id]) == 1 {
		p.begin(t)
	} else if len(p.lanes[id]) > task.MaxQueued {
		p.failf("%v has %d tasks in one lane", p, len(p.lanes[id]))
	}
}

func (p *process) begin(t task.Task) {
	delay := p.around(p.cfg.DiskLatency / 2)
	switch t := t.(type) {
	case *task.Append:
		delay = p.diskDelay()
	case *task.Scrub:
		delay = p.around(heartbeat)
	case *task.Func:
		if t.Kind != task.Measure && t.Kind != task.Survey {
			delay = p.diskDelay()
		}
	}
	p.later(delay, func() {
		switch t := t.(type) {
		case *task.Append:
			p.append(t)
		case *task.Apply:
			p.apply(t)
		case *task.Maintain:
			if alive, err := p.perform(t, "flush or compact", CrashDuringFlush); alive {
				p.finish(t, err)
			}
		case *task.Scrub:
			p.scrub(t)
		case *task.Send:
			p.sendSnapshot(t)
		case *task.Func:
			p.runFunc(t)
		}
	})
}

// perform runs a task on the disk, and reports whether the process has lived through that.
func (p *process) perform(t task.Task, doing string, crashed Path) (alive bool, err error) {
	p.lanes[task.Background] = slices.DeleteFunc(p.lanes[task.Background], func(other task.Task) bool { return other == t })
	err = t.Run(context.Background(), p.storage)
	return p.survives(doing, crashed), err
}

// finish gives a task back to the core a moment later, and lets the next of its lane begin.
func (p *process) finish(t task.Task, err error) {
	p.later(p.around(p.cfg.DiskLatency/10), func() {
		if id := task.LaneOf(t); id != task.Background {
			if p.lanes[id] = p.lanes[id][1:]; len(p.lanes[id]) > 0 {
				p.begin(p.lanes[id][0]) // which runs it in a later event
			}
		}
		p.failed = err
		p.do(func(c *core.Core) { c.Finish(t, err) })
		p.failed = nil
		if task.ChangesState(t) && !p.ended {
			p.changed()
		}
	})
}

// releaseViews does for the tasks that will never run what they would have done with their views.
func (p *process) releaseViews() {
	for _, t := range p.lanes[task.Background] {
		if scrub, ok := t.(*task.Scrub); ok {
			scrub.View.Release()
		} else if f, ok := t.(*task.Func); ok && f.Kind == task.Release {
			p.must(f.Run(context.Background(), p.storage))
		}
	}
}

func (p *process) append(t *task.Append) {
	crashed := CrashDuringAppend
	if t.Installs() {
		crashed = CrashDuringSwap
		p.mayCrashWithin(1)
		if p.stagedTainted {
			p.copyDivergence()
		}
	}
	last, err := p.storage.Raft().LastIndex()
	p.must(err)
	lacked := p.lacksEntries()
	// An append may replace entries by older ones, and a crash leaves either.
	for _, m := range t.Batch {
		end := raftlog.Position{Index: m.GetSnapshot().GetMetadata().GetIndex(), Term: m.GetSnapshot().GetMetadata().GetTerm()}
		if n := len(m.GetEntries()); n > 0 {
			end = raftlog.Position{Index: m.GetEntries()[n-1].GetIndex(), Term: m.GetEntries()[n-1].GetTerm()}
		}
		if end.Index != 0 && end.Before(p.synced) && !lacked {
			p.synced = end
		}
	}
	alive, err := p.perform(t, "append", crashed)
	if !alive {
		return
	}
	if err == nil && t.Synced && !p.lacksEntries() {
		p.synced = endOfLog(p.storage)
	}
	if lacked && !p.lacksEntries() {
		p.reachIf(p.status.Leader != raft.None, RefilledByLeader)
		p.reachIf(p.status.Leader == raft.None, RefilledByPeers)
	}
	switch {
	case err != nil:
	case t.Installs():
		p.notef("%v installs a snapshot at index %d", p, t.Batch[0].GetSnapshot().GetMetadata().GetIndex())
		p.reach(SnapshotInstalled)
		p.reachIf(!p.hub.Idle(), SnapshotDuringWatch)
		p.look(func(view *state.View) { p.ledger.checkState(p.node, view) })
	default:
		p.reachIf(slices.ContainsFunc(t.Batch, func(m *raftpb.Message) bool {
			return len(m.GetEntries()) > 0 && m.GetEntries()[0].GetIndex() <= last
		}), Overwritten)
	}
	p.finish(t, err)
}

func (p *process) apply(t *task.Apply) {
	entries := t.Entries
	if p.diverge {
		t.Entries = p.tamper(entries)
	}
	err := t.Run(context.Background(), p.storage)
	// Also if the process ends here: a rise of the level is flushed within Apply, so these may be on disk already.
	for i := range t.Result.Entries {
		p.applied = max(p.applied, t.Result.Entries[i].Index)
		p.ledger.sawApplied(p.node, entries[i], &t.Result.Entries[i])
	}
	if p.survives("apply", CrashDuringAppend) {
		p.finish(t, err)
	}
}

func (p *process) scrub(t *task.Scrub) {
	alive, err := p.perform(t, "scrub", CrashDuringFlush)
	if !alive {
		return
	}
	if err == nil {
		p.ledger.checkHash(p.node, t.Index, t.Hash)
	} else {
		p.excuse("scrub", err)
		p.reachIf(errors.Is(err, pebblestore.ErrDamaged), ScrubFoundDamage)
		p.reachIf(errors.As(err, new(*raftlog.DamageError)), ScrubFoundLogDamage)
	}
	p.finish(t, err)
}

func (p *process) runFunc(t *task.Func) {
	crashed := CrashDuringFlush
	switch t.Kind {
	case task.Purge:
		crashed = CrashDuringPurge
		p.mayCrashWithin(10)
	case task.Discard:
		crashed = CrashDuringStaging
		p.reach(SnapshotDeclined)
	case task.Measure:
		if p.disk.Room() == simdisk.Limited {
			p.storage.Survey() // which waits for Pebble's deletions
			p.disk.Recount()
		}
	case task.MarkVerified:
		p.reach(CopyVerified)
	}
	alive, err := p.perform(t, string(t.Kind), crashed)
	if !alive {
		return
	}
	p.fenceSaved = p.fenceSaved || t.Kind == task.SaveFence && err == nil
	if err != nil && !errors.Is(err, datadir.ErrPurgeOvertaken) {
		p.excuse(string(t.Kind), err)
	}
	p.finish(t, err)
}
