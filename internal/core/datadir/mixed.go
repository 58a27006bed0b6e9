package datadir

import (
	"cmp"
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// Log is a member's part in Raft, as it passes between etcd and Quoin at level 0.
type Log struct {
	Hard raftlog.HardState
	// Entries calls fn with each entry that follows Previous, until fn fails.
	Previous raftlog.Position
	Entries  func(fn func(*raftpb.Entry) error) error
}

// CreateMixed is Create for a member at level 0. It moves in the store at keys, which state.SetPlace has completed.
func CreateMixed(opts Options, id Identity, keys string, log Log) error {
	return create(opts, id, func(d *directory) error {
		if err := durable.Rename(d.FS, keys, d.statePath(firstGeneration)); err != nil {
			return err
		}
		if err := d.createLog(log.Previous); err != nil || log.Entries == nil {
			return err
		}
		own, err := d.openLog()
		if err != nil {
			return err
		}
		return errors.Join(copyLog(own, log), own.Close())
	})
}

// CreateEmptyMixed is Create for a member that joins a cluster at level 0. Its leader may send it the log from its first entry.
func CreateEmptyMixed(opts Options, id Identity, series cluster.Series) error {
	return create(opts, id, func(d *directory) error {
		st, err := pebblestore.Open(d.FS, d.statePath(firstGeneration), d.Store)
		if err != nil {
			return err
		}
		if err := errors.Join(state.SetPlace(st, state.Place{Series: series}), st.Close()); err != nil {
			return err
		}
		return d.createLog(raftlog.Position{})
	})
}

func copyLog(to *raftlog.Log, from Log) error {
	if err := to.Resume(); err != nil {
		return err
	}
	var batch []*raftpb.Entry
	last, bytes := from.Previous.Index, 0
	write := func() error {
		hard := from.Hard
		hard.Commit = min(hard.Commit, last)
		_, err := to.Append(raftlog.Batch{Hard: &hard, Entries: batch})
		batch, bytes = nil, 0
		return err
	}
	err := from.Entries(func(e *raftpb.Entry) error {
		if batch, last, bytes = append(batch, e), e.GetIndex(), bytes+len(e.GetData()); bytes < scanBytes {
			return nil
		}
		return write()
	})
	if err != nil {
		return err
	}
	return write()
}

// pledgeName is the local file by which a member says that it will not go back to etcd. It counts even if damaged.
const pledgeName = "pledge"

// Pledge records that this member will not go back to etcd. Once every member has, the log may hold what etcd cannot read.
func (d *Dir) Pledge() error {
	return d.SaveLocal(pledgeName, []byte("this member will not go back to etcd"))
}

// ErrNotMixed is the refusal of ReadMixed for a member whose cluster is above level 0.
var ErrNotMixed = errors.New("the cluster is not at level 0")

// ErrPledged is the refusal of ReadMixed for a member that has been told to leave level 0.
var ErrPledged = errors.New("`quoin upgrade finalize` has been run, so the log may hold what etcd cannot read")

// ReadMixed calls use with the state of a stopped member at level 0, and the log that follows it, if etcd may have them.
// It changes no file. Unless shared, nobody else can read them meanwhile.
func ReadMixed(opts Options, shared bool, use func(Identity, *state.View, Log) error) error {
	return withLog(opts, shared, func(d *directory, log *raftlog.Log) error {
		l, err := d.load(log.Generation(), readOnly)
		if err != nil {
			return err
		}
		defer l.close()
		view := l.machine.View()
		defer view.Release()
		if err := d.checkMixed(log, view); err != nil {
			return err
		}
		hard, at := log.HardState(), l.position()
		hard.Commit = max(hard.Commit, at.Index)
		return use(d.id, view, Log{Hard: hard, Previous: at, Entries: func(fn func(*raftpb.Entry) error) (failure error) {
			_, err := findEntry(log, at.Index, func(e *raftpb.Entry) bool {
				if failure = ErrPledged; etcdlog.Holds(e) {
					failure = fn(e)
				}
				return failure != nil
			})
			return cmp.Or(err, failure)
		}})
	})
}

func (d *directory) checkMixed(log *raftlog.Log, view *state.View) error {
	if !view.Cluster().Mixed() {
		if view.Cluster().EtcdSeries() != 0 {
			return ErrPledged
		}
		return ErrNotMixed
	}
	if pledge, err := d.readLocal(pledgeName); pledge != nil || errors.Is(err, ErrDamaged) {
		return ErrPledged
	} else if err != nil {
		return err
	}
	const remedy = "remove this member from the cluster, and add it again as etcd with an empty data directory"
	if fence, err := d.readFence(); err != nil {
		return err
	} else if fence != nil {
		return fmt.Errorf("this member is fenced (%s), so etcd must not have its state: %s", fence.Reason, remedy)
	}
	if err := d.continueLog(log, raftlog.Position{Index: view.Index(), Term: view.Term()}); err != nil {
		return fmt.Errorf("%w; start Quoin until its log is whole again, or %s", err, remedy)
	}
	return nil
}
