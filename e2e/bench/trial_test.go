package bench

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/quoinkv/quoin/e2e/harness"
	"github.com/quoinkv/quoin/internal/cli/bench"
)

const connections = 9

// trial is a new cluster of one kind of server, and the figures taken on it.
type trial struct {
	*harness.Cluster
	t        *testing.T
	server   harness.Program
	login    []harness.ClientOption
	clients  []*clientv3.Client
	figures  []figure
	profiles []*profile.Profile
	// began and ended bound what the last run measured.
	began, ended time.Time
}

type figure struct {
	measure
	value float64
}

type measure struct {
	name, unit     string
	higherIsBetter bool
}

var (
	cpu    = measure{"CPU", "µs", false}
	rate   = measure{"rate", "/s", true}
	p50    = measure{"p50", "ms", false}
	p99    = measure{"p99", "ms", false}
	memory = measure{"peak memory", "MB", false}
)

func startTrial(t *testing.T, server harness.Program, size int, flags ...string) *trial {
	options := harness.Options{Server: server, Size: size, Flags: flags, TLS: *variant == "tls"}
	if *variant == "encryption" && server == harness.Quoin {
		key := filepath.Join(t.TempDir(), "key")
		harness.Quoin.Run(t, "keyring", "generate", key).OK(t)
		options.Flags = append(options.Flags, "--encryption-key-file="+key)
	}
	tr := &trial{t: t, server: server}
	if tr.profiled() {
		options.Flags = append(options.Flags, "--enable-pprof")
	}
	tr.Cluster = harness.Start(t, options)
	if *variant == "tls" {
		tr.enableAuth()
	}
	tr.awaitWrite(tr.Members...)
	return tr
}

// enableAuth makes the clients a user who is not root, so that permissions are really checked.
func (tr *trial) enableAuth() {
	admin, ctx := tr.Client(), harness.Context(tr.t)
	check := func(_ any, err error) { harness.Check(tr.t, err) }
	check(admin.RoleAdd(ctx, "bench"))
	check(admin.RoleGrantPermission(ctx, "bench", "/", "0", clientv3.PermissionType(clientv3.PermReadWrite)))
	for _, name := range []string{"root", "bench"} {
		check(admin.UserAdd(ctx, name, name))
		check(admin.UserGrantRole(ctx, name, name))
	}
	check(admin.AuthEnable(ctx))
	tr.login = []harness.ClientOption{harness.As("bench", "bench")}
}

func (tr *trial) connect(m *harness.Member, login []harness.ClientOption) *grpc.ClientConn {
	client := m.Client(login...)
	tr.clients = append(tr.clients, client)
	return client.ActiveConnection()
}

// connectAll goes round the members. The leader comes first, so that a lone client is placed alike on both servers.
func (tr *trial) connectAll(login []harness.ClientOption) (conns []*grpc.ClientConn) {
	leader := tr.Leader()
	members := append([]*harness.Member{leader}, tr.Except(leader)...)
	for i := range connections {
		conns = append(conns, tr.connect(members[i%len(members)], login))
	}
	return conns
}

// end leaves the machine to another trial. Open clients would keep dialling the dead members.
func (tr *trial) end() {
	for _, client := range tr.clients {
		harness.Check(tr.t, client.Close())
	}
	tr.Kill()
}

func (tr *trial) note(m measure, value float64) {
	tr.t.Logf("%s: %s %s", m.name, round(value), m.unit)
	tr.figures = append(tr.figures, figure{m, value})
}

// run measures a workload, and returns the CPU time of the servers for each operation, in microseconds.
func (tr *trial) run(name string, sizes bench.Sizes) (*bench.Run, bench.Result, float64) {
	w, _ := bench.Find(name)
	options, login := bench.Options{Sizes: sizes, Members: len(tr.Members), MayCompact: true}, tr.login
	if w.Compacts && login != nil {
		login = []harness.ClientOption{harness.As("root", "root")}
	}
	options.Conns = tr.connectAll(login)
	run, err := bench.New(w, options)
	harness.Check(tr.t, err)
	defer run.Abandon()
	harness.Check(tr.t, run.Prepare(tr.t.Context()))
	defer tr.profile()()
	before := cpuTime(tr.t, tr.Cluster)
	tr.began = time.Now()
	result, err := run.Measure(tr.t.Context())
	tr.ended = time.Now()
	harness.Check(tr.t, err)
	return run, result, float64((cpuTime(tr.t, tr.Cluster) - before).Microseconds()) / float64(result.Ops)
}

// awaitWrite waits for a write through any of the members.
func (tr *trial) awaitWrite(members ...*harness.Member) { tr.writer(members...)() }

// writer connects, and returns a function that waits for an acknowledged write. That starts a new attempt every few
// milliseconds, so that what is measured is the cluster and not a client's timeout.
func (tr *trial) writer(members ...*harness.Member) func() {
	var clients []pb.KVClient
	for _, m := range members {
		clients = append(clients, pb.NewKVClient(tr.connect(m, tr.login)))
	}
	return func() {
		ctx, stop := context.WithCancelCause(harness.Context(tr.t))
		defer stop(nil)
		written := errors.New("written")
		tick := time.NewTicker(10 * time.Millisecond)
		defer tick.Stop()
		for i := 0; ctx.Err() == nil; i++ {
			go func() {
				if _, err := clients[i%len(clients)].Put(ctx, &pb.PutRequest{Key: []byte("/probe")}, grpc.WaitForReady(true)); err == nil {
					stop(written)
				}
			}()
			select {
			case <-tick.C:
			case <-ctx.Done():
			}
		}
		if err := context.Cause(ctx); !errors.Is(err, written) {
			tr.t.Fatalf("no write went through: %v", err)
		}
	}
}

// restart is kill -9 of the one member, if it runs. It returns the time from its new start to the first write.
func (tr *trial) restart() time.Duration {
	m := tr.Members[0]
	m.Kill()
	start := time.Now()
	tr.start(m)
	tr.awaitWrite(m)
	return time.Since(start)
}
