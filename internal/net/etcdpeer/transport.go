package etcdpeer

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sync/semaphore"

	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
)

// The routes of Raft's messages.
const (
	pathPost     = "/raft"
	pathMessages = "/raft/stream/message/"
	pathAppends  = "/raft/stream/msgapp/"
	pathSnapshot = "/raft/snapshot"
	pathProbing  = "/raft/probing"
)

// IDs in headers are hexadecimal.
const (
	headerFrom       = "X-Server-From"
	headerTo         = "X-Raft-To"
	headerCluster    = "X-Etcd-Cluster-Id"
	headerVersion    = "X-Server-Version"
	headerMinVersion = "X-Min-Cluster-Version"
	headerPeerURLs   = "X-Peerurls"
	// headerQuoin marks both the requests and the answers of a Quoin member.
	headerQuoin = "Quoin-Level"

	minClusterVersion = "3.0.0"
)

const (
	// silence ends a stream, at either end. Beats come three times as often.
	silence = 5 * time.Second
	// redialPause is etcd's. A Quoin member is dialled less often, in case it has gone back.
	redialPause, quoinPause = 100 * time.Millisecond, time.Second
	// maxUnlisted bounds the members that SetPeers has not named: those that this one has yet to hear were added.
	maxUnlisted = 64
)

// Handler is the member behind a Transport. Its methods are called from many goroutines, and never after Close.
type Handler interface {
	// Raft takes, and may keep, messages that are for this member and of the types that members exchange.
	Raft(msgs []*raftpb.Message)
	// Link reports each change in the connection to a member that runs etcd, in order.
	Link(peer uint64, s roster.LinkState)
	// Snapshot takes a MsgSnap and the database that follows it.
	Snapshot(msg *raftpb.Message, database io.Reader) error
	// Removed reports whether the cluster has removed a member, and Evicted says that it has removed this one.
	Removed(id uint64) bool
	Evicted()
	// Version returns the version of etcd that this member passes for.
	Version() string
}

// Options configure a Transport. All are required.
type Options struct {
	ClusterID, MemberID uint64
	PeerURLs            []string
	Handler             Handler
	Dialer              *peerhttp.Dialer
	MaxMessageBytes     int64
	Logger              *slog.Logger
}

// Transport is one member's connections to those that run etcd.
type Transport struct {
	opts Options
	// snapshots bounds those that are being received, and posted the bytes of posts.
	snapshots, posted *semaphore.Weighted

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.RWMutex
	links map[uint64]*link
}

// New returns a Transport with no peers.
func New(o Options) *Transport {
	o.PeerURLs = slices.DeleteFunc(slices.Clone(o.PeerURLs), func(u string) bool { return !etcdlog.UsableURL(u) })
	t := &Transport{opts: o, snapshots: semaphore.NewWeighted(maxSnapshots), posted: semaphore.NewWeighted(2 * o.MaxMessageBytes), links: map[uint64]*link{}}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Close ends every connection, and waits for the handler's calls to return.
func (t *Transport) Close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// SetPeers names the other members and their peer URLs, whatever they run.
func (t *Transport) SetPeers(peers map[uint64][]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return
	}
	for id, l := range t.links {
		if _, stays := peers[id]; !stays {
			l.list(nil)
		}
	}
	for id, urls := range peers {
		if id != t.opts.MemberID {
			t.ensureLink(id).list(urls)
		}
	}
}

func (t *Transport) ensureLink(id uint64) *link {
	if t.links[id] == nil {
		t.links[id] = &link{t: t, id: id, heard: make(chan struct{}, 1)}
	}
	return t.links[id]
}

func (t *Transport) link(id uint64) *link {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.links[id]
}

// Send queues a message for its member. It has encoded it when it returns.
func (t *Transport) Send(m *raftpb.Message) {
	if l := t.link(m.GetTo()); l != nil && sendable(m) {
		l.send(m)
	}
}

// VersionOf returns the version of etcd that a member last gave, or "" if it was last seen to run Quoin, or never seen.
func (t *Transport) VersionOf(id uint64) string {
	l := t.link(id)
	if l == nil {
		return ""
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.version
}

// StreamingSince returns when the stream from a member began, or zero if there is none. etcd can restart between two dials,
// so that only this shows it, and its link stays up.
func (t *Transport) StreamingSince(id uint64) time.Time {
	l := t.link(id)
	if l == nil {
		return time.Time{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.openedAt
}

// header returns that of a request to a member.
func (t *Transport) header(to uint64) http.Header {
	h := http.Header{}
	t.introduce(h)
	h.Set(headerFrom, hex(t.opts.MemberID))
	h.Set(headerTo, hex(to))
	h.Set(headerMinVersion, minClusterVersion)
	if len(t.opts.PeerURLs) > 0 {
		h.Set(headerPeerURLs, strings.Join(t.opts.PeerURLs, ","))
	}
	return h
}

func (t *Transport) introduce(h http.Header) {
	h.Set(headerQuoin, "0")
	h.Set(headerCluster, hex(t.opts.ClusterID))
	h.Set(headerVersion, t.opts.Handler.Version())
}

// CallerURLs returns the first few peer URLs that an etcd member gives for itself in a request.
func CallerURLs(h http.Header) []string {
	const most = 4
	urls := slices.DeleteFunc(strings.SplitN(h.Get(headerPeerURLs), ",", most+1), func(u string) bool { return !etcdlog.UsableURL(u) })
	return urls[:min(len(urls), most)]
}

func hex(id uint64) string { return strconv.FormatUint(id, 16) }

var plainVersion = regexp.MustCompile(`^(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})\b`)

// versionIn returns the numbers of the version in a header, which are safe to show and to repeat.
func versionIn(h http.Header) string { return plainVersion.FindString(h.Get(headerVersion)) }
