// Package pebblestore keeps the state machine's rows in Pebble.
//
// Pebble's write-ahead log is off, because the Raft log already is one. So the store promises only this:
//
//   - A Batch is atomic, and a crash loses a suffix of the batches, never a part of one.
//   - A batch is durable once Flush has returned, or DurableIndex has reached its position. Close does not flush.
//   - Bytes that fail their checksum are never returned. The read fails with ErrDamaged.
//   - After a failed flush or write of Pebble's manifest, the store changes no file again and every write fails.
//
// One goroutine writes. Any goroutine may read, through a Snapshot. A Table is one of the store's keyspaces, and
// Pebble's files are called sstables.
package pebblestore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

var (
	// ErrDamaged marks stored bytes that are not what was written.
	ErrDamaged = errors.New("the stored state is damaged")
	// ErrClosed is returned by a store that has been closed.
	ErrClosed = errors.New("the store is closed")
)

// Options configure a store. The zero value is good for production.
type Options struct {
	// CacheBytes bounds the cache of blocks read from disk. Zero means 16 MiB.
	CacheBytes int64
	// MemTableBytes is how much is written to memory between flushes. Up to three times as much is held while the
	// disk is behind. Zero means 16 MiB.
	MemTableBytes int64
	// OpenFiles bounds the files that are kept open. Zero means 500.
	OpenFiles int
	// ReadOnly opens an existing store and changes no file.
	ReadOnly bool
	// MustExist refuses to make a new store.
	MustExist bool
	// Deterministic leaves nothing to the background: flushes and compactions happen when asked for, and are over
	// when the call returns. It ignores MemTableBytes.
	Deterministic bool
	// OnDamage is told of each read of a row that finds damage, until Close. It runs on any goroutine and must not block.
	OnDamage func(error)
	// Logger receives Pebble's errors.
	Logger *slog.Logger
}

// Store is one Pebble database.
type Store struct {
	db            *pebble.DB
	health        *health
	pacer         pacer
	sstables      sstables
	deterministic bool
	reclaimer     reclaimer
	room          room

	refs      atomic.Int64 // the owner's, plus one for each open snapshot and call in progress
	closeOnce sync.Once
	closed    chan struct{}

	flushes atomic.Uint64 // how many have ended
	durable atomic.Pointer[durableMark]

	flushMu   sync.Mutex
	lastFlush <-chan struct{}
}

// durableMark is the durable index as it was read after some number of flushes.
type durableMark struct{ flushes, index uint64 }

// Open opens the store in dir, or makes an empty one.
func Open(fs vfs.FS, dir string, opts Options) (*Store, error) {
	s := &Store{health: newHealth(opts), deterministic: opts.Deterministic, closed: make(chan struct{})}
	tuned := s.pebbleOptions(fs, opts)
	s.sstables = sstablesOf(dir, tuned)
	db, err := s.openPebble(dir, tuned)
	if err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", dir, classify(err))
	}
	s.db = db
	s.refs.Store(1)
	s.reclaimer.ctx, s.reclaimer.cancel = context.WithCancel(context.Background())
	return s, nil
}

// openPebble gives up when the flush with which Pebble starts fails, as on a full disk. Pebble would retry it for ever
// and cannot be told to stop, so its goroutines are parked.
func (s *Store) openPebble(dir string, opts *pebble.Options) (*pebble.DB, error) {
	var db *pebble.DB
	var err error
	opened := make(chan struct{})
	go func() {
		defer close(opened)
		db, err = pebble.Open(dir, opts)
	}()
	select {
	case <-opened:
		return db, err
	case <-s.health.writable.Done():
		s.health.openFailed.Store(true)
		return nil, s.health.fatal()
	}
}

// Close gives up the store. The files are let go when the last snapshot is closed: see Closed.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() {
		s.health.released.Store(true)
		s.reclaimer.stop()
		err = s.release()
	})
	return err
}

// Closed returns a channel that is closed once the store has let go of its files.
func (s *Store) Closed() <-chan struct{} { return s.closed }

// acquire keeps Pebble open, which panics if it is used after being closed.
func (s *Store) acquire() error {
	for {
		n := s.refs.Load()
		if n == 0 {
			return ErrClosed
		}
		if s.refs.CompareAndSwap(n, n+1) {
			return nil
		}
	}
}

func (s *Store) release() error {
	if s.refs.Add(-1) > 0 {
		return nil
	}
	defer close(s.closed)
	s.health.closing.Store(true)
	defer s.pacer.hurry()()
	return s.db.Close()
}

// done is release for callers that have nobody to return an error to.
func (s *Store) done() {
	if err := s.release(); err != nil {
		s.health.log.Error("closing the state failed", "error", err)
	}
}

// Flush makes every committed batch durable.
func (s *Store) Flush() error {
	if err := s.acquire(); err != nil {
		return err
	}
	defer s.done()
	if err := s.health.fatal(); err != nil {
		return err
	}
	defer s.pacer.hurry()()
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return fmt.Errorf("flush the state: %w", err)
	}
	select {
	case <-flushed:
		s.waitForDeletions()
		return nil
	case <-s.health.writable.Done(): // Pebble would try again for ever
		return s.health.fatal()
	}
}

// FlushAsync starts a flush, unless the one that it last started is still running.
func (s *Store) FlushAsync() error {
	if s.deterministic {
		return s.Flush()
	}
	if err := s.acquire(); err != nil {
		return err
	}
	defer s.done()
	if err := s.health.fatal(); err != nil {
		return err
	}
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if s.lastFlush != nil {
		select {
		case <-s.lastFlush:
		default:
			return nil
		}
	}
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return fmt.Errorf("flush the state: %w", err)
	}
	s.lastFlush = flushed
	return nil
}

// waitForDeletions waits, in a deterministic store, for the deletion of the files that are no longer used.
func (s *Store) waitForDeletions() {
	if s.deterministic {
		s.db.TestOnlyWaitForCleaning()
	}
}

// DurableIndex returns the index of the last batch that would survive a crash.
func (s *Store) DurableIndex() (uint64, error) {
	if err := s.health.fatal(); err != nil {
		return 0, err
	}
	flushes := s.flushes.Load()
	if mark := s.durable.Load(); mark != nil && mark.flushes == flushes {
		return mark.index, nil
	}
	snap, err := s.snapshot(true)
	if err != nil {
		return 0, err
	}
	defer snap.Close()
	p, err := snap.Position()
	if err != nil {
		return 0, err
	}
	s.durable.Store(&durableMark{flushes, p.Index})
	return p.Index, nil
}

// DiskBytes returns the size of the store's files, or zero once it is closed.
func (s *Store) DiskBytes() int64 {
	if s.acquire() != nil {
		return 0
	}
	defer s.done()
	s.waitForDeletions()
	return int64(s.db.Metrics().DiskSpaceUsage())
}

// AdjustPace has compactions hurry if they are behind. A store that is long in use needs it called every second or so.
func (s *Store) AdjustPace() {
	if s.acquire() == nil {
		defer s.done()
		s.pacer.behind.Store(s.db.Metrics().Levels[0].Sublevels > maxSublevels)
	}
}

// classify marks Pebble's reports of corruption as ErrDamaged.
func classify(err error) error {
	if !pebble.IsCorruptionError(err) {
		return err
	}
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		return damagedFile(*info)
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func damagedFile(info pebble.DataCorruptionInfo) error {
	return fmt.Errorf("%w: %s: %w", ErrDamaged, info.Path, info.Details)
}
