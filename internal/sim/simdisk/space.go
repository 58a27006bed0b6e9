package simdisk

import (
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Room is how much space a disk has left.
type Room int

// A Low disk reports no free space. On a Full one, every write that needs more room fails too. A Limited one has a size.
const (
	Ample Room = iota
	Low
	Full
	Limited
)

type space struct {
	room Room
	// size and free are those of a Limited disk.
	size, free int
}

// take returns how much of what is asked for there is room for.
func (s *space) take(bytes int) int {
	switch s.room {
	case Full:
		return 0
	case Limited:
		bytes = min(bytes, s.free)
		s.free -= bytes
	default:
	}
	return bytes
}

// SetRoom changes how much space is left. For Limited, see Limit.
func (d *Disk) SetRoom(room Room) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.space = space{room: room}
}

// Room returns how much space is left.
func (d *Disk) Room() Room {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.space.room
}

// Limit gives the disk the size of its files and so many bytes more. Pebble deletes files in its own time, so call it
// only when none is waiting for that.
func (d *Disk) Limit(free int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.space = space{room: Limited, size: d.root.bytes() + free, free: free}
}

// Recount gives back the room of the files that were deleted, and is called when Limit may be.
func (d *Disk) Recount() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.space.room == Limited {
		d.space.free = max(d.space.size-d.root.bytes(), 0)
	}
}

func (n *inode) bytes() int {
	total := max(len(n.data), n.allocated)
	for _, child := range n.entries {
		total += child.bytes()
	}
	return total
}

// GetDiskUsage implements vfs.FS.
func (d *Disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch d.space.room {
	case Ample:
		return vfs.DiskUsage{AvailBytes: 1 << 40}, nil
	case Limited:
		return vfs.DiskUsage{AvailBytes: uint64(d.space.free)}, nil
	default:
		return vfs.DiskUsage{}, nil
	}
}
