package member

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/quoinkv/quoin/internal/core"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/state"
)

const (
	// The storage is looked after this often, and without a pause while it has more to do.
	maintenanceInterval = 50 * time.Millisecond
	pruneInterval       = 200 * time.Millisecond
	// Compacted history lingers for one or two of these, so that live watches can finish with it.
	agingInterval = time.Second
)

func (m *Member) appendLoop() {
	for {
		select {
		case <-m.life.Done():
			return
		case batch := <-m.appends:
			began := time.Now()
			m.metrics.appending(batch)
			synced, err := m.storage.Append(batch)
			if err != nil {
				m.fail("write the Raft log", err)
				return
			}
			if synced {
				m.metrics.fsync.Observe(time.Since(began).Seconds())
			}
			if snapshot := batch[0].GetSnapshot(); !raft.IsEmptySnap(snapshot) {
				m.metrics.installing.Set(0)
				m.log.Info("caught up by snapshot", "index", snapshot.GetMetadata().GetIndex())
				m.changed.notify()
			}
			m.do((*core.Core).Appended)
		}
	}
}

func (m *Member) applyLoop() {
	maintenance := time.NewTimer(maintenanceInterval)
	defer maintenance.Stop()
	aging := time.NewTicker(agingInterval)
	defer aging.Stop()
	for {
		select {
		case <-m.life.Done():
			return
		case entries := <-m.applies:
			began := time.Now()
			applied, err := m.storage.Apply(entries)
			took := time.Since(began)
			m.metrics.apply.Observe(took.Seconds())
			m.metrics.applied(&applied.Tally, took)
			m.do(func(core *core.Core) { err = core.Applied(applied, err) })
			if err != nil {
				m.fail("apply the log", err)
				return
			}
			m.changed.notify()
		case <-aging.C:
			m.storage.Age()
		case <-maintenance.C:
			more, err := m.storage.Maintain(m.keepFrom.Load())
			if errors.Is(err, pebblestore.ErrDamaged) {
				// As for a read that finds damage: the member keeps its vote, and stays up to say what to do.
				m.do(func(core *core.Core) { core.Damaged(err) })
			} else if err != nil {
				m.fail("maintain the data directory", err)
				return
			}
			if more {
				runtime.Gosched() // the calls that apply has answered may be waiting for this very processor
				maintenance.Reset(0)
			} else {
				maintenance.Reset(maintenanceInterval)
			}
		}
	}
}

func (m *Member) pruneLoop() {
	for m.sleep(pruneInterval) {
		if err := m.storage.Prune(); err != nil {
			m.fail("maintain the data directory", err)
		}
	}
}

// watchLoop keeps the transport's list of peers current, and tells the core of damage and of free space. It looks
// once a heartbeat and not at each change, which also leaves a removed member the time to hear of its removal.
func (m *Member) watchLoop() {
	ticker := time.NewTicker(m.opts.Core.Heartbeat)
	defer ticker.Stop()
	var known map[uint64][]string
	for {
		if urls := m.PeerURLs(); known == nil || !maps.EqualFunc(urls, known, slices.Equal) {
			known = urls
			m.peers.SetPeers(urls)
		}
		m.measureDisk()
		select {
		case <-m.life.Done():
			return
		case err := <-m.opts.Damage:
			m.do(func(core *core.Core) { core.Damaged(err) })
		case <-ticker.C:
		}
	}
}

func (m *Member) measureDisk() {
	// Where the file system cannot say, there is no reserve, and a full disk stops the member.
	if free, err := m.storage.FreeBytes(); err == nil {
		used := uint64(m.storage.DiskBytes())
		m.do(func(core *core.Core) { core.DiskSpace(used, free) })
	}
}

// PeerURLs returns where the other members are, as far as this one knows. The map must not be changed.
func (m *Member) PeerURLs() map[uint64][]string {
	view := m.View()
	defer view.Release()
	if introduced := m.introduced.Load(); introduced != nil && view.Index() == 0 {
		return *introduced
	}
	urls := map[uint64][]string{}
	for _, other := range view.Cluster().Members() {
		if other.ID != m.id.MemberID {
			urls[other.ID] = other.PeerURLs
		}
	}
	return urls
}

func (m *Member) scrub(view *state.View) {
	defer view.Release()
	hash, err := view.Hash(m.life)
	if err == nil {
		err = m.storage.Verify(m.life)
	}
	if !m.do(func(core *core.Core) { core.Scrubbed(view.Index(), hash, err) }) {
		return
	}
	if m.metrics.scrubs.Inc(); err != nil {
		m.metrics.failedScrubs.Inc()
	}
}
