// Package image is the content of a store, apart from any file format and from the cluster that holds it: keys with
// their old revisions, leases, users, roles and quotas. etcd's files, backups and a running member all give one, and all take
// one, so that each format needs one reader and one writer.
//
// The keys stream; only the Summary is held in memory.
package image

import (
	"context"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quoinkv/quoin/internal/state/quota"
)

// NeverCompacted is the compaction revision of a store that holds all its history.
const NeverCompacted = -1

// A Source gives the same content each time that it is read.
type Source interface {
	// Read calls fn for each record, in order of revision and sub-revision, until fn fails. Records at or below
	// the compaction revision may include some that compaction has yet to delete. Nothing that fn was given can be
	// trusted unless Read succeeds, because a checksum may come last.
	Read(ctx context.Context, fn func(Record) error) (Summary, error)
}

// SourceFunc is a function that is a Source.
type SourceFunc func(ctx context.Context, fn func(Record) error) (Summary, error)

// Read implements Source.
func (f SourceFunc) Read(ctx context.Context, fn func(Record) error) (Summary, error) {
	return f(ctx, fn)
}

// Record is one change to one key. The receiver may keep KV, but not modify it.
type Record struct {
	Revision, Sub int64
	// Deleted marks a deletion, of whose KV only the key counts.
	Deleted bool
	KV      *mvccpb.KeyValue
}

// Summary is everything but the history.
type Summary struct {
	Revision  int64
	Compacted int64
	Leases    []Lease
	Auth      Auth
	// Quotas have no place in etcd's files.
	Quotas quota.Limits
	// Past is nil unless the source knows of earlier leases, auth and quotas.
	Past *Past
}

// Lease is one grant.
type Lease struct {
	ID  int64
	TTL int64 // seconds
	// RemainingMs is the time left at the last checkpoint. Zero means that there is none.
	RemainingMs int64
}

// Auth is the users and roles, each in order of name. It holds no key that signs tokens.
type Auth struct {
	Enabled  bool
	Revision uint64
	Users    []*authpb.User
	Roles    []*authpb.Role
}

// Follows reports whether r belongs after prev.
func (r Record) Follows(prev Record) bool {
	return r.Revision > prev.Revision || r.Revision == prev.Revision && r.Sub > prev.Sub
}

// Stored returns the KeyValue as files hold it: for a deletion, the key alone.
func (r Record) Stored() *mvccpb.KeyValue {
	if r.Deleted {
		return &mvccpb.KeyValue{Key: r.KV.GetKey()}
	}
	return r.KV
}
