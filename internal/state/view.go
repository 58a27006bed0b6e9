package state

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// View is the whole state at one index. It is safe for concurrent use. While it is open it holds back the deleting of
// compacted history, so hold it for a request and not for a stream. The bytes that it returns are shared, must not be
// changed, and stay valid after Release.
type View struct {
	*keyspace
	parts
	journal Journal

	disk  *pebblestore.Snapshot
	refs  atomic.Int64
	epoch *atomic.Int64 // counts the open views of its epoch: see collector
}

// keyspace gives a View the methods of kv.View, such as Revision, Size and HashKV. Those check no permission, so View
// replaces the ones that answer a client's read.
type keyspace = kv.View

func (v *View) tryRetain() bool {
	for {
		n := v.refs.Load()
		if n == 0 {
			return false
		}
		if v.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Retain returns v, which is open, with one more Release owed.
func (v *View) Retain() *View {
	if !v.tryRetain() {
		panic("state: Retain of a released view")
	}
	return v
}

// Release gives the view up.
func (v *View) Release() {
	switch n := v.refs.Add(-1); {
	case n == 0:
		v.epoch.Add(-1)
		_ = v.disk.Close() // nothing is written at a close, so a failed one loses nothing
	case n < 0:
		panic("state: a view was released twice")
	}
}

// Index returns the index of the last applied entry.
func (v *View) Index() uint64 { return v.position.Index }

// Term returns the term of the last applied entry.
func (v *View) Term() uint64 { return v.position.Term }

// Digest sums up the effects of every entry so far. Members at one index have one digest.
func (v *View) Digest() uint64 { return v.position.Digest }

// Conceal returns a digest in a form that may be shown to anyone. Guesses of the next write can be tested against the
// digest itself. Zero stays zero.
func Conceal(digest uint64) uint64 {
	if digest == 0 {
		return 0
	}
	sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte("quoin digest "), digest))
	return binary.BigEndian.Uint64(sum[:])
}

// OldestChange returns the lowest revision from which Changes is complete. It trails Compacted: see Options.Linger.
// Nothing lingers from before a history that raised the revision, since every watcher must then list again.
func (v *View) OldestChange() int64 {
	return max(v.keyspace.OldestChange(), v.raisedTo())
}

// raisedTo is never above the compaction revision, which may be -1.
func (v *View) raisedTo() int64 { return min(v.cluster.History().GetRaisedTo(), v.Compacted()) }

// IndexBytes estimates the memory that cannot be given up: that of the keys, their history, and the leases. It follows
// Collect, and so differs between members.
func (v *View) IndexBytes() int64 {
	const bytesPerLease = 256 // with its timer on the leader
	return v.keyspace.IndexBytes() + int64(v.leases.Len())*bytesPerLease
}

// Auth returns the users and roles. The pointer stays the same until they change.
func (v *View) Auth() *auth.State { return v.auth }

// Cluster returns the members, the level and the alarms.
func (v *View) Cluster() *cluster.State { return v.cluster }

// Keyring returns the keys of encryption at rest.
func (v *View) Keyring() *keyring.State { return v.keyring }

// Journal returns what is known of the latest entries.
func (v *View) Journal() Journal { return v.journal }

// Lease returns the lease with that ID.
func (v *View) Lease(id int64) (lease.Lease, bool) { return v.leases.Get(id) }

// Leases yields the leases by ascending ID.
func (v *View) Leases() iter.Seq[lease.Lease] { return v.leases.All() }

// LeaseCount returns the number of leases.
func (v *View) LeaseCount() int { return v.leases.Len() }

// Select checks a Range and the caller's right to it, and chooses its keys. It reads no value, unless it sorts by value.
func (v *View) Select(c *command.Caller, req *pb.RangeRequest) (*kv.Selection, error) {
	if err := kv.ValidateRange(req); err != nil {
		return nil, err
	}
	if err := v.auth.MayRead(c, req.GetKey(), req.GetRangeEnd()); err != nil {
		return nil, err
	}
	return v.keyspace.Select(req)
}

// Range is Select, and the reading of what was selected. The reply's header has only the revision.
func (v *View) Range(c *command.Caller, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	s, err := v.Select(c, req)
	if err != nil {
		return nil, err
	}
	kvs, err := s.KeyValues()
	if err != nil {
		return nil, err
	}
	return &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: v.Revision()}, Kvs: kvs, Count: s.Count, More: s.More}, nil
}

// SelectTxn is Select for a txn that IsReadOnly.
func (v *View) SelectTxn(c *command.Caller, req *pb.TxnRequest) (*kv.TxnReply, error) {
	if err := kv.ValidateTxn(req, anyNumberOfOps); err != nil {
		return nil, err
	}
	if !kv.IsReadOnly(req) {
		return nil, ErrInvalidCommand
	}
	if err := v.auth.MayTxn(c, req, v.LeaseKeys); err != nil {
		return nil, err
	}
	return v.keyspace.SelectTxn(req)
}

// Changes calls fn, in order and until it returns false, with each change of the revisions from from to to, both
// included. It fails with kv.ErrCompacted if from is below OldestChange.
func (v *View) Changes(from, to int64, fn func(kv.Change) bool) error {
	if from < v.raisedTo() {
		return kv.ErrCompacted
	}
	return v.keyspace.Changes(from, to, fn)
}

// Hash is the scrub: it reads the whole logical state from disk, and hashes it. Members at one index have one hash.
// It fails with pebblestore.ErrDamaged if a checksum fails, or if the keyspace on disk is not the one in memory.
func (v *View) Hash(ctx context.Context) (uint64, error) {
	h := xxhash.New()
	var length [8]byte
	fold := func(b []byte) {
		binary.BigEndian.PutUint64(length[:], uint64(len(b)))
		_, _ = h.Write(length[:]) // never fails
		_, _ = h.Write(b)
	}
	for _, t := range pebblestore.SmallTables {
		err := v.disk.Scan(t, func(key, value []byte) error {
			fold([]byte{byte(t)})
			fold(key)
			fold(value)
			return ctx.Err()
		})
		if err != nil {
			return 0, err
		}
	}
	if err := v.Scrub(ctx, fold, v.cluster.CompactedByEtcd(v.Compacted())); err != nil {
		return 0, err
	}
	return h.Sum64(), nil
}

// Snapshot returns the store exactly as it is in this view. It outlives the view, and must be closed.
func (v *View) Snapshot() *pebblestore.Snapshot { return v.disk.Clone() }
