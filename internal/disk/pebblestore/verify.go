package pebblestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Verify reads every block of every file, and checks the order of the rows, those that are overwritten too. Ending ctx
// is for a shutdown: Pebble's checks cannot be cancelled, so every read of a file fails until they have returned.
func (s *Store) Verify(ctx context.Context) error {
	if err := s.acquire(); err != nil {
		return err
	}
	defer s.done()
	s.health.verifying.Store(&ctx)
	defer s.health.verifying.Store(nil)
	err := s.verifyChecksums(ctx)
	if err == nil {
		err = classify(s.db.CheckLevels(nil))
	}
	if err != nil {
		return fmt.Errorf("verify the state: %w", err)
	}
	return nil
}

// verifyChecksums opens each sstable anew. Pebble's own readers keep files open and blocks cached, so they would not
// notice what has happened on disk since they first looked.
func (s *Store) verifyChecksums(ctx context.Context) error {
	paths, err := s.sstables.inUse(s.db)
	if err != nil {
		return err
	}
	for _, path := range paths {
		err := s.sstables.verify(ctx, path)
		if err == nil {
			continue
		}
		switch now, listErr := s.sstables.inUse(s.db); {
		case listErr != nil:
			return listErr
		case !slices.Contains(now, path): // a compaction has replaced it
		case errors.Is(err, fs.ErrNotExist) || pebble.IsCorruptionError(err):
			return damagedFile(pebble.DataCorruptionInfo{Path: path, Details: err})
		default:
			return err
		}
	}
	return nil
}

// sstables reads Pebble's files without Pebble's caches.
type sstables struct {
	fs      vfs.FS
	dir     string
	options sstable.ReaderOptions
}

func sstablesOf(dir string, opts *pebble.Options) sstables {
	opts = opts.Clone()
	opts.EnsureDefaults()
	return sstables{opts.FS, dir, opts.MakeReaderOptions()}
}

func (t sstables) inUse(db *pebble.DB) (paths []string, err error) {
	levels, err := db.SSTables()
	for _, table := range slices.Concat(levels...) {
		paths = append(paths, t.fs.PathJoin(t.dir, table.BackingSSTNum.String()+".sst"))
	}
	return paths, err
}

func (t sstables) verify(ctx context.Context, path string) error {
	file, err := t.fs.Open(path, vfs.SequentialReadsOption)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	reader, err := sstable.NewReader(ctx, readable, t.options)
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return errors.Join(reader.ValidateBlockChecksums(), reader.Close())
}
