package datadir

import (
	"errors"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/state"
)

// Raft returns the log as Raft reads it. Whoever calls into Raft defers RecoverRead.
func (d *Dir) Raft() raft.Storage { return raftView{d} }

type raftView struct{ dir *Dir }

// InitialState raises the commit index, which is not synced, to what has been applied.
func (r raftView) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	view := r.dir.View()
	defer view.Release()
	hard := r.dir.log.HardState()
	return &raftpb.HardState{Term: new(hard.Term), Vote: new(hard.Vote), Commit: new(max(hard.Commit, view.Index()))},
		view.Cluster().ConfState(), nil
}

func (r raftView) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	entries, err := r.dir.log.Entries(lo, hi, maxBytes)
	if err != nil && !errors.Is(err, raft.ErrCompacted) && !errors.Is(err, raft.ErrUnavailable) {
		return nil, readFailure{err}
	}
	return entries, err
}

func (r raftView) Term(i uint64) (uint64, error) { return r.dir.log.Term(i) }

func (r raftView) FirstIndex() (uint64, error) {
	base, _ := r.dir.log.Bounds()
	return base.Index + 1, nil
}

func (r raftView) LastIndex() (uint64, error) { return r.dir.LastIndex(), nil }

// Snapshot describes the applied state, and carries none of it. What OpenSnapshot then streams may be later still.
func (r raftView) Snapshot() (*raftpb.Snapshot, error) {
	view := r.dir.View()
	defer view.Release()
	if view.Index() == 0 {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	return &raftpb.Snapshot{Metadata: metadataOf(view)}, nil
}

func metadataOf(view *state.View) *raftpb.SnapshotMetadata {
	return &raftpb.SnapshotMetadata{Index: new(view.Index()), Term: new(view.Term()), ConfState: view.Cluster().ConfState()}
}

// readFailure is an entry that could not be read back.
type readFailure struct{ error }

func (f readFailure) Unwrap() error { return f.error }

// RecoverRead, when deferred, turns a failed read of the log into *err, after which Raft must not be used again. Raft
// has no way to go on without an entry, and panics with the error that it was given. Other panics continue.
func RecoverRead(err *error) {
	switch cause := recover().(type) {
	case nil:
	case readFailure:
		*err = cause.error
	default:
		panic(cause)
	}
}
