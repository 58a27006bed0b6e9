package etcdpeer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/quoinkv/quoin/internal/core/policy"
	"github.com/quoinkv/quoin/internal/core/roster"
	"github.com/quoinkv/quoin/internal/net/peerhttp"
	"github.com/quoinkv/quoin/internal/state/cluster"
	"github.com/quoinkv/quoin/internal/state/etcdlog"
	"github.com/quoinkv/quoin/internal/state/kv"
	"github.com/quoinkv/quoin/internal/state/lease"
)

const testCluster, removed = 0xc1, 0xd

// member is both the Handler and the Answerer.
type member struct {
	mu       sync.Mutex
	messages []*raftpb.Message
}

func (m *member) Raft(msgs []*raftpb.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.messages = append(m.messages, msgs...)
}
func (*member) Link(uint64, roster.LinkState)             {}
func (*member) Snapshot(*raftpb.Message, io.Reader) error { return nil }
func (*member) Removed(id uint64) bool                    { return id == removed }
func (*member) Evicted()                                  {}
func (*member) Version() string                           { return "3.5.20" }
func (*member) Series() cluster.Series                    { return 5 }
func (*member) Members() []etcdlog.Member                 { return []etcdlog.Member{{ID: own, Name: "a"}} }

func (*member) HashKV(_ context.Context, revision int64) (Hash, error) {
	if revision > 9 {
		return Hash{}, kv.ErrFutureRev
	}
	return Hash{Hash: 77, Compacted: 2, Current: 9}, nil
}

func (*member) Renew(_ context.Context, id int64) (int64, error) {
	if id != 1 {
		return 0, lease.ErrNotFound
	}
	return 60, nil
}

func (*member) TimeToLive(_ context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return &pb.LeaseTimeToLiveResponse{ID: r.ID, TTL: 30}, nil
}

func (*member) Promote(context.Context, uint64, string) error { return policy.ErrLearnerNotReady }

func newRoutes(t testing.TB) (*member, http.Handler) {
	m := new(member)
	transport := New(Options{
		ClusterID: testCluster, MemberID: own, Handler: m, Dialer: peerhttp.NewDialer(nil), MaxMessageBytes: testLimit, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(transport.Close)
	return m, transport.Routes(m)
}

func call(routes http.Handler, verb, path, cluster, from string, body []byte) int {
	r, w := httptest.NewRequest(verb, path, bytes.NewReader(body)), httptest.NewRecorder()
	r.Header.Set(headerCluster, cluster)
	r.Header.Set(headerFrom, from)
	routes.ServeHTTP(w, r)
	return w.Code
}

func TestOnlyAMembersOwnMessagesReachRaft(t *testing.T) {
	const vote = `type: MsgVote from: 11 to: 10 term: 5`
	for _, c := range []struct {
		cluster, from, text string
		code, delivered     int
	}{
		{"c1", "b", vote, http.StatusNoContent, 1},
		{"c1", "b", `type: MsgProp from: 12 to: 10 entries {Data: "forwarded"}`, http.StatusNoContent, 1},
		{"c1", "b", `type: MsgProp from: 11 to: 10`, http.StatusNoContent, 0},
		{"c1", "b", `type: MsgHup from: 11 to: 10`, http.StatusNoContent, 0},
		{"c1", "b", `type: MsgVote from: 11 to: 12`, http.StatusNoContent, 0},
		{"c1", "c", vote, http.StatusNoContent, 0},
		{"c1", "b", vote + ` context: "` + strings.Repeat("x", testLimit) + `"`, http.StatusBadRequest, 0},
		{"c2", "b", vote, http.StatusPreconditionFailed, 0},
		{"", "b", vote, http.StatusPreconditionFailed, 0},
		{"c2", "d", vote, http.StatusPreconditionFailed, 0},
		{"c1", "d", vote, http.StatusForbidden, 0},
	} {
		m, routes := newRoutes(t)
		if code := call(routes, http.MethodPost, pathPost, c.cluster, c.from, framed(t, nil, c.text)[lengthBytes:]); code != c.code || len(m.messages) != c.delivered {
			t.Errorf("%.80v: got %d, and %d messages", c, code, len(m.messages))
		}
	}
}

func TestUnknownCallersAreBounded(t *testing.T) {
	_, routes := newRoutes(t)
	for i := range uint64(maxUnlisted + 1) {
		if code := call(routes, http.MethodPost, pathPost, "c1", hex(0x100+i), nil); (code == http.StatusTooManyRequests) != (i == maxUnlisted) {
			t.Errorf("caller %d: %d", i, code)
		}
	}
}

func TestAnswersAndRefusalsSurviveTheWire(t *testing.T) {
	_, routes := newRoutes(t)
	server := httptest.NewServer(routes)
	defer server.Close()
	client, ctx, urls := NewClient(peerhttp.NewDialer(nil)), t.Context(), []string{server.URL}
	defer client.Close()
	if got, err := client.Cluster(ctx, urls); err != nil || got.ID != testCluster || !got.Quoin || got.Versions != (Versions{"3.5.20", "3.5.0"}) || got.Members[0].Name != "a" {
		t.Errorf("the cluster is %+v, %v", got, err)
	}
	if got, err := client.HashKV(ctx, urls, testCluster, 9); err != nil || got != (Hash{77, 2, 9, true}) {
		t.Errorf("the hash is %+v, %v", got, err)
	}
	if _, err := client.HashKV(ctx, urls, testCluster, 10); !errors.Is(err, kv.ErrFutureRev) {
		t.Errorf("a hash of the future: %v", err)
	}
	if _, err := client.HashKV(ctx, urls, testCluster+1, 9); err == nil {
		t.Error("another cluster's hash is taken")
	}
	if ttl, err := client.Renew(ctx, urls, 1); ttl != 60 || err != nil {
		t.Errorf("a renewal gives %d, %v", ttl, err)
	}
	if _, err := client.Renew(ctx, urls, 2); !errors.Is(err, lease.ErrNotFound) {
		t.Errorf("renewing no lease: %v", err)
	}
}

func FuzzRequests(f *testing.F) {
	requests := [][2]string{
		{http.MethodPost, pathPost}, {http.MethodPost, pathSnapshot}, {http.MethodGet, pathHash},
		{http.MethodPost, pathRenew}, {http.MethodPost, pathTimeToLive}, {http.MethodPost, pathPromote + "b"},
	}
	snapshot := framed(f, nil, `type: MsgSnap from: 11 to: 10 snapshot {metadata {index: 5}}`)
	for i, body := range [][]byte{snapshot[lengthBytes:], snapshot, []byte(`{"revision":3}`), {8, 1}, {10, 2, 8, 1}, nil} {
		f.Add(uint8(i), "b", body)
	}
	f.Fuzz(func(t *testing.T, route uint8, from string, body []byte) {
		_, routes := newRoutes(t)
		request := requests[int(route)%len(requests)]
		code := call(routes, request[0], request[1], "c1", from, body)
		if id, _ := strconv.ParseUint(from, 16, 64); (code == http.StatusForbidden || code == http.StatusGone) && id != removed {
			t.Fatalf("%v from %q gets %d, on which etcd exits", request, from, code)
		}
	})
}
