package harness

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin/internal/net/tlsconf/tlstest"
)

// Options describes a cluster. The zero value is one member of the server under test.
type Options struct {
	Server Program  // Server() by default
	Size   int      // 1 by default
	Flags  []string // for every member, as "--name=value"
	Env    []string // for every member, as "NAME=value"
	TLS    bool     // mutual TLS for clients and peers, from Cluster.CA
	Proxy  bool     // a proxy in front of each peer URL, for Isolate and Cut
}

// Cluster is a set of members, whether they are running or not.
type Cluster struct {
	Members []*Member
	// With Options.TLS: the authority, and the certificate that the cluster's
	// clients show. It has no common name, and so names no user.
	CA         *tlstest.CA
	ClientCert tlstest.Pair

	t       testing.TB
	options Options
	network *network
	token   string
	made    int // members ever made, to name the next
}

// Start starts a new cluster and waits until every member serves.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t, options)
	c.Start()
	return c
}

// New lays a cluster out but starts nothing, so that a test can first change
// each member's binary, flags and variables.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.Proxy && !canPartition {
		t.Skip("partitions need Linux")
	}
	if options.Server == "" {
		options.Server = Server()
	}
	c := &Cluster{t: t, options: options, network: newNetwork(), token: rand.Text()}
	if options.TLS {
		c.CA = tlstest.NewCA(t)
		c.ClientCert = c.CA.Issue("")
	}
	for range max(1, options.Size) {
		c.NewMember()
	}
	for _, m := range c.Members {
		m.SetFlag("initial-cluster", c.InitialCluster())
		m.SetFlag("initial-cluster-token", c.token)
	}
	return c
}

// Start starts the members that are not running, and waits until all serve.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, m := range c.Members {
		if !m.Running() {
			m.Launch()
		}
	}
	for _, m := range c.Members {
		m.WaitReady()
	}
}

// Kill is kill -9 of every running member.
func (c *Cluster) Kill() {
	for _, m := range c.Running() {
		m.Kill()
	}
}

// Stop stops every running member with SIGTERM.
func (c *Cluster) Stop() {
	c.t.Helper()
	for _, m := range c.Running() {
		m.Stop()
	}
}

// Running returns the members whose process is alive.
func (c *Cluster) Running() []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return !m.Running() })
}

// Except returns all members but the given ones.
func (c *Cluster) Except(members ...*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return slices.Contains(members, m) })
}

// InitialCluster returns the value of --initial-cluster that lists Members.
func (c *Cluster) InitialCluster() string {
	var entries []string
	for _, m := range c.Members {
		entries = append(entries, m.Name+"="+m.PeerURL)
	}
	return strings.Join(entries, ",")
}

// Endpoints returns every member's client URL.
func (c *Cluster) Endpoints() []string {
	var urls []string
	for _, m := range c.Members {
		urls = append(urls, m.ClientURL)
	}
	return urls
}

// ClientTLS returns what a client needs to reach the cluster: nil without Options.TLS.
func (c *Cluster) ClientTLS() *tls.Config {
	if c.CA == nil {
		return nil
	}
	return c.CA.ClientConfig(c.ClientCert)
}

// Leader waits until the given members (by default the running ones) agree on
// a leader among themselves, and returns it.
func (c *Cluster) Leader(among ...*Member) *Member {
	c.t.Helper()
	if len(among) == 0 {
		among = c.Running()
	}
	var leader *Member
	Eventually(c.t, "a leader", func(ctx context.Context) error {
		leader = nil
		named := map[uint64]bool{}
		for _, m := range among {
			status, err := m.Stubs().Maintenance.Status(ctx, &pb.StatusRequest{})
			if err != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
			named[status.Leader] = true
			if status.Leader == status.Header.MemberId {
				leader = m
			}
		}
		if leader == nil || len(named) != 1 {
			return fmt.Errorf("the members name the leaders %v", named)
		}
		return nil
	})
	return leader
}

// WaitAgreed waits until the running members have the same revision and the
// same HashKV, and returns that revision.
func (c *Cluster) WaitAgreed() int64 {
	c.t.Helper()
	var revision int64
	Eventually(c.t, "the members to agree", func(ctx context.Context) error {
		hashes := map[string]bool{}
		for _, m := range c.Running() {
			reply, err := m.Stubs().Maintenance.HashKV(ctx, &pb.HashKVRequest{})
			if err != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
			revision = reply.Header.Revision
			hashes[fmt.Sprintf("%d at revision %d", reply.Hash, revision)] = true
		}
		if len(hashes) != 1 {
			return fmt.Errorf("their hashes are %v", hashes)
		}
		return nil
	})
	return revision
}

// AddMember adds a voter or a learner through etcd's API, as an operator
// would. The caller starts it.
func (c *Cluster) AddMember(learner bool) *Member {
	c.t.Helper()
	client := c.Client()
	defer client.Close()
	m := c.NewMember()
	m.SetFlag("initial-cluster", c.InitialCluster())
	m.SetFlag("initial-cluster-state", "existing")
	add := client.MemberAdd
	if learner {
		add = client.MemberAddAsLearner
	}
	// A cluster refuses to grow until its members have been connected for a while.
	Eventually(c.t, "the cluster to add "+m.Name, func(ctx context.Context) error {
		if id, err := m.lookUp(ctx, client); id != 0 || err != nil {
			return err
		}
		_, err := add(ctx, []string{m.PeerURL})
		return err
	})
	return m
}

// Promote makes a learner a voter, once it has caught up.
func (c *Cluster) Promote(m *Member) {
	c.t.Helper()
	id, client := m.ID(), c.Leader().Client()
	defer client.Close()
	Eventually(c.t, "the promotion of "+m.Name, func(ctx context.Context) error {
		_, err := client.MemberPromote(ctx, id)
		return err
	})
}

// RemoveMember removes a member through etcd's API and drops it from Members.
func (c *Cluster) RemoveMember(m *Member) {
	c.t.Helper()
	c.Members = c.Except(m)
	client := c.Client()
	defer client.Close()
	Eventually(c.t, "the removal of "+m.Name, func(ctx context.Context) error {
		id, err := m.lookUp(ctx, client)
		if id == 0 || err != nil {
			return err
		}
		_, err = client.MemberRemove(ctx, id)
		return err
	})
}

// lookUp finds the member's id by its peer URL. It is 0 if the cluster has no such member.
func (m *Member) lookUp(ctx context.Context, client *clientv3.Client) (uint64, error) {
	list, err := client.MemberList(ctx)
	if err != nil {
		return 0, fmt.Errorf("list the members: %w", err)
	}
	for _, member := range list.Members {
		if slices.Contains(member.PeerURLs, m.PeerURL) {
			return member.ID, nil
		}
	}
	return 0, nil
}
