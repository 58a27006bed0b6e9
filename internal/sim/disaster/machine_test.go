package disaster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/boot"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/sim/simdisk"
)

const (
	heartbeat       = 200 * time.Millisecond
	electionTimeout = time.Second
	shipInterval    = time.Second
	fullInterval    = 6 * time.Second
	retain          = 2
)

// directory is a machine's disk, and what the operator knows of it.
type directory struct {
	disk *simdisk.Disk
	// epoch counts the histories that the operator has begun. generation changes with the membership too.
	epoch, generation int
	// holds is a state that the disk is known to have reached.
	holds *version
	// forced says that its last start had --force-new-cluster.
	forced bool
	// astray says that it has founded a cluster of its own, when nothing could tell it not to.
	astray bool
}

func (d directory) copied() directory {
	d.disk = d.disk.After(simdisk.Stop{})
	return d
}

type machine struct {
	*site
	name string
	directory
	// force is --force-new-cluster. backups is --backup-url, and may be nil.
	force   bool
	backups *location
	// existing is --initial-cluster with --initial-cluster-state=existing, for the next start alone.
	existing map[string][]string
	// attic has copies of the disk from earlier times.
	attic []directory
	proc  *process
}

func (m *machine) urls() []string { return []string{"http://" + m.name + ":2380"} }

// process is one run of the server.
type process struct {
	name     string
	epoch    int
	started  time.Time
	disk     *simdisk.Disk
	node     *boot.Node
	listener *listener
	cancel   context.CancelFunc
	killed   atomic.Bool
	// ready is closed when it would open its client port, and done when it has exited, with err.
	ready, done chan struct{}
	err         error
}

func (p *process) alive() bool { return !p.killed.Load() && p.disk.Stopped() == nil }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (m *machine) running() bool { return m.proc != nil && !isClosed(m.proc.done) }

func (m *machine) serving() bool {
	return m.running() && m.proc.alive() && isClosed(m.proc.ready) && m.proc.node.Member.Err() == nil
}

func (m *machine) member() *member.Member { return m.proc.node.Member }

func (m *machine) config() config.Config {
	cfg := config.Default()
	cfg.Name, cfg.DataDir, cfg.AdvertisePeerURLs = m.name, "data", m.urls()
	cfg.HeartbeatInterval, cfg.ElectionTimeout, cfg.StrictReconfigCheck = heartbeat, electionTimeout, false
	cfg.ForceNewCluster, cfg.MaxLevel, cfg.ScrubInterval, cfg.MemoryBudget = m.force, m.maxLevel, 0, 256<<20
	cfg.SnapshotCount = m.snapshotCount
	cfg.BackupInterval, cfg.BackupShipInterval, cfg.BackupRetain = fullInterval, shipInterval, retain
	if m.backups != nil {
		cfg.BackupURL = "/backups"
	}
	switch {
	case m.existing != nil:
		cfg.InitialCluster, cfg.InitialClusterState = m.existing, "existing"
	case m.shape == three:
		cfg.InitialCluster = founders(m.machines)
	case m != m.machines[0]:
		cfg.InitialCluster, cfg.InitialClusterState = founders(m.machines), "existing"
	case m.shape == grownByExpect || m.shape == loneByExpect:
		cfg.BootstrapExpect = 1
	}
	cfg, err := config.Resolve(cfg)
	m.must(err)
	return cfg
}

func founders(machines []*machine) map[string][]string {
	list := map[string][]string{}
	for _, m := range machines {
		list[m.name] = m.urls()
	}
	return list
}

func (m *machine) storageOptions(cfg config.Config, log *slog.Logger) datadir.Options {
	opts := member.StorageOptions(cfg, log)
	opts.FS, opts.State.KeyFile, opts.SegmentBytes = m.disk, m.keyFile, 16_000
	opts.Store = pebblestore.Options{Deterministic: true, Logger: slog.New(slog.DiscardHandler)}
	return opts
}

// start returns at once, as a service manager does.
func (m *machine) start() {
	if m.running() {
		return
	}
	m.reap(simdisk.Stop{})
	m.notef("start %s (force %t, backups %t)", m.name, m.force, m.backups != nil)
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{
		name: m.name, epoch: m.epoch, started: time.Now(), disk: m.disk, listener: m.network.listen(m.name + ":2380"), cancel: cancel,
		ready: make(chan struct{}), done: make(chan struct{}),
	}
	cfg, log, wires := m.config(), m.logger(m.prefix+m.name, p), m.network
	opts := boot.Options{Config: cfg, Storage: m.storageOptions(cfg, log), Dialer: peerhttp.NewDialer(nil), Logger: log, Metrics: prometheus.NewRegistry()}
	opts.Dialer.Dial = func(_ context.Context, _, address string) (net.Conn, error) { return wires.dial(p.listener, address) }
	if m.backups != nil {
		opts.Backups = access{m.backups, p}
	}
	var err error
	p.node, err = boot.New(opts)
	m.must(err)
	m.proc, m.existing, m.forced = p, nil, m.force
	m.processes.Go(func() { _ = http.Serve(p.listener, p.node.Peers) }) // it ends with the listener
	m.processes.Go(func() {
		defer close(p.done)
		defer wires.unplug(p.listener)
		if p.err = errors.Join(p.run(ctx), p.node.Close()); p.err != nil {
			log.Warn("exited", "error", p.err)
		}
	})
}

func (p *process) run(ctx context.Context) error {
	if err := p.node.Start(ctx); err != nil {
		return err
	}
	ready, err := p.node.AwaitReady(ctx)
	if err != nil {
		return err
	}
	if ready {
		close(p.ready)
	}
	select {
	case <-p.node.Member.Done():
		return p.node.Member.Err()
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
		defer cancel()
		_ = p.node.Member.StepDown(ctx) // the others elect a leader by themselves
		return nil
	}
}

// reap ends the process at once, and leaves the disk as the next one finds it.
func (m *machine) reap(how simdisk.Stop) {
	p := m.proc
	if p == nil {
		return
	}
	p.killed.Store(true)
	m.network.unplug(p.listener)
	m.disk, m.proc = cmp.Or(p.disk.Stopped(), p.disk.After(how)), nil
	p.cancel()
}

func (m *machine) remember() {
	if m.serving() {
		if c, _ := m.contentOf(m); m.floor != nil && c.String() == m.floor.String() {
			m.holds = m.floor
		}
	}
}

func (m *machine) kill() {
	if m.proc != nil {
		how := m.drawStop()
		m.notef("kill %s (power cut %t)", m.name, how.PowerCut)
		m.remember()
		m.reap(how)
	}
}

// terminate is SIGTERM to several machines at once.
func terminate(machines ...*machine) {
	for _, m := range machines {
		if m.running() {
			m.notef("stop %s", m.name)
			m.remember()
			m.proc.cancel()
		}
	}
	for _, m := range machines {
		if m.proc != nil {
			<-m.proc.done
			m.reap(simdisk.Stop{})
		}
	}
}

func (m *machine) wipe() {
	m.kill()
	m.notef("wipe %s", m.name)
	m.directory = directory{disk: simdisk.New(), epoch: m.newEpoch()}
}
