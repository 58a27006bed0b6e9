package datadir

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Dir is an open data directory.
type Dir struct {
	files *directory
	log   *raftlog.Log
	fence atomic.Pointer[FenceRecord]
	// verified is the generation that MarkVerified was last given.
	verified atomic.Uint64
	// origin changes only while the member is stopped.
	origin *command.History
	space  space

	// smallMu is held while a small file is replaced. It is taken before applyMu.
	smallMu sync.Mutex

	// applyMu is held by whatever changes the state: Apply, Maintain and a swap. It is taken before mu.
	applyMu sync.Mutex

	// mu is never held across I/O.
	mu sync.RWMutex
	// current changes under both locks, so either is enough to read it.
	current *loaded
	// retired holds replaced states until Prune has deleted them.
	retired []*loaded
	// staged has a nil for each snapshot that is still arriving.
	staged         map[uint64]*loaded
	lastGeneration uint64
	closed         bool
}

// Open locks a data directory and recovers it.
func Open(opts Options) (*Dir, error) {
	files, err := openDirectory(opts, false)
	if err != nil {
		return nil, err
	}
	d, err := files.open()
	if durable.Full(err) && files.dropBallasts() {
		d, err = files.open()
	}
	if errors.Is(err, ErrLogGone) && opts.AcceptLoss {
		if alone, failure := files.presumeLoss(); failure != nil {
			err = failure
		} else if alone {
			d, err = files.open()
		}
	}
	if err != nil {
		_ = files.lock.Close() // the refusal is what matters
	}
	return d, withRoomAdvice(err)
}

func (d *directory) open() (_ *Dir, err error) {
	dir := &Dir{files: d, staged: map[uint64]*loaded{}}
	if dir.log, err = d.openLog(); err != nil {
		return nil, err
	}
	if err := dir.recover(); err != nil {
		_ = dir.log.Close() // the refusal is what matters
		return nil, err
	}
	return dir, nil
}

func (d *Dir) recover() error {
	files, generation := d.files, d.log.Generation()
	fence, err := files.readFence()
	if err != nil {
		return err
	}
	d.fence.Store(fence)
	d.loadVerified()
	if d.origin, err = files.readOrigin(); err != nil {
		return err
	}
	stored, err := files.peek(generation)
	if err != nil {
		return err
	}
	at := stored.at
	err = files.continueLog(d.log, at)
	loss, lost := errors.AsType[*LossError](err)
	// Without syncs, a power cut may well take entries from the log that the state had flushed.
	outran := err != nil && !lost && files.NoSync && at.Index > d.log.HardState().Commit
	if lost {
		err = files.admitLoss(loss, stored.members)
	}
	if err != nil && !outran {
		return err
	}

	// Nothing has been changed so far.
	if err := d.log.Resume(); err != nil {
		return err
	}
	if n := d.log.TornBytes(); n > 0 {
		files.Logger.Info("dropped an unfinished write at the end of the Raft log", "bytes", n)
	}
	if outran {
		if err := swap(d.log, generation, at); err != nil {
			return err
		}
	}
	if d.lastGeneration, err = files.lastGeneration(generation); err != nil {
		return err
	}
	if err := files.sweep(generation); err != nil {
		return err
	}
	if err := files.probe(); err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	how := fromSavedIndex
	if fence != nil {
		how = fromStore
	}
	d.current, err = files.load(generation, how)
	return withRepairAdvice(err)
}

// Identity returns whose files these are.
func (d *Dir) Identity() Identity { return d.files.id }

// View returns the applied state. The caller releases it.
func (d *Dir) View() *state.View {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.current.machine.View()
}

// Append makes Raft's MsgStorageAppend messages durable as one record, and reports whether that took a sync. A
// message with a snapshot, which Stage returned, replaces the state.
func (d *Dir) Append(msgs []*raftpb.Message) (synced bool, err error) {
	batch, snapshot, err := merge(msgs)
	if err != nil {
		return false, err
	}
	if snapshot != nil {
		return true, d.install(snapshot, batch)
	}
	return d.log.Append(batch)
}

// merge returns the sum of msgs, in which later entries replace earlier ones as they would in the log.
func merge(msgs []*raftpb.Message) (batch raftlog.Batch, snapshot *raftpb.Snapshot, err error) {
	for _, m := range msgs {
		if m.GetTerm() != 0 {
			batch.Hard = &raftlog.HardState{Term: m.GetTerm(), Vote: m.GetVote(), Commit: m.GetCommit()}
		}
		if !raft.IsEmptySnap(m.GetSnapshot()) {
			if snapshot != nil {
				return batch, nil, errors.New("one append holds two snapshots")
			}
			snapshot, batch.Entries = m.GetSnapshot(), nil
		}
		if entries := m.GetEntries(); len(entries) > 0 {
			kept := len(batch.Entries)
			for kept > 0 && batch.Entries[kept-1].GetIndex() >= entries[0].GetIndex() {
				kept--
			}
			batch.Entries = append(batch.Entries[:kept], entries...)
		}
	}
	return batch, snapshot, nil
}

// Apply applies committed entries, which the log holds, as state.Machine.Apply does.
func (d *Dir) Apply(entries []*raftpb.Entry) (state.Applied, error) {
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	// Raft acts on a membership once it is applied. If a restart forgot that the change was committed, this member
	// could count votes by a membership that is two changes old.
	if slices.ContainsFunc(entries, changesMembers) {
		if err := d.log.SyncCommit(entries[len(entries)-1].GetIndex()); err != nil {
			return state.Applied{}, err
		}
	}
	before := d.members()
	applied, err := d.current.machine.Apply(entries)
	// A start judges its binary and its first peers by what is on disk, so that must be there before anybody hears of it.
	if !d.members().SameAdmission(before) {
		if err := d.current.store.Flush(); err != nil {
			return applied, err
		}
	}
	return applied, err
}

func (d *Dir) state() *loaded {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.current
}

// Verify reads the identity, the log and the state's files again, and checks them. It holds up nothing else.
// End ctx only to shut down: see pebblestore.Store.Verify.
func (d *Dir) Verify(ctx context.Context) error {
	if _, err := d.files.readIdentity(); err != nil {
		return err
	}
	// The log deals with its own damage, and the state may have some too.
	logErr := d.log.Verify()
	current := d.state()
	if err := current.store.Verify(ctx); err != nil && d.state() == current {
		return err
	}
	return logErr
}

// Close flushes the state, so that the next start has nothing to apply again, and lets go of the directory.
func (d *Dir) Close() error { return d.close(true) }

// Abandon is Close without the flush, for a disk that has failed.
func (d *Dir) Abandon() error { return d.close(false) }

func (d *Dir) close(flush bool) error {
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	d.mu.Lock()
	wasClosed, staged := d.closed, d.staged
	d.closed, d.staged = true, nil
	d.mu.Unlock()
	if wasClosed {
		return nil
	}
	err := d.log.Close()
	if flush && err == nil && d.current.position().Index > d.current.flushed.Load() {
		if err = d.current.store.Flush(); durable.Full(err) {
			d.files.Logger.Warn("the disk is too full to flush the state; nothing is lost, since the Raft log has it")
			err = nil
		}
	}
	for _, l := range staged {
		if l != nil {
			err = errors.Join(err, l.close())
		}
	}
	if err = errors.Join(err, d.current.close(), d.files.lock.Close()); err != nil {
		return fmt.Errorf("close the data directory: %w", err)
	}
	return nil
}
