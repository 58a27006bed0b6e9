// Package task is the disk work that the core hands to its driver, to be run outside the core's lock.
//
// The tasks of the Log lane run in order and one at a time, and each is finished before the next is run. The same goes
// for the State lane. At most MaxQueued tasks wait in a lane. Any other task may run at any time.
package task

import (
	"context"
	"io"
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
)

// Lane says which tasks must not overlap.
type Lane int

// The lanes.
const (
	Log Lane = iota
	State
	Background
)

// MaxQueued is an Apply and a Maintain.
const MaxQueued = 2

// Kind is what a task does, in the words that lead its error.
type Kind string

// The kinds of Func.
const (
	Prune        Kind = "delete old files"
	Measure      Kind = "measure the disk"
	Survey       Kind = "measure the state"
	SaveIndex    Kind = "save the key index"
	SyncProof    Kind = "sync the proof of the Raft log"
	Release      Kind = "close a replaced state"
	Discard      Kind = "discard a snapshot"
	SaveFence    Kind = "record that this member is fenced"
	MarkVerified Kind = "record that the state is verified"
	Purge        Kind = "purge old data"
)

// Task is an Append, an Apply, a Maintain, a Scrub, a Send, a Receive or a Func.
type Task interface {
	// Run does the work. ctx ends when the member stops.
	Run(ctx context.Context, dir *datadir.Dir) error
}

// LaneOf returns where a task runs.
func LaneOf(t Task) Lane {
	switch t.(type) {
	case *Append:
		return Log
	case *Apply, *Maintain:
		return State
	}
	return Background
}

// ChangesState reports whether watches have something new to read once a task has been finished.
func ChangesState(t Task) bool {
	_, applies := t.(*Apply)
	batch, appends := t.(*Append)
	return applies || appends && batch.Installs()
}

// Queue holds the tasks that are yet to be handed to the driver.
type Queue []Task

// Add queues a task.
func (q *Queue) Add(t Task) { *q = append(*q, t) }

// Append makes a batch of Raft's writes durable.
type Append struct {
	Batch  []*raftpb.Message
	Synced bool
}

// Run implements Task.
func (t *Append) Run(_ context.Context, dir *datadir.Dir) (err error) {
	t.Synced, err = dir.Append(t.Batch)
	return err
}

// Installs reports whether the batch replaces the state with a snapshot.
func (t *Append) Installs() bool { return !raft.IsEmptySnap(t.Batch[0].GetSnapshot()) }

// Apply applies committed entries to the state.
type Apply struct {
	Entries []*raftpb.Entry
	Result  state.Applied
}

// Run implements Task.
func (t *Apply) Run(_ context.Context, dir *datadir.Dir) (err error) {
	t.Result, err = dir.Apply(t.Entries)
	return err
}

// Maintain is one step of datadir.Dir.Maintain.
type Maintain struct {
	KeepFrom uint64
	// Age lets compacted history grow older first. More says that the next step is due at once.
	Age, More bool
}

// Run implements Task.
func (t *Maintain) Run(_ context.Context, dir *datadir.Dir) (err error) {
	if t.Age {
		dir.Age()
	}
	t.More, err = dir.Maintain(t.KeepFrom)
	return err
}

// Scrub hashes a view, which it releases, and checks every checksum in the member's files.
type Scrub struct {
	View        *state.View
	Index, Hash uint64
	// Mixed says that the view was at level 0.
	Mixed bool
}

// Run implements Task.
func (t *Scrub) Run(ctx context.Context, dir *datadir.Dir) (err error) {
	defer t.View.Release()
	t.Index, t.Mixed = t.View.Index(), t.View.Cluster().Mixed()
	if t.Hash, err = t.View.Hash(ctx); err != nil {
		return err
	}
	return dir.Verify(ctx)
}

// Send gives a peer a snapshot of the state as it is by then.
type Send struct {
	// Request is Raft's MsgSnap.
	Request *raftpb.Message
	// Stream is set by the driver. It carries the snapshot to the peer's Core.Receive.
	Stream func(msg *raftpb.Message, body io.WriterTo) error
}

// Run implements Task.
func (t *Send) Run(_ context.Context, dir *datadir.Dir) error {
	snapshot, err := dir.OpenSnapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	msg := proto.CloneOf(t.Request)
	msg.Snapshot = &raftpb.Snapshot{Metadata: snapshot.Metadata()}
	return t.Stream(msg, snapshot)
}

// Receive stages a peer's snapshot on disk. Only then is it offered to Raft.
type Receive struct {
	Message *raftpb.Message
	Body    io.Reader
	// Build, if the driver sets it, makes the state of a Body that is not in Quoin's format.
	Build func(body io.Reader, into *pebblestore.Store) error
	// Read is how many bytes of the body were taken.
	Read int64
}

// Run implements Task.
func (t *Receive) Run(_ context.Context, dir *datadir.Dir) (err error) {
	body := &io.LimitedReader{R: t.Body, N: math.MaxInt64}
	if t.Build == nil {
		t.Message.Snapshot, err = dir.Stage(body)
	} else {
		t.Message.Snapshot, err = dir.StageBuilt(func(s *pebblestore.Store) error { return t.Build(body, s) })
	}
	t.Read = math.MaxInt64 - body.N
	return err
}

// Func is any other task. It carries what the core does with its result.
type Func struct {
	Kind Kind
	Do   func(context.Context, *datadir.Dir) error
	// Done runs in the core, with Do's error. An error that it returns stops the member. If it is nil, Do's error does.
	Done func(error) error
}

// Run implements Task.
func (t *Func) Run(ctx context.Context, dir *datadir.Dir) error { return t.Do(ctx, dir) }
