package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
)

const (
	maxReserveBytes = 512 << 20
	// MaxAmple is the most that Disk.Ample can be.
	MaxAmple        = maxReserveBytes + maxReserveBytes/2
	maxBallastBytes = 32 << 20
	probeBytes      = 16 << 10
	// The log's limits shrink with the disk, but not below this.
	minLogLimitBytes = 1 << 20
)

// Disk is a member's files on one disk, and what is left there, in bytes.
type Disk struct {
	Path       string
	Used, Free int64
}

// Reserve is the room that is kept for deletes and compaction: a quarter of what the member has, up to a limit.
func (d Disk) Reserve() int64 { return max(min((d.Used+d.Free)/4, maxReserveBytes), 1) }

// Ample is the room at which a member that was below its reserve is out of trouble.
func (d Disk) Ample() int64 { return d.Reserve() + d.Reserve()/2 }

// Floor is the last of the reserve.
func (d Disk) Floor() int64 { return max(d.Reserve()/4, 1) }

// Space is a member's files against their disks.
type Space struct {
	// Log is State, unless the log has a directory of its own.
	State, Log Disk
	// Owed is what the state has yet to write for the entries in the log.
	Owed int64
	// Copy is about what another member needs for a snapshot of the state.
	Copy int64
	// Replacing is true while a second state is on the disk, coming or going.
	Replacing bool
}

// space is what Measure keeps.
type space struct {
	last atomic.Pointer[Space]
	// Each is the size of a ballast, or zero if this process has not allocated it.
	ballast, logBallast int64
}

// DiskBytes returns the size of the log, and that of the state in use at the last Survey.
func (d *Dir) DiskBytes() int64 { return d.log.DiskBytes() + d.state().diskBytes.Load() }

// Survey asks Pebble for the state's size, and tells it of the free space. It can wait for a disk that is full.
func (d *Dir) Survey() {
	l := d.state()
	l.store.AdjustPace()
	size := l.store.DiskBytes()
	l.diskBytes.Store(size + l.savedIndex.Load().bytes)
	if s := d.space.last.Load(); s != nil {
		l.store.SetRoom(s.State.Free, size)
	}
}

// FreeBytes returns the space that is left on the data directory's disk, or on the log's if that has less.
func (d *Dir) FreeBytes() (int64, error) {
	data, dataErr := d.files.freeAt(d.files.root)
	log, logErr := d.files.freeAt(d.files.logPath())
	return min(data, log), cmp.Or(dataErr, logErr)
}

func (d *directory) freeAt(path string) (int64, error) {
	usage, err := d.FS.GetDiskUsage(path)
	return int64(min(usage.AvailBytes, 1<<60)), err
}

// Measure returns the member's space, and fits the log and the ballast to it. It never waits for the disk to have
// room. One call may run at a time.
func (d *Dir) Measure() (Space, error) {
	free, err := d.files.freeAt(d.files.root)
	if err != nil {
		return Space{}, err
	}
	d.mu.RLock()
	l, replacing := d.current, len(d.staged)+len(d.retired) > 0
	view := l.machine.View()
	d.mu.RUnlock()
	defer view.Release()
	s := Space{Owed: d.log.Bytes(l.flushed.Load(), math.MaxUint64), Replacing: replacing}
	s.State = Disk{d.files.root, l.diskBytes.Load() + d.space.ballast, free}
	if d.files.LogDir == "" {
		s.State.Used += d.log.DiskBytes()
		s.Log = s.State
	} else {
		s.Log = Disk{Path: d.files.logPath(), Used: d.log.DiskBytes() + d.space.logBallast}
		if s.Log.Free, err = d.files.freeAt(s.Log.Path); err != nil {
			return Space{}, err
		}
		d.files.adjustBallast(s.Log, &d.space.logBallast)
	}
	// The files hold garbage, and the rows are not compressed, so either figure is too high.
	s.Copy = min(l.diskBytes.Load()+s.Owed, view.StoredBytes())
	d.space.last.Store(&s)
	d.log.LimitSegments(int(d.logLimit(maxUnflushedBytes, 32)))
	d.files.adjustBallast(s.State, &d.space.ballast)
	return s, nil
}

// logLimit returns a bound on a part of the log: most, or a share of the member's room, or half of what is free.
func (d *Dir) logLimit(most, share int64) int64 {
	if s := d.space.last.Load(); s != nil {
		return min(most, max(min((s.Log.Used+s.Log.Free)/share, s.Log.Free/2), minLogLimitBytes))
	}
	return most
}

// adjustBallast keeps a file that does nothing but take room, and gives that back when the disk has no other. So
// whatever has filled the disk, the member can start, delete and compact. A file system that cannot allocate has none.
func (d *directory) adjustBallast(disk Disk, held *int64) {
	switch size := min((disk.Used+disk.Free)/16, maxBallastBytes); {
	case disk.Free < min(disk.Floor(), maxBallastBytes):
		*held = 0
		d.dropBallast(disk.Path)
	case *held == 0 && disk.Free >= disk.Ample()+size:
		*held = size
		if f, err := d.StageFS.OpenReadWrite(d.FS.PathJoin(disk.Path, ballastName), vfs.WriteCategoryUnspecified); err == nil {
			_, _ = f.Preallocate(0, size), f.Close()
		}
	}
}

func (d *directory) dropBallast(dir string) (dropped bool) {
	if dropped = d.FS.Remove(d.FS.PathJoin(dir, ballastName)) == nil; dropped {
		d.Logger.Warn("the disk is full, so the room that was held back for deletes and compaction is now in use", "path", dir)
	}
	return dropped
}

// dropBallasts reports whether that has made any room.
func (d *directory) dropBallasts() bool {
	data, log := d.dropBallast(d.root), d.dropBallast(d.logPath())
	return data || log
}

// probe tries for the room that Pebble needs to open. If that failed, its goroutines could never be ended.
func (d *directory) probe() error {
	path := d.path(probeName)
	f, err := d.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, probeBytes))
	return errors.Join(err, f.Close(), d.FS.Remove(path))
}

func withRoomAdvice(err error) error {
	if !durable.Full(err) {
		return err
	}
	return fmt.Errorf("%w: nothing is damaged; free %d MiB on that disk, and start again", err, maxBallastBytes>>20)
}
