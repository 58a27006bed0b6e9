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

	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

// Dir is an open data directory.
type Dir struct {
	dir   *directory
	log   *raftlog.Log
	fence atomic.Pointer[FenceRecord]
	// verified is the generation that MarkVerified was last given.
	verified atomic.Uint64
	// origin changes only while the member is stopped.
	origin *command.History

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
	d, err := openDirectory(opts, false)
	if err != nil {
		return nil, err
	}
	s := &Dir{dir: d, staged: map[uint64]*loaded{}}
	if s.log, err = d.openLog(); err == nil {
		if err = s.recover(); err == nil {
			return s, nil
		}
		_ = s.log.Close() // the refusal is what matters
	}
	_ = d.lock.Close()
	return nil, err
}

func (s *Dir) recover() error {
	d, generation := s.dir, s.log.Generation()
	fence, err := d.readFence()
	if err != nil {
		return err
	}
	s.fence.Store(fence)
	s.loadVerified()
	if s.origin, err = d.readOrigin(); err != nil {
		return err
	}
	at, level, err := d.peek(generation)
	if err != nil {
		return withRepairAdvice(err)
	}
	if err := d.checkLevel("the data directory "+d.Dir, level); err != nil {
		return err
	}
	// Without syncs, a power cut may well take entries from the log that the state had flushed.
	outran := d.NoSync && at.Index > s.log.HardState().Commit && !s.log.Holds(at)
	if err := d.checkJoined(s.log, at); err != nil && !outran {
		return err
	}

	// Nothing has been changed so far.
	if err := s.log.Resume(); err != nil {
		return err
	}
	if n := s.log.TornBytes(); n > 0 {
		d.Logger.Info("dropped an unfinished write at the end of the Raft log", "bytes", n)
	}
	if outran {
		if err := swap(s.log, generation, at); err != nil {
			return err
		}
	}
	if s.lastGeneration, err = d.lastGeneration(generation); err != nil {
		return err
	}
	if err := d.sweep(generation); err != nil {
		return err
	}
	s.current, err = d.load(generation, false)
	return withRepairAdvice(err)
}

// Identity returns whose files these are.
func (s *Dir) Identity() Identity { return s.dir.id }

// View returns the applied state. The caller releases it.
func (s *Dir) View() *state.View {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.current.machine.View()
}

// Append makes Raft's MsgStorageAppend messages durable as one record, and reports whether that took a sync. A
// message with a snapshot, which Stage returned, replaces the state.
func (s *Dir) Append(msgs []*raftpb.Message) (synced bool, err error) {
	batch, snapshot, err := merge(msgs)
	if err != nil {
		return false, err
	}
	if snapshot != nil {
		return true, s.install(snapshot, batch)
	}
	return s.log.Append(batch)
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
func (s *Dir) Apply(entries []*raftpb.Entry) (state.Applied, error) {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	// Raft acts on a membership once it is applied. If a restart forgot that the change was committed, this member
	// could count votes by a membership that is two changes old.
	if slices.ContainsFunc(entries, changesMembers) {
		if err := s.log.SyncCommit(entries[len(entries)-1].GetIndex()); err != nil {
			return state.Applied{}, err
		}
	}
	before := s.members()
	applied, err := s.current.machine.Apply(entries)
	// A start judges its binary and its first peers by what is on disk, so that must be there before anybody hears of it.
	if !s.members().AdmitsAs(before) {
		if err := s.current.store.Flush(); err != nil {
			return applied, err
		}
	}
	return applied, err
}

func (s *Dir) state() *loaded {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.current
}

// DiskBytes returns the size of the log and of the state in use.
func (s *Dir) DiskBytes() int64 { return s.log.DiskBytes() + s.state().store.DiskBytes() }

// AdjustPace is pebblestore.Store.AdjustPace.
func (s *Dir) AdjustPace() { s.state().store.AdjustPace() }

// FreeBytes returns the space that is left on the data directory's disk, or on the log's if that has less.
func (s *Dir) FreeBytes() (uint64, error) {
	data, err := s.dir.FS.GetDiskUsage(s.dir.root)
	if err != nil || s.dir.LogDir == "" {
		return data.AvailBytes, err
	}
	log, err := s.dir.FS.GetDiskUsage(s.dir.logPath())
	return min(data.AvailBytes, log.AvailBytes), err
}

// Verify reads the identity, the log and the state's files again, and checks them. It holds up nothing else.
// End ctx only to shut down: see pebblestore.Store.Verify.
func (s *Dir) Verify(ctx context.Context) error {
	if _, err := s.dir.readIdentity(); err != nil {
		return err
	}
	if err := s.log.Verify(); err != nil {
		return err
	}
	current := s.state()
	if err := current.store.Verify(ctx); err != nil && s.state() == current {
		return err
	}
	return nil
}

// Close flushes the state, so that the next start has nothing to apply again, and lets go of the directory.
func (s *Dir) Close() error { return s.close(true) }

// Abandon is Close without the flush, for a disk that has failed.
func (s *Dir) Abandon() error { return s.close(false) }

func (s *Dir) close(flush bool) error {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	s.mu.Lock()
	wasClosed, staged := s.closed, s.staged
	s.closed, s.staged = true, nil
	s.mu.Unlock()
	if wasClosed {
		return nil
	}
	err := s.log.Close()
	if flush && err == nil && s.current.position().Index > s.current.flushed {
		err = s.current.store.Flush()
	}
	for _, l := range staged {
		if l != nil {
			err = errors.Join(err, l.close())
		}
	}
	if err = errors.Join(err, s.current.close(), s.dir.lock.Close()); err != nil {
		return fmt.Errorf("close the data directory: %w", err)
	}
	return nil
}
