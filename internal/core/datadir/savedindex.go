package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// The key index is saved in its state's directory, so that a start need not build it. The file is never
// needed: whatever goes wrong with it costs a slower start.

const (
	indexPrefix = "INDEX-"
	// A save is due once the changes since the last are one in tailShare of the records. Saving a record takes under a
	// tenth of the time of reading it from the store.
	tailShare = 8
	// indexSyncBytes keeps the last fsync of a large file from holding up the log's.
	indexSyncBytes = 512 << 10
)

// savedIndex is what is known of the file. It is zero if there is none.
type savedIndex struct {
	kv.Progress
	bytes int64
}

// IndexNeed is why SaveIndex should be called.
type IndexNeed int

// The needs.
const (
	IndexCurrent IndexNeed = iota
	// IndexOutdated is a file that a compaction has made slower to start from. The next one may do the same to its successor.
	IndexOutdated
	// IndexDue is many changes since the last save, or a file that is no longer worth its room.
	IndexDue
)

// IndexNeed does no I/O.
func (d *Dir) IndexNeed() IndexNeed {
	d.mu.RLock()
	l := d.current
	view := l.machine.View()
	d.mu.RUnlock()
	defer view.Release()
	saved, records := l.savedIndex.Load(), view.RecordCount()
	space := d.space.last.Load()
	switch _, fenced := d.Fenced(); {
	case fenced:
	case d.wantsNoIndex(records):
		if saved.bytes > 0 {
			return IndexDue
		}
	case records < d.files.MinSavedRecords || space == nil || space.State.Free < space.State.Ample()+2*view.IndexBytes():
	case view.Progress().Changes-saved.Changes >= max(records/tailShare, d.files.MinSavedRecords):
		return IndexDue
	case !saved.Leads(view.Compacted()):
		return IndexOutdated
	}
	return IndexCurrent
}

func (d *Dir) wantsNoIndex(records int64) bool {
	space := d.space.last.Load()
	return records < d.files.MinSavedRecords/2 || space != nil && space.State.Free < space.State.Reserve()
}

// SaveIndex replaces the saved index, or only deletes it if it is not worth its room. It holds up nothing else, and
// reports whether it succeeded. One call may run at a time.
func (d *Dir) SaveIndex(ctx context.Context) bool {
	err := d.saveIndex(ctx)
	if err != nil && ctx.Err() == nil {
		d.files.Logger.Warn("the key index could not be saved, which only makes the next start slower", "error", err)
	}
	return err == nil
}

func (d *Dir) saveIndex(ctx context.Context) error {
	d.mu.RLock()
	l := d.current
	view := l.machine.View()
	d.mu.RUnlock()
	// The snapshot keeps the directory from being deleted. A view would also hold back Collect.
	index, records, rows := view.SavedIndex(), view.RecordCount(), view.Snapshot()
	view.Release()
	defer rows.Close()

	dir, name, saved := d.files.statePath(l.generation), "", new(savedIndex)
	if !d.wantsNoIndex(records) {
		name, saved.Progress = fmt.Sprintf("%s%020d", indexPrefix, index.Progress().Revision), index.Progress()
		var err error
		if saved.bytes, err = d.files.writeIndex(ctx, d.files.FS.PathJoin(dir, name), index, l); err != nil {
			return err
		}
	}
	l.savedIndex.Store(saved)
	return d.files.dropIndexes(dir, name)
}

func (d *directory) writeIndex(ctx context.Context, path string, index *kv.SavedIndex, l *loaded) (size int64, err error) {
	temp := path + durable.TempSuffix
	f, err := d.StageFS.Create(temp, vfs.WriteCategoryUnspecified)
	if err != nil {
		return 0, err
	}
	f = vfs.NewSyncingFile(f, vfs.SyncingFileOptions{BytesPerSync: indexSyncBytes})
	w := &indexWriter{ctx: ctx, file: f}
	if err = index.Write(w, d.owner(l.generation)); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = l.store.Flush() // no crash may leave the store behind the file
	}
	if err == nil {
		err = durable.Rename(d.StageFS, temp, path)
	}
	if err != nil {
		_ = d.StageFS.Remove(temp) // or else the next save or start does
	}
	return w.written, err
}

func (d *directory) owner(generation uint64) kv.Owner {
	return kv.Owner{Incarnation: d.id.Incarnation, Generation: generation}
}

// indexWriter stops with its context.
type indexWriter struct {
	ctx     context.Context
	file    io.Writer
	written int64
}

func (w *indexWriter) Write(b []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.file.Write(b)
	w.written += int64(n)
	return n, err
}

// indexNames lists the saved indexes in a state's directory, finished or not, the latest last.
func (d *directory) indexNames(dir string) ([]string, error) {
	names, err := d.FS.List(dir)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, indexPrefix) })
	slices.Sort(names)
	return names, err
}

func (d *directory) dropIndexes(dir, except string) error {
	names, err := d.indexNames(dir)
	for _, name := range names {
		if name != except {
			err = errors.Join(err, d.StageFS.Remove(d.FS.PathJoin(dir, name)))
		}
	}
	return err
}

// takeIndex returns the saved index if it fits the store, and deletes any other.
func (d *directory) takeIndex(generation uint64, st *pebblestore.Store) (index *kv.SavedIndex, saved savedIndex) {
	dir, name := d.statePath(generation), ""
	names, err := d.indexNames(dir)
	if names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, durable.TempSuffix) }); len(names) > 0 {
		name = names[len(names)-1]
		if index, saved.bytes, err = d.readIndex(d.FS.PathJoin(dir, name), generation, st); err == nil {
			saved.Progress = index.Progress()
			d.Logger.Info("loaded the saved key index", "revision", saved.Revision)
		}
	}
	if err != nil {
		d.Logger.Info("building the key index from the store, since the saved one cannot be used; nothing is lost", "file", name, "reason", err)
		index, saved, name = nil, savedIndex{}, ""
	}
	_ = d.dropIndexes(dir, name) // or else the next save does
	return index, saved
}

func (d *directory) readIndex(path string, generation uint64, st *pebblestore.Store) (_ *kv.SavedIndex, size int64, _ error) {
	f, err := d.FS.Open(path, vfs.SequentialReadsOption)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, 0, err
	}
	index, err := kv.ReadSavedIndex(f, info.Size(), d.owner(generation))
	if err != nil {
		return nil, 0, err
	}
	rows, err := st.Snapshot()
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	return index, info.Size(), index.Fit(rows)
}
