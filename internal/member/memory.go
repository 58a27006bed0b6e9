package member

import "github.com/quoinkv/quoin/internal/storage"

// Beyond this, more resident values buy little: the operating system caches the files anyway.
const maxStateMemory = 512 << 20

// shareMemory gives the storage its part of the budget. The rest is for requests and the garbage collector.
func shareMemory(opts *storage.Options, budget int64) {
	opts.State.MemoryBudget = min(budget/3, maxStateMemory)
}
