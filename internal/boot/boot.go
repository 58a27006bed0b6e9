// Package boot takes a server from its data directory, or the lack of one, to a running member with its backups.
//
// Every decision that a start makes about the data is here: whether to found, to force, or to refuse. It opens no
// socket, so the disaster test runs it as the server does, on a simulated disk and network.
package boot

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/core/admission"
	"github.com/quoinkv/quoin/internal/core/datadir"
	"github.com/quoinkv/quoin/internal/logging/audit"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/member/join"
	"github.com/quoinkv/quoin/internal/net/etcdpeer"
	"github.com/quoinkv/quoin/internal/net/peer"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/transfer/backup"
	"github.com/quoinkv/quoin/internal/transfer/backup/target"
	"github.com/quoinkv/quoin/internal/transfer/mixed"
	"github.com/quoinkv/quoin/internal/transfer/repair"
	"github.com/quoinkv/quoin/internal/version"
)

// Options are the parts that a Node is built on.
type Options struct {
	// Config must be resolved.
	Config  config.Config
	Storage datadir.Options
	// Backups is nil without a backup URL.
	Backups target.Target
	Dialer  *peerhttp.Dialer
	// Certifies is as in peer.ProverOptions.
	Certifies func(*tls.ConnectionState) bool
	// Tokens is for a cluster at level 0.
	Tokens  mixed.Tokens
	Audit   *audit.Log
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Node is one start of one server. Its exported parts are set by Start, and do not change afterwards.
type Node struct {
	// Peers is to be served on the peer port, from before Start.
	Peers  *http.ServeMux
	Join   *join.Service
	Prover *peer.Prover

	Storage *datadir.Dir
	Member  *member.Member
	// Backups is nil without a backup URL.
	Backups *backup.Scheduler
	// Bridge is nil unless the cluster was at level 0 at this start.
	Bridge *mixed.Bridge

	opts   Options
	log    *slog.Logger
	damage chan error
	// committed is the last index that the backups hold of this member's history.
	committed uint64
	// peers are the members that this server found when it made its data directory in this start.
	peers      map[uint64][]string
	etcdRoutes atomic.Pointer[http.Handler]

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a Node that has touched no data. It must be closed.
func New(opts Options) (*Node, error) {
	n := &Node{Peers: http.NewServeMux(), opts: opts, log: opts.Logger, damage: make(chan error, 1), stop: func() {}}
	n.opts.Storage.Store.OnDamage = func(err error) {
		select {
		case n.damage <- err:
		default: // one report fences the member
		}
	}
	var err error
	n.Join, err = join.New(join.Options{
		Config:    opts.Config,
		MaxLevel:  member.MaxLevel(opts.Config),
		KeyFile:   opts.Storage.State.KeyFile,
		FS:        opts.Storage.FS,
		Dialer:    opts.Dialer,
		Logger:    opts.Logger,
		MayFound:  n.mayFound,
		Certifies: opts.Certifies,
	})
	if err != nil {
		return nil, err
	}
	n.Prover = peer.NewProver(peer.ProverOptions{Dialer: opts.Dialer, Key: n.Join.PeerKey(), Certifies: opts.Certifies})
	n.Peers.Handle(peer.ProofPath, n.Prover)
	n.Peers.Handle(join.Path, n.Join)
	n.Peers.HandleFunc("/quoin/", n.Join.ServeStarting)
	for _, path := range etcdpeer.Paths {
		n.Peers.HandleFunc(path, n.serveEtcd)
	}
	return n, nil
}

// serveEtcd never gives a 404 while this may be a member at level 0: etcd would tell its client that a lease is gone.
func (n *Node) serveEtcd(w http.ResponseWriter, r *http.Request) {
	if routes := n.etcdRoutes.Load(); routes != nil {
		(*routes).ServeHTTP(w, r)
	} else {
		n.Join.ServeStarting(w, r)
	}
}

// Start opens or makes the data directory, and runs the member. ctx bounds the waits of a start, and no more.
func (n *Node) Start(ctx context.Context) error {
	backups := n.surveyOnce(ctx)
	if err := n.openData(ctx, backups); err != nil {
		return err
	}
	if err := n.checkBackups(ctx, backups); err != nil {
		return err
	}
	if err := n.startMember(); err != nil {
		return err
	}
	life, stop := context.WithCancel(context.Background())
	n.stop = stop
	n.running.Go(func() { n.Join.FindPeers(life, n.Member) })
	return n.startBackups(life)
}

func (n *Node) startMember() (err error) {
	cfg := n.opts.Config
	var bridge member.Bridge
	if admission.StandingOf(n.Storage).Applied.Mixed() {
		n.Bridge = mixed.New(mixed.Options{Config: cfg, Dir: n.Storage, Storage: n.opts.Storage, Dialer: n.opts.Dialer, Tokens: n.opts.Tokens, Logger: n.log})
		bridge = n.Bridge
	}
	n.Member, err = member.Start(member.Options{
		Bridge:    bridge,
		Config:    cfg,
		Dir:       n.Storage,
		Committed: n.committed,
		Damage:    n.damage,
		Dialer:    n.opts.Dialer,
		Prover:    n.Prover,
		Locate:    n.Join.Locate,
		Audit:     n.opts.Audit,
		Logger:    n.log,
		Metrics:   n.opts.Metrics,
	})
	if err != nil {
		return err
	}
	n.introduce()
	if n.Bridge != nil {
		n.etcdRoutes.Store(new(n.Bridge.Routes()))
	}
	n.Join.Serve(n.Member)
	n.Peers.Handle(peer.Path, n.Member.Peers())
	n.Peers.Handle(repair.Path, repair.NewSource(n.Member, n.Prover, n.opts.Audit, n.log))
	if err := repair.RememberURLs(n.Storage, cfg.ListenPeerURLs); err != nil {
		n.log.Warn("`quoin repair` will need this member's --listen-peer-urls", "error", err)
	}

	id := n.Storage.Identity()
	listed, _ := admission.StandingOf(n.Storage).Applied.Member(id.MemberID)
	// etcd's default is advertised wherever the flag is dropped after the first start.
	if listed.PeerURLs != nil && !config.ShareURL(cfg.AdvertisePeerURLs, slices.Concat(listed.PeerURLs, config.Default().ListenPeerURLs)) {
		n.log.Warn("the cluster lists this member at other peer URLs than it advertises, and calls it back there; if it has moved, run `quoin member update`",
			"listed", listed.PeerURLs, "advertised", cfg.AdvertisePeerURLs)
	}
	n.log.Info("member started", "name", cfg.Name, "version", version.String(), "data_dir", cfg.DataDir,
		"member", fmt.Sprintf("%x", id.MemberID), "cluster", fmt.Sprintf("%x", id.ClusterID), "applied", n.Member.Status().Applied)
	return nil
}

// AwaitReady waits for a quorum. A member that is fenced, halted or short of room is not ready, but lets all clients in, to tell them why.
func (n *Node) AwaitReady(ctx context.Context) (ready bool, err error) {
	for {
		changed := n.Member.StatusChanged()
		if !n.Member.Status().Serves() {
			return false, nil
		}
		select {
		case <-n.Member.Ready():
			return true, nil
		case <-n.Member.Done():
			return false, n.Err()
		case <-ctx.Done():
			return false, ctx.Err()
		case <-changed:
		}
	}
}

// Err returns why the member has stopped, or nil.
func (n *Node) Err() error {
	err := n.Member.Err()
	if errors.As(err, new(admission.SupersededError)) {
		return n.superseded(err)
	}
	return err
}

// Close ships the last changes, stops the member and lets go of its files. No client may be served any more.
func (n *Node) Close() error {
	n.stop()
	n.running.Wait()
	if n.Bridge != nil {
		n.Bridge.Close()
	}
	if n.Member != nil {
		n.Member.Close()
		n.saveDigests()
	}
	if n.Storage == nil {
		return nil
	}
	return n.closeData()
}
