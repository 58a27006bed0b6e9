package member

import (
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/version"
)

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
		FS:             patientFS{vfs.Default, log},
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
	opts.Store.Logger = log
	shareMemory(&opts, cfg.MemoryBudget)
	opts.Store.OpenFiles = listen.StoreFiles()
	return opts
}

// CoreConfig returns Options.Core for a resolved Config, with the duties that its settings ask for.
func CoreConfig(cfg config.Config) core.Config {
	c := core.Config{
		Self:            &command.MemberPublish{Name: cfg.Name, ClientUrls: cfg.AdvertiseClientURLs},
		Version:         version.String(),
		MinLevel:        command.MinLevel,
		MaxLevel:        MaxLevel(cfg),
		Heartbeat:       cfg.HeartbeatInterval,
		ElectionTimeout: cfg.ElectionTimeout,
		QuotaBytes:      cfg.QuotaBytes,
		IndexLimit:      IndexLimit(cfg.MemoryBudget),
		StrictReconfig:  cfg.StrictReconfigCheck,
		ScrubInterval:   cfg.ScrubInterval,
		Duties: []core.Duty{
			core.NewAutopilot(core.AutopilotOptions{RemoveDeadAfter: cfg.RemoveDeadAfter, MinVoters: cfg.BootstrapExpect}),
			core.Keyring{Random: rand.Reader, StepBytes: core.ReencryptStepBytes},
		},
	}
	if cfg.CompactAfter > 0 {
		c.Duties = append(c.Duties, core.KeepHistory(cfg.CompactAfter))
	}
	if cfg.CompactKeepRevisions > 0 {
		c.Duties = append(c.Duties, core.KeepRevisions(cfg.CompactKeepRevisions))
	}
	return c
}
