package datadir

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	maxReserveBytes = 512 << 20
	maxBallastBytes = 32 << 20
	// The log's limits shrink with the disk, but not below this.
	minLogLimitBytes = 1 << 20
)

// Space is a member's files against their disk, in bytes.
type Space struct {
	Used, Free int64
	// Owed is what the state has yet to write for the entries in the log.
	Owed int64
	// Copy is about what another member needs for a snapshot of the state.
	Copy int64
	// Replacing is true while a second state is on the disk, coming or going.
	Replacing bool
}

// Reserve is the room that is kept for deletes and compaction: a quarter of what the member has, up to a limit.
func (s Space) Reserve() int64 { return max(min((s.Used+s.Free)/4, maxReserveBytes), 1) }

// Ample is the room at which a member that was below its reserve is out of trouble.
func (s Space) Ample() int64 { return s.Reserve() + s.Reserve()/2 }

// Floor is the last of the reserve.
func (s Space) Floor() int64 { return max(s.Reserve()/4, 1) }

// space is what Measure keeps.
type space struct {
	last atomic.Pointer[Space]
	// ballast is the size of that file, or zero if this process has not allocated it.
	ballast int64
}

// DiskBytes returns the size of the log, and that of the state in use at the last Survey.
func (d *Dir) DiskBytes() int64 { return d.log.DiskBytes() + d.state().diskBytes.Load() }

// Survey asks Pebble for the state's size, and tells it of the free space. It can wait for a disk that is full.
func (d *Dir) Survey() {
	l := d.state()
	l.store.AdjustPace()
	size := l.store.DiskBytes()
	l.diskBytes.Store(size)
	if s := d.space.last.Load(); s != nil {
		l.store.SetRoom(s.Free, size)
	}
}

// FreeBytes returns the space that is left on the data directory's disk, or on the log's if that has less.
func (d *Dir) FreeBytes() (int64, error) { return d.files.freeBytes() }

func (d *directory) freeBytes() (int64, error) {
	data, err := d.FS.GetDiskUsage(d.root)
	free := data.AvailBytes
	if err == nil && d.LogDir != "" {
		data, err = d.FS.GetDiskUsage(d.logPath())
	}
	return int64(min(free, data.AvailBytes, 1<<60)), err
}

// Measure returns the member's space, and fits the log and the ballast to it. It never waits for the disk to have
// room. One call may run at a time.
func (d *Dir) Measure() (Space, error) {
	free, err := d.FreeBytes()
	if err != nil {
		return Space{}, err
	}
	d.mu.RLock()
	l, replacing := d.current, len(d.staged)+len(d.retired) > 0
	view := l.machine.View()
	d.mu.RUnlock()
	defer view.Release()
	s := Space{Used: d.DiskBytes() + d.space.ballast, Free: free, Owed: d.log.Bytes(l.flushed.Load(), math.MaxUint64), Replacing: replacing}
	// The files hold garbage, and the rows are not compressed, so either figure is too high.
	s.Copy = min(l.diskBytes.Load()+s.Owed, view.Size()+view.IndexBytes())
	d.space.last.Store(&s)
	d.log.LimitSegments(int(d.logLimit(maxUnflushedBytes, 32)))
	d.adjustBallast(s)
	return s, nil
}

// logLimit returns a bound on a part of the log: most, or a share of the member's room, or half of what is free.
func (d *Dir) logLimit(most, share int64) int64 {
	if s := d.space.last.Load(); s != nil {
		return min(most, max(min((s.Used+s.Free)/share, s.Free/2), minLogLimitBytes))
	}
	return most
}

// adjustBallast keeps a file that does nothing but take room, and gives that back when the disk has no other. So
// whatever has filled the disk, the member can start, delete and compact. A file system that cannot allocate has none.
func (d *Dir) adjustBallast(s Space) {
	path, size := d.files.path(ballastName), min((s.Used+s.Free)/16, maxBallastBytes)
	switch {
	case s.Free < min(s.Floor(), maxBallastBytes):
		d.space.ballast = 0
		d.files.dropBallast()
	case d.space.ballast == 0 && s.Free >= s.Ample()+size:
		d.space.ballast = size
		if f, err := d.files.StageFS.OpenReadWrite(path, vfs.WriteCategoryUnspecified); err == nil {
			_, _ = f.Preallocate(0, size), f.Close()
		}
	}
}

func (d *directory) dropBallast() {
	if d.FS.Remove(d.path(ballastName)) == nil {
		d.Logger.Warn("the disk is full, so the room that was held back for deletes and compaction is now in use")
	}
}

// makeRoomToStart comes before the first write.
func (d *directory) makeRoomToStart() {
	if free, err := d.freeBytes(); err == nil && free < maxBallastBytes {
		d.dropBallast()
	}
}

func withRoomAdvice(err error) error {
	if !durable.Full(err) {
		return err
	}
	return fmt.Errorf("%w: nothing is damaged; free %d MiB on that disk, and start again", err, maxBallastBytes>>20)
}
