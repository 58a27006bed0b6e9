package member

import (
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/disk/osfs"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/version"
)

// ampleStateMemory holds the index of some millions of keys, or all the values of a large Kubernetes cluster. Beyond it, more
// resident values buy little, since the operating system caches the files anyway.
const ampleStateMemory = 256 << 20

// IndexLimit is the size of index at which a member refuses writes. The other half of its budget is for requests, for
// garbage, and for the tombstones of the deletes that make room.
func IndexLimit(budget int64) int64 { return budget / 2 }

// RandomID returns a number that is not zero, and that no other member or start will draw.
func RandomID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.BigEndian.Uint64(b[:]) | 1
}

// MaxLevel returns the highest level that a member with this Config runs.
func MaxLevel(cfg config.Config) command.Level {
	if cfg.MaxLevel > 0 {
		return min(command.Level(cfg.MaxLevel), command.MaxLevel)
	}
	return command.MaxLevel
}

// StorageOptions says where a member with this resolved Config keeps its files, and how.
func StorageOptions(cfg config.Config, log *slog.Logger) datadir.Options {
	opts := datadir.Options{
		FS:             osfs.New(log),
		Dir:            cfg.DataDir,
		LogDir:         cfg.WALDir,
		State:          state.Options{MaxLevel: MaxLevel(cfg), Linger: true},
		SnapshotCount:  cfg.SnapshotCount,
		CatchupEntries: cfg.SnapshotCatchupEntries,
		NoSync:         cfg.UnsafeNoFsync,
		Logger:         log,
	}
	if cfg.BackupURL != "" {
		opts.State.Clock = time.Now
	}
	opts.State.Etcd = state.EtcdOptions{MinLeaseTTL: cfg.MinLeaseTTL(), MaxLearners: cfg.MaxLearners, HashPassword: func(password string) ([]byte, error) {
		const usedBytes = 72 // the bcrypt in etcd 3.4 passes over the rest, where ours refuses it
		return bcrypt.GenerateFromPassword([]byte(password[:min(len(password), usedBytes)]), cfg.BcryptCost)
	}}
	opts.Store.Logger = log
	// The rest of the budget is for requests, for the garbage collector, and for an index that outgrows its part.
	budget := cfg.MemoryBudget
	opts.State.MemoryBudget = min(budget/3, max(budget/32, ampleStateMemory))
	opts.State.RequestMemory = IndexLimit(budget)
	opts.Store.MemTableBytes = min(budget/32, 16<<20)
	opts.Store.CacheBytes = min(budget/32, max(budget/128, 16<<20))
	opts.Store.OpenFiles = listen.StoreFiles()
	return opts
}

func (o Options) coreConfig() core.Config {
	cfg := o.Config
	return core.Config{
		Name:            cfg.Name,
		ClientURLs:      cfg.AdvertiseClientURLs,
		PeerURLs:        cfg.AdvertisePeerURLs,
		Version:         version.String(),
		MaxLevel:        MaxLevel(cfg),
		Origin:          RandomID(),
		Heartbeat:       cfg.HeartbeatInterval,
		ElectionTimeout: cfg.ElectionTimeout,
		QuotaBytes:      cfg.QuotaBytes,
		EtcdQuotaBytes:  cfg.EtcdQuotaBytes(),
		IndexLimit:      IndexLimit(cfg.MemoryBudget),
		StrictReconfig:  cfg.StrictReconfigCheck,
		ScrubInterval:   cfg.ScrubInterval,
		UpgradeSoak:     cfg.UpgradeSoak,
		Autopilot:       policy.AutopilotOptions{RemoveDeadAfter: cfg.RemoveDeadAfter, MinVoters: cfg.BootstrapExpect},
		Random:          rand.Reader,
		KeepHistory:     cfg.CompactAfter,
		KeepRevisions:   cfg.CompactKeepRevisions,
		Committed:       o.Committed,
		Dir:             o.Dir,
		Logger:          o.Logger,
	}
}
