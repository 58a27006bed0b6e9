// Package lease is the replicated part of leases: which exist, and the last checkpoint of each. Deadlines are not
// here, because apply reads no clock; the leader keeps them. The keys that a lease holds belong to package kv.
package lease

// Lease is one grant.
type Lease struct {
	ID  int64
	TTL int64 // seconds
	// GrantIndex is the log index of the grant. It tells this lease from an earlier or later one with the same ID.
	GrantIndex uint64
	// RemainingMs is the time left at the last checkpoint. Zero means that there is none.
	RemainingMs int64
}

// Change is a grant, a checkpoint or the end of a lease.
type Change struct {
	Lease
	Ended bool
}
