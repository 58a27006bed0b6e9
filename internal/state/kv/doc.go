// Package kv is the keyspace and its history.
//
// Each change to a key is a record. On disk, records lie in revision order, their metadata in one table and their
// values in another, so that a write only appends and a restart reads no values. In memory there is the index, which
// has the metadata of every record that has not been collected:
//
//   - a tree of the live keys and one of the deleted keys, each key with its newest record;
//   - the undo log: for each change, in order, the record that it replaced. That leads from a key to its past.
//
// Both are packed in bytes that the garbage collector does not read. The latest changes are also kept in revision
// order, for watches, which find older ones on disk. Current values stay cached, as encoded mvccpb.KeyValues, while
// the memory budget lasts.
//
// One goroutine changes the Keyspace. Any number read its Views. A view stays true because the trees are copied on
// write, and the logs are only appended to.
//
// A compaction only moves a number. Collect deletes behind it, up to the floor: the compaction that no open view reads
// below.
//
// All bytes that this package returns are shared and must not be changed. Unless a method says otherwise, they stay
// valid for as long as they are held.
package kv

import "errors"

// The ways in which a request is refused. A refused request has changed nothing.
var (
	ErrCompacted     = errors.New("the revision has been compacted")
	ErrFutureRev     = errors.New("the revision is in the future")
	ErrKeyNotFound   = errors.New("key not found")
	ErrEmptyKey      = errors.New("the key is empty")
	ErrValueProvided = errors.New("a put that keeps the value has one")
	ErrLeaseProvided = errors.New("a put that keeps the lease has one")
	ErrDuplicateKey  = errors.New("the txn changes a key twice")
	ErrTooManyOps    = errors.New("the txn has too many operations")
	ErrTooDeep       = errors.New("the txn is nested more than 256 deep: split it")
	ErrInvalidSort   = errors.New("unknown sort order or target")
	ErrSortTooLarge  = errors.New("a sort by value may return the keys of at most 512 MiB of values: narrow the range or set a lower limit")
	ErrTooManyAtOnce = errors.New("the request involves more keys at once than --memory-budget has room for")
	ErrWriteTooLarge = errors.New("the change would write more than 2 GiB at once: make it in parts")
)

// DiskError is a failure to read the store. Unlike a refusal it can differ between members, so apply must stop on it.
type DiskError struct{ Err error }

func (e *DiskError) Error() string { return e.Err.Error() }
func (e *DiskError) Unwrap() error { return e.Err }
