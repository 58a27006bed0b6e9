package pebblestore

import (
	"cmp"
	"fmt"
	"math"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

const (
	defaultCacheBytes    = 16 << 20
	defaultMemTableBytes = 16 << 20
	// deterministicMemTableBytes is more than a simulation writes between two flushes. Memtables start small.
	deterministicMemTableBytes = 256 << 20
	// A list reads values from all over the files, a block and often a block of the index for each. So both are small.
	blockBytes       = 4 << 10
	defaultOpenFiles = 500

	// fileFormat is fixed, so that a newer Pebble does not write files that the previous release cannot read.
	fileFormat = pebble.FormatTableFormatV6
)

func (s *Store) pebbleOptions(fs vfs.FS, opts Options) *pebble.Options {
	memTable := cmp.Or(opts.MemTableBytes, defaultMemTableBytes)
	s.pacer.maxBacklog = memTable
	o := &pebble.Options{
		FS:                 errorfs.Wrap(pacedFS{fs, &s.pacer}, errorfs.InjectorFunc(s.health.gate)),
		Logger:             s.health,
		FormatMajorVersion: fileFormat,
		DisableWAL:         true,
		ReadOnly:           opts.ReadOnly,
		ErrorIfNotExists:   opts.MustExist || opts.ReadOnly,
		MaxOpenFiles:       cmp.Or(opts.OpenFiles, defaultOpenFiles),
		// Pebble charges its memtables to the cache: the one being written, and one kept for reuse.
		CacheSize:                   cmp.Or(opts.CacheBytes, defaultCacheBytes) + 2*memTable,
		MemTableSize:                uint64(memTable),
		MemTableStopWritesThreshold: 1 << 20, // see pacer.admit
		L0CompactionThreshold:       2,
		L0StopWritesThreshold:       1000,
		EventListener: &pebble.EventListener{
			BackgroundError: s.health.backgroundError,
			DataCorruption:  func(info pebble.DataCorruptionInfo) { s.health.damaged(damagedFile(info)) },
			FlushBegin:      func(pebble.FlushInfo) { s.pacer.flushBegan() },
			FlushEnd: func(info pebble.FlushInfo) {
				s.flushes.Add(1)
				// Pebble also reports an error for a flush that had nothing to write.
				if info.Err != nil && info.Err.Error() != emptyFlush {
					s.health.stop(fmt.Errorf("flush the state: %w", info.Err))
				}
				s.pacer.flushEnded()
			},
		},
	}
	// A flush makes one file of its values. Pebble moves a lone file down the levels, but rewrites neighbours together.
	o.TargetFileSizes[0], o.TargetFileSizes[1] = 4*defaultMemTableBytes, defaultMemTableBytes
	o.Levels[0].BlockSize = blockBytes
	o.Levels[0].IndexBlockSize = blockBytes
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	o.Experimental.SpanPolicyFunc = s.room.splitFiles
	// Reads are served from memory, so the few that come here say little about which files are worth merging.
	o.Experimental.ReadSamplingMultiplier = -1

	if opts.Deterministic {
		o.MemTableSize = deterministicMemTableBytes
		o.DisableAutomaticCompactions = true
		o.DisableTableStats = true
		o.L0StopWritesThreshold = math.MaxInt32
	}
	return o
}

// emptyFlush is the text of an error that Pebble does not export.
const emptyFlush = "pebble: empty table"

// endOfTable ends a file where Records and where Values begin. Both only grow at their ends, so a new file of
// either overlaps no older one, and moves down the levels without being rewritten. A file that held the ends of both
// would span every older value.
func endOfTable(start []byte) []byte {
	for _, t := range []Table{Records, Values} {
		if len(start) == 0 || start[0] < byte(t) {
			return []byte{byte(t)}
		}
	}
	return nil
}
