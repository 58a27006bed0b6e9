package room

import (
	"context"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/task"
)

// disk is the last measurement, less what has been written since. Writers can fill a small disk between two heartbeats.
type disk struct {
	space datadir.Space
	// measured is false where the file system cannot say. There is then no reserve.
	measured   bool
	low, ample bool
	// halfSpent is true while less than half of the reserve is left.
	halfSpent bool

	// taken counts the bytes of all entries that were queued for the log, written those that it has, and seen those
	// that it had when the last measurement began.
	taken, written, seen int64
	measuring            bool
	measureAt            time.Time
}

// left returns what will be free on the state's disk, once the log and the state both have every entry.
func (d *disk) left() int64 { return d.space.State.Free - d.space.Owed - 2*(d.taken-d.seen) }

// logLeft is the same for the log's disk, where that is another. It is no less than left otherwise.
func (d *disk) logLeft() int64 { return d.space.Log.Free - (d.taken - d.seen) }

// below reports whether either disk has less left than one of its thresholds.
func (d *disk) below(threshold func(datadir.Disk) int64) bool {
	return d.measured && (d.left() < threshold(d.space.State) || d.logLeft() < threshold(d.space.Log))
}

func (d *disk) exhausted() bool { return d.below(datadir.Disk.Floor) }

func halfReserve(disk datadir.Disk) int64 { return (disk.Reserve() + 1) / 2 }

// measuredHalfSpent leaves out what has yet to be written. Under load that is counted too high, by up to a small disk's reserve.
func (d *disk) measuredHalfSpent() bool {
	return d.measured && (d.space.State.Free < halfReserve(d.space.State) || d.space.Log.Free < halfReserve(d.space.Log))
}

// relieve ends low, unless the disk is below its reserve.
func (d *disk) relieve() { d.low = d.low && d.below(datadir.Disk.Reserve) }

// shortest returns the disk that is furthest from ample room, and how far.
func (d *disk) shortest() (datadir.Disk, int64) {
	state, log := d.space.State.Ample()-d.left(), d.space.Log.Ample()-d.logLeft()
	if log > state {
		return d.space.Log, log
	}
	return d.space.State, state
}

// holds names what a disk is for. Its path is not for every client to see.
func (d *disk) holds(disk datadir.Disk) string {
	if disk == d.space.State {
		return "data directory"
	}
	return "--wal-dir"
}

// bears reports whether the state may grow by so much, or a copy of that size be written.
func (d *disk) bears(bytes int64) bool {
	return !d.measured || bytes <= max(d.left()-d.space.State.Floor(), d.left()/2, 0)
}

// lacks returns how much more room it takes to bear a state of so many bytes, which may grow a little while somebody
// frees that. Freeing room raises the floor, by a sixteenth at most.
func (d *disk) lacks(bytes int64) int64 {
	lack := bytes + bytes/16 + d.space.State.Floor() - d.left()
	return lack + lack/15
}

// ampleWith reports whether there would be ample room with a state of this size in the place of the member's own.
func (d *disk) ampleWith(copyBytes int64) bool {
	logIsAmple := d.space.Log == d.space.State || d.logLeft() >= d.space.Log.Ample()
	return !d.low || logIsAmple && d.left()+d.space.Copy-copyBytes >= d.space.State.Ample()
}

// judge reports whether a threshold has been crossed.
func (d *disk) judge() (changed bool) {
	was, wasAmple, wasHalfSpent := d.low, d.ample, d.halfSpent
	d.ample, d.halfSpent = !d.below(datadir.Disk.Ample), d.below(halfReserve)
	// A snapshot may borrow the reserve, since one of the two states is about to go.
	d.low = !d.ample && (was || d.below(datadir.Disk.Reserve) && (!d.space.Replacing || d.exhausted()))
	return d.low != was || d.ample != wasAmple || d.halfSpent != wasHalfSpent
}

// Appending takes a batch that is about to be written to the log, and reports whether that changes how the member stands.
func (k *Keeper) Appending(batch []*raftpb.Message) (changed bool) {
	for _, m := range batch {
		k.disk.taken += replica.EntryBytes(m)
	}
	return k.disk.measured && k.disk.judge()
}

// Appended says that the log has that batch.
func (k *Keeper) Appended() { k.disk.written = k.disk.taken }

// Measure queues a measurement once a heartbeat, and sooner if much has been written.
func (k *Keeper) Measure() {
	d := &k.disk
	if d.measuring || k.self.Now.Before(d.measureAt) && (!d.measured || d.written-d.seen <= min(d.space.State.Reserve(), d.space.Log.Reserve())/16) {
		return
	}
	d.measuring, d.measureAt = true, k.self.Now.Add(k.self.Heartbeat)
	var space datadir.Space
	seen := d.written
	k.tasks.Add(&task.Func{Kind: task.Measure, Do: func(_ context.Context, dir *datadir.Dir) (err error) {
		space, err = dir.Measure()
		return err
	}, Done: func(err error) error {
		if d.space, d.seen, d.measured, d.measuring = space, seen, err == nil, false; d.judge() {
			k.changed()
		}
		return nil
	}})
}
