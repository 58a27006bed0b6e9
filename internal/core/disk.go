package core

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/agreement"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/refill"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/task"
	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
)

// Finish takes a task that has run, and its error.
func (c *Core) Finish(t task.Task, err error) {
	switch t := t.(type) {
	case *task.Append:
		c.appended(t, err)
	case *task.Apply:
		c.applied(t.Result, err)
	case *task.Maintain:
		if c.upkeep.Maintained(t); errors.Is(err, pebblestore.ErrDamaged) {
			c.Damaged(err) // as for a read that finds damage: the member keeps its vote, and stays up to say what to do
		} else if err != nil {
			c.stop(fmt.Errorf("maintain the data directory: %w", err))
		}
	case *task.Scrub:
		c.scrubbed(t, err)
	case *task.Send:
		c.snapshots.sent(t.Request.GetTo(), err)
	case *task.Receive:
		if c.send(c.snapshots.received(t.Message, err)); errors.Is(err, keyring.ErrWrongKey) {
			c.stop(err) // no later snapshot would open either
		} else if durable.Full(err) {
			c.room.SnapshotOverflowed(t.Message.GetTerm(), t.Read)
			c.roomChanged()
		}
	case *task.Func:
		if t.Done != nil {
			err = t.Done(err)
		}
		if err != nil {
			c.stop(fmt.Errorf("%s: %w", t.Kind, err))
		}
	}
}

func (c *Core) appended(t *task.Append, err error) {
	if err != nil {
		c.stop(fmt.Errorf("write the Raft log: %w", err))
		return
	}
	if c.gate.Installing() {
		// This may be the last view of the replaced state, and to close that takes a while.
		old := c.self.State
		c.out.Tasks.Add(&task.Func{Kind: task.Release, Do: func(context.Context, *datadir.Dir) error { old.Release(); return nil }})
		c.self.State = c.cfg.Dir.View()
		c.agreement = agreement.NewChecker(c.self.State, c.cfg.Dir.Unverified(), c.cfg.Logger)
		c.cfg.Logger.Info("caught up by snapshot", "index", c.self.State.Index())
	}
	if c.room.Appended(); t.Synced {
		c.upkeep.Synced()
	}
	if c.refill.Appended() && c.self.Raft.Leader == raft.None {
		c.failover.Prolong(&c.self, c.gate.Status().Term)
	}
	c.send(c.gate.Appended())
}

func (c *Core) applied(applied state.Applied, err error) {
	if _, unreadable := errors.AsType[*command.UnreadableError](err); err != nil && !unreadable {
		c.stop(fmt.Errorf("apply the log: %w", err))
		return
	}
	c.self.State.Release()
	c.self.State = c.cfg.Dir.View()
	c.agreement.Applied(applied.Entries)
	c.leases.Follow(applied.Leases)
	c.gate.Applied(applied.Entries)
	if err != nil {
		c.self.Halted = fmt.Sprintf("apply has stopped at index %d: %v", c.self.State.Index()+1, err)
		c.leases.Fail(replica.ErrHalted)
	}
}

func (c *Core) scrubbed(t *task.Scrub, err error) {
	c.scrubs.Done()
	if damage, found := errors.AsType[*raftlog.DamageError](err); found {
		refill.WarnOfUnneeded(c.cfg.Logger, damage)
		err = nil
	}
	switch {
	case !c.agreement.Covers(t.Index): // what was wrong with a replaced state says nothing of this one
	case err == nil && t.Mixed: // the members' states need not be equal byte for byte
	case err == nil:
		c.agreement.Scrubbed(t.Index, t.Hash)
	case errors.Is(err, pebblestore.ErrDamaged):
		c.Damaged(err)
	default:
		// A shortage of file descriptors, say.
		c.cfg.Logger.Error("the scrub failed; if it names damage, this member may not start again and should be replaced", "error", err)
	}
}

// Damaged says that the stored state failed a checksum.
func (c *Core) Damaged(err error) { c.Fence(fmt.Sprintf("its state on disk is damaged (%v)", err)) }

// Fence says that the state is not to be trusted.
func (c *Core) Fence(reason string) {
	c.fence(agreement.Verdict{Index: c.self.State.Index(), Reason: reason})
}
