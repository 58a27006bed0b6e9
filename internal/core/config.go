package core

import (
	"io"
	"log/slog"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core/agreement"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/leadership"
	"github.com/quoinkv/quoin/internal/core/leasetime"
	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/refill"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/room"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/core/upkeep"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Config describes one start of one member.
type Config struct {
	Name                 string
	ClientURLs, PeerURLs []string
	Version              string
	MaxLevel             command.Level
	// Origin is random for each start.
	Origin uint64

	Heartbeat, ElectionTimeout time.Duration
	// EtcdQuotaBytes is the quota at level 0.
	QuotaBytes, EtcdQuotaBytes int64
	// IndexLimit is the View.IndexBytes at which this member is short of memory. Zero means none.
	IndexLimit     int64
	StrictReconfig bool
	// ScrubInterval is how often the whole state is hashed and compared. Zero means never.
	ScrubInterval time.Duration
	// UpgradeSoak is as for policy.NewLevels.
	UpgradeSoak time.Duration
	Autopilot   policy.AutopilotOptions
	// Random is where the first data key comes from. ReencryptBytes is as for policy.Keyring.
	Random         io.Reader
	ReencryptBytes uint32
	// KeepHistory and KeepRevisions turn on automatic compaction, unless they are zero.
	KeepHistory   time.Duration
	KeepRevisions int64
	// CompactEvery is as for policy.KeepRevisions.
	CompactEvery time.Duration
	Upkeep       upkeep.Options
	// Committed is an index that the cluster is known to have committed, from its backups.
	Committed uint64

	Dir    *datadir.Dir
	Logger *slog.Logger
}

// New returns the core of a member that starts now.
func New(cfg Config, now time.Time) (*Core, error) {
	id := cfg.Dir.Identity()
	c := &Core{cfg: cfg, nextTick: now, self: roster.Self{
		ID: id.MemberID, Heartbeat: cfg.Heartbeat, ElectionTimeout: cfg.ElectionTimeout,
		Now: now, LeaderSeenAt: now, State: cfg.Dir.View(), DirHistory: cfg.Dir.History(),
	}}
	self := &c.self
	r, err := replica.New(replica.Config{
		ID:              self.ID,
		Origin:          cfg.Origin,
		ElectionTicks:   int(cfg.ElectionTimeout / cfg.Heartbeat),
		ElectionTimeout: cfg.ElectionTimeout,
		QuotaBytes:      cfg.QuotaBytes,
		EtcdQuotaBytes:  cfg.EtcdQuotaBytes,
		State:           func() *state.View { return self.State },
		KnownLoss:       func() bool { return c.refill.Active() },
		Log:             cfg.Dir.Raft(),
		Applied:         self.State.Index(),
		AppliedTerm:     self.State.Term(),
		Now:             func() time.Time { return self.Now },
		Level:           func() command.Level { return self.State.Cluster().Level() },
		CheckChange: func(ch *command.MemberChange) error {
			return policy.CheckMemberChange(c.ViewCluster(), ch, cfg.StrictReconfig)
		},
		Refuse: func(proposer command.Header, err error) {
			m := c.out.Control.To(proposer.Member)
			m.ChangeRefusals = append(m.ChangeRefusals, policy.EncodeRefusal(proposer, err))
		},
		Logger: cfg.Logger,
	})
	if err != nil {
		self.State.Release()
		return nil, err
	}
	c.gate = gate{Replica: r, self: self}
	c.roster = roster.New(self)
	c.guard = leadership.NewRollbackGuard(self, cfg.Committed, r.Lacks, cfg.Logger)
	c.leases = leasetime.New(self, cfg.Origin, cfg.MaxLevel, &c.gate, &c.out.Control)
	c.agreement = agreement.NewChecker(self.State, cfg.Dir.Unverified(), cfg.Logger)
	c.scrubs = agreement.NewSchedule(self, cfg.ScrubInterval)
	c.readiness.publish.Self = &command.MemberPublish{Id: self.ID, Incarnation: id.Incarnation, Name: cfg.Name, ClientUrls: cfg.ClientURLs}
	c.refill = refill.New(self, cfg.Dir, r, &c.out.Control, cfg.Logger)
	c.room = room.New(self, cfg.IndexLimit, &c.out.Tasks, c.roomChanged, cfg.Logger)
	c.levels = policy.NewLevels(cfg.UpgradeSoak)
	c.snapshots = newSnapshots(self, &c.gate, c.roster, &c.out.Tasks, cfg.Logger)
	c.upkeep = upkeep.New(self, cfg.Upkeep, &c.out.Tasks)

	policies := []policy.Policy{
		c.readiness.publish, policy.BeginHistory{ID: cfg.Origin}, &c.agreement, policy.Reserve{}, &policy.QuotaRelief{QuotaBytes: cfg.QuotaBytes},
		&policy.Keyring{Random: cfg.Random, StepBytes: cfg.ReencryptBytes, Log: cfg.Logger},
		&upkeep.Purge{Self: self, Tasks: &c.out.Tasks, Log: cfg.Logger},
		c.levels, policy.NewAutopilot(cfg.Autopilot),
	}
	if cfg.KeepHistory > 0 {
		policies = append(policies, policy.KeepHistory(cfg.KeepHistory))
	}
	if cfg.KeepRevisions > 0 {
		policies = append(policies, policy.KeepRevisions(cfg.KeepRevisions, cfg.CompactEvery))
	}
	c.policies = policy.NewRunner(c.gate.Decide, cfg.Logger, policies...)

	if record, fenced := cfg.Dir.Fenced(); fenced {
		c.standDown(agreement.Verdict(record))
	}
	c.failover.Start(self, r.Status().Term, raft.None)
	return c, nil
}
