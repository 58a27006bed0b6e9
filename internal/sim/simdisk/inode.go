package simdisk

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// sectorBytes is the most that reaches the disk as one. It is small, so that small records tear too.
const sectorBytes = 64

// Stop is how a process ends.
type Stop struct {
	// PowerCut loses the page cache too. Of the unsynced sectors and changes of name, about KeepPercent survive.
	PowerCut    bool
	KeepPercent uint64
	Seed        uint64
}

// keeps decides by name and not by turn, so that the order of visits does not matter.
func (s Stop) keeps(what string, n int) bool {
	return s.KeepPercent > 0 && xxhash.Sum64(fmt.Append(nil, s.Seed, what, n))%100 < s.KeepPercent
}

// inode is a file or a directory: as the page cache has it, as the disk has it, and what lies between.
type inode struct {
	data, durableData []byte
	dirty             []extent
	allocated         int

	entries, durableEntries map[string]*inode
	changes                 []nameChange
}

type extent struct{ start, end int }

// nameChange removes a name, adds one, or does both at once.
type nameChange struct {
	from, to string
	inode    *inode
}

func (c nameChange) applyTo(entries map[string]*inode) {
	delete(entries, c.from)
	if c.inode != nil {
		entries[c.to] = c.inode
	}
}

func newDir() *inode {
	return &inode{entries: map[string]*inode{}, durableEntries: map[string]*inode{}}
}

func (n *inode) isDir() bool { return n.entries != nil }

func (n *inode) change(c nameChange) {
	c.applyTo(n.entries)
	n.changes = append(n.changes, c)
}

func (n *inode) removeAll(name string) {
	child := n.entries[name]
	for inner := range child.entries {
		child.removeAll(inner)
	}
	n.change(nameChange{from: name})
}

func writeAt(data, p []byte, offset int) []byte {
	data = append(data, make([]byte, max(offset+len(p)-len(data), 0))...)
	copy(data[offset:], p)
	return data
}

func (n *inode) write(p []byte, offset int) {
	n.data = writeAt(n.data, p, offset)
	n.dirty = append(n.dirty, extent{offset, offset + len(p)})
}

func (n *inode) sync() {
	for _, e := range n.dirty {
		n.durableData = writeAt(n.durableData, n.data[e.start:e.end], e.start)
	}
	for _, c := range n.changes {
		c.applyTo(n.durableEntries)
	}
	n.dirty, n.changes = n.dirty[:0], nil
}

func (n *inode) afterPowerCut(stop Stop, path string) *inode {
	if n.isDir() {
		entries := maps.Clone(n.durableEntries)
		for _, c := range n.changes {
			if stop.keeps(path+"/"+c.from+">"+c.to, 0) {
				c.applyTo(entries)
			} else if c.inode != nil {
				break // a journal keeps nothing that came after a name which it lost, and Pebble counts on that
			}
		}
		for name, child := range entries {
			entries[name] = child.afterPowerCut(stop, path+"/"+name)
		}
		return &inode{entries: entries, durableEntries: maps.Clone(entries)}
	}
	data := slices.Clone(n.durableData)
	for _, e := range n.dirty {
		for sector := e.start / sectorBytes; sector*sectorBytes < e.end; sector++ {
			if start := max(sector*sectorBytes, e.start); stop.keeps(path, sector) {
				data = writeAt(data, n.data[start:min((sector+1)*sectorBytes, e.end)], start)
			}
		}
	}
	return &inode{data: data, durableData: slices.Clone(data), allocated: n.allocated}
}

func (n *inode) clone(copies map[*inode]*inode) *inode {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := &inode{
		data: slices.Clone(n.data), durableData: slices.Clone(n.durableData), dirty: slices.Clone(n.dirty), allocated: n.allocated,
		entries: maps.Clone(n.entries), durableEntries: maps.Clone(n.durableEntries), changes: slices.Clone(n.changes),
	}
	copies[n] = c
	for _, entries := range []map[string]*inode{c.entries, c.durableEntries} {
		for name, child := range entries {
			entries[name] = child.clone(copies)
		}
	}
	for i := range c.changes {
		c.changes[i].inode = c.changes[i].inode.clone(copies)
	}
	return c
}
