package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/core/control"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/disk/pebblestore"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/command"
	"github.com/quoinkv/quoin/internal/transfer/backup/format"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/image"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

const (
	interval     = time.Hour
	shipInterval = time.Minute
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// faulty is a directory that can be down, or can garble what it is given.
type faulty struct {
	target.Target
	down, garbles, breaksOff atomic.Bool
}

func (f *faulty) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	if f.down.Load() {
		return errors.New("no space left")
	}
	return f.Target.Put(ctx, name, func(w io.Writer) error {
		if f.garbles.Load() && KindName(format.Header_FULL) == name[len(name)-4:] {
			defer w.Write([]byte("junk")) //nolint:errcheck // a failure shows as a backup that verifies
		}
		return write(w)
	})
}

func (f *faulty) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if f.breaksOff.Load() && strings.HasSuffix(name, ".full") {
		return io.NopCloser(iotest.ErrReader(errors.New("connection reset"))), nil
	}
	if strings.Contains(name, "-00000063-") && strings.HasSuffix(name, ".saved") { // lineage 99 is another user's
		return nil, fs.ErrPermission
	}
	return f.Target.Open(ctx, name)
}

// world is two members with one real state between them, on the fake clock of a synctest bubble.
type world struct {
	t          *testing.T
	machine    *state.Machine
	target     *faulty
	store      Store
	schedulers map[uint64]*Scheduler
	metrics    *prometheus.Registry
	stop       func()
	disputed   atomic.Bool
	fenced     atomic.Uint64
	// skew is how far the proposer's clock is ahead.
	skew time.Duration

	mu            sync.Mutex
	leader, term  uint64
	statusChanged chan struct{}
}

type worldMember struct {
	*world
	id uint64
}

func (m worldMember) View() *state.View { return m.machine.View() }

func (m worldMember) Status() member.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return member.Status{ClusterID: 0xc1, ID: m.id, Leader: m.leader, Term: m.term}
}

func (worldMember) Ready() <-chan struct{} {
	ready := make(chan struct{})
	close(ready)
	return ready
}

func (worldMember) Err() error                      { return nil }
func (worldMember) Linearize(context.Context) error { return nil }

func (m worldMember) History() *command.History {
	view := m.View()
	defer view.Release()
	return view.Cluster().History()
}

func (m worldMember) Witnessed(uint64) (witnessed, disputed bool) {
	return !m.disputed.Load(), m.disputed.Load()
}

func (m worldMember) ViewCluster(_ context.Context, look func(*roster.View)) error {
	look(&roster.View{Members: []roster.Member{{ID: m.fenced.Load(), Report: &control.Report{Fenced: "it differs"}}}})
	return nil
}

func (m worldMember) Propose(_ context.Context, c *command.Command) (proto.Message, error) {
	m.apply(c)
	return nil, nil
}

func (w *world) writer() Writer {
	view := w.machine.View()
	defer view.Release()
	return Writer{ClusterID: 0xc1, MemberID: 1, History: view.Cluster().History(), Members: view.Cluster().Members()}
}

func (m worldMember) StatusChanged() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.statusChanged
}

func newTarget(t *testing.T) *faulty {
	dir, err := target.Open(t.TempDir(), nil)
	check(t, err)
	return &faulty{Target: dir}
}

func newWorld(t *testing.T, to *faulty, incarnation uint64, ship time.Duration) *world {
	w := &world{
		t: t, target: to, store: Store{Target: to}, schedulers: map[uint64]*Scheduler{}, metrics: prometheus.NewRegistry(),
		term: 1, statusChanged: make(chan struct{}),
	}
	st, err := pebblestore.Open(vfs.NewMem(), "state", pebblestore.Options{Deterministic: true})
	check(t, err)
	b := state.NewBuilder(st, state.Options{})
	b.Members = []cluster.Member{{ID: 1, Incarnation: incarnation}, {ID: 2, Incarnation: incarnation}}
	b.Level = command.HistoryLevel
	check(t, b.Finish())
	w.machine, err = state.Open(st, state.Options{Linger: true, Clock: time.Now})
	check(t, err)
	w.apply(&command.Command{Op: &command.Command_BeginHistory{BeginHistory: &command.History{Id: incarnation}}})

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for id, metrics := range map[uint64]prometheus.Registerer{1: w.metrics, 2: nil} {
		s, err := NewScheduler(Options{Member: worldMember{w, id}, Store: w.store, Interval: interval, ShipInterval: ship, Retain: 2, Metrics: metrics})
		check(t, err)
		w.schedulers[id] = s
		running.Go(func() { s.Run(ctx) })
	}
	w.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		w.machine.Close()
		check(t, st.Close())
		<-st.Closed() // which shows that every view was released
	})
	t.Cleanup(w.stop)
	synctest.Wait() // or a scheduler could see that it leads before the term has an entry, and wait a whole step
	w.elect(1)
	return w
}

func (w *world) elect(id uint64) {
	w.mu.Lock()
	w.leader, w.term = id, w.term+1
	w.mu.Unlock()
	w.apply(&command.Command{})
	w.mu.Lock()
	close(w.statusChanged)
	w.statusChanged = make(chan struct{})
	w.mu.Unlock()
	w.pass(time.Second)
}

func (w *world) apply(c *command.Command) {
	view := w.machine.View()
	defer view.Release()
	c.Caller = command.Internal()
	var data []byte
	if c.Op != nil {
		encoded, err := command.Encode(c)
		check(w.t, err)
		data = command.EncodeEntry(command.Header{Level: command.MaxLevel, Term: w.term, TimeMs: time.Now().Add(w.skew).UnixMilli()}, [][]byte{encoded})
	}
	applied, err := w.machine.Apply([]*raftpb.Entry{{Index: new(view.Index() + 1), Term: new(w.term), Data: data}})
	check(w.t, err)
	for _, r := range applied.Entries[0].Results {
		check(w.t, r.Err)
	}
}

func (w *world) put(key string, lease int64) {
	w.apply(&command.Command{Op: &command.Command_Put{Put: &pb.PutRequest{Key: []byte(key), Value: []byte("v"), Lease: lease}}})
}

func (w *world) compact() {
	w.apply(&command.Command{Op: &command.Command_Compact{Compact: &pb.CompactionRequest{Revision: w.now().Revision}}})
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) now() imagetest.Image {
	view := w.machine.View()
	defer view.Release()
	m, err := imagetest.Load(image.OfView(view))
	check(w.t, err)
	return m
}

func (w *world) catalog() Catalog {
	c, err := list(w.t.Context(), w.target)
	check(w.t, err)
	return c
}

func (w *world) fulls() Catalog { return w.catalog().Where(File.Whole) }

func (w *world) at(p Point) image.Source {
	w.t.Helper()
	plan, err := w.plan(p)
	check(w.t, err)
	return w.store.Source(plan, image.Cut{})
}

func (w *world) survey() Location {
	location, err := w.store.List(w.t.Context())
	check(w.t, err)
	return location
}

func (w *world) plan(p Point) (Plan, error) {
	return w.store.Plan(w.t.Context(), w.survey().own(w.writer()), p)
}

func (w *world) metric(name string) (value float64, found bool) {
	families, err := w.metrics.Gather()
	check(w.t, err)
	for _, f := range families {
		if f.GetName() == name {
			return f.Metric[0].GetGauge().GetValue() + f.Metric[0].GetCounter().GetValue(), true
		}
	}
	return 0, false
}
