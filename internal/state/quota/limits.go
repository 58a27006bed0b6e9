package quota

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Limits is a cluster's quotas, in order of prefix. One that has been handed out never changes.
type Limits []Limit

func (ls Limits) search(prefix string) (int, bool) {
	return slices.BinarySearchFunc(ls, prefix, func(l Limit, prefix string) int { return strings.Compare(l.Prefix, prefix) })
}

// Get returns the limit on exactly that prefix, which need not exist.
func (ls Limits) Get(prefix string) Limit {
	if i, found := ls.search(prefix); found {
		return ls[i]
	}
	return Limit{Prefix: prefix}
}

// With returns a copy in which l has replaced any limit on its prefix.
func (ls Limits) With(l Limit) Limits {
	from, found := ls.search(l.Prefix)
	to := from
	if found {
		to++
	}
	if !l.Exists() {
		return slices.Concat(ls[:from], ls[to:])
	}
	return slices.Concat(ls[:from], Limits{l}, ls[to:])
}

// Plan returns a prefix's limit before a change and after it, or why the change is refused.
func (ls Limits) Plan(change *command.QuotaChange) (before, after Limit, err error) {
	before = ls.Get(string(change.GetPrefix()))
	after = before.with(change)
	switch {
	case change.Bytes == nil && change.Keys == nil:
		return before, after, fmt.Errorf("%w: give a limit on bytes, on keys, or on both", ErrInvalid)
	case after.Exists() && !before.Exists() && len(ls) >= MaxCount:
		return before, after, ErrTooMany
	}
	return before, after, after.check()
}

const rowBytes = 2 * 8

// Write stores a limit, or deletes the row of one that does not exist.
func Write(w pebblestore.Writer, l Limit) {
	if !l.Exists() {
		w.Delete(pebblestore.Quotas, []byte(l.Prefix))
		return
	}
	row := binary.BigEndian.AppendUint64(make([]byte, 0, rowBytes), uint64(l.Bytes))
	w.Set(pebblestore.Quotas, []byte(l.Prefix), binary.BigEndian.AppendUint64(row, uint64(l.Keys)))
}

// Load reads the table.
func Load(r pebblestore.Reader) (ls Limits, err error) {
	err = r.Scan(pebblestore.Quotas, func(key, row []byte) error {
		l := Limit{Prefix: string(key)}
		if len(row) == rowBytes {
			l.Bytes, l.Keys = int64(binary.BigEndian.Uint64(row)), int64(binary.BigEndian.Uint64(row[8:]))
		}
		if !l.Exists() || l.check() != nil {
			return fmt.Errorf("%w: the row of the quota on %q cannot be read", pebblestore.ErrDamaged, key)
		}
		ls = append(ls, l)
		return nil
	})
	return ls, err
}

// Import stores limits that come from a file.
func Import(w pebblestore.Writer, ls Limits) error {
	if len(ls) > MaxCount {
		return ErrTooMany
	}
	for _, l := range ls {
		if err := l.check(); err != nil {
			return err
		}
		Write(w, l)
	}
	return nil
}
