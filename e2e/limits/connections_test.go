package limits

import (
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quoinkv/quoin/e2e/harness"
)

func connect(t *testing.T, address, sent string) net.Conn {
	t.Helper()
	parsed, err := url.Parse(address)
	harness.Check(t, err)
	conn, err := net.Dial("tcp", parsed.Host)
	harness.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, sent) // the member may have hung up already
	return conn
}

func wantHangUp(t *testing.T, conns map[string]net.Conn) {
	t.Helper()
	for name, conn := range conns {
		harness.Check(t, conn.SetReadDeadline(time.Now().Add(harness.Patience)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection is still open", name)
		}
	}
}

func TestUnfinishedHandshakesAndHeadersTimeOut(t *testing.T) {
	t.Parallel()
	m := startOne(t)
	wantHangUp(t, map[string]net.Conn{
		"silent":          connect(t, m.ClientURL, ""),
		"half a preface":  connect(t, m.ClientURL, "PRI * HTTP/2.0\r\n"),
		"no settings":     connect(t, m.ClientURL, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
		"half a header":   connect(t, m.ClientURL, "GET /health HTTP/1.1\r\nHost: a\r\n"),
		"silent peer":     connect(t, m.PeerURL, ""),
		"a peer's header": connect(t, m.PeerURL, "GET / HTTP/1.1\r\n"),
	})
	harness.Check(t, put(harness.Context(t), m.Stubs().KV, "k"))
}

func TestUnfinishedBodiesTimeOut(t *testing.T) {
	onlyInFullRuns(t)
	t.Parallel()
	m, ctx := startOne(t), harness.Context(t)
	idle := watchFrom(t, m.Stubs(), "k", 0)
	call, err := m.Dial(nil).Conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, pb.KV_Put_FullMethodName)
	harness.Check(t, err)
	wantHangUp(t, map[string]net.Conn{
		"half a body": connect(t, m.ClientURL, "POST /v3/kv/put HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{"),
	})
	if err := call.RecvMsg(new(pb.PutResponse)); status.Code(err) != codes.Unavailable {
		t.Errorf("a call with no request got %v", err)
	}
	harness.Check(t, put(ctx, m.Stubs().KV, "k"))
	receiveEvents(t, idle, 1)
}

func TestMoreConnectionsThanFileDescriptors(t *testing.T) {
	c := harness.New(t, harness.Options{Flags: []string{"--snapshot-count=20"}})
	m, ctx := c.Members[0], harness.Context(t)
	underShell(m, `ulimit -n 200 && exec "$@"`)
	c.Start()
	harness.Check(t, put(ctx, m.Stubs().KV, "before"))
	var crowd []net.Conn
	for range 300 {
		crowd = append(crowd, connect(t, m.ClientURL, "GET /version HTTP/1.1\r\nHost: a\r\n\r\n"), connect(t, m.PeerURL, ""))
	}
	m.WaitLog("too many connections are open")
	files := func(pattern string) []string {
		found, _ := filepath.Glob(filepath.Join(m.DataDir, "quoin", pattern)) // fails only on a bad pattern
		return found
	}
	segments, tables := files("log/*.log"), files("state-*/*.sst")
	harness.Check(t, fill(ctx, m.Stubs().KV, "k", 100, megabyte))
	await(t, "the log and the state have new files", func() bool {
		return !slices.Equal(files("log/*.log"), segments) && !slices.Equal(files("state-*/*.sst"), tables)
	})
	if strings.Contains(m.Log(), "waiting for a file descriptor") {
		t.Error("connections took the descriptors of the disk")
	}
	for _, conn := range crowd {
		conn.Close()
	}
	harness.Check(t, put(ctx, m.Dial(nil).KV, "after"))
	if m.Metric("quoin_connections_refused_total") == 0 {
		t.Error("no connection was turned away")
	}
}
