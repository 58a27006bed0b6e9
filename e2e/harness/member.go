package harness

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

// Member is one server of a cluster, over all its restarts. Binary, Args and
// Env may be changed at any time, and count from the next start.
type Member struct {
	// Process is the latest run: nil before the first start.
	*Process

	Name      string
	DataDir   string
	ClientURL string
	PeerURL   string       // as advertised, so the proxy's if there is one
	Cert      tlstest.Pair // with Options.TLS

	Binary string
	Args   []string
	Env    []string

	cluster *Cluster
	http    *http.Client
	stubs   *Stubs
}

// NewMember lays out one more member and appends it to Members. It has no
// --initial-cluster, and the cluster is told nothing: see AddMember for that.
func (c *Cluster) NewMember() *Member {
	t := c.t
	t.Helper()
	c.made++
	scheme := "http://"
	if c.options.TLS {
		scheme = "https://"
	}
	peerAddress := FreeAddress(t)
	m := &Member{
		Name:      fmt.Sprintf("m%d", c.made),
		DataDir:   filepath.Join(t.TempDir(), "data"),
		ClientURL: scheme + FreeAddress(t),
		PeerURL:   scheme + peerAddress,
		Binary:    c.options.Server.Path(t),
		Env:       slices.Clone(c.options.Env),
		cluster:   c,
		http:      &http.Client{Transport: &http.Transport{TLSClientConfig: c.ClientTLS(), DisableKeepAlives: true}},
	}
	listenAddress := peerAddress
	if c.options.Proxy {
		listenAddress = FreeAddress(t)
		c.network.proxy(t, m, peerAddress, listenAddress)
	}
	m.Args = []string{
		"--name=" + m.Name,
		"--data-dir=" + m.DataDir,
		"--listen-client-urls=" + m.ClientURL,
		"--advertise-client-urls=" + m.ClientURL,
		"--listen-peer-urls=" + scheme + listenAddress,
		"--initial-advertise-peer-urls=" + m.PeerURL,
	}
	if c.options.TLS {
		m.Cert = c.CA.Issue(m.Name, "localhost", "127.0.0.1")
		for _, side := range []string{"", "peer-"} {
			m.SetFlag(side+"cert-file", m.Cert.CertFile)
			m.SetFlag(side+"key-file", m.Cert.KeyFile)
			m.SetFlag(side+"trusted-ca-file", c.CA.CertFile)
			m.SetFlag(side+"client-cert-auth", "true")
		}
	}
	m.Args = append(m.Args, c.options.Flags...)
	c.Members = append(c.Members, m)
	return m
}

// SetFlag gives a flag, named without its dashes, a new value.
func (m *Member) SetFlag(name, value string) {
	m.RemoveFlags(name)
	m.Args = append(m.Args, "--"+name+"="+value)
}

// RemoveFlags drops flags, named without their dashes.
func (m *Member) RemoveFlags(names ...string) {
	m.Args = slices.DeleteFunc(m.Args, func(arg string) bool {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		return slices.Contains(names, name)
	})
}

// Command returns what Launch would run. Run it to see a start refused.
func (m *Member) Command() Command {
	return Command{Path: m.Binary, Args: slices.Clone(m.Args), Env: slices.Clone(m.Env)}
}

var crashReport = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)(.*\n){0,40}`)

// Launch starts the process and does not wait for it to serve.
func (m *Member) Launch() {
	t := m.cluster.t
	t.Helper()
	if m.Running() {
		t.Fatalf("%s is running already", m.Name)
	}
	p := m.Command().Start(t, m.Name)
	m.Process = p
	m.cluster.network.register(p.Pid(), m)
	t.Cleanup(func() {
		if report := crashReport.FindString(p.Log()); report != "" {
			t.Errorf("%s crashed:\n%s", m.Name, report)
		}
	})
}

// Start is Launch and WaitReady.
func (m *Member) Start() {
	m.cluster.t.Helper()
	m.Launch()
	m.WaitReady()
}

// Restart is kill -9 and Start.
func (m *Member) Restart() {
	m.cluster.t.Helper()
	m.Kill()
	m.Start()
}

// Running reports whether the member has a live process.
func (m *Member) Running() bool { return m.Process != nil && m.Process.Running() }

// WaitReady waits until the member can serve a linearizable read.
func (m *Member) WaitReady() {
	t := m.cluster.t
	t.Helper()
	Eventually(t, m.Name+" to be ready", func(ctx context.Context) error {
		if !m.Running() {
			t.Fatalf("%s exited with code %d before it was ready", m.Name, m.Wait())
		}
		code, body, err := m.Fetch(ctx, http.MethodGet, "/readyz?exclude=non_learner", "")
		if code == http.StatusNotFound { // an etcd from before /readyz
			code, body, err = m.Fetch(ctx, http.MethodGet, "/health", "")
		}
		if err == nil && code != http.StatusOK {
			return fmt.Errorf("status %d: %s", code, body)
		}
		return err
	})
}

// Status returns the member's reply to the Status call.
func (m *Member) Status() *pb.StatusResponse {
	t := m.cluster.t
	t.Helper()
	status, err := m.Stubs().Maintenance.Status(Context(t), &pb.StatusRequest{})
	if err != nil {
		t.Fatalf("status of %s: %v", m.Name, err)
	}
	return status
}

// ID asks the running member for its id.
func (m *Member) ID() uint64 {
	m.cluster.t.Helper()
	return m.Status().Header.MemberId
}
