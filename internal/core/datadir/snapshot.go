package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync/atomic"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/disk/durable"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/disk/raftlog"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/command"
)

const (
	snapshotMagic       = "QUOINSNP"
	snapshotFormat      = 1
	snapshotHeaderBytes = 52

	// maxStaged bounds the snapshots that are arriving or wait for Raft. Each is a whole state, on disk and in memory.
	maxStaged = 4
)

var (
	// ErrBadSnapshot marks a stream that is not a whole snapshot of this cluster.
	ErrBadSnapshot = errors.New("the snapshot is unusable")
	// ErrFenced is the refusal to pass on a state that is not to be trusted.
	ErrFenced = errors.New("this member is fenced, and sends no snapshot")

	errClosed = errors.New("the data directory is closed")
)

// snapshotHeader leads the store's stream of rows.
type snapshotHeader struct {
	level   command.Level
	cluster uint64
	at      raftlog.Position
	digest  uint64
}

func headerOf(view *state.View, cluster uint64) snapshotHeader {
	return snapshotHeader{
		level: view.Cluster().Level(), cluster: cluster,
		at: raftlog.Position{Index: view.Index(), Term: view.Term()}, digest: view.Digest(),
	}
}

func (h snapshotHeader) encode() []byte {
	le := binary.LittleEndian
	b := le.AppendUint32(le.AppendUint32([]byte(snapshotMagic), snapshotFormat), uint32(h.level))
	for _, v := range [...]uint64{h.cluster, h.at.Index, h.at.Term, h.digest} {
		b = le.AppendUint64(b, v)
	}
	return le.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// readSnapshotHeader refuses a snapshot that this member cannot use, before any of it is written.
func (d *directory) readSnapshotHeader(r io.Reader) (snapshotHeader, error) {
	le, b := binary.LittleEndian, make([]byte, snapshotHeaderBytes)
	if _, err := io.ReadFull(r, b); err != nil {
		return snapshotHeader{}, fmt.Errorf("%w: read its header: %w", ErrBadSnapshot, err)
	}
	h := snapshotHeader{
		level: command.Level(le.Uint32(b[12:])), cluster: le.Uint64(b[16:]),
		at: raftlog.Position{Index: le.Uint64(b[24:]), Term: le.Uint64(b[32:])}, digest: le.Uint64(b[40:]),
	}
	switch format := le.Uint32(b[8:]); {
	case string(b[:8]) == snapshotMagic && format != snapshotFormat:
		return h, fmt.Errorf("%w: it has format %d, and this binary reads only %d", ErrBadSnapshot, format, snapshotFormat)
	case string(b) != string(h.encode()) || h.at.Index == 0:
		return h, fmt.Errorf("%w: its header is damaged", ErrBadSnapshot)
	case h.cluster != d.id.ClusterID:
		return h, fmt.Errorf("%w: it is of cluster %x, and this member is of %x", ErrBadSnapshot, h.cluster, d.id.ClusterID)
	}
	return h, d.checkLevel("the snapshot", h.level)
}

// Outgoing is a snapshot to be sent. It pins its state until it is closed.
type Outgoing struct {
	header   snapshotHeader
	metadata *raftpb.SnapshotMetadata
	rows     *pebblestore.Snapshot
}

// OpenSnapshot returns the applied state as it is now.
func (d *Dir) OpenSnapshot() (*Outgoing, error) {
	if _, fenced := d.Fenced(); fenced {
		return nil, ErrFenced
	}
	view := d.View()
	defer view.Release()
	if view.Index() == 0 {
		return nil, errors.New("this member has no state yet")
	}
	return &Outgoing{header: headerOf(view, d.files.id.ClusterID), metadata: metadataOf(view), rows: view.Snapshot()}, nil
}

// Metadata describes the snapshot for Raft.
func (o *Outgoing) Metadata() *raftpb.SnapshotMetadata { return o.metadata }

// WriteTo writes the stream that Stage and Repair read.
func (o *Outgoing) WriteTo(w io.Writer) (int64, error) {
	n, err := w.Write(o.header.encode())
	if err != nil {
		return int64(n), err
	}
	rest, err := o.rows.WriteTo(w)
	return int64(n) + rest, err
}

// Close lets go of the state.
func (o *Outgoing) Close() error { return o.rows.Close() }

// receive writes the rest of a snapshot as a new generation, durably, and loads it. If it fails it leaves nothing.
func (d *directory) receive(generation uint64, h snapshotHeader, r io.Reader) (*loaded, error) {
	return d.takeIn(generation, func(path string) (snapshotHeader, error) { return h, pebblestore.Import(d.StageFS, path, d.Store, r) })
}

// takeIn is receive with any way to write the store. That returns where the state should stand.
func (d *directory) takeIn(generation uint64, write func(path string) (snapshotHeader, error)) (l *loaded, err error) {
	path := d.statePath(generation)
	defer func() {
		if err != nil {
			_ = d.FS.RemoveAll(path) // or else the next Open does
		}
	}()
	h, err := write(path)
	if err != nil {
		return nil, fmt.Errorf("take in a snapshot: %w", err)
	}
	if err := durable.SyncDir(d.FS, d.root); err != nil {
		return nil, fmt.Errorf("take in a snapshot: %w", err)
	}
	// What is wrong with a state that is not yet this member's is no reason to fence the member.
	candidate := *d
	inUse := new(atomic.Bool)
	if report := d.Store.OnDamage; report != nil {
		candidate.Store.OnDamage = func(err error) {
			if inUse.Load() {
				report(err)
			}
		}
	}
	if l, err = candidate.load(generation, fromStore); isMachines(err) {
		return nil, fmt.Errorf("take in a snapshot: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadSnapshot, err)
	}
	view := l.machine.View()
	found := headerOf(view, d.id.ClusterID)
	view.Release()
	if found != h {
		return nil, errors.Join(fmt.Errorf("%w: its state is not the one that its header names", ErrBadSnapshot), l.close())
	}
	inUse.Store(true)
	return l, nil
}

// Stage writes a snapshot beside the state in use, and loads it. The result is for Raft, and then for Append; if Raft
// has no use for it, it is for Discard.
func (d *Dir) Stage(r io.Reader) (*raftpb.Snapshot, error) {
	h, err := d.files.readSnapshotHeader(r)
	if err != nil {
		return nil, err
	}
	return d.stage(func(generation uint64) (*loaded, error) { return d.files.receive(generation, h, r) })
}

// StageBuilt is Stage for a state that build makes in an empty store.
func (d *Dir) StageBuilt(build func(*pebblestore.Store) error) (*raftpb.Snapshot, error) {
	return d.stage(func(generation uint64) (*loaded, error) {
		return d.files.takeIn(generation, func(path string) (snapshotHeader, error) {
			st, err := pebblestore.Open(d.files.StageFS, path, d.files.Store)
			if err != nil {
				return snapshotHeader{}, err
			}
			var built storedState
			if err = build(st); err == nil {
				built, err = describe(st)
			}
			built.cluster = d.files.id.ClusterID
			return built.snapshotHeader, errors.Join(err, st.Close())
		})
	})
}

func (d *Dir) stage(receive func(generation uint64) (*loaded, error)) (*raftpb.Snapshot, error) {
	generation, err := d.reserveGeneration()
	if err != nil {
		return nil, err
	}
	l, err := receive(generation)
	if err != nil {
		d.mu.Lock()
		delete(d.staged, generation)
		d.mu.Unlock()
		return nil, err
	}
	view := l.machine.View()
	snapshot := &raftpb.Snapshot{Data: binary.LittleEndian.AppendUint64(nil, generation), Metadata: metadataOf(view)}
	view.Release()

	d.mu.Lock()
	closed := d.closed
	if !closed {
		d.staged[generation] = l
	}
	d.mu.Unlock()
	if closed {
		return nil, errors.Join(errClosed, l.close())
	}
	return snapshot, nil
}

func (d *Dir) reserveGeneration() (uint64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return 0, errClosed
	}
	if len(d.staged) >= maxStaged {
		return 0, fmt.Errorf("%d snapshots are being taken in already", len(d.staged))
	}
	d.lastGeneration++
	d.staged[d.lastGeneration] = nil
	return d.lastGeneration, nil
}

// unstage hands over the state that a snapshot names, or nil.
func (d *Dir) unstage(snapshot *raftpb.Snapshot) *loaded {
	if len(snapshot.GetData()) != 8 {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.staged[binary.LittleEndian.Uint64(snapshot.GetData())]
	if l != nil {
		delete(d.staged, l.generation)
	}
	return l
}

// Discard deletes a staged snapshot. It does nothing to one that Append has taken.
func (d *Dir) Discard(snapshot *raftpb.Snapshot) error {
	l := d.unstage(snapshot)
	if l == nil {
		return nil
	}
	return errors.Join(l.close(), d.files.dropState(l.generation))
}

// install replaces the state. The record in the log is the commit point.
func (d *Dir) install(snapshot *raftpb.Snapshot, batch raftlog.Batch) error {
	next := d.unstage(snapshot)
	if next == nil {
		return fmt.Errorf("the snapshot at index %d was never staged", snapshot.GetMetadata().GetIndex())
	}
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	batch.Swap = &raftlog.Swap{Generation: next.generation, At: next.position()}
	if _, err := d.log.Append(batch); err != nil {
		// The record may be durable all the same, so both states stay on disk for Open to choose between.
		return errors.Join(err, next.close())
	}
	d.mu.Lock()
	old := d.current
	d.current, d.retired = next, append(d.retired, old)
	d.mu.Unlock()
	return old.close()
}
