package etcdpeer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/lease"
)

// maxIdleConnections are kept to each peer URL, since a keep-alive is a request of its own.
const maxIdleConnections = 64

// Client puts questions to the peer port of an etcd member, or of a Quoin member at level 0. It must be closed.
type Client struct {
	dialer *peerhttp.Dialer
	ctx    context.Context
	cancel context.CancelFunc

	mu    sync.Mutex
	pools map[peerhttp.Endpoint]*http.Transport
}

// NewClient returns a Client with no connection.
func NewClient(dialer *peerhttp.Dialer) *Client {
	c := &Client{dialer: dialer, pools: map[peerhttp.Endpoint]*http.Transport{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Close ends its connections.
func (c *Client) Close() {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pool := range c.pools {
		pool.CloseIdleConnections()
	}
}

func (c *Client) poolOf(peerURL string) (*http.Transport, error) {
	e, err := peerhttp.ParseEndpoint(peerURL)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pools[e] == nil {
		c.pools[e] = c.dialer.Transport(c.ctx, e)
		// etcd ends a connection that has been silent, and a request must not race that.
		c.pools[e].MaxIdleConnsPerHost, c.pools[e].IdleConnTimeout = maxIdleConnections, silence/2
	}
	return c.pools[e], nil
}

// ask returns the answer at the first of a member's peer URLs that can be reached.
func (c *Client) ask(ctx context.Context, urls []string, r peerhttp.Request) (answer []byte, header http.Header, err error) {
	err = errors.New("it has no peer URL")
	for _, r.PeerURL = range urls {
		if r.Pool, err = c.poolOf(r.PeerURL); err != nil {
			continue
		}
		if answer, header, err = c.dialer.Fetch(ctx, r, maxAnswerBytes); !unreachable(err) {
			break
		}
	}
	if refusal, refused := errors.AsType[*peerhttp.StatusError](err); refused {
		for _, known := range texts {
			if strings.Contains(refusal.Text, known.text) {
				return nil, nil, known.err
			}
		}
	}
	return answer, header, err
}

// Cluster is what a member says of its cluster.
type Cluster struct {
	ID      uint64
	Members []etcdlog.Member
	Versions
	// Quoin says that the member only passes for etcd.
	Quoin bool
}

// Cluster asks a member for its cluster's members and version.
func (c *Client) Cluster(ctx context.Context, urls []string) (found Cluster, err error) {
	members, header, err := c.ask(ctx, urls, peerhttp.Request{Path: pathMembers})
	if err != nil {
		return found, err
	}
	versions, _, err := c.ask(ctx, urls, peerhttp.Request{Path: pathVersion})
	if err != nil {
		return found, err
	}
	found.ID, err = strconv.ParseUint(header.Get(headerCluster), 16, 64)
	if err = cmp.Or(err, json.Unmarshal(members, &found.Members), json.Unmarshal(versions, &found.Versions)); err != nil {
		return found, fmt.Errorf("its answer is not etcd's: %w", err)
	}
	found.Server, found.Quoin = plainVersion.FindString(found.Server), header.Get(headerQuoin) != ""
	return found, nil
}

// Downgrading reports whether `etcdctl downgrade enable` is in force.
func (c *Client) Downgrading(ctx context.Context, urls []string) bool {
	answer, _, _ := c.ask(ctx, urls, peerhttp.Request{Path: pathDowngrade}) // 3.4 has no such thing
	return string(answer) == "true"
}

// HashKV asks a member of a cluster for its hash. Zero means its current revision.
func (c *Client) HashKV(ctx context.Context, urls []string, clusterID uint64, revision int64) (Hash, error) {
	question, err := json.Marshal(&pb.HashKVRequest{Revision: revision})
	if err != nil {
		return Hash{}, err
	}
	answer, header, err := c.ask(ctx, urls, peerhttp.Request{Path: pathHash, Body: question, Header: http.Header{headerCluster: {hex(clusterID)}}})
	if err != nil {
		return Hash{}, err
	}
	var h pb.HashKVResponse
	if err := json.Unmarshal(answer, &h); err != nil || header.Get(headerCluster) != hex(clusterID) {
		return Hash{}, errors.New("the answer is not from a member of this cluster")
	}
	return Hash{Hash: h.Hash, Compacted: h.CompactRevision, Current: h.Header.GetRevision(), Quoin: header.Get(headerQuoin) != ""}, nil
}

// Renew keeps a lease alive at the leader, and returns its TTL in seconds.
func (c *Client) Renew(ctx context.Context, urls []string, id int64) (int64, error) {
	question, err := proto.Marshal(&pb.LeaseKeepAliveRequest{ID: id})
	if err != nil {
		return 0, err
	}
	answer, _, err := c.ask(ctx, urls, peerhttp.Request{Method: http.MethodPost, Path: pathRenew, Body: question})
	if err != nil {
		return 0, err
	}
	var renewed pb.LeaseKeepAliveResponse
	err = proto.Unmarshal(answer, &renewed)
	return checkTTL(renewed.ID == id, renewed.TTL, err)
}

// TimeToLive asks the leader how many seconds a lease has left.
func (c *Client) TimeToLive(ctx context.Context, urls []string, id int64) (int64, error) {
	question, err := wrap(&pb.LeaseTimeToLiveRequest{ID: id})
	if err != nil {
		return 0, err
	}
	answer, _, err := c.ask(ctx, urls, peerhttp.Request{Method: http.MethodPost, Path: pathTimeToLive, Body: question})
	if err != nil {
		return 0, err
	}
	var left pb.LeaseTimeToLiveResponse
	err = unwrap(answer, &left)
	return checkTTL(left.ID == id, left.TTL, err)
}

func checkTTL(sameLease bool, seconds int64, err error) (int64, error) {
	// A member that no longer leads may say that a lease lasts for ever.
	if err == nil && (!sameLease || seconds > lease.MaxTTL+int64(time.Hour.Seconds())) {
		err = errors.New("the answer is not a leader's")
	}
	return max(seconds, 0), err
}

// Promote asks the leader to make a learner a voter, with the token of whoever wants that.
func (c *Client) Promote(ctx context.Context, urls []string, id uint64, token string) error {
	r := peerhttp.Request{Method: http.MethodPost, Path: pathPromote + strconv.FormatUint(id, 10)}
	if token != "" {
		r.Header = http.Header{"Authorization": {token}}
	}
	_, _, err := c.ask(ctx, urls, r)
	return err
}
