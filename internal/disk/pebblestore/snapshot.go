package pebblestore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// Snapshot is the store at one moment, safe for concurrent use. It holds on to the files and memtables of
// its time, so it should not be kept for longer than it is needed. A nil Snapshot reads as a closed store.
//
// It is an iterator that is only ever cloned, not one of Pebble's snapshots. One is made for each batch, and closing
// a Pebble snapshot takes the manifest's lock: readers and apply would wait for the fsyncs of every compaction.
type Snapshot struct {
	shared *sharedIter
	closed atomic.Bool
}

// sharedIter is what a snapshot shares with its clones.
type sharedIter struct {
	store       *Store
	durableOnly bool
	refs        atomic.Int64

	mu     sync.Mutex
	origin *pebble.Iterator
}

// Snapshot returns the store with every batch committed so far.
func (s *Store) Snapshot() (*Snapshot, error) { return s.snapshot(false) }

func (s *Store) snapshot(durableOnly bool) (*Snapshot, error) {
	if err := s.acquire(); err != nil {
		return nil, err
	}
	p := &sharedIter{store: s, durableOnly: durableOnly}
	var err error
	if p.origin, err = s.db.NewIter(&pebble.IterOptions{OnlyReadGuaranteedDurable: durableOnly}); err != nil {
		s.done()
		return nil, fmt.Errorf("read the state: %w", classify(err))
	}
	p.refs.Store(1)
	return &Snapshot{shared: p}, nil
}

// Clone returns the same snapshot, to be closed on its own.
func (s *Snapshot) Clone() *Snapshot {
	if s == nil {
		return nil
	}
	s.shared.refs.Add(1)
	return &Snapshot{shared: s.shared}
}

// Close lets go of the snapshot. Its cursors must be closed first.
func (s *Snapshot) Close() error {
	if s == nil || s.closed.Swap(true) || s.shared.refs.Add(-1) > 0 {
		return nil
	}
	return errors.Join(s.shared.origin.Close(), s.shared.store.release())
}

// Damaged reports a row that passed its checksum and is still wrong, and returns the error for it.
func (s *Snapshot) Damaged(format string, args ...any) error {
	err := fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
	s.shared.store.health.damaged(err)
	return err
}

// Position returns where the state stands. That of an empty store is zero.
func (s *Snapshot) Position() (Position, error) {
	var p Position
	err := s.Scan(position, func(_, row []byte) error {
		if len(row) != positionBytes {
			return s.Damaged("its position has %d bytes", len(row))
		}
		p = decodePosition(row)
		return nil
	})
	return p, err
}

func decodePosition(row []byte) Position {
	return Position{binary.BigEndian.Uint64(row), binary.BigEndian.Uint64(row[8:]), binary.BigEndian.Uint64(row[16:])}
}

// Scan implements Reader.
func (s *Snapshot) Scan(t Table, fn func(key, value []byte) error) error {
	return s.ScanFrom(t, nil, fn)
}

// ScanFrom is Scan, beginning with the first row at or after a key.
func (s *Snapshot) ScanFrom(t Table, from []byte, fn func(key, value []byte) error) error {
	lower := append([]byte{byte(t)}, from...)
	return s.scan(lower, []byte{byte(t) + 1}, func(key, value []byte) error { return fn(key[1:], value) })
}

// scan visits the rows in [lower, upper), whose keys start with their table.
func (s *Snapshot) scan(lower, upper []byte, fn func(key, value []byte) error) error {
	it, err := s.iterator(lower, upper)
	if err != nil {
		return err
	}
	defer it.Close()
	for ok := it.First(); ok; ok = it.Next() {
		value, err := it.ValueAndErr()
		if err != nil {
			return classify(err)
		}
		if err := fn(it.Key(), value); err != nil {
			return err
		}
	}
	return classify(it.Error())
}

func (s *Snapshot) iterator(lower, upper []byte) (*pebble.Iterator, error) {
	if s == nil || s.closed.Load() {
		return nil, ErrClosed
	}
	p := s.shared
	p.mu.Lock()
	defer p.mu.Unlock()
	it, err := p.origin.Clone(pebble.CloneOptions{IterOptions: &pebble.IterOptions{
		LowerBound: lower, UpperBound: upper, OnlyReadGuaranteedDurable: p.durableOnly,
	}})
	return it, classify(err)
}

// Cursor looks rows up in one table. It is quickest when the keys ascend. One goroutine may use it.
type Cursor struct {
	it  *pebble.Iterator
	key []byte
}

// Cursor returns a cursor over t.
func (s *Snapshot) Cursor(t Table) (*Cursor, error) {
	it, err := s.iterator([]byte{byte(t)}, []byte{byte(t) + 1})
	if err != nil {
		return nil, err
	}
	return &Cursor{it: it, key: append(make([]byte, 0, 16), byte(t))}, nil
}

// Get returns a row's value, which is valid until the next call.
func (c *Cursor) Get(key []byte) (value []byte, found bool, err error) {
	c.key = append(c.key[:1], key...)
	if !c.it.SeekGE(c.key) || string(c.it.Key()) != string(c.key) {
		return nil, false, classify(c.it.Error())
	}
	value, err = c.it.ValueAndErr()
	return value, err == nil, classify(err)
}

// Close ends the cursor.
func (c *Cursor) Close() {
	_ = c.it.Close() // only repeats an error that Get has returned
}
