package inspect_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quoinkv/quoin"
	"github.com/quoinkv/quoin/internal/inspect/inspectpb"
	"github.com/quoinkv/quoin/internal/net/listen"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

// A site is three servers, a, b and c, that can be set up wrongly and need not reach a quorum, which quointest's must.
// All their URLs are socket files, so no port can pass to another test.
type site struct {
	*testing.T
	dir     string
	a, b, c *server
	ca      *tlstest.CA

	mu sync.Mutex
	// drops says which connections the relays swallow, by the members' IDs.
	drops func(from, to string) bool
	conns map[net.Conn][2]string
	// passesCalls lets all but Raft's streams through a link that is dropped. It is set before any server starts.
	passesCalls bool
}

type server struct {
	quoin.Config
	site *site
	conn *grpc.ClientConn
	// stop is nil until it has been started.
	stop func()
}

func newSite(t *testing.T) *site {
	dir, err := os.MkdirTemp("", "quoin") // t.TempDir may be too long for a socket
	s := &site{T: t, dir: dir, conns: map[net.Conn][2]string{}, drops: func(string, string) bool { return false }}
	s.check(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	s.a, s.b, s.c = s.newServer("a"), s.newServer("b"), s.newServer("c")
	s.listFounders()
	return s
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) eventually(condition func(context.Context) error) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(25 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(s.Context(), 10*time.Second)
		err := condition(ctx)
		if cancel(); err == nil {
			return
		} else if time.Now().After(deadline) {
			s.Fatal(err)
		}
	}
}

func (s *site) all() []*server          { return []*server{s.a, s.b, s.c} }
func (s *site) path(name string) string { return filepath.Join(s.dir, name) }
func (s *site) url(name string) []string {
	if s.ca != nil {
		return []string{"unixs://" + s.path(name)}
	}
	return []string{"unix://" + s.path(name)}
}

func (s *site) write(name, content string) string {
	s.check(os.WriteFile(s.path(name), []byte(content), 0o600))
	return s.path(name)
}

func (s *site) newServer(name string) *server {
	m := &server{Config: quoin.DefaultConfig(), site: s}
	m.Name, m.DataDir = name, s.path(name)
	m.ListenClientURLs = []string{"unix://" + s.path(name+".client")}
	m.AdvertiseClientURLs = m.ListenClientURLs
	m.moveTo(name + ".peer")
	m.StrictReconfigCheck = false // it would wait five seconds
	m.HeartbeatInterval, m.ElectionTimeout = 30*time.Millisecond, 400*time.Millisecond
	m.UnsafeNoFsync, m.FounderWait, m.BcryptCost, m.Logger = true, 0, 4, slog.New(slog.DiscardHandler)
	return m
}

func (m *server) moveTo(name string) {
	m.ListenPeerURLs, m.AdvertisePeerURLs = m.site.url(name), m.site.url(name)
}

func (s *site) listFounders() {
	for _, m := range s.all() {
		m.InitialCluster = map[string][]string{"a": s.a.AdvertisePeerURLs, "b": s.b.AdvertisePeerURLs, "c": s.c.AdvertisePeerURLs}
	}
}

// useToken gives all servers one join token, and useJoin has them found their cluster with it.
func (s *site) useToken() {
	for _, m := range s.all() {
		m.JoinTokenFile = s.write("token", "the token that all members have")
	}
}

func (s *site) useJoin() {
	s.useToken()
	for _, m := range s.all() {
		m.InitialCluster, m.BootstrapExpect = nil, 3
		m.Join = []string{s.a.AdvertisePeerURLs[0], s.b.AdvertisePeerURLs[0], s.c.AdvertisePeerURLs[0]}
	}
}

func (s *site) useTLS() {
	s.ca = tlstest.NewCA(s)
	for _, m := range s.all() {
		m.moveTo(m.Name + ".peer")
		m.PeerTLS = quoin.TLS{CertFile: s.path(m.Name + ".crt"), KeyFile: s.path(m.Name + ".key"), TrustedCAFile: s.ca.CertFile}
		m.install(s.ca.Issue(m.Name, "localhost"))
	}
	s.listFounders()
}

// install replaces the server's peer certificate, whether it runs or not.
func (m *server) install(pair tlstest.Pair) {
	for from, to := range map[string]string{pair.CertFile: m.Name + ".crt", pair.KeyFile: m.Name + ".key"} {
		content, err := os.ReadFile(from)
		m.site.check(err)
		m.site.write(to, string(content))
	}
}

func (m *server) reissue(change func(*x509.Certificate)) {
	m.install(m.site.ca.IssueWith(change, m.Name, "localhost"))
}

// start does not wait for a quorum.
func (s *site) start(servers ...*server) {
	for _, m := range servers {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		cfg := m.Config
		running.Go(func() {
			started, err := quoin.Start(ctx, cfg)
			if err == nil {
				select {
				case <-ctx.Done():
				case <-started.Done():
				}
				err = started.Close()
			}
			if err != nil && ctx.Err() == nil {
				s.Logf("%s has exited: %v", cfg.Name, err)
			}
		})
		conn := m.dial(listen.AsOperator())
		m.conn, m.stop = conn, func() { conn.Close(); cancel(); running.Wait() }
		s.Cleanup(m.stop)
	}
}

func (m *server) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(m.ListenClientURLs[0], append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: time.Minute}))...)
	m.site.check(err)
	m.site.Cleanup(func() { conn.Close() })
	return conn
}

// run starts all three, and waits until they are healthy.
func (s *site) run() {
	s.start(s.all()...)
	s.awaitHealth(s.a)
}

func (s *site) awaitHealth(through *server) *inspectpb.Cluster {
	s.Helper()
	return s.await(through, "health", func(c *inspectpb.Cluster) bool { return c.Healthy && c.History != "" })
}

func (s *site) await(through *server, what string, holds func(*inspectpb.Cluster) bool) (c *inspectpb.Cluster) {
	s.Helper()
	s.eventually(func(ctx context.Context) (err error) {
		if c, err = inspectpb.NewInspectClient(through.conn).Status(ctx, &inspectpb.StatusRequest{}); err == nil && !holds(c) {
			err = fmt.Errorf("never saw %s: healthy %v, tolerating %d, and first %v", what, c.Healthy, c.FailuresTolerated, first(c))
		}
		return err
	})
	return c
}

func (s *site) put(key string, size int) (revision int64) {
	s.eventually(func(ctx context.Context) error {
		reply, err := pb.NewKVClient(s.a.conn).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: make([]byte, size)})
		revision = reply.GetHeader().GetRevision()
		return err
	})
	return revision
}

// id is that of a founder on a fixed list.
func (m *server) id() string {
	return fmt.Sprintf("%x", cluster.MemberID(m.InitialCluster[m.Name], m.InitialClusterToken))
}

// useRelays puts a relay before each peer port, for drop.
func (s *site) useRelays() {
	for _, m := range s.all() {
		front, err := net.Listen("unix", s.path(m.Name+".peer"))
		s.check(err)
		s.Cleanup(func() { front.Close(); s.drop(func(string, string) bool { return true }) })
		back, id := s.path(m.Name+".back"), m.id()
		m.ListenPeerURLs = []string{"unix://" + back}
		go func() {
			for in, err := front.Accept(); err == nil; in, err = front.Accept() {
				go s.relay(in, id, back)
			}
		}()
	}
}

func (s *site) relay(in net.Conn, to, back string) {
	defer in.Close()
	var head bytes.Buffer
	request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(in, &head)))
	if err != nil {
		return
	}
	from := request.Header.Get("Quoin-Member")
	if strings.HasPrefix(request.URL.Path, peer.ProofPath) { // a callback names the members of the dial that it checks
		from = request.Header.Get("Quoin-To")
	}
	s.mu.Lock()
	dropped := s.drops(from, to) && (!s.passesCalls || request.URL.Path == peer.Path+"stream")
	s.conns[in] = [2]string{from, to}
	s.mu.Unlock()
	if dropped {
		_, _ = io.Copy(io.Discard, in)
		return
	}
	out, err := net.Dial("unix", back)
	if err != nil {
		return
	}
	go func() {
		defer out.Close()
		_, _ = io.Copy(out, io.MultiReader(&head, in))
	}()
	_, _ = io.Copy(in, out)
}

// drop ends the connections that a test picks, and leaves new ones like them unanswered.
func (s *site) drop(drops func(from, to string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drops = drops
	for conn, ends := range s.conns {
		if drops(ends[0], ends[1]) {
			conn.Close()
		}
	}
}
