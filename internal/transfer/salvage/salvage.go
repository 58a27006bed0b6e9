// Package salvage rebuilds a stopped member's damaged state when no other member can send one.
//
// It draws on the Raft log, the blocks of the state that pass their checksums, and the backups. If those give the state
// that was there, the member goes on as before. Otherwise it says what is lost, and if the operator accepts that, the
// member goes on alone, in a new history. Whatever differs from the old state is in the Result.
//
//	founding.go  a log that still begins with the cluster is applied again, and nothing else is needed
//	tables.go    the small tables that are left, and what stands in for the lost ones (auth.go, leases.go, quotas.go)
//	records.go   merges the records, the values and the backups (backups.go), and finds the revisions that are unknown
//	align.go     finds the commands in the log (log.go) that made a damaged revision
//	keyspace.go  writes the keys, and notes what they lack
//	replay.go    after a loss, applies the rest of the log, and notes what that may have done differently
package salvage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/transfer/image"
)

const (
	// batchBytes is how much is gathered before a commit.
	batchBytes = 1 << 20
	// spareBytes is the room that is needed beyond the rows, for Pebble's compactions and the report.
	spareBytes = 4 << 20
)

var (
	// ErrNotAccepted comes with the Result of a salvage that has a loss, and has changed nothing.
	ErrNotAccepted = errors.New("nothing was changed: to go on with this loss, add --accept-loss")
	// ErrNotAlone refuses a member whose cluster may have a good copy.
	ErrNotAlone = errors.New("this member's cluster has had other members: " +
		"give the peer URL of one with --from, or add --salvage if none has a good state")
	// ErrMixed refuses a member at level 0. To go on alone, it would tell etcd's members that they were removed.
	ErrMixed = errors.New("the cluster is at level 0, where a member is not repaired: run `etcdctl member remove` and `etcdctl member add`, " +
		"and start it with an empty data directory, as etcd or as Quoin; if no member has a good state, restore a snapshot")
)

// Options say whose state is rebuilt, and from what.
type Options struct {
	Storage datadir.Options
	// Name and PeerURLs are from the member's settings, in case the state has lost them.
	Name     string
	PeerURLs []string
	// RootUsers are those that the settings found a cluster with.
	RootUsers []*authpb.User
	// Backups may be nil. It is called only if something is missing.
	Backups FindBackups
	// EvenWithPeers says that the operator knows that no other member has a good state.
	EvenWithPeers bool
	AcceptLoss    bool
	// DryRun builds the new state, and deletes it.
	DryRun bool
}

// run is one salvage. Its fields are filled in from top to bottom.
type run struct {
	Options
	files      *datadir.Salvage
	origin     *command.History
	remains    *pebblestore.Remains
	base, last raftlog.Position
	// lost are the entries between those that the log no longer has.
	lost []raftlog.Loss

	// at is where the rows stand in the log. Unless they are placed there by their own record of it, only its index
	// is known, and that by inference.
	at     pebblestore.Position
	placed bool
	// behind says that they end before the log begins, or may.
	behind              bool
	revision, compacted int64
	tables              smallTables
	// ring has the old data keys that are left.
	ring *keyring.State

	backups *Backups
	// backedUp is the backups' last leases, auth and quotas, if a small table is damaged.
	backedUp image.Summary
	log      []*logged
	holes    keyspaceHoles
	// unknown are the revisions that may lack records, before the log is searched for them.
	unknown []Span
	// authors has, for a damaged revision, commands among which is the one that made it.
	authors map[int64][]*author
	// For rows that are not placed: mayBeSkipped are the commands that are taken to have been applied, and may not have
	// been, and endsUnknown says that revisions may be missing between the rows and the log.
	mayBeSkipped []*author
	endsUnknown  bool
	// authIsWhole says that the backups stand in for a damaged table of users and roles, with nothing missing.
	authIsWhole bool
	// quotasInDoubt says that the limits may not be those that the rest of the log met.
	quotasInDoubt bool

	result       Result
	rootPassword []byte
	// authNotes are kept apart, since closeAuth may overrule them.
	authNotes []string
}

// Run salvages a state, unless it is sound. If it fails, the member has its old state or the new one, and can be
// salvaged again.
func Run(ctx context.Context, o Options) (Result, error) {
	r := &run{Options: o}
	err := datadir.WithSalvage(o.Storage, func(files *datadir.Salvage) error {
		r.files, r.Storage = files, files.Options()
		return r.salvage(ctx)
	})
	return r.result, err
}

func (r *run) salvage(ctx context.Context) (err error) {
	if done, err := r.finishEarlier(ctx); done || err != nil {
		return err
	}
	if r.origin, err = r.files.Origin(); err != nil {
		return err
	}
	if r.remains, err = r.files.Remains(); err != nil {
		return err
	}
	if err := r.readTables(); err != nil {
		return err
	}
	if !r.DryRun {
		if err := r.files.Tidy(); err != nil {
			return err
		}
	}
	if err := r.checkRoom(); err != nil {
		return err
	}
	loss, err := r.build(ctx)
	switch {
	case err != nil || r.DryRun:
		return err
	case loss != nil && !r.AcceptLoss:
		return ErrNotAccepted
	}
	r.result.Installed, err = r.files.Install(ctx, loss)
	return err
}

// build makes the new state. The loss is nil if it is the state that was there.
func (r *run) build(ctx context.Context) (*datadir.Loss, error) {
	if r.tables.cluster.Mixed() {
		return nil, ErrMixed
	}
	if len(r.lost) == 0 {
		if rebuilt, _, err := r.replayFromFounding(ctx); rebuilt || err != nil {
			return nil, err
		}
	}
	if err := r.gather(ctx); err != nil {
		return nil, err
	}
	if len(r.lost) > 0 && r.backups == nil {
		if rebuilt, loss, err := r.replayFromFounding(ctx); rebuilt || err != nil {
			return loss, err
		}
	}
	return r.rebuild(ctx)
}

// finishEarlier reports whether there is no damaged state, because there never was or a salvage has replaced it.
func (r *run) finishEarlier(ctx context.Context) (done bool, err error) {
	interrupted, err := r.files.Interrupted()
	if err != nil {
		return false, err
	}
	var sound *datadir.StateReport
	if !interrupted {
		if sound, err = r.files.Sound(ctx); err != nil {
			return false, err
		}
	}
	if sound != nil {
		r.result = Result{Outcome: Sound, Index: sound.Index, Revision: sound.Revision, Installed: r.files.Notes()}
		return true, nil
	}
	if interrupted {
		r.result = Result{Outcome: Resumed, Installed: r.files.Notes()}
	}
	if r.DryRun || !interrupted {
		return interrupted, nil
	}
	if err = r.files.Tidy(); err == nil {
		_, err = r.files.Finish()
	}
	return interrupted, err
}

func (r *run) checkRoom() error {
	free, logBytes, err := r.files.Room()
	if err != nil {
		return err
	}
	stateBytes := r.remains.Bytes()
	if r.backups != nil {
		stateBytes = max(stateBytes, r.backups.Bytes)
	}
	if need := stateBytes + stateBytes/4 + logBytes + spareBytes; free < need {
		return fmt.Errorf("the new state is built beside the old one and needs up to %d MiB, but the disk of %s has %d MiB free: "+
			"make room, or copy the data directory to a larger disk and repair it there", need>>20+1, r.Storage.Dir, free>>20)
	}
	return nil
}

// rebuild builds the new state from the rows that are left.
func (r *run) rebuild(ctx context.Context) (_ *datadir.Loss, err error) {
	store, err := r.files.NewStore()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	batch := store.NewBatch()
	ring, err := r.writeKeyring(batch)
	if err != nil {
		return nil, err
	}
	keys, err := r.writeKeyspace(ctx, batch, ring)
	if err != nil {
		return nil, err
	}
	if err := r.writeTables(batch, ring, keys); err != nil {
		return nil, err
	}
	batch.SetPosition(r.at)
	if err := batch.Commit(); err != nil {
		return nil, err
	}
	if r.lacksRows() || !keys.whole() {
		return r.goOnWithLoss(ctx, store, keys)
	}
	r.result.Outcome, r.result.Index, r.result.Revision = Exact, r.at.Index, r.revision
	return nil, store.Flush()
}

// lacksRows reports whether something other than the keyspace is lost, or cannot be shown not to be.
func (r *run) lacksRows() bool { return r.remains.Unlisted || r.tables.anyDamaged() || len(r.lost) > 0 }

// gather finds out what is missing, and what the backups and the log have of it.
func (r *run) gather(ctx context.Context) (err error) {
	if r.holes, err = findHoles(r.remains); err != nil {
		return err
	}
	if !r.holes.any() && !r.lacksRows() {
		return nil
	}
	if r.remains.Unlisted {
		r.note("The list of the state's files is damaged, so all files in its directory were used. " +
			"If one is missing, or was left over by a crash, leases and keys may be missing or back again.")
	}
	if err := r.readLog(); err != nil {
		return err
	}
	if err := r.findBackups(ctx); err != nil {
		return err
	}
	if !r.EvenWithPeers && r.mayHavePeers() {
		return ErrNotAlone
	}
	if err := r.findUnknown(); err != nil {
		return err
	}
	return r.align(ctx)
}

func (r *run) mayHavePeers() bool {
	self := r.files.Identity().MemberID
	if slices.ContainsFunc(r.tables.cluster.Members(), func(m cluster.Member) bool { return m.ID != self }) {
		return true
	}
	fromOther := func(e *logged) bool { return e.changesMembers || e.header.Member != 0 && e.header.Member != self }
	return r.tables.damaged[pebblestore.Cluster] && (slices.ContainsFunc(r.log, fromOther) || r.backups != nil && len(r.backups.Last.Members) > 1)
}

// Peers returns the other members' peer URLs, from what can be read of a stopped member's state. It reports whether
// that is all of them.
func Peers(storage datadir.Options) (urls []string, all bool) {
	id, err := datadir.ReadIdentity(storage)
	if err != nil {
		return nil, false
	}
	remains, err := datadir.Remains(storage)
	if err != nil {
		return nil, false
	}
	tables, err := readSmallTables(remains, pebblestore.Cluster)
	if err != nil {
		return nil, false
	}
	for _, m := range tables.cluster.Members() {
		if m.ID != id.MemberID {
			urls = append(urls, m.PeerURLs...)
		}
	}
	return urls, !tables.damaged[pebblestore.Cluster]
}

// Mixed reports whether what can be read of a stopped member's state is at level 0.
func Mixed(storage datadir.Options) bool {
	remains, err := datadir.Remains(storage)
	if err != nil {
		return false
	}
	tables, err := readSmallTables(remains, pebblestore.Cluster, pebblestore.History)
	return err == nil && tables.cluster.Mixed()
}

func (r *run) note(format string, args ...any) {
	r.result.Notes = append(r.result.Notes, fmt.Sprintf(format, args...))
}
