package datadir

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
)

// ErrLevel marks a state or a snapshot that this binary cannot run.
var ErrLevel = errors.New("is at a level that this member does not run")

// loaded is one generation of the state, open. Each snapshot or repair starts another.
type loaded struct {
	generation uint64
	store      *pebblestore.Store
	machine    *state.Machine
	// flushed is an index that is known to be durable in the store.
	flushed atomic.Uint64
	// diskBytes is the store's size when it was last asked.
	diskBytes  atomic.Int64
	savedIndex atomic.Pointer[savedIndex]
}

func (d *directory) openStore(generation uint64, readOnly bool) (*pebblestore.Store, error) {
	opts := d.Store
	opts.ReadOnly, opts.MustExist = readOnly, true
	return pebblestore.Open(unlockedFS{orderedFS{d.FS}}, d.statePath(generation), opts)
}

// loading says how a state is opened.
type loading int

const (
	readOnly loading = iota
	fromStore
	// fromSavedIndex is for a member's own start. Whatever looks into damage trusts only the store.
	fromSavedIndex
)

// load is the one way in which a state comes into memory.
func (d *directory) load(generation uint64, how loading) (*loaded, error) {
	st, err := d.openStore(generation, how == readOnly)
	if err != nil {
		return nil, err
	}
	var index *kv.SavedIndex
	var saved savedIndex
	if how == fromSavedIndex {
		index, saved = d.takeIndex(generation, st)
	}
	machine, err := state.OpenFrom(st, d.State, index)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", d.statePath(generation), err), st.Close())
	}
	l := &loaded{generation: generation, store: st, machine: machine}
	l.flushed.Store(l.position().Index)
	l.diskBytes.Store(st.DiskBytes() + saved.bytes)
	l.savedIndex.Store(&saved)
	return l, nil
}

func (l *loaded) position() raftlog.Position {
	view := l.machine.View()
	defer view.Release()
	return raftlog.Position{Index: view.Index(), Term: view.Term()}
}

// close gives the state up. Views that are still open keep its files in use until released reports true.
func (l *loaded) close() error {
	l.machine.Close()
	return l.store.Close()
}

func (l *loaded) released() bool {
	select {
	case <-l.store.Closed():
		return true
	default:
		return false
	}
}

// storedState is where a store stands. Its header names no cluster.
type storedState struct {
	snapshotHeader
	members int
}

// describe reads that without loading the store.
func describe(st *pebblestore.Store) (storedState, error) {
	rows, err := st.Snapshot()
	if err != nil {
		return storedState{}, err
	}
	defer rows.Close()
	p, err := rows.Position()
	if err != nil {
		return storedState{}, err
	}
	members, err := cluster.Load(rows)
	if err != nil {
		return storedState{}, err
	}
	h := snapshotHeader{level: members.Level(), at: raftlog.Position{Index: p.Index, Term: p.Term}, digest: p.Digest}
	return storedState{h, len(members.Members())}, nil
}

// peek returns where a generation stands, if this member can run it. It changes no file.
func (d *directory) peek(generation uint64) (storedState, error) {
	st, err := d.openStore(generation, true)
	if err != nil {
		return storedState{}, withRepairAdvice(err)
	}
	s, err := describe(st)
	if err == nil && s.level <= d.State.MaxLevel {
		err = d.checkKeyFile(st)
	}
	if err = errors.Join(err, st.Close()); err != nil {
		return s, withRepairAdvice(err)
	}
	return s, d.checkLevel("the data directory "+d.Dir, s.level)
}

// checkLevel refuses a level outside this member's range. Zero is the level of an empty state.
func (d *directory) checkLevel(what string, level command.Level) error {
	switch {
	case level > d.State.MaxLevel:
		return fmt.Errorf("%s %w (level %d, where its highest is %d): use a newer binary, or a higher --max-level",
			what, ErrLevel, level, d.State.MaxLevel)
	case level != 0 && level < command.MinLevel:
		return fmt.Errorf("%s %w (level %d, where its lowest is %d): raise the cluster's level with an older binary first",
			what, ErrLevel, level, command.MinLevel)
	}
	return nil
}

const repairAdvice = "give this member a fresh state with `quoin repair`, or restore a backup"

// swap is the commit point at which the log begins to continue a state that did not come through Raft.
func swap(log *raftlog.Log, generation uint64, at raftlog.Position) error {
	hard := log.HardState()
	if hard.Term < at.Term {
		hard.Term, hard.Vote = at.Term, 0
	}
	_, err := log.Append(raftlog.Batch{Hard: &hard, Swap: &raftlog.Swap{Generation: generation, At: at}})
	return err
}

// isMachines reports whether an error is of the machine, such as a full disk or a lack of permission, and not of the data.
// A bad sector is damage.
func isMachines(err error) bool {
	errno, found := errors.AsType[syscall.Errno](err)
	return found && errno != syscall.ENOENT && errno != syscall.EIO
}

// withRepairAdvice says what to do about a state that cannot be loaded, unless the fault is not the state's.
func withRepairAdvice(err error) error {
	if err == nil || isMachines(err) || errors.Is(err, keyring.ErrWrongKey) {
		return err
	}
	return fmt.Errorf("%w: %s", err, repairAdvice)
}
