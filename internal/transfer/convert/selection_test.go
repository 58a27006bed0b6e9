package convert

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile"
	"github.com/quoinkv/quoin/internal/transfer/etcdfile/etcdtest"
	"github.com/quoinkv/quoin/internal/transfer/image/imagetest"
)

// node is one member's peer port, data directory and log.
type node struct {
	t         *testing.T
	dir       string
	converter atomic.Pointer[Converter]
	done      chan error
	stop      func()

	mu  sync.Mutex
	log strings.Builder
}

func (n *node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(p)
}

func (n *node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if c := n.converter.Load(); c != nil && r.URL.Path == peer.ProofPath {
		c.opts.Prover.ServeHTTP(w, r)
	} else if c != nil {
		c.ServeHTTP(w, r)
	} else {
		http.NotFound(w, r) // as etcd does
	}
}

func newNodes(t *testing.T) (nodes []*node, members []etcdfile.Member) {
	t.Parallel()
	for i, name := range []string{"a", "b", "c"} {
		n := &node{t: t}
		server := httptest.NewServer(n)
		t.Cleanup(server.Close)
		nodes = append(nodes, n)
		members = append(members, etcdfile.Member{ID: uint64(i + 1), Name: name, PeerURLs: []string{server.URL}})
	}
	return nodes, members
}

func (n *node) start(opts Options) {
	opts.Storage, opts.Logger = datadir.Options{Dir: n.dir}, slog.New(slog.NewTextHandler(n, nil))
	opts.Prover = peer.NewProver(peer.ProverOptions{})
	c := New(opts)
	n.converter.Store(c)
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Minute)
	done := make(chan error, 1)
	go func() {
		defer close(done)
		done <- c.Run(ctx)
	}()
	n.done, n.stop = done, func() {
		cancel()
		for range done {
		}
	}
	n.t.Cleanup(n.stop)
}

// waitLog waits for a reason to wait, and checks that nothing has been converted.
func (n *node) waitLog(text string) {
	n.t.Helper()
	for {
		n.mu.Lock()
		log := n.log.String()
		n.mu.Unlock()
		select {
		case err := <-n.done:
			n.t.Fatalf("ended with %v, and did not wait for %q:\n%s", err, text, log)
		case <-time.After(10 * time.Millisecond):
		}
		if strings.Contains(log, text) {
			return
		}
	}
}

// wantConverted checks that source alone has a state, and returns it.
func wantConverted(t *testing.T, source *node, nodes ...*node) (kept imagetest.Image) {
	t.Helper()
	for i, n := range nodes {
		check(t, <-n.done)
		m, has := stateOf(t, n.dir)
		if has != (n == source) {
			t.Fatalf("node %d has a state: %t", i, has)
		}
		if has {
			kept = m
		}
	}
	return kept
}

func logOf(member uint64) *etcdtest.WAL { return etcdtest.NewWAL(member).Entry(1, 1, nil).Commit(1) }

func TestMostUpToDateLogWins(t *testing.T) {
	nodes, members := newNodes(t)
	// a was deposed with a long tail. b and c hold x, which no database has and no commit index covers.
	for i, wal := range []*etcdtest.WAL{
		logOf(1).Requests(1, 2, asRoot(put("lost")), asRoot(put("lost")), asRoot(put("lost"))),
		logOf(2).Requests(2, 2, asRoot(put("x"))),
		logOf(3).Requests(2, 2, asRoot(put("x")), asRoot(put("y"))),
	} {
		nodes[i].dir = etcdtest.DataDir(t, base(), 1, members, wal)
	}
	nodes[0].start(Options{})
	nodes[1].start(Options{})
	nodes[0].waitLog("if it still runs etcd")
	nodes[2].start(Options{})
	if got := changes(wantConverted(t, nodes[2], nodes...)); got != "7+x 8+y" {
		t.Errorf("got %s", got)
	}
}

func TestDifferingCopiesWaitForTheOperator(t *testing.T) {
	for name, tamper := range map[string]func(*imagetest.Image){
		"revision": func(m *imagetest.Image) { *m = imagetest.Generate(6, 10) },
		"value":    func(m *imagetest.Image) { m.Records[1].KV.Value = []byte("rot") },
		"auth":     func(m *imagetest.Image) { m.Auth.Users[0].Roles = nil },
	} {
		t.Run(name, func(t *testing.T) {
			nodes, members := newNodes(t)
			odd := base()
			tamper(&odd)
			for i, content := range []imagetest.Image{odd, base(), base()} {
				nodes[i].dir = etcdtest.DataDir(t, content, 1, members, logOf(uint64(i+1)))
				nodes[i].start(Options{})
			}
			for _, n := range nodes {
				n.waitLog("--convert-from=NAME")
			}
			nodes[2].stop()
			nodes[2].start(Options{Keep: "b"})
			imagetest.Equal(t, base(), wantConverted(t, nodes[1], nodes...))
		})
	}
}

func TestNamedCopyGetsTheMostUpToDateLog(t *testing.T) {
	nodes, members := newNodes(t)
	// b and the lost c acknowledged x, which a never got.
	nodes[0].dir = etcdtest.DataDir(t, base(), 1, members, logOf(1).Requests(1, 2, asRoot(put("lost")), asRoot(put("lost"))))
	nodes[1].dir = etcdtest.DataDir(t, base(), 1, members, logOf(2).Requests(2, 2, asRoot(put("x"))))
	nodes[0].start(Options{Keep: "a"})
	nodes[1].start(Options{})
	if got := changes(wantConverted(t, nodes[0], nodes[:2]...)); got != "7+x" {
		t.Errorf("got %s", got)
	}
}

func TestNamedCopyThatCannotCatchUpIsRefused(t *testing.T) {
	nodes, members := newNodes(t)
	nodes[0].dir = etcdtest.DataDir(t, imagetest.Generate(1, 10), 1, members, logOf(1))
	nodes[1].dir = etcdtest.DataDir(t, base(), 50, members, etcdtest.NewWAL(2).Snapshot(2, 50).Commit(50))
	nodes[0].start(Options{Keep: "a"})
	nodes[1].start(Options{})
	if err := <-nodes[0].done; err == nil || !strings.Contains(err.Error(), `member "b" (2) is ahead`) {
		t.Fatalf("got %v", err)
	}
	nodes[0].start(Options{Keep: "b"})
	imagetest.Equal(t, base(), wantConverted(t, nodes[1], nodes[:2]...))
}

func TestLostMemberAndLateMember(t *testing.T) {
	nodes, members := newNodes(t)
	for i, n := range nodes {
		n.dir = etcdtest.DataDir(t, base(), 1, members, logOf(uint64(i+1)))
	}
	nodes[0].start(Options{Keep: "a"})
	nodes[0].waitLog("a quorum")
	nodes[1].start(Options{})
	wantConverted(t, nodes[0], nodes[:2]...)

	nodes[0].converter.Store(nil)
	nodes[1].start(Options{}) // a restart must not forget that the cluster was converted
	check(t, <-nodes[1].done)
	files, err := datadir.Open(datadir.Options{Dir: nodes[1].dir})
	check(t, err)
	defer files.Close()
	check(t, nodes[1].converter.Load().Serve(runningMember{Dir: files}))
	nodes[2].start(Options{})
	wantConverted(t, nil, nodes[2])
}

func TestCopyThatCannotBeComparedIsPassedOver(t *testing.T) {
	nodes, members := newNodes(t)
	nodes[0].dir = etcdtest.DataDir(t, imagetest.Generate(1, 10), 1, members[:2], logOf(1))
	for i := uint64(1); i < 3; i++ {
		content := base()
		content.Auth.Users[1].Password = []byte{byte(i)} // etcd 3.4 salts on each member
		nodes[i].dir = etcdtest.DataDir(t, content, 50, members, etcdtest.NewWAL(i+1).Snapshot(2, 50).Commit(50))
	}
	for _, n := range nodes {
		n.start(Options{})
	}
	if got := wantConverted(t, nodes[1], nodes...); got.Revision != base().Revision {
		t.Errorf("revision %d", got.Revision)
	}
}

func TestAlone(t *testing.T) {
	nodes, members := newNodes(t)
	members[0].PeerURLs, members[2].PeerURLs = oneMember[0].PeerURLs, oneMember[0].PeerURLs // they are lost
	nodes[1].dir = etcdtest.DataDir(t, base(), 1, members, logOf(2))
	nodes[1].start(Options{Alone: true})
	imagetest.Equal(t, base(), wantConverted(t, nodes[1], nodes[1]))
}
