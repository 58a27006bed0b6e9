package join

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/state"
)

const (
	testToken = "a long and random join token"
	patience  = time.Minute
)

// site is one machine: an address that lasts, and a disk and a process that come and go.
type site struct {
	t    *testing.T
	url  string
	opts Options
	log  logBuffer

	handler atomic.Pointer[http.ServeMux]
	service *Service
	member  *member.Member
	stop    func()
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func tokenFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func newSite(t *testing.T, name string) *site { return newSecureSite(t, name, nil) }

func newSecureSite(t *testing.T, name string, secure *tls.Config) *site {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	if secure != nil {
		return newSiteOn(t, name, tls.NewListener(l, secure), "https://"+l.Addr().String())
	}
	return newSiteOn(t, name, l, "http://"+l.Addr().String())
}

func newSiteOn(t *testing.T, name string, l net.Listener, url string) *site {
	s := &site{t: t, url: url, stop: func() {}}
	cfg := config.Default()
	cfg.Name, cfg.DataDir, cfg.AdvertisePeerURLs, cfg.MemoryBudget = name, "data", []string{url}, 64<<20
	cfg.HeartbeatInterval, cfg.ElectionTimeout = 20*time.Millisecond, 200*time.Millisecond
	s.opts = Options{Config: cfg, FS: vfs.NewMem(), Logger: slog.New(slog.NewTextHandler(&s.log, nil))}
	server := &http.Server{ErrorLog: slog.NewLogLogger(s.opts.Logger.Handler(), slog.LevelWarn)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if mux := s.handler.Load(); mux != nil {
			mux.ServeHTTP(w, r)
		} else {
			http.Error(w, "down", http.StatusServiceUnavailable)
		}
	})
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() {
		server.Close()
		if s.stop(); t.Failed() {
			t.Logf("the log of %s:\n%s", name, &s.log)
		}
	})
	return s
}

func (s *site) joining(expect int, through ...*site) *site {
	cfg := &s.opts.Config
	cfg.BootstrapExpect, cfg.JoinTokenFile, cfg.Join = expect, tokenFile(s.t, testToken+"\n"), nil
	for _, other := range through {
		cfg.Join = append(cfg.Join, other.url)
	}
	return s
}

func (s *site) listing(state string, members ...*site) *site {
	cfg := &s.opts.Config
	cfg.InitialClusterState, cfg.InitialCluster = state, map[string][]string{}
	for _, m := range members {
		cfg.InitialCluster[m.opts.Config.Name] = []string{m.url}
	}
	return s
}

// open starts a process as far as its peer port.
func (s *site) open() *Service {
	var err error
	s.service, err = New(s.opts)
	check(s.t, err)
	mux := http.NewServeMux()
	mux.Handle(Path, s.service)
	s.handler.Store(mux)
	return s.service
}

// form returns what a new process would become.
func (s *site) form() (Plan, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	return s.open().Form(ctx)
}

// launch starts a process. The function that it returns waits until that is a running member.
func (s *site) launch() (await func() Plan) { return s.launchWith((*Service).Form) }

func (s *site) launchWith(form func(*Service, context.Context) (Plan, error)) (await func() Plan) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	var (
		service          = s.open()
		plan             Plan
		store            *datadir.Dir
		err              error
		running, finding sync.WaitGroup
	)
	running.Go(func() {
		if plan, err = form(service, ctx); err == nil {
			store, err = s.become(plan)
		}
		if m := s.member; err == nil {
			finding.Go(func() { service.FindPeers(ctx, m) })
		}
	})
	s.stop = sync.OnceFunc(func() {
		s.handler.Store(nil)
		cancel()
		if running.Wait(); err == nil {
			finding.Wait()
			s.member.Close()
			check(s.t, store.Close())
		}
	})
	return func() Plan {
		s.t.Helper()
		running.Wait()
		check(s.t, err)
		return plan
	}
}

func (s *site) become(plan Plan) (*datadir.Dir, error) {
	opts := member.StorageOptions(s.opts.Config, s.opts.Logger)
	opts.FS = s.opts.FS
	var fill func(*state.Builder) error
	if plan.Founders != nil {
		fill = func(b *state.Builder) error { b.Members = plan.Founders; return nil }
	}
	if err := errors.Join(datadir.Create(opts, plan.Identity, fill), s.service.RemoveScratch()); err != nil {
		return nil, err
	}
	store, err := datadir.Open(opts)
	if err != nil {
		return nil, err
	}
	prover := peer.NewProver(peer.ProverOptions{Dialer: s.opts.Dialer, Key: s.service.PeerKey()})
	s.member, err = member.Start(member.Options{
		Prover: prover, Locate: s.service.Locate,
		Config: s.opts.Config, Dir: store, Dialer: s.opts.Dialer,
		Logger: s.opts.Logger, Metrics: prometheus.NewRegistry(),
	})
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	if mux := s.handler.Load(); mux != nil {
		mux.Handle(peer.Path, s.member.Peers())
	}
	s.service.Serve(s.member)
	return store, nil
}

// startAll returns once every site is a member that has told the cluster about itself.
func startAll(sites ...*site) []Plan {
	var awaits []func() Plan
	for _, s := range sites {
		awaits = append(awaits, s.launch())
	}
	var plans []Plan
	for _, await := range awaits {
		plans = append(plans, await())
	}
	for _, s := range sites {
		s.awaitReady()
	}
	return plans
}

func (s *site) awaitReady() {
	s.t.Helper()
	select {
	case <-s.member.Ready():
	case <-s.member.Done():
		s.t.Fatal(s.member.Err())
	case <-time.After(patience):
		s.t.Fatal("the member is not ready")
	}
}

func (s *site) wipe() {
	s.stop()
	s.opts.FS = vfs.NewMem()
}

func (s *site) awaitLog(text string) {
	s.t.Helper()
	eventually(s.t, "the log says "+text, func() bool { return strings.Contains(s.log.String(), text) })
}

// memberList returns the cluster as it is now, and not as this member last heard.
func (s *site) memberList() *memberList {
	check(s.t, s.member.Linearize(s.t.Context()))
	return memberListOf(s.member)
}

// zone is a name server's records.
type zone struct {
	mu    sync.Mutex
	hosts map[string][]string
	srv   map[string][]*net.SRV
	// broken names fail, where others are merely absent.
	broken string
}

func (z *zone) change(fn func()) {
	z.mu.Lock()
	defer z.mu.Unlock()
	fn()
}

func lookUp[T any](z *zone, records map[string][]T, name string) ([]T, error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if name == z.broken || len(records[name]) == 0 {
		return nil, &net.DNSError{Err: "no records", Name: name, IsNotFound: name != z.broken}
	}
	return records[name], nil
}

func (z *zone) LookupHost(_ context.Context, host string) ([]string, error) {
	return lookUp(z, z.hosts, host)
}

func (z *zone) LookupSRV(_ context.Context, service, proto, name string) (string, []*net.SRV, error) {
	records, err := lookUp(z, z.srv, "_"+service+"._"+proto+"."+name)
	return "", records, err
}
