// Package quota is the limits on what the keys under a prefix may hold, and the rule by which a write is refused.
//
// Only the limits are stored. What a prefix uses follows from the keyspace, which counts it when a quota is made or
// loaded, and keeps it up to date from then on. All the numbers here are part of command.QuotaLevel.
package quota

import (
	"errors"
	"fmt"

	"github.com/quoinkv/quoin/internal/state/command"
)

// The bounds on quotas themselves.
const (
	MaxCount       = 1000
	MaxPrefixBytes = 256
)

// These give Limit.Revisions.
const (
	baseRevisions    = 10_000
	bytesPerRevision = 256
	// maxLimit keeps every sum from overflowing.
	maxLimit = 1 << 60
)

// The refusals of a write, and of a change to the quotas.
var (
	ErrExceeded = errors.New("quota exceeded")
	ErrInvalid  = errors.New("the quota is not valid")
	ErrTooMany  = fmt.Errorf("a cluster has at most %d quotas: remove one first", MaxCount)
)

// Limit is what an operator has set. Zero means no limit, and a Limit with neither stands for no quota.
type Limit struct {
	Prefix      string
	Bytes, Keys int64
}

// Exists reports whether l limits anything.
func (l Limit) Exists() bool { return l.Bytes != 0 || l.Keys != 0 }

// Revisions returns the limit on uncompacted revisions that comes with one on bytes. However small a revision is, it
// takes memory in the index, and tiny writes would fill that long before they reached their bytes.
func (l Limit) Revisions() int64 {
	if l.Bytes == 0 {
		return 0
	}
	return baseRevisions + l.Bytes/bytesPerRevision + l.Keys
}

func (l Limit) check() error {
	switch {
	case l.Prefix == "":
		return fmt.Errorf("%w: its prefix is empty; --quota-backend-bytes limits the whole store", ErrInvalid)
	case len(l.Prefix) > MaxPrefixBytes:
		return fmt.Errorf("%w: its prefix has %d bytes, and the most is %d", ErrInvalid, len(l.Prefix), MaxPrefixBytes)
	case min(l.Bytes, l.Keys) < 0 || max(l.Bytes, l.Keys) > maxLimit:
		return fmt.Errorf("%w: a limit is negative, or above 2^60", ErrInvalid)
	}
	return nil
}

// with returns l as a change leaves it.
func (l Limit) with(change *command.QuotaChange) Limit {
	if change.Bytes != nil {
		l.Bytes = *change.Bytes
	}
	if change.Keys != nil {
		l.Keys = *change.Keys
	}
	return l
}

// Usage is what some keys hold, or a change in that.
type Usage struct {
	// Bytes and Revisions count each put and deletion that no compaction has made obsolete, as the store's size does.
	Bytes, Revisions int64
	// Keys counts the live ones.
	Keys int64
}

// Add adds other to u.
func (u *Usage) Add(other Usage) {
	u.Bytes += other.Bytes
	u.Revisions += other.Revisions
	u.Keys += other.Keys
}

// Quota is a limit, and what its prefix uses.
type Quota struct {
	Limit
	Used Usage
}

// Admit returns why the prefix may not grow by so much, or nil. A prefix that has too many keys may still rewrite them.
func (q Quota) Admit(growth Usage) error {
	const makeRoom = "compact, which ends the history that an undo reads, after deleting keys if need be"
	refuse := func(used, limit, more int64, unit, remedy string) error {
		return fmt.Errorf("%w: prefix %q uses %d of its %d %s, and this write adds %d: have the quota raised, or %s",
			ErrExceeded, q.Prefix, used, limit, unit, more, remedy)
	}
	switch {
	case q.Keys != 0 && growth.Keys > 0 && q.Used.Keys+growth.Keys > q.Keys:
		return refuse(q.Used.Keys, q.Keys, growth.Keys, "keys", "delete keys")
	case q.Bytes == 0:
	case q.Used.Bytes+growth.Bytes > q.Bytes:
		return refuse(q.Used.Bytes, q.Bytes, growth.Bytes, "bytes, history included", makeRoom)
	case q.Used.Revisions+growth.Revisions > q.Revisions():
		return refuse(q.Used.Revisions, q.Revisions(), growth.Revisions, "uncompacted revisions", makeRoom)
	}
	return nil
}
