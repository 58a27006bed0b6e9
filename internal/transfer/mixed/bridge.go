// Package mixed is what a running member does beside its usual work while its cluster is at level 0, where any other
// member may run etcd: it passes for one of them, trades snapshots and leases with them, knows the tokens that they issue,
// and compares its keys with theirs.
package mixed

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/semaphore"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/core/replica"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/net/poll"
	"github.com/quoinkv/quoin/internal/state/cluster"
)

const (
	// versionName is the local file that holds the version which this member passes for.
	versionName = "etcd-version"
	// methodPledge is the call by which a member is told that it may not go back to etcd.
	methodPledge = "mixed.pledge"
)

// Options are the parts that a Bridge stands on.
type Options struct {
	Config  config.Config
	Dir     *datadir.Dir
	Storage datadir.Options
	Dialer  *peerhttp.Dialer
	Tokens  Tokens
	Logger  *slog.Logger
}

// Bridge is a member.Bridge. It ends its connections by itself once the cluster has left level 0, and must be closed
// before its member is.
type Bridge struct {
	opts   Options
	id     datadir.Identity
	member member.Bridged
	wire   *etcdpeer.Transport
	client *etcdpeer.Client

	logins      logins
	leases      leaseCalls
	comparisons comparisons
	// hashing lets one hash for a peer run at a time.
	hashing *semaphore.Weighted
	// seen is the last version that an etcd member of the cluster's series gave.
	seen atomic.Pointer[string]

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// New returns a Bridge that waits to be attached.
func New(o Options) *Bridge {
	b := &Bridge{opts: o, id: o.Dir.Identity(), client: etcdpeer.NewClient(o.Dialer), hashing: semaphore.NewWeighted(1)}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.logins.ttl, b.leases = o.Tokens.SimpleTTL, newLeaseCalls()
	saved, _ := o.Dir.LoadLocal(versionName) // the series will do
	b.seen.Store(new(string(saved)))
	b.wire = etcdpeer.New(etcdpeer.Options{
		ClusterID: b.id.ClusterID, MemberID: b.id.MemberID, PeerURLs: o.Config.AdvertisePeerURLs,
		Handler: wireHandler{b}, Dialer: o.Dialer, MaxMessageBytes: replica.MaxMessageBytes, Logger: o.Logger,
	})
	return b
}

// Attach implements member.Bridge.
func (b *Bridge) Attach(m member.Bridged) {
	b.member = m
	_ = os.Remove(b.spoolPath()) // a crash may have left one
	m.Peers().Handle(methodPledge, func(context.Context, uint64, []byte, io.Writer) error { return b.opts.Dir.Pledge() })
	for range leaseWorkers {
		b.running.Go(b.askLeader)
	}
	b.running.Go(b.compareAlways)
	b.running.Go(func() {
		_ = poll.Until(b.ctx, b.opts.Config.HeartbeatInterval, func() bool { return !b.cluster().Mixed() })
		b.cancel()
		b.wire.Close()
		b.client.Close()
	})
}

// Routes returns the handler for etcdpeer.Paths.
func (b *Bridge) Routes() http.Handler { return b.wire.Routes(answerer{b}) }

// Close ends the Bridge's work.
func (b *Bridge) Close() {
	b.cancel()
	b.running.Wait()
}

func (b *Bridge) cluster() *cluster.State {
	view := b.opts.Dir.View()
	defer view.Release()
	return view.Cluster()
}

// Version returns the version that this member passes for: that of its etcd peers. With a higher one, etcd would raise
// the cluster's version past what they run.
func (b *Bridge) Version() string {
	series, seen := b.cluster().EtcdSeries(), *b.seen.Load()
	if strings.HasPrefix(seen, series.String()+".") {
		return seen
	}
	return series.Version()
}

// VersionOf implements member.Bridge.
func (b *Bridge) VersionOf(id uint64) string { return b.wire.VersionOf(id) }

// SetPeers implements member.Bridge.
func (b *Bridge) SetPeers(peers map[uint64][]string) { b.wire.SetPeers(peers) }

// Send implements member.Bridge.
func (b *Bridge) Send(m *raftpb.Message) { b.wire.Send(m) }

// Pledge has every member record that it will not go back to etcd.
func (b *Bridge) Pledge(ctx context.Context, members []uint64) error {
	return errors.Join(poll.All(ctx, peerhttp.ConnectTimeout, members, func(ctx context.Context, id uint64) error {
		if id == b.id.MemberID {
			return b.opts.Dir.Pledge()
		}
		reply, err := b.member.Peers().Call(ctx, id, methodPledge, nil)
		if err != nil {
			return err
		}
		defer reply.Close()
		_, err = io.Copy(io.Discard, reply)
		return err
	})...)
}

// Promote has a leader that runs etcd make a learner a voter. Only the leader knows whether that has caught up.
func (b *Bridge) Promote(ctx context.Context, leader, learner uint64, token string) error {
	return b.client.Promote(ctx, b.member.PeerURLs()[leader], learner, token)
}

// wireHandler takes what comes from etcd's members.
type wireHandler struct{ *Bridge }

func (h wireHandler) Raft(msgs []*raftpb.Message) { h.member.Raft(msgs) }
func (h wireHandler) Evicted()                    { h.member.Evicted() }

func (h wireHandler) Link(id uint64, link roster.LinkState) {
	h.member.Link(id, link)
	version := h.wire.VersionOf(id)
	if link == roster.LinkUp && strings.HasPrefix(version, h.cluster().EtcdSeries().String()+".") && *h.seen.Swap(&version) != version {
		_ = h.opts.Dir.SaveLocal(versionName, []byte(version)) // the series will do
	}
}

// Removed leaves the word to voters, as between Quoin's members: until one has applied a removal, the removed member's
// vote may be needed.
func (h wireHandler) Removed(id uint64) bool {
	c := h.cluster()
	own, listed := c.Member(h.id.MemberID)
	return listed && !own.Learner && c.Removed(id)
}
