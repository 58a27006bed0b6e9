package pebblestore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// sectorBytes is how much of a file is given up when the disk cannot read a part of it.
const sectorBytes = 4 << 10

// Remains is what can still be read of a store that need not open: the rows of every block that passes its checksum,
// and where the others were. It changes no file, and keeps none open. One goroutine may use it.
type Remains struct {
	// Unlisted says that the manifest is damaged, so that every sstable in the directory is taken to be in use. One
	// that is missing then leaves no Hole, and one that a crash left over may bring back a deleted row.
	Unlisted bool

	fs    vfs.FS
	dir   string
	files []*sstRemains
}

// Row is the newest version of a row that can be read. Its bytes are the receiver's to keep.
type Row struct {
	Key, Value []byte
	// Doubtful says that a damaged block may have replaced or deleted it.
	Doubtful bool
}

// Hole is the keys in [From, To) that a damaged part of a file may have held. A nil To is the end of the table.
type Hole struct{ From, To []byte }

// Contains reports whether a key lies in the hole.
func (h Hole) Contains(key []byte) bool {
	return bytes.Compare(key, h.From) >= 0 && (h.To == nil || bytes.Compare(key, h.To) < 0)
}

// Examine finds the files of the store in dir, which may be missing. The store is known to have reached an index.
func Examine(fsys vfs.FS, dir string, reached uint64) (*Remains, error) {
	r := &Remains{fs: fsys, dir: dir}
	names, err := fsys.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var manifest []byte
	if name := manifestName(names); name != "" {
		if manifest, err = r.readFile(fsys.PathJoin(dir, name)); err != nil {
			return nil, err
		}
	}
	listed, whole := readManifest(manifest)
	found := map[uint64]bool{}
	for _, name := range names {
		digits, isTable := strings.CutSuffix(name, ".sst")
		if number, err := strconv.ParseUint(digits, 10, 64); isTable && err == nil {
			found[number] = true
		}
	}
	var missing []*sstRemains
	var lastListed uint64
	for _, l := range listed {
		f := &sstRemains{listing: l, listed: true}
		if r.files, lastListed = append(r.files, f), max(lastListed, l.number); !found[l.number] {
			missing = append(missing, f)
		}
	}
	var all []*sstRemains
	later := false
	for number := range found {
		f := &sstRemains{listing: listing{number: number, to: []byte{0xff}, newest: math.MaxUint64}}
		if info, err := fsys.Stat(r.path(f)); err == nil {
			f.bytes = info.Size()
		}
		all, later = append(all, f), later || number > lastListed
	}
	if whole && !later && len(listed) > 0 {
		return r, nil
	}
	// A crash leaves a torn edit and unlisted files too. The edits before it then list a whole state, if an older one.
	if len(missing) == 0 {
		if p, certain, err := r.Position(); err != nil || certain && p.Index >= reached || !certain && whole && len(listed) > 0 {
			return r, err
		}
	}
	if r.files, r.Unlisted = all, true; whole {
		for _, f := range missing {
			f.level = 0 // as for all the others
			r.files = append(r.files, f)
		}
	}
	return r, nil
}

// Bytes returns the size that the files had.
func (r *Remains) Bytes() (total int64) {
	for _, f := range r.files {
		total += f.bytes
	}
	return total
}

// Only returns the value of a table's one row, or nil if that is lost or doubtful.
func (r *Remains) Only(t Table) ([]byte, error) {
	for row, err := range r.Rows(t) {
		if err != nil || !row.Doubtful {
			return row.Value, err
		}
	}
	return nil, nil
}

// Position returns where the state stood, if that is certain.
func (r *Remains) Position() (p Position, certain bool, err error) {
	row, err := r.Only(position)
	if len(row) != positionBytes {
		return p, false, err
	}
	return decodePosition(row), true, nil
}

// Holes returns where a table may lack rows, or their deletions.
func (r *Remains) Holes(t Table) (holes []Hole, err error) {
	files, err := r.filesOf(t)
	for _, f := range files {
		for _, h := range f.holes {
			if !h.overlaps(t) {
				continue
			}
			var within Hole
			if bytes.HasPrefix(h.From, []byte{byte(t)}) {
				within.From = h.From[1:]
			}
			if h.To[0] == byte(t) {
				within.To = h.To[1:]
			}
			holes = append(holes, within)
		}
	}
	return holes, err
}

// overlaps is for a hole whose keys start with their table.
func (h Hole) overlaps(t Table) bool {
	return bytes.Compare(h.From, []byte{byte(t) + 1}) < 0 && bytes.Compare(h.To, []byte{byte(t)}) > 0
}

// filesOf returns the files that may hold rows of a table, each of them surveyed.
func (r *Remains) filesOf(t Table) (files []*sstRemains, err error) {
	for _, f := range r.files {
		if !(Hole{f.from, f.to}).overlaps(t) {
			continue
		}
		if !f.surveyed {
			data, err := r.readFile(r.path(f))
			if err != nil {
				return nil, err
			}
			f.survey(data)
		}
		files = append(files, f)
	}
	return files, nil
}

// Rows yields a table's rows in key order.
func (r *Remains) Rows(t Table) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		files, err := r.filesOf(t)
		damaged := slices.DeleteFunc(slices.Clone(files), func(f *sstRemains) bool { return len(f.holes) == 0 })
		m := newMerger(r, files)
		defer m.close()
		for err == nil {
			var e entry
			var from *sstRemains
			if e, from, err = m.next(); err != nil {
				break
			}
			if from == nil || e.key[0] > byte(t) {
				return
			}
			if e.key[0] < byte(t) || e.deleted {
				continue
			}
			doubtful := slices.ContainsFunc(damaged, func(f *sstRemains) bool { return f.mayShadow(e, from) })
			if !yield(Row{e.key[1:], e.value, doubtful}, nil) {
				return
			}
		}
		yield(Row{}, err)
	}
}

func (r *Remains) path(f *sstRemains) string {
	return r.fs.PathJoin(r.dir, fmt.Sprintf("%06d.sst", f.number))
}

// readFile returns nothing for a file that is missing, and zeros for the sectors that the disk cannot read.
func (r *Remains) readFile(path string) ([]byte, error) {
	file, err := r.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	if n, _ := file.ReadAt(data, 0); n == len(data) {
		return data, nil
	}
	for at := 0; at < len(data); at += sectorBytes {
		sector := data[at:min(at+sectorBytes, len(data))]
		if _, err := file.ReadAt(sector, int64(at)); errors.Is(err, syscall.EIO) {
			clear(sector)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
	}
	return data, nil
}

// sstRemains is one sstable. The keys of its holes start with their table.
type sstRemains struct {
	listing
	listed, surveyed bool
	blocks           []extent
	first            []byte
	holes            []Hole
}

type extent struct{ at, length int }

// survey finds the intact blocks, and the holes between them.
func (f *sstRemains) survey(data []byte) {
	f.surveyed = true
	next, broken := f.from, false
	for at := 0; at < len(data) && bytes.Compare(next, f.to) < 0; {
		length, entries := findBlock(data[at:])
		if length > 0 && entries == nil && !broken && !f.listed && at > 0 {
			return // the index, which follows the last row
		}
		if entries == nil || len(entries[0].key) == 0 || bytes.Compare(entries[0].key, next) < 0 || bytes.Compare(entries[len(entries)-1].key, f.to) >= 0 {
			at, broken = nextBlock(data, at), true
			continue
		}
		if f.first == nil {
			if f.first = entries[0].key; !f.listed {
				next, f.to = spanOf(f.first)
			}
		}
		if broken {
			f.holes = append(f.holes, Hole{next, entries[0].key})
		}
		f.blocks = append(f.blocks, extent{at, length})
		at, next, broken = at+length, after(entries[len(entries)-1].key), false
	}
	if bytes.Compare(next, f.to) < 0 {
		f.holes = append(f.holes, Hole{next, f.to})
	}
}

// spanOf returns the keys that can share a file with key: see endOfTable.
func spanOf(key []byte) (from, to []byte) {
	for _, t := range []Table{Records, Values} {
		if key[0] < byte(t) {
			return from, []byte{byte(t)}
		}
		from = []byte{byte(t)}
	}
	return from, []byte{0xff}
}

// mayShadow reports whether a damaged block of f may hold a newer version of another file's entry.
func (f *sstRemains) mayShadow(e entry, of *sstRemains) bool {
	return f != of && f.level <= of.level && f.newest > e.sequence &&
		slices.ContainsFunc(f.holes, func(h Hole) bool { return h.Contains(e.key) })
}

// merger reads several files as one. It opens each only for as long as its keys last.
type merger struct {
	remains *Remains
	waiting []*sstRemains // by first key
	open    []*blockCursor
}

type blockCursor struct {
	of      *sstRemains
	file    vfs.File
	blocks  []extent
	entries []entry
}

func newMerger(r *Remains, files []*sstRemains) *merger {
	files = slices.DeleteFunc(files, func(f *sstRemains) bool { return f.first == nil })
	slices.SortFunc(files, func(a, b *sstRemains) int { return bytes.Compare(a.first, b.first) })
	return &merger{remains: r, waiting: files}
}

// next returns the newest entry of the next key, and its file, which is nil at the end.
func (m *merger) next() (entry, *sstRemains, error) {
	for len(m.waiting) > 0 && (len(m.open) == 0 || bytes.Compare(m.waiting[0].first, m.front().entries[0].key) <= 0) {
		f := m.waiting[0]
		file, err := m.remains.fs.Open(m.remains.path(f))
		if err != nil {
			return entry{}, nil, err
		}
		c := &blockCursor{of: f, file: file, blocks: f.blocks}
		m.waiting, m.open = m.waiting[1:], append(m.open, c)
		if err := m.fill(c); err != nil {
			return entry{}, nil, err
		}
	}
	if len(m.open) == 0 {
		return entry{}, nil, nil
	}
	front := m.front()
	e := front.entries[0]
	for _, c := range m.open {
		for len(c.entries) > 0 && bytes.Equal(c.entries[0].key, e.key) {
			c.entries = c.entries[1:]
			if err := m.fill(c); err != nil {
				return entry{}, nil, err
			}
		}
	}
	m.open = slices.DeleteFunc(m.open, func(c *blockCursor) bool {
		if len(c.entries) == 0 {
			c.file.Close()
		}
		return len(c.entries) == 0
	})
	return e, front.of, nil
}

func (m *merger) front() *blockCursor {
	return slices.MinFunc(m.open, func(a, b *blockCursor) int {
		x, y := &a.entries[0], &b.entries[0]
		return cmp.Or(bytes.Compare(x.key, y.key), cmp.Compare[pebble.SeqNum](y.sequence, x.sequence), cmp.Compare(b.of.number, a.of.number))
	})
}

// fill reads the next block, if the last is used up.
func (m *merger) fill(c *blockCursor) error {
	if len(c.entries) > 0 || len(c.blocks) == 0 {
		return nil
	}
	stored := make([]byte, c.blocks[0].length)
	if n, err := c.file.ReadAt(stored, int64(c.blocks[0].at)); n < len(stored) {
		return fmt.Errorf("read %s again: %w", m.remains.path(c.of), err)
	}
	if c.entries, _ = decodeBlock(stored); len(c.entries) == 0 {
		return fmt.Errorf("%s reads differently each time: copy the data directory to a sound disk first", m.remains.path(c.of))
	}
	c.blocks = c.blocks[1:]
	return nil
}

func (m *merger) close() {
	for _, c := range m.open {
		c.file.Close()
	}
}
