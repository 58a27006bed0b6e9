package simdisk

import (
	"bytes"
	"maps"
	"path"
	"slices"
)

// Damage is a way in which stored bytes change.
type Damage int

// Flip changes a bit. Zero clears a stretch, and ZeroRest all from there on. Cut ends the file there.
const (
	Flip Damage = iota
	Zero
	ZeroRest
	Cut
)

func (d Damage) String() string {
	return [...]string{"flipped", "zeroed", "zeroed to its end", "cut"}[d]
}

// Find returns the paths of the files whose names match a pattern, in order.
func (d *Disk) Find(pattern string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.root.find("", pattern)
}

func (n *inode) find(dir, pattern string) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		if matches, _ := path.Match(pattern, name); matches && !n.entries[name].isDir() {
			paths = append(paths, path.Join(dir, name))
		}
		paths = append(paths, n.entries[name].find(path.Join(dir, name), pattern)...)
	}
	return paths
}

// Damage changes a file, on the disk and in the page cache, from a synced place that follows from the seed. It reports false if
// the file is empty.
func (d *Disk) Damage(name string, how Damage, seed uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, _, n, err := d.existing(name)
	if err != nil {
		return false
	}
	size := len(bytes.TrimRight(n.durableData, "\x00"))
	if size == 0 {
		return false
	}
	// The ends of a file matter most: a log's last records, and a small table's rows.
	at := int(seed>>16) % size
	switch seed >> 3 % 4 {
	case 0:
		at %= 64
	case 1:
		at = size - 1 - at%min(size, 600)
	}
	for _, data := range [...]*[]byte{&n.data, &n.durableData} {
		rest := (*data)[min(at, len(*data)):]
		switch {
		case len(rest) == 0:
		case how == Flip:
			rest[0] ^= 1 << (seed % 8)
		case how == Zero:
			clear(rest[:min(len(rest), 1+int(seed>>8&0xff))])
		case how == ZeroRest:
			clear(rest)
		default:
			*data = (*data)[:at]
		}
	}
	for i, e := range n.dirty {
		n.dirty[i] = extent{min(e.start, len(n.data)), min(e.end, len(n.data))}
	}
	return true
}

// WriteBack makes a file durable, as the kernel does in its own time. It counts as no sync.
func (d *Disk) WriteBack(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, _, n, err := d.existing(name); err == nil {
		n.durableData, n.dirty = slices.Clone(n.data), nil
	}
}

// Lose removes a file, from the disk and the page cache alike.
func (d *Disk) Lose(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if dir, base, _, err := d.existing(name); err == nil {
		dir.change(nameChange{from: base})
		dir.sync()
	}
}
