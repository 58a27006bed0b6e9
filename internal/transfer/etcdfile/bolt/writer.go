package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

const (
	pageSize = 4096
	// The two meta pages and an empty list of free pages come first.
	freelistID = 2
	firstID    = 3
	// maxSlack: a leaf runs over into further pages while more than this fraction of it would be padding.
	maxSlack = 8
)

// Layout is what the start of a file says about the rest of it.
type Layout struct {
	root, pages uint64
}

// Size returns the file's size in bytes.
func (l Layout) Size() int64 { return int64(l.pages) * pageSize }

// Measure runs fill, writes nothing, and returns the layout that Write needs.
func Measure(fill func(*Writer) error) (Layout, error) { return writeTrees(io.Discard, fill) }

// Write writes the file from first byte to last. fill must do just what it did for Measure.
func Write(out io.Writer, layout Layout, fill func(*Writer) error) error {
	head := make([]byte, firstID*pageSize)
	for id := range uint64(freelistID) {
		page := head[id*pageSize:]
		putHeader(page, id, metaPage, 0, 1)
		meta := page[pageHeaderSize:]
		le.PutUint32(meta[metaMagic:], magic)
		le.PutUint32(meta[metaVersion:], version)
		le.PutUint32(meta[metaPageSize:], pageSize)
		le.PutUint64(meta[metaRoot:], layout.root)
		le.PutUint64(meta[metaFreelist:], freelistID)
		le.PutUint64(meta[metaPages:], layout.pages)
		le.PutUint64(meta[metaTx:], id)
		le.PutUint64(meta[metaChecksum:], metaSum(meta))
	}
	putHeader(head[freelistID*pageSize:], freelistID, freelistPage, 0, 1)
	if _, err := out.Write(head); err != nil {
		return err
	}
	written, err := writeTrees(out, fill)
	if err == nil && written != layout {
		return errors.New("the content changed between measuring and writing")
	}
	return err
}

func putHeader(page []byte, id uint64, kind uint16, count, span int) {
	le.PutUint64(page, id)
	le.PutUint16(page[8:], kind)
	le.PutUint16(page[10:], uint16(count))
	le.PutUint32(page[12:], uint32(span-1))
}

// Writer builds each bucket's tree from the leaves up, and holds one unfinished node for each level.
type Writer struct {
	out   io.Writer
	next  uint64
	page  []byte
	roots map[string]uint64
}

func writeTrees(out io.Writer, fill func(*Writer) error) (Layout, error) {
	w := &Writer{out: out, next: firstID, roots: map[string]uint64{}}
	if err := fill(w); err != nil {
		return Layout{}, err
	}
	top := tree{Writer: w, flags: bucketElement}
	for _, name := range slices.Sorted(maps.Keys(w.roots)) {
		header := make([]byte, bucketHeaderSize)
		le.PutUint64(header, w.roots[name])
		if err := top.put([]byte(name), header); err != nil {
			return Layout{}, err
		}
	}
	root, err := top.finish()
	return Layout{root: root, pages: w.next}, err
}

// Put adds a row, whose key must be above the last. It copies key and value.
type Put func(key, value []byte) error

// Bucket writes a bucket with the rows that rows puts.
func (w *Writer) Bucket(name string, rows func(Put) error) error {
	t := tree{Writer: w}
	if err := rows(t.put); err != nil {
		return err
	}
	root, err := t.finish()
	w.roots[name] = root
	return err
}

type element struct {
	keySize, valueSize int
	child              uint64
}

type node struct {
	elements []element
	data     []byte
}

func (n *node) size() int { return pageHeaderSize + len(n.elements)*elementSize + len(n.data) }

func (n *node) add(key, value []byte, child uint64) {
	n.elements = append(n.elements, element{len(key), len(value), child})
	n.data = append(append(n.data, key...), value...)
}

func pagesFor(size int) int { return (size + pageSize - 1) / pageSize }

type tree struct {
	*Writer
	flags    uint32
	leaf     node
	branches []*node // lowest level first
	lastKey  []byte
}

func (t *tree) put(key, value []byte) error {
	if len(key) > maxKeySize {
		return fmt.Errorf("a key of %d bytes is over bbolt's limit of %d", len(key), maxKeySize)
	}
	if bytes.Compare(key, t.lastKey) <= 0 {
		return fmt.Errorf("key %q is out of order", key)
	}
	t.lastKey = append(t.lastKey[:0], key...)
	size := t.leaf.size()
	room := pagesFor(size) * pageSize
	if slack := room - size; slack < elementSize+len(key)+len(value) && slack <= room/maxSlack {
		if err := t.flush(&t.leaf, leafPage, 0); err != nil {
			return err
		}
	}
	t.leaf.add(key, value, 0)
	return nil
}

// flush writes n, empties it, and enters it in the branch at the given level.
func (t *tree) flush(n *node, kind uint16, level int) error {
	id, err := t.write(n, kind)
	if err != nil {
		return err
	}
	key := n.data[:n.elements[0].keySize]
	if level == len(t.branches) {
		t.branches = append(t.branches, &node{})
	}
	parent := t.branches[level]
	// bbolt asserts that a branch has two children or more. So a full one hands its last child on to the next.
	if count := len(parent.elements); count > 2 && parent.size()+elementSize+len(key) > pageSize {
		last := parent.elements[count-1]
		cut := len(parent.data) - last.keySize
		lastKey := bytes.Clone(parent.data[cut:])
		parent.elements, parent.data = parent.elements[:count-1], parent.data[:cut]
		if err := t.flush(parent, branchPage, level+1); err != nil {
			return err
		}
		parent.add(lastKey, nil, last.child)
	}
	parent.add(key, nil, id)
	n.elements, n.data = n.elements[:0], n.data[:0]
	return nil
}

// finish writes the unfinished nodes and returns the root.
func (t *tree) finish() (uint64, error) {
	n, kind := &t.leaf, uint16(leafPage)
	for level := 0; level < len(t.branches); level++ {
		if err := t.flush(n, kind, level); err != nil {
			return 0, err
		}
		n, kind = t.branches[level], branchPage
	}
	return t.write(n, kind)
}

func (t *tree) write(n *node, kind uint16) (uint64, error) {
	id, span := t.next, pagesFor(n.size())
	t.next += uint64(span)
	t.page = slices.Grow(t.page[:0], span*pageSize)[:span*pageSize]
	clear(t.page)
	putHeader(t.page, id, kind, len(n.elements), span)
	dataAt := pageHeaderSize + len(n.elements)*elementSize
	copy(t.page[dataAt:], n.data)
	for i, e := range n.elements {
		at := pageHeaderSize + i*elementSize
		b := t.page[at:]
		if kind == leafPage {
			le.PutUint32(b, t.flags)
			le.PutUint32(b[12:], uint32(e.valueSize))
			b = b[4:]
		} else {
			le.PutUint64(b[8:], e.child)
		}
		le.PutUint32(b, uint32(dataAt-at))
		le.PutUint32(b[4:], uint32(e.keySize))
		dataAt += e.keySize + e.valueSize
	}
	_, err := t.out.Write(t.page)
	return id, err
}
