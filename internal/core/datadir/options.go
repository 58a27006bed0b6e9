package datadir

import (
	"cmp"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// etcd's defaults.
const (
	defaultSnapshotCount  = 10_000
	defaultCatchupEntries = 5_000
)

// defaultMinSavedRecords are read from the store in a twentieth of a second.
const defaultMinSavedRecords = 1 << 16

// Options say where a member's files are, and how they are kept. Only Dir is required.
type Options struct {
	FS vfs.FS
	// StageFS is for the files that must fail on a full disk, where FS waits for room. Nil means FS.
	StageFS vfs.FS
	// Dir is the data directory. Quoin's files are in its subdirectory quoin.
	Dir string
	// LogDir, if it is set, holds the Raft log in Dir's place.
	LogDir string

	// History is what Create records of how the cluster's history began. It may be nil.
	History *command.History

	Store pebblestore.Options
	State state.Options

	// SnapshotCount is how many entries are applied before the state is flushed, so that the log can be compacted.
	SnapshotCount uint64
	// CatchupEntries is how many applied entries stay in the log, for members that lag.
	CatchupEntries uint64
	// MinSavedRecords is how many records make the key index worth saving.
	MinSavedRecords int64
	// SegmentBytes and LogCacheBytes are raftlog's.
	SegmentBytes  int
	LogCacheBytes int64
	// NoSync acknowledges entries that are not yet durable.
	NoSync bool
	// AcceptLoss opens the files of a member that is alone, though its log has lost entries. Force must follow.
	AcceptLoss bool

	Logger *slog.Logger
}

// Files returns FS, or the operating system's if there is none.
func (o Options) Files() vfs.FS { return cmp.Or(o.FS, vfs.Default) }

func (o Options) withDefaults() Options {
	o.FS, o.Logger = o.Files(), cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.StageFS = cmp.Or(o.StageFS, o.FS)
	o.Store.Logger = cmp.Or(o.Store.Logger, o.Logger)
	o.State.MaxLevel = cmp.Or(o.State.MaxLevel, command.MaxLevel)
	o.SnapshotCount = cmp.Or(o.SnapshotCount, defaultSnapshotCount)
	o.CatchupEntries = cmp.Or(o.CatchupEntries, defaultCatchupEntries)
	o.MinSavedRecords = cmp.Or(o.MinSavedRecords, defaultMinSavedRecords)
	return o
}
