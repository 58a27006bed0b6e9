package limits

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/quoinkv/quoin/e2e/harness"
)

const jsonList = `{"key":"aw==","range_end":"bA=="}`

// postJSON fails unless the reply has that status, and at least that many bytes.
func postJSON(ctx context.Context, client *http.Client, url, body string, code int, length int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	n, err := io.Copy(io.Discard, reply.Body)
	if err == nil && (reply.StatusCode != code || n < length) {
		err = fmt.Errorf("status %d, and %d bytes", reply.StatusCode, n)
	}
	return err
}

func TestACrowdReadsTheSameLargeRangeAsJSON(t *testing.T) {
	for name, c := range map[string]struct{ path, body string }{
		"range":   {"/v3/kv/range", jsonList},
		"a write": {"/v3/kv/txn", `{"success":[{"request_put":{"key":"YQ=="}},{"request_range":` + jsonList + `}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			m, ctx := startOne(t), harness.Context(t)
			harness.Check(t, fill(ctx, m.Stubs().KV, "k", rangeBytes/(8<<10), 8<<10))
			check := limitGrowth(t, m, maxGrowth)
			var readers errgroup.Group
			for range max(scaled(crowd), 6) {
				readers.Go(func() error {
					return postJSON(ctx, m.HTTPClient(), m.ClientURL+c.path, c.body, http.StatusOK, rangeBytes)
				})
			}
			harness.Check(t, readers.Wait())
			check()
		})
	}
}

func TestAFloodOfLargeJSONRequestsWaits(t *testing.T) {
	// With no such lease, nothing is kept.
	body := `{"key":"aw==","lease":1,"value":"` + base64.StdEncoding.EncodeToString(make([]byte, megabyte)) + `"}`
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("http2=", http2), func(t *testing.T) {
			site := "http://" + harness.FreeAddress(t) // without TLS, a port that has gRPC gives it all of HTTP/2
			c := harness.New(t, harness.Options{Flags: []string{"--listen-client-http-urls=" + site}})
			m, ctx := c.Members[0], harness.Context(t)
			m.Launch()
			m.WaitLog("ready to serve")
			transport := &http.Transport{Protocols: new(http.Protocols)}
			defer transport.CloseIdleConnections()
			transport.Protocols.SetHTTP1(!http2)
			transport.Protocols.SetUnencryptedHTTP2(http2)
			client, url := &http.Client{Transport: transport}, site+"/v3/kv/put"
			harness.Check(t, postJSON(ctx, client, url, body, http.StatusNotFound, 0))
			check := limitGrowth(t, m, maxGrowth)
			var callers errgroup.Group
			for range 120 {
				callers.Go(func() error { return postJSON(ctx, client, url, body, http.StatusNotFound, 0) })
			}
			harness.Check(t, callers.Wait())
			check()
		})
	}
}

func TestJSONRepliesThatNobodyReadsMakeWayForOthers(t *testing.T) {
	t.Parallel()
	m, ctx := startOne(t), harness.Context(t)
	harness.Check(t, fill(ctx, m.Stubs().KV, "k", 32, megabyte))
	for range 2 {
		connect(t, m.ClientURL, fmt.Sprintf("POST /v3/kv/range HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(jsonList), jsonList))
	}
	await(t, "large reads queue", func() bool { return m.Metric("quoin_budget_waiting_clients", "budget=large_reply_bytes") > 0 })
	harness.Check(t, postJSON(ctx, m.HTTPClient(), m.ClientURL+"/v3/kv/range", jsonList, http.StatusOK, rangeBytes))
	if closed := m.Metric("quoin_client_connections_stalled_total"); closed != 2 {
		t.Errorf("%v connections were closed", closed)
	}
}

func TestAJSONWatchThatIsNotReadIsEndedAlone(t *testing.T) {
	t.Parallel()
	m, ctx := startOne(t), harness.Context(t)
	kv := m.Stubs().KV
	watch := func(create string) *bufio.Reader {
		body := `{"create_request":` + create + `}`
		lines := bufio.NewReader(connect(t, m.ClientURL, fmt.Sprintf("POST /v3/watch HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", len(body), body)))
		awaitLine(t, lines, `"created":true`)
		return lines
	}
	live := watch(`{"key":"bGl2ZQ=="}`)

	// A deletion is one revision. The first fills the socket, and the second then holds over half of the budget.
	harness.Check(t, fill(ctx, kv, "k1", 10, megabyte))
	harness.Check(t, fill(ctx, kv, "k2", 25, megabyte))
	watch(`{"key":"aw==","range_end":"bA==","prev_kv":true}`)
	var again pb.WatchCreateRequest
	for _, p := range []string{"k1", "k2"} {
		again.Key, again.RangeEnd = prefix(p)
		deleted, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: again.Key, RangeEnd: again.RangeEnd})
		harness.Check(t, err)
		again.StartRevision, again.PrevKv = deleted.Header.Revision, true
	}
	await(t, "both are held", func() bool { return m.Metric("quoin_budget_held", "budget=watch_reply_bytes") > 35*megabyte })

	reader, err := m.Stubs().Watch.Watch(ctx)
	harness.Check(t, err)
	harness.Check(t, reader.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &again}}))
	receiveEvents(t, reader, 25)
	if ended := m.Metric("quoin_client_connections_stalled_total"); ended != 1 {
		t.Errorf("%v streams were ended", ended)
	}
	harness.Check(t, put(ctx, kv, "live"))
	awaitLine(t, live, `"events"`)
}

func awaitLine(t *testing.T, lines *bufio.Reader, text string) {
	t.Helper()
	for {
		line, err := lines.ReadString('\n')
		if err != nil || strings.Contains(line, `"error"`) {
			t.Fatalf("no line has %s: %s %v", text, line, err)
		}
		if strings.Contains(line, text) {
			return
		}
	}
}
