// Package state is the replicated state machine: it applies the Raft log, and hands out views of the result.
//
// It promises:
//
//  1. Apply is a pure function of the state and the entry. The options, the batching, what is in memory and how far
//     Collect has come change no result, no Size and no digest. Level 0 has the exceptions that etcd has: see EtcdOptions.
//  2. An entry's every effect is committed together with its index, so replay after a crash applies nothing twice.
//  3. A refused command changes nothing, save that it may raise or clear the quota's alarm. A disk error is never a
//     command's result: it stops the machine.
//  4. A View never changes, and no reader holds up Apply.
//
// It expects Apply, Collect, Age and Close from one goroutine, entries in order, and a Release for each View.
// To follow a command, start at applyCommand.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state/auth"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/state/keyring"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const defaultMemoryBudget = 256 << 20

// Options are one member's own settings. Above level 0, none of them changes what the state becomes.
type Options struct {
	// Member is this member's ID. Replies to KV commands are built only for the entries that it proposed. Zero builds
	// them all.
	Member uint64
	// MaxLevel is the highest level that this member runs. Zero means command.MaxLevel.
	MaxLevel command.Level
	// KeyFile unwraps the data keys. A member that lacks the key which it needs cannot open the state, or stops applying.
	KeyFile *keyring.KeyFile
	// MemoryBudget is for the key index and the cached values together. The index is always whole; values get what
	// it leaves, and at least an eighth. Zero means 256 MiB.
	MemoryBudget int64
	// RequestMemory is for the keys that one request deletes or sorts. Zero means no limit.
	RequestMemory int64
	// Linger keeps compacted changes readable until the second call of Age, so that a watch which is a moment behind
	// is not cancelled by a compaction at the current revision.
	Linger bool
	// CollectStep is how many changes one Collect deals with, if none have been applied since the last. Zero means 256.
	CollectStep int
	// Clock, if it is set, has the Journal keep a Step for each entry.
	Clock func() time.Time
	Etcd  EtcdOptions
}

// parts is the replicated state beside the keyspace. A View has a copy, which for leases must be a Table.Copy.
type parts struct {
	position pebblestore.Position
	leases   *lease.Table
	auth     *auth.State
	cluster  *cluster.State
	keyring  *keyring.State
}

// Machine is the state at the last applied entry. Each part keeps its own rules, and the machine routes commands to them.
type Machine struct {
	opts  Options
	store *pebblestore.Store
	batch *pebblestore.Batch

	parts
	keys *kv.Keyspace

	journal   Journal
	collector collector
	applied   Applied // by the Apply in progress

	current atomic.Pointer[View]
	// committed is set if a commit has replaced the current view since the last Collect.
	committed bool
	// failure is why the machine has stopped. Memory may then be ahead of the store.
	failure error
}

// Open loads the state: at the first start, at a restart and after a snapshot alike. An empty store is at index 0.
func Open(s *pebblestore.Store, opts Options) (*Machine, error) { return OpenFrom(s, opts, nil) }

// OpenFrom is Open from a saved index, which must Fit the store. The result is the same, and comes sooner.
func OpenFrom(s *pebblestore.Store, opts Options, saved *kv.SavedIndex) (*Machine, error) {
	opts.MaxLevel = cmp.Or(opts.MaxLevel, command.MaxLevel)
	opts.MemoryBudget = cmp.Or(opts.MemoryBudget, defaultMemoryBudget)
	opts.CollectStep = cmp.Or(opts.CollectStep, defaultCollectStep)
	disk, err := s.Snapshot()
	if err != nil {
		return nil, err
	}
	m := &Machine{opts: opts, store: s, batch: s.NewBatch()}
	if err := m.load(disk, saved); err != nil {
		return nil, errors.Join(fmt.Errorf("load the state: %w", err), disk.Close())
	}
	m.collector = newCollector(m.keys, s)
	m.journal = newJournal(m.position, m.keys.Revision(), opts.Clock)
	m.publish(disk)
	return m, nil
}

func (m *Machine) load(disk *pebblestore.Snapshot, saved *kv.SavedIndex) (err error) {
	if m.position, err = disk.Position(); err != nil {
		return err
	}
	if m.cluster, err = cluster.Load(disk); err != nil {
		return err
	}
	if level := m.cluster.Level(); level > m.opts.MaxLevel {
		return &command.UnreadableError{Level: level, Max: m.opts.MaxLevel}
	}
	if m.keyring, err = keyring.Load(disk, m.opts.KeyFile); err != nil {
		return err
	}
	if m.auth, err = auth.Load(m.keyring.Reader(disk)); err != nil {
		return err
	}
	if m.leases, err = lease.Load(disk); err != nil {
		return err
	}
	if m.keys, err = kv.Load(disk, m.batch, kv.Budget{Shared: m.opts.MemoryBudget, Request: m.opts.RequestMemory}, saved); err != nil {
		return err
	}
	m.keys.EncryptWith(m.keyring)
	return nil
}

// View returns the state after the last Apply. Any goroutine may call it, and must Release the result.
func (m *Machine) View() *View {
	for {
		if v := m.current.Load(); v.tryRetain() {
			return v
		}
	}
}

// Close lets go of the store. A view taken afterwards fails with pebblestore.ErrClosed where it needs the disk.
func (m *Machine) Close() {
	m.failure = pebblestore.ErrClosed
	last := m.current.Load()
	m.swap(&View{keyspace: last.WithoutDisk(), parts: last.parts})
}

// commit writes the batch with its position, and publishes the result.
func (m *Machine) commit() error {
	m.keys.Write()
	m.batch.SetPosition(m.position)
	if err := m.batch.Commit(); err != nil {
		return m.fail(err)
	}
	m.committed = true
	return m.refresh()
}

// refresh publishes the state, all of which is committed, in a new view.
func (m *Machine) refresh() error {
	disk, err := m.store.Snapshot()
	if err != nil {
		return m.fail(err)
	}
	m.publish(disk)
	return nil
}

func (m *Machine) publish(disk *pebblestore.Snapshot) {
	v := &View{keyspace: m.keys.Publish(disk), parts: m.parts, journal: m.journal, disk: disk}
	v.leases = m.leases.Copy()
	m.swap(v)
}

func (m *Machine) swap(v *View) {
	v.refs.Store(1)
	v.epoch = m.collector.epoch
	v.epoch.Add(1)
	if old := m.current.Swap(v); old != nil {
		old.Release()
	}
}

// fail stops the machine if err is not nil, and returns it.
func (m *Machine) fail(err error) error {
	if err != nil {
		m.failure = err
	}
	return err
}
