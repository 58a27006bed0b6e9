package boot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
)

const (
	// askTimeout bounds a start's look at the backups. A member that has data goes on without it.
	askTimeout = 5 * time.Second
	// digestsName is the local file that holds backup.Digests.
	digestsName = "digests"
)

func (n *Node) store() backup.Store {
	return backup.Store{Target: n.opts.Backups, Key: backup.KeyOf(n.opts.Storage.State.KeyFile)}
}

// mayFound refuses to found a cluster that the backups know, or in place of a takeover.
func (n *Node) mayFound(ctx context.Context, clusterID uint64) error {
	if n.opts.Config.Migrate != "" {
		return errors.New("no new cluster is founded under --migrate=rolling; to start an empty one, remove that flag")
	}
	if n.opts.Backups == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	location, err := n.store().List(ctx)
	if err != nil {
		return poll.WaitFor([]string{err.Error()}, "--backup-url to be readable, to make sure that this server had no data before")
	}
	cfg := n.opts.Config
	h := location.LastWithServer(clusterID, cfg.AdvertisePeerURLs, cfg.InitialClusterToken)
	if h == nil {
		return nil
	}
	afresh := "another --backup-url, or a new --initial-cluster-token"
	if len(h.Header.Members) == 0 && h.Last().ClusterID != clusterID {
		afresh = "another --backup-url" // these files do not tell the token
	}
	return fmt.Errorf("%s is empty, but %s has backups of this server's cluster, %s, so no new one is founded. "+
		"If other members still have their data, start those first. To bring the data back, %s. To start afresh, give %s",
		cfg.DataDir, target.Redact(cfg.BackupURL), reach(h.Last()), n.restoreAdvice(location, h), afresh)
}

func reach(f backup.File) string {
	return fmt.Sprintf("up to revision %d at %s", f.Revision, f.Time.Format(time.RFC3339))
}

// restoreAdvice says how to restore this server from a history. Its settings may not list all the members, and members
// that were each restored alone would be as many clusters.
func (n *Node) restoreAdvice(location backup.Location, h *backup.History) string {
	cfg, choice := n.opts.Config, ""
	size, id := max(len(h.Header.Members), cfg.BootstrapExpect), h.Last().ClusterID
	if slices.ContainsFunc(location, func(other *backup.History) bool { return other.Last().ClusterID != id }) {
		choice = fmt.Sprintf(" --cluster-id=%x", id)
	}
	if max(len(cfg.InitialCluster), 1) < size {
		return fmt.Sprintf("run `%s` on each of its %d members, with their own names and directories, and the same list of them all",
			n.restoreCommand(map[string][]string{"NAME": {"PEER-URL", "PEER-URL,..."}})+choice, size)
	}
	return fmt.Sprintf("run `%s`", n.restoreCommand(cfg.InitialCluster)+choice)
}

// restoreCommand restores this server as one of founders, or alone if there are none.
func (n *Node) restoreCommand(founders map[string][]string) string {
	cfg := n.opts.Config
	if len(founders) == 0 {
		founders = map[string][]string{cfg.Name: cfg.AdvertisePeerURLs}
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(founders)) {
		for _, u := range founders[name] {
			list = append(list, name+"="+u)
		}
	}
	source := cfg.BackupURL
	if source != target.Redact(source) {
		source = "BACKUP-URL" // without its settings it would lead to another server
	}
	words := []string{"quoin", "restore", source, "--data-dir=" + cfg.DataDir, "--name=" + cfg.Name, "--initial-cluster=" + strings.Join(list, ",")}
	if token := cfg.InitialClusterToken; token != config.Default().InitialClusterToken {
		words = append(words, "--initial-cluster-token="+token)
	}
	if cfg.WALDir != "" {
		words = append(words, "--wal-dir="+cfg.WALDir)
	}
	if cfg.EncryptionKeyFile != "" {
		words = append(words, "--encryption-key-file="+cfg.EncryptionKeyFile)
	}
	return strings.Join(words, " ")
}

// findings is what the backups say of a member that has data. It is zero if they say nothing, or cannot be read.
type findings struct {
	reached   backup.File
	successor *backup.History
}

// A survey returns what the backups hold, or nothing if they cannot be read.
type survey func() backup.Location

// surveyOnce lists the backups when that is first needed, and not again in this start.
func (n *Node) surveyOnce(ctx context.Context) survey {
	return sync.OnceValue(func() backup.Location {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		location, err := n.store().List(ctx)
		if err != nil {
			n.log.Warn("the backups cannot be read, so they cannot show whether this member's data is the latest", "error", err)
			return nil
		}
		return location
	})
}

func (n *Node) askBackups(backups survey) (found findings) {
	own := admission.StandingOf(n.Storage)
	if n.opts.Backups == nil || len(own.Applied.Members()) == 0 {
		return found
	}
	// The state may be from before this member said which directory it has.
	members := append(slices.Clone(own.Applied.Members()), cluster.Member{ID: own.ID, Incarnation: own.Incarnation})
	writer := backup.Writer{
		ClusterID: n.Storage.Identity().ClusterID, MemberID: own.ID, History: own.History, Members: members, Token: n.opts.Config.InitialClusterToken,
	}
	found.reached, _ = backups().Furthest(writer)
	found.successor = backups().Successor(writer)
	return found
}

// checkBackups refuses a data directory that the backups show to be an old one. A member with other voters may only be
// behind them, so it starts, and stands for no election until it has caught up.
func (n *Node) checkBackups(ctx context.Context, backups survey) error {
	cfg, found, own := n.opts.Config, n.askBackups(backups), admission.StandingOf(n.Storage)
	const keep = "To go on from this directory, and lose the later writes, start it once with --force-new-cluster"
	// A cluster that has a leader has not ended, whatever a rehearsal has left in its backups.
	if h := found.successor; h != nil && !n.Join.HasLeader(ctx, own, n.Storage.Identity().ClusterID) {
		return fmt.Errorf("the data in %s has been replaced: %s shows that the cluster was %s at %s, and has gone on %s. "+
			"To rejoin that cluster, add this server to it with an empty data directory; if it is gone, restore it with `quoin restore --force`. %s",
			cfg.DataDir, target.Redact(cfg.BackupURL), strings.ToLower(h.Cause().String()), h.Began().Format(time.RFC3339), reach(h.Last()), keep)
	}
	if cfg.UnsafeNoFsync {
		return nil // it is allowed to lose the end of its log
	}
	n.committed = found.reached.Index
	if n.committed <= n.Storage.SyncedIndex() || !slices.Equal(own.Applied.ConfState().GetVoters(), []uint64{own.ID}) {
		return nil
	}
	if pending, err := n.Storage.HasPendingMemberChange(); err != nil || pending {
		return err
	}
	return fmt.Errorf("the data in %s has been rolled back: its log ends at index %d, and %s has this cluster's writes %s (index %d). "+
		"If the cluster has gained members since, add this server to it again with an empty data directory. "+
		"Otherwise, to bring the writes back, run `%s --force`. %s",
		cfg.DataDir, n.Storage.LastIndex(), target.Redact(cfg.BackupURL), reach(found.reached), n.committed,
		n.restoreCommand(nil), keep)
}

func (n *Node) startBackups(life context.Context) (err error) {
	if n.opts.Backups == nil {
		return nil
	}
	// Without them the first backup is a full one, which is all that a damaged file costs.
	var earlier backup.Digests
	if data, err := n.Storage.LoadLocal(digestsName); err != nil || json.Unmarshal(data, &earlier) != nil {
		earlier = nil
	}
	cfg := n.opts.Config
	n.Backups, err = backup.NewScheduler(backup.Options{
		Member:       n.Member,
		Peers:        n.Member.Peers(),
		Store:        n.store(),
		Token:        cfg.InitialClusterToken,
		Earlier:      earlier,
		Interval:     cfg.BackupInterval,
		Retain:       cfg.BackupRetain,
		ShipInterval: cfg.BackupShipInterval,
		Logger:       n.log,
		Metrics:      n.opts.Metrics,
	})
	if err == nil {
		n.running.Go(func() { n.Backups.Run(life) })
	}
	return err
}

func (n *Node) saveDigests() {
	if n.Backups == nil || !errors.Is(n.Member.Err(), member.ErrStopped) || n.Member.Status().Fenced != "" {
		return
	}
	view := n.Storage.View()
	defer view.Release()
	data, err := json.Marshal(n.Backups.Digests(view))
	if err == nil {
		err = n.Storage.SaveLocal(digestsName, data)
	}
	if err != nil {
		n.log.Warn("the next start may have to take a full backup", "error", err)
	}
}
