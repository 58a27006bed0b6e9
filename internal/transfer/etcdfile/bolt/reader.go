package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

// ErrDamaged means that a file is not a sound bbolt file.
var ErrDamaged = errors.New("the database is damaged")

const (
	minPageSize = 512
	maxPageSize = 1 << 20
	// maxNodeSize bounds one tree node with its overflow pages. bbolt splits nodes down to a few values.
	maxNodeSize = 1 << 30
	// maxDepth is beyond any tree whose branches have two children or more.
	maxDepth   = 48
	maxBuckets = 1024
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Reader reads one file, which must not change meanwhile.
type Reader struct {
	file     io.ReaderAt
	pageSize uint64
	pages    uint64
	tx       uint64
	buckets  map[string][]byte
}

// Open reads the list of buckets in a file of the given size.
func Open(file io.ReaderAt, size int64) (*Reader, error) {
	meta, err := readMeta(file, 0)
	if err != nil {
		return nil, err
	}
	r := &Reader{file: file, pageSize: uint64(le.Uint32(meta[metaPageSize:])), buckets: map[string][]byte{}}
	if r.pageSize < minPageSize || r.pageSize > maxPageSize {
		return nil, damaged("its page size is %d", r.pageSize)
	}
	// bbolt passes over a damaged meta page. That would drop the last transaction in silence.
	other, err := readMeta(file, int64(r.pageSize))
	if err != nil {
		return nil, err
	}
	if le.Uint64(other[metaTx:]) > le.Uint64(meta[metaTx:]) {
		meta = other
	}
	r.pages, r.tx = le.Uint64(meta[metaPages:]), le.Uint64(meta[metaTx:])
	if have := uint64(size) / r.pageSize; r.pages > have {
		return nil, damaged("it is cut short, to %d of its %d pages", have, r.pages)
	}
	w := r.newWalk(func(flags uint32, name, value []byte) error {
		if flags != bucketElement || len(value) < bucketHeaderSize {
			return damaged("%q is not a bucket", name)
		}
		if len(r.buckets) == maxBuckets {
			return damaged("it has more than %d buckets", maxBuckets)
		}
		r.buckets[string(name)] = bytes.Clone(value)
		return nil
	})
	if err := w.visit(le.Uint64(meta[metaRoot:]), nil, 0); err != nil {
		return nil, err
	}
	return r, nil
}

func readMeta(file io.ReaderAt, offset int64) ([]byte, error) {
	page := make([]byte, pageHeaderSize+metaSize)
	if err := readAt(file, page, offset); err != nil {
		return nil, err
	}
	meta := page[pageHeaderSize:]
	if le.Uint32(meta[metaMagic:]) != magic || le.Uint64(meta[metaChecksum:]) != metaSum(meta) {
		return nil, damaged("the meta page at byte %d fails its checksum", offset)
	}
	if v := le.Uint32(meta[metaVersion:]); v != version {
		return nil, fmt.Errorf("bbolt format %d is not supported", v)
	}
	return meta, nil
}

func readAt(file io.ReaderAt, b []byte, offset int64) error {
	n, err := file.ReadAt(b, offset)
	switch {
	case n == len(b):
		return nil
	case errors.Is(err, io.EOF):
		return damaged("it is cut short")
	}
	return err
}

// Transaction returns the number of the last transaction that was committed to the file.
func (r *Reader) Transaction() uint64 { return r.tx }

// Has reports whether the file has this bucket.
func (r *Reader) Has(bucket string) bool { return r.buckets[bucket] != nil }

// Scan calls fn for each row of a bucket in key order, until fn fails. A bucket that does not exist is empty.
// Key and value are valid only during the call.
func (r *Reader) Scan(bucket string, fn func(key, value []byte) error) error {
	header, ok := r.buckets[bucket]
	if !ok {
		return nil
	}
	w := r.newWalk(func(flags uint32, key, value []byte) error {
		if flags != 0 {
			return damaged("bucket %q holds something other than rows", bucket)
		}
		return fn(key, value)
	})
	if root := le.Uint64(header); root != 0 {
		return w.visit(root, nil, 0)
	}
	inline := header[bucketHeaderSize:]
	if len(inline) < pageHeaderSize || le.Uint16(inline[8:]) != leafPage {
		return damaged("bucket %q has no page", bucket)
	}
	return w.node(inline, nil, 0)
}

// walk is one pass over a tree. It reads no page twice, and no byte of a page, so its work is bounded by the
// file's size whatever the file says.
type walk struct {
	*Reader
	fn      func(flags uint32, key, value []byte) error
	seen    []uint64
	buffers [maxDepth][]byte
	lastKey []byte
}

func (r *Reader) newWalk(fn func(flags uint32, key, value []byte) error) *walk {
	return &walk{Reader: r, fn: fn, seen: make([]uint64, r.pages/64+1)}
}

// visit walks the tree under a page. firstKey is what the parent says that it starts with.
func (w *walk) visit(id uint64, firstKey []byte, depth int) error {
	if depth == maxDepth {
		return damaged("a tree is more than %d levels deep", maxDepth)
	}
	if id < 2 || id >= w.pages {
		return damaged("it refers to page %d of %d", id, w.pages)
	}
	page := slices.Grow(w.buffers[depth][:0], int(w.pageSize))[:w.pageSize]
	if err := readAt(w.file, page, int64(id*w.pageSize)); err != nil {
		return err
	}
	span := 1 + uint64(le.Uint32(page[12:]))
	if le.Uint64(page) != id || span > w.pages-id || span*w.pageSize > maxNodeSize {
		return damaged("page %d has a bad header", id)
	}
	for p := id; p < id+span; p++ {
		if w.seen[p/64]&(1<<(p%64)) != 0 {
			return damaged("page %d is used twice", p)
		}
		w.seen[p/64] |= 1 << (p % 64)
	}
	if span > 1 {
		page = slices.Grow(page, int((span-1)*w.pageSize))[:span*w.pageSize]
		if err := readAt(w.file, page[w.pageSize:], int64((id+1)*w.pageSize)); err != nil {
			return err
		}
	}
	w.buffers[depth] = page
	return w.node(page, firstKey, depth)
}

func (w *walk) node(page, firstKey []byte, depth int) error {
	id, kind, count := le.Uint64(page), le.Uint16(page[8:]), uint64(le.Uint16(page[10:]))
	// bbolt packs the keys and values right behind the elements. Holding it to that catches a damaged count or size.
	next := pageHeaderSize + count*elementSize
	if kind != leafPage && kind != branchPage || next > uint64(len(page)) || count == 0 && (depth > 0 || kind == branchPage) {
		return damaged("page %d has a bad header", id)
	}
	for i := range count {
		at := pageHeaderSize + i*elementSize
		element := page[at : at+elementSize]
		var valueSize uint64
		locator := element
		if kind == leafPage {
			locator, valueSize = element[4:], uint64(le.Uint32(element[12:]))
		}
		start, keySize := at+uint64(le.Uint32(locator)), uint64(le.Uint32(locator[4:]))
		if start != next || keySize == 0 || start+keySize+valueSize > uint64(len(page)) {
			return damaged("element %d of page %d is out of place", i, id)
		}
		next = start + keySize + valueSize
		key := page[start : start+keySize]
		if i == 0 && bytes.Compare(key, firstKey) < 0 {
			return damaged("page %d does not belong under its parent", id)
		}
		var err error
		if kind == branchPage {
			err = w.visit(le.Uint64(element[8:]), key, depth+1)
		} else {
			err = w.row(id, le.Uint32(element), key, page[start+keySize:next])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) row(page uint64, flags uint32, key, value []byte) error {
	if bytes.Compare(key, w.lastKey) <= 0 {
		return damaged("the keys of page %d are out of order", page)
	}
	w.lastKey = append(w.lastKey[:0], key...)
	return w.fn(flags, key, value)
}
