package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
	"github.com/quoinkv/quoin/internal/transfer/restore"
)

const (
	// catchUpEntries is how much of etcd's log is kept from before its database, so that a follower which lags needs no snapshot.
	catchUpEntries = 5000
	// checkTimeout is how long a start waits for the other members. One that is silent is no reason to refuse.
	checkTimeout = 2 * time.Second
	// returningName, among Quoin's files, says that a hand-back has begun.
	returningName = "RETURNING"
)

// takeOver makes Quoin's files from etcd's with all of Raft's promises: the term, the vote, and the entries that etcd has
// yet to apply. Its one commit point is a rename, and the member runs only once etcd's files have been set aside.
func (c *Converter) takeOver(ctx context.Context, data *etcdfile.DataDir, r *record) error {
	began, log := time.Now(), c.opts.Logger
	id := datadir.Identity{ClusterID: data.WAL.ClusterID, MemberID: data.WAL.MemberID}
	client := etcdpeer.NewClient(c.opts.Dialer)
	defer client.Close()
	place, err := data.Place()
	if err != nil {
		return err
	}
	if place.Series, err = c.checkTakeover(ctx, client, data, place); err != nil {
		return err
	}
	if err := c.checkIndexToTakeOver(ctx, data, place); err != nil {
		return err
	}
	staging, err := restore.Stage(c.opts.Storage)
	if err != nil {
		return err
	}
	defer staging.Close()
	log.Info("taking over from etcd", "etcd_version", place.Series.String(), "database_index", place.Index, "last_index", data.Last().Index)

	keys, earlier, err := c.dir.usePrepared(data, place)
	prepared := err == nil
	if prepared {
		place = earlier
		err = c.dir.withStore(keys, func(s *pebblestore.Store) error { return state.SetPlace(s, place) })
	} else {
		if !errors.Is(err, fs.ErrNotExist) {
			log.Warn("what `quoin migrate prepare` built is of no use, so all is converted now", "reason", err)
		}
		keys = staging.Scratch("state")
		err = c.dir.withStore(keys, func(s *pebblestore.Store) error {
			if err := cmp.Or(mixed.BuildKeys(ctx, s, data.DB), state.SetPlace(s, place)); err != nil {
				return err
			}
			return c.checkState(ctx, client, id, s)
		})
	}
	if err != nil {
		return err
	}
	root, err := staging.BuildMixed(id.ClusterID, id.MemberID, keys, raftLogOf(data, place))
	if err != nil {
		return err
	}
	r.Rolling, r.Peers = true, map[uint64][]string{}
	for _, m := range data.Members {
		r.Peers[m.ID] = m.PeerURLs
	}
	if err := c.dir.createRecord(r, root); err != nil {
		return err
	}
	if err := staging.Commit(); err != nil {
		return err
	}
	_ = os.RemoveAll(c.dir.prepared()) // `quoin keyring list` names what is left
	log.Info("took over from etcd; the cluster stays at level 0 until `quoin upgrade finalize`", "prepared", prepared, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

// checkIndexToTakeOver goes by the prepared state if there is one, because the member is away meanwhile.
func (c *Converter) checkIndexToTakeOver(ctx context.Context, data *etcdfile.DataDir, place state.Place) error {
	if m, _, err := c.dir.readPrepared(data, place); err == nil && m.IndexBytes > 0 {
		return orCompact(image.CheckIndexBytes(m.IndexBytes, c.opts.IndexLimit))
	}
	return checkIndex(ctx, data.DB, c.opts.IndexLimit)
}

func (d directory) withStore(path string, use func(*pebblestore.Store) error) error {
	s, err := pebblestore.Open(d.Files(), path, d.Store)
	if err != nil {
		return err
	}
	err = errors.Join(use(s), s.Close())
	<-s.Closed()
	return err
}

// checkTakeover returns the series that the cluster runs, or why this member cannot be swapped.
func (c *Converter) checkTakeover(ctx context.Context, client *etcdpeer.Client, data *etcdfile.DataDir, place state.Place) (cluster.Series, error) {
	switch {
	case c.opts.Alone || c.opts.Keep != "":
		return 0, errors.New("--migrate=rolling keeps the cluster as it is, so it goes with neither --force-new-cluster nor --convert-from: leave one out")
	case data.HasV2Keys:
		return 0, etcdfile.ErrV2Keys
	case len(place.Alarms) > 0:
		return 0, fmt.Errorf("the %v alarm is up: start etcd again, remove its cause, and run `etcdctl alarm disarm`", place.Alarms[0].Alarm)
	}
	others := slices.DeleteFunc(slices.Clone(data.Members), func(m etcdfile.Member) bool { return m.ID == data.WAL.MemberID })
	type answer struct {
		etcdpeer.Cluster
		downgrading bool
	}
	answers := poll.All(ctx, checkTimeout, others, func(ctx context.Context, m etcdfile.Member) answer {
		found, err := client.Cluster(ctx, m.PeerURLs)
		if err != nil || found.ID != data.WAL.ClusterID {
			return answer{}
		}
		return answer{found, client.Downgrading(ctx, m.PeerURLs)}
	})
	series := place.Series
	for i, a := range answers {
		runs, err := cluster.ParseSeries(a.Server)
		switch series = cmp.Or(series, runs); {
		case err != nil: // it is silent
		case !a.Quoin && cluster.CheckRelease(a.Server) != nil:
			return 0, fmt.Errorf("member %q: %w", others[i].Name, cluster.CheckRelease(a.Server))
		case a.downgrading:
			return 0, errors.New("a downgrade of etcd is under way: start etcd again, and finish or cancel it")
		case runs != series:
			return 0, fmt.Errorf("member %q runs etcd %s, and this one's data is of %v: start etcd again, return any Quoin member to etcd, and bring all members to one version", others[i].Name, a.Server, series)
		}
	}
	if series == 0 {
		return 0, errors.New("neither its files nor another member say which version of etcd the cluster runs: start etcd again, and stop it cleanly")
	}
	if voters := len(cluster.ConfStateOf(etcdlog.ClusterMembers(data.Members)).GetVoters()); voters < 3 {
		c.opts.Logger.Warn("with fewer than three voters, the cluster serves nobody while one of them is swapped", "voters", voters)
	}
	return series, cmp.Or(ctx.Err(), series.Check())
}

// checkNoneRolls refuses to convert together with the others where the flag for a takeover has only been forgotten.
func (c *Converter) checkNoneRolls(ctx context.Context, data *etcdfile.DataDir) error {
	if exists(c.dir.prepared()) {
		return fmt.Errorf("it was prepared for a rolling move: add --migrate=rolling; or, to convert in place, delete %s", c.dir.prepared())
	}
	if c.opts.Dialer == nil {
		return nil
	}
	client := etcdpeer.NewClient(c.opts.Dialer)
	defer client.Close()
	others := slices.DeleteFunc(slices.Clone(data.Members), func(m etcdfile.Member) bool { return m.ID == data.WAL.MemberID })
	rolls := poll.All(ctx, checkTimeout, others, func(ctx context.Context, m etcdfile.Member) bool {
		found, err := client.Cluster(ctx, m.PeerURLs)
		return err == nil && found.ID == data.WAL.ClusterID && found.Quoin
	})
	if i := slices.Index(rolls, true); i >= 0 {
		return fmt.Errorf("member %q has moved to Quoin by itself, and the cluster runs on: add --migrate=rolling", others[i].Name)
	}
	return nil
}

// checkState refuses a state that this member has no room for, or that is not the others'.
func (c *Converter) checkState(ctx context.Context, client *etcdpeer.Client, id datadir.Identity, s *pebblestore.Store) error {
	machine, err := state.Open(s, c.dir.State)
	if err != nil {
		return err
	}
	defer machine.Close()
	view := machine.View()
	defer view.Release()
	if err := c.dir.checkRoom(view, c.opts.IndexLimit); err != nil {
		return err
	}
	hashes, err := mixed.AskHashes(ctx, client, id, view, checkTimeout)
	if err == nil && hashes.Differing() != nil {
		err = fmt.Errorf("%s, and did before the move: start etcd again, and replace the member that `etcdctl endpoint hashkv --cluster` shows to be wrong",
			hashes.Sides(view.Cluster(), id.MemberID))
	}
	return err
}

// raftLogOf returns what Raft must remember of etcd's log, beside a state at a place.
func raftLogOf(data *etcdfile.DataDir, place state.Place) datadir.Log {
	wal := data.WAL
	log := datadir.Log{
		Hard:     raftlog.HardState{Term: wal.Term, Vote: wal.Vote, Commit: max(wal.Commit, data.DB.Index)},
		Previous: raftlog.Position{Index: place.Index, Term: place.Term},
		Entries:  func(func(*raftpb.Entry) error) error { return nil },
	}
	if place.Term > wal.Term {
		log.Hard.Term, log.Hard.Vote = place.Term, raft.None
	}
	// etcd can apply an entry before its log has it. What the log has instead is then overtaken.
	if term, known := wal.TermAt(place.Index); place.Index > wal.Last().Index || known && term != place.Term {
		return log
	}
	for index := place.Index - min(place.Index, catchUpEntries); index < place.Index; index++ {
		if term, known := wal.TermAt(index); known {
			log.Previous = raftlog.Position{Index: index, Term: term}
			break
		}
	}
	log.Entries = func(fn func(*raftpb.Entry) error) error { return wal.Entries(log.Previous.Index, fn) }
	return log
}

// settleTakeover finds which files count, if a takeover or a hand-back was interrupted. It reports whether Quoin's do.
//
// Quoin does not run while etcd could start. So if etcd's files are whole, and either a hand-back wrote them or they were never
// set aside, they are at least as new as Quoin's.
func (c *Converter) settleTakeover() (hasQuoin bool, err error) {
	d := c.dir
	r, err := d.readRecord()
	if err != nil {
		return false, err
	}
	returning := exists(d.returning())
	if !returning && (r == nil || !r.Rolling || r.Aside != "") {
		return true, nil
	}
	lock, err := datadir.Hold(d.Options)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	if !slices.ContainsFunc(d.walDirs(), hasSegments) {
		if returning {
			err = d.undoHandBack()
		}
		return true, err
	}
	aside, err := restore.SetAside(d.Options, d.root())
	if err == nil {
		c.opts.Logger.Warn("a move between etcd and Quoin was interrupted, and etcd's files count", "old_data", aside)
	}
	return false, err
}

func (d directory) returning() string { return filepath.Join(d.root(), returningName) }
