package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

// quoin runs a command against the given members, by default all.
func quoin(t *testing.T, c *harness.Cluster, args string, members ...*harness.Member) harness.Result {
	t.Helper()
	return harness.Quoin.Run(t, slices.Concat(strings.Fields(args), c.ConnectionFlags(members...), []string{"--dial-timeout=30s", "--command-timeout=30s"})...)
}

func tokenFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "token")
	harness.Check(t, os.WriteFile(path, []byte(rand.Text()+"\n"), 0o600))
	return path
}

func peerURLs(members ...*harness.Member) string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.PeerURL)
	}
	return strings.Join(urls, ",")
}

// joinFlags are the flags that every server of a cluster has in common.
type joinFlags map[string]string

func (f joinFlags) set(members ...*harness.Member) {
	for _, m := range members {
		m.RemoveFlags("initial-cluster", "initial-cluster-token")
		for name, value := range f {
			m.SetFlag(name, value)
		}
	}
}

// newJoining lays out servers that all name each other in --join.
func newJoining(t *testing.T, options harness.Options, expect int) (*harness.Cluster, joinFlags) {
	harness.SkipOnEtcd(t)
	c := harness.New(t, options)
	flags := joinFlags{"bootstrap-expect": fmt.Sprint(expect), "join": peerURLs(c.Members...)}
	if !options.TLS {
		flags["join-token-file"] = tokenFile(t)
	}
	flags.set(c.Members...)
	return c, flags
}

func wipe(t *testing.T, m *harness.Member) {
	m.Kill()
	harness.Check(t, os.RemoveAll(m.DataDir))
}

// awaitVoters waits until the cluster's members are exactly these, all voters.
func awaitVoters(t *testing.T, members ...*harness.Member) {
	t.Helper()
	var want []string
	for _, m := range members {
		want = append(want, m.Name+" "+m.PeerURL)
	}
	slices.Sort(want)
	harness.Eventually(t, fmt.Sprint("the voters to be ", want), func(ctx context.Context) error {
		list, err := members[0].Stubs().Cluster.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		var got []string
		for _, m := range list.GetMembers() {
			got = append(got, m.Name+" "+strings.Join(m.PeerURLs, ",")+map[bool]string{true: " (learner)"}[m.IsLearner])
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("the members are %v", got)
		}
		return err
	})
}

func listMembers(t *testing.T, through *harness.Member) []*pb.Member {
	t.Helper()
	list, err := through.Stubs().Cluster.MemberList(harness.Context(t), &pb.MemberListRequest{Linearizable: true})
	harness.Check(t, err)
	return list.Members
}

// wantStatus compares both the code and the text, as clients do.
func wantStatus(t *testing.T, what string, got, want error) {
	t.Helper()
	if g, w := status.Convert(got), status.Convert(want); g.Code() != w.Code() || g.Message() != w.Message() {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// wantRefusedStart runs a server that must exit at once, and say why in its last line.
func wantRefusedStart(t *testing.T, m *harness.Member, parts ...string) {
	t.Helper()
	result := m.Command().Run(t)
	lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
	missing := func(part string) bool { return !strings.Contains(lines[len(lines)-1], part) }
	if result.Code != 1 || slices.ContainsFunc(parts, missing) {
		t.Errorf("want exit code 1 and a last line with %q, got %v", parts, result)
	}
}

// load writes new keys through changing members, and remembers which writes were acknowledged.
type load struct {
	t      *testing.T
	c      *harness.Cluster
	client *clientv3.Client
	stop   func()

	mu    sync.Mutex
	acked map[string]int64 // the revision of each key
}

func startLoad(t *testing.T, c *harness.Cluster) *load {
	const (
		writers = 3
		pace    = 30 * time.Millisecond // leaves the machine to the servers
	)
	l := &load{t: t, c: c, client: c.Client(), acked: map[string]int64{}}
	ctx, cancel := context.WithCancel(context.Background())
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				l.write(ctx, fmt.Sprintf("load/%d/%d", w, i))
				time.Sleep(pace)
			}
		})
	}
	l.stop = func() { cancel(); writing.Wait() }
	t.Cleanup(l.stop)
	return l
}

func (l *load) write(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if reply, err := l.client.Put(ctx, key, "value of "+key); err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.acked[key] = reply.Header.Revision
	}
}

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acked)
}

// progress turns the writers to the cluster's present members, and waits until more writes have gone through.
func (l *load) progress() {
	l.t.Helper()
	l.client.SetEndpoints(l.c.Endpoints()...)
	goal := l.count() + 15
	harness.Eventually(l.t, "writes to go through", func(context.Context) error {
		if n := l.count(); n < goal {
			return fmt.Errorf("%d have, of %d", n, goal)
		}
		return nil
	})
}

// verify sees the load through once more, stops it, and looks for its writes.
func (l *load) verify() {
	l.t.Helper()
	l.progress()
	l.stop()
	l.find()
}

// find looks for every acknowledged write, applied once, on every running member.
func (l *load) find() {
	l.t.Helper()
	l.c.WaitAgreed()
	for _, m := range l.c.Running() {
		reply, err := m.Client().Get(harness.Context(l.t), "load/", clientv3.WithPrefix(), clientv3.WithSerializable())
		harness.Check(l.t, err)
		found := 0
		for _, kv := range reply.Kvs {
			key := string(kv.Key)
			if revision, acked := l.acked[key]; acked && kv.ModRevision == revision && kv.Version == 1 && string(kv.Value) == "value of "+key {
				found++
			}
		}
		if found != len(l.acked) {
			l.t.Errorf("%s has %d of the %d acknowledged writes", m.Name, found, len(l.acked))
		}
	}
}
