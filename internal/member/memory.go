package member

import "github.com/quoinkv/quoin/internal/core/datadir"

// ampleStateMemory holds the index of a million keys, or all the values of a large Kubernetes cluster. Beyond it, more
// resident values buy little, since the operating system caches the files anyway.
const ampleStateMemory = 256 << 20

// shareMemory gives the storage its part of the budget. The rest is for requests, for the garbage collector, and for
// an index that outgrows its part.
func shareMemory(opts *datadir.Options, budget int64) {
	opts.State.MemoryBudget = min(budget/3, max(budget/32, ampleStateMemory))
	opts.Store.MemTableBytes = min(budget/32, 16<<20)
	opts.Store.CacheBytes = min(budget/32, max(budget/128, 16<<20))
}

// IndexLimit is the size of index at which a member refuses writes. The other half of its budget is for requests, for
// garbage, and for the tombstones of the deletes that make room.
func IndexLimit(budget int64) int64 { return budget / 2 }
