// Package convert turns a stopped etcd member's data directory into Quoin's, in place, and back. It edits and
// deletes none of etcd's files.
//
// The members of a cluster convert together. They wait until every voter has told how far its log goes, and choose
// the most up-to-date one by Raft's rule, which therefore holds every acknowledged write. Each replays that log on
// its own database, and they compare what they get. If all agree, the chosen member, the source, builds Quoin's first
// state. Only once it has done so do the others make an empty state under their old IDs, for Raft to fill.
//
// So the one commit point is a rename on the source. Until then a crash anywhere loses nothing but time.
//
// A member may instead convert alone, and go on beside the others at level 0 (takeover.go), and back (handback.go).
//
// etcd's files stay in member/ for as long as the cluster may roll back to a release that expects them there. Then they
// are set aside, and every data directory gets a guard in their place (guard.go). Files that turn up there later are a
// restore (swap.go).
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

// Options configure a Converter.
type Options struct {
	// Storage's LogDir is etcd's --wal-dir too.
	Storage datadir.Options
	// Keep is the name or hexadecimal ID of the member whose database is to be taken, without comparing or waiting
	// for more than a quorum. The most up-to-date log among those is replayed on it. It is enough that one member is
	// given it.
	Keep string
	// Alone converts this member's copy into a cluster of one, for --force-new-cluster.
	Alone bool
	// Rolling takes this member's place in a cluster whose other members run on. Dialer is for its checks.
	Rolling bool
	Dialer  *peerhttp.Dialer
	// IndexLimit is the size of key index at which the data is refused. Zero means none.
	IndexLimit int64
	// Joins says that with no data this server would join a cluster, and never found one.
	Joins bool
	// Replaced reports whether the cluster has removed a member, and added another at its address. It is nil unless
	// this server is started as an existing member.
	Replaced func(context.Context, datadir.Identity) bool
	// Prover makes the requests to the other members. It must be served on this member's peer port.
	Prover *peer.Prover
	Audit  *audit.Log
	Logger *slog.Logger
}

// Converter converts one member. It is also the http.Handler for Path on the peer port, and must stay there while
// the member runs, for the members that come late.
type Converter struct {
	opts Options
	dir  directory
	// convertedDB is etcd's database, if Run left it in member/.
	convertedDB fs.FileInfo
	// mayBeReplaced holds the guard back until the cluster has accepted the member: if it does not, the next start must
	// still see that member/ was deleted.
	mayBeReplaced bool

	mu sync.Mutex
	// status is nil unless this member is converting, or was converted. data is set while it is converting.
	status *status
	data   *etcdfile.DataDir
	// member and clusterID are set by Serve.
	member    Member
	clusterID uint64
}

// Member is the part of a running member that a Converter looks at.
type Member interface {
	View() *state.View
	Introduce(peers map[uint64][]string)
}

// New returns a Converter that has yet to be run.
func New(opts Options) *Converter {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	return &Converter{opts: opts, dir: directory{opts.Storage}}
}

// Run converts what lies in member/, unless Quoin's data came from it. With several members it waits for the others
// for as long as ctx lasts, and logs what it waits for.
func (c *Converter) Run(ctx context.Context) error {
	hasQuoin, err := datadir.Exists(c.opts.Storage)
	if err != nil {
		return err
	}
	if hasQuoin {
		if hasQuoin, err = c.settleTakeover(); err != nil {
			return err
		}
	}
	due, err := c.isDue(ctx, hasQuoin)
	if err != nil {
		return err
	}
	if due {
		err = c.convert(ctx, hasQuoin)
	}
	if errors.Is(err, etcdfile.ErrNotReplayable) {
		err = fmt.Errorf("%w; start etcd again on every member, write one key, stop them all cleanly, and then start Quoin", err)
	}
	if err != nil {
		c.post(nil, nil)
		return fmt.Errorf("etcd's data in %s was not converted: %w", c.dir.Dir, err)
	}
	if c.convertedDB, err = c.dir.statDB(); err != nil {
		return err
	}
	if r, err := c.dir.readRecord(); err != nil {
		return err
	} else if r != nil && r.Rolling && (r.Aside == "" || r.Moving || c.dir.logGuarded()) {
		return c.guard() // from its first vote on, etcd must not start on the files that lack it
	}
	if emptied := c.convertedDB == nil && !c.dir.logGuarded() && !c.dir.databaseGuarded(); emptied && hasQuoin {
		return c.rejoinIfReplaced(ctx)
	}
	return nil
}

// rejoinIfReplaced finishes etcd's way to replace a member: remove it, add it, delete member/, and start it as existing.
// A directory may lack member/ for other reasons, so its data is set aside only on the cluster's word.
func (c *Converter) rejoinIfReplaced(ctx context.Context) error {
	if c.mayBeReplaced = true; c.opts.Replaced == nil {
		return nil // the operator may have yet to start it as existing
	}
	id, err := datadir.ReadIdentity(c.opts.Storage)
	if err != nil || !c.opts.Replaced(ctx, id) {
		return cmp.Or(err, ctx.Err())
	}
	lock, err := datadir.Hold(c.opts.Storage)
	if err != nil {
		return err
	}
	defer lock.Close()
	oldData, err := restore.SetAside(c.opts.Storage, c.dir.root())
	if c.mayBeReplaced = false; err == nil {
		c.opts.Logger.Warn("this member was removed and added again, so it starts with no data", "old_data", oldData)
	}
	return err
}

// Serve tells the members that come late whether this one was converted, and who has run beside it since.
func (c *Converter) Serve(m Member) error {
	r, err := c.dir.readRecord()
	if err != nil {
		return err
	}
	id, err := datadir.ReadIdentity(c.opts.Storage)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.member, c.clusterID = m, id.ClusterID; r != nil && !r.Rolling {
		c.status = &status{Cluster: id.ClusterID, ID: id.MemberID, Converted: true, Baseline: r.Baseline}
	}
	if r != nil && r.Peers != nil {
		m.Introduce(r.Peers)
	}
	return nil
}

// convert builds Quoin's files. If they replace others, those are set aside at the last moment.
func (c *Converter) convert(ctx context.Context, replaces bool) error {
	began := time.Now()
	if replaces && c.opts.Rolling && c.dir.isMixed() {
		return errors.New("it is a restore, and this member was in a rolling move: run `quoin migrate back`, which keeps the restored files, " +
			"start etcd on every member, and begin the move again; or, to end the move with this restore, start Quoin on every member without --migrate")
	}
	if replaces {
		lock, err := datadir.Hold(c.opts.Storage)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	data, err := c.dir.openEtcd()
	if err != nil {
		return err
	}
	defer data.Close()
	r := &record{}
	if r.generation, err = etcdfile.Generation(c.dir.Dir); err != nil {
		return err
	}
	// A restore has no cluster that runs on, whatever flag is left over.
	if c.opts.Rolling && !replaces && !data.Restored() {
		return c.takeOver(ctx, data, r)
	}
	if !replaces && !data.Restored() {
		if err := c.checkNoneRolls(ctx, data); err != nil {
			return err
		}
	}
	if err := checkIndex(ctx, data.DB, c.opts.IndexLimit); err != nil {
		return err
	}
	opts := c.opts.Storage
	opts.History = &command.History{Cause: command.History_CONVERTED, Raises: c.opts.Alone && hasOtherVoters(data)}
	staging, err := restore.Stage(opts)
	if err != nil {
		return err
	}
	defer staging.Close()
	log := c.opts.Logger
	log.Info("converting etcd's data directory", "etcd_version", data.DB.Version,
		"database_index", data.DB.Index, "last_index", data.Last().Index, "members", len(data.Members))
	if data.HasV2Keys {
		log.Warn("etcd's v2 store has keys, which are not converted: Quoin has no v2 API")
	}

	own := &replayer{data: data, staging: staging, opts: c.opts.Storage}
	defer own.close()
	s := &selection{opts: c.opts, post: c.post, data: data, own: own}
	members, isSource, err := s.run(ctx)
	if err != nil {
		return err
	}
	r.Peers = map[uint64][]string{}
	for _, m := range s.members {
		r.Peers[m.ID] = m.PeerURLs
	}
	var fill func(*state.Builder) error
	if r.Baseline = s.sourceBaseline; isSource {
		source, err := own.latest(ctx)
		if err != nil {
			return err
		}
		fill = func(b *state.Builder) error {
			b.Members = etcdlog.ClusterMembers(members)
			summary, err := image.Fill(ctx, b, source)
			r.Baseline = baselineOf(summary, etcdlog.ClusterMembers(s.members))
			return err
		}
	}
	root, err := staging.Build(data.WAL.ClusterID, data.WAL.MemberID, fill)
	if err != nil {
		return err
	}
	if err := c.dir.createRecord(r, root); err != nil {
		return err
	}
	if replaces {
		oldData, err := restore.SetAside(c.opts.Storage, c.dir.root())
		if err != nil {
			return err
		}
		log.Warn("member/ holds a snapshot that etcdutl restored, which replaces this member's data", "old_data", oldData)
	}
	if err := staging.Commit(); err != nil {
		return err
	}
	c.post(&status{Cluster: data.WAL.ClusterID, ID: data.WAL.MemberID, Converted: true, Baseline: r.Baseline}, nil)
	log.Info("converted etcd's data directory", "copy_kept", isSource, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

func hasOtherVoters(data *etcdfile.DataDir) bool {
	return slices.ContainsFunc(data.Members, func(m etcdfile.Member) bool { return !m.Learner && m.ID != data.WAL.MemberID })
}
